#!/usr/bin/env bash
# For the teaching page: a browser for its tests, openssl for a test's certificate, and Node.js for its lint.
set -euo pipefail

wanted=(chromium openssl)
command -v npm >/dev/null || wanted+=(nodejs npm)
apt-get install -y -qq --no-install-recommends --no-upgrade -o DPkg::Lock::Timeout=600 "${wanted[@]}" >/dev/null
