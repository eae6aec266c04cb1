#!/usr/bin/env bash
# For the serial tests: smpmgr, whose pinned dependencies need an environment of their own.
set -euo pipefail

if [ ! -x .ci-cache/smpmgr/bin/smpmgr ]; then
    python3 -m venv .ci-cache/smpmgr
    .ci-cache/smpmgr/bin/pip install --quiet smpmgr==0.19.1
fi
