# Each target makes .venv and installs what it needs.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal --ignore tests/system
export ORT_DISABLE_TELEMETRY := 1

.PHONY: teach demo test test-slow test-system lint bench

# make teach TARGET=/dev/ttyUSB0
teach: .venv/.installed
	$(BIN)/pelm teach $(if $(TARGET),"$(TARGET)")

# make demo DATA=my-photos
demo: .venv/.installed
	$(BIN)/pelm demo $(if $(DATA),"$(DATA)")

test: .venv/.installed-test
	$(PYTEST) -m "not slow" $(ARGS)

# Real data sets, hub models, fresh environments and the manual's examples.
test-slow: .venv/.installed-test-slow
	$(PYTEST) -m slow $(ARGS)

# An emulated board, and real file systems. It needs root: see docs/development.md.
test-system: .venv/.installed-test
	$(BIN)/pytest tests/system $(ARGS)

lint: .venv/.installed-test .venv/.installed-lint node_modules/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

# DATA holds the data sets: see docs/benchmarks.md. One that misses its limit fails the target, and the rest still run.
bench: DATA ?= ../shared/data
bench: .venv/.installed-bench
	status=0; \
	for run in head_speed store_cost scaling many_classes picture_memory serve_memory "serve_memory --preset fast" \
		sync_line page_speed; do $(BIN)/python -m benchmarks.$$run || status=1; done; \
	for run in picture_speed accuracy presets unknown_things wrong_enrolments regions inspect_parts find_things http_api \
		watch_events watch_belt watch_line watch_inbox watch_cost budget_predictions; \
		do $(BIN)/python -m benchmarks.$$run --data "$(DATA)" || status=1; done; \
	exit $$status

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -e .
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -e ".[$*]"
	touch $@

node_modules/.installed: package-lock.json
	npm ci --silent --ignore-scripts
	touch $@
