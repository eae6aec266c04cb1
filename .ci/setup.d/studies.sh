#!/usr/bin/env bash
# Real IDX files, for the loader's test.
set -euo pipefail
dpkg -s dataset-fashion-mnist >/dev/null 2>&1 || DEBIAN_FRONTEND=noninteractive apt-get install -y -qq dataset-fashion-mnist
