#!/usr/bin/env bash
# For the watcher's tests: a broker and certificates, and the compiler and core of an Arduino Uno.
set -euo pipefail

packages=(mosquitto openssl gcc-avr avr-libc arduino-core-avr)
if ! dpkg -s "${packages[@]}" >/dev/null 2>&1; then
    apt-get -o DPkg::Lock::Timeout=600 update -qq
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 install -qq -y --no-install-recommends "${packages[@]}"
fi
