#!/usr/bin/env bash
# For the watcher's tests: Home Assistant, which needs a newer Python and an environment of its own.
set -euo pipefail

home=.ci-cache/home-assistant
if [ ! -e "$home/installed" ]; then
    micromamba create --quiet --yes --prefix "$home" --channel conda-forge python=3.14 pip >/dev/null
    "$home/bin/python" -m pip install --quiet --no-compile --root-user-action=ignore \
        homeassistant==2026.12.4 paho-mqtt==2.1.0 aiohasupervisor==0.11.0
    touch "$home/installed"
fi
