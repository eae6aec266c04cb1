#!/usr/bin/env bash
# For tests/system, which builds and boots an arm64 Debian, and for checking the unit with systemd-analyze.
set -euo pipefail

DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends --no-upgrade -o DPkg::Lock::Timeout=600 \
    qemu-system-arm qemu-utils cpio kmod xz-utils e2fsprogs mount openssh-client debian-archive-keyring systemd >/dev/null

# A keyring from before Trixie cannot vouch for its packages.
if [ ! -e /usr/share/keyrings/debian-archive-trixie-automatic.gpg ]; then
    apt-get install -y -qq -o DPkg::Lock::Timeout=600 debian-archive-keyring >/dev/null
fi
