# Each target makes .venv and installs what it needs.
PYTHON ?= python3
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test lint bench

# make demo DATA=my-photos
demo: .venv/.installed
	$(BIN)/pelm demo $(if $(DATA),"$(DATA)")

test: .venv/.installed-test
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: .venv/.installed-test .venv/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# DATA holds the data sets: see docs/benchmarks.md.
bench: DATA ?= ../shared/data
bench: .venv/.installed-bench
	$(BIN)/python -m benchmarks.head_speed
	$(BIN)/python -m benchmarks.picture_speed --data "$(DATA)"
	$(BIN)/python -m benchmarks.accuracy --data "$(DATA)"

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -e .
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -e ".[$*]"
	touch $@
