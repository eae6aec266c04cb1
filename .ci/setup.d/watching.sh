#!/usr/bin/env bash
# For the watcher's tests: a broker and certificates, and the compiler and core of an Arduino Uno.
set -euo pipefail

apt-get install -y -qq --no-install-recommends --no-upgrade -o DPkg::Lock::Timeout=600 \
    mosquitto openssl gcc-avr avr-libc arduino-core-avr >/dev/null
