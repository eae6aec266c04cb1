#!/usr/bin/env bash
# For tests/host/test_floors.py: this checkout, beside the oldest version of each dependency that pyproject.toml allows.
set -euo pipefail

venv=.ci-cache/floors
[ -x "$venv/bin/python" ] || python3 -m venv "$venv"
sed -nE '/^dependencies/,/^\]/s/^ *"([^>]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml >"$venv/floors.txt"
"$venv/bin/python" -m pip install --quiet --disable-pip-version-check --constraint "$venv/floors.txt" -e .
