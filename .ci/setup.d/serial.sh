#!/usr/bin/env bash
# A C compiler for the C client, and smpmgr, whose pinned dependencies need an environment of their own.
set -euo pipefail

command -v cc >/dev/null || apt-get install -y --no-install-recommends gcc libc6-dev
if [ ! -x .ci-cache/smpmgr/bin/smpmgr ]; then
    python3 -m venv .ci-cache/smpmgr
    .ci-cache/smpmgr/bin/pip install --quiet smpmgr==0.19.1
fi
