#!/usr/bin/env bash
# For the deployment tests: an emulated Cortex-A53 with Debian's arm64 Python, and sshd with sudo.
# Both are unpacked under .ci-cache and not installed, so the machine gains no user, key or service.
set -euo pipefail

cache=$PWD/.ci-cache
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends --no-upgrade -o DPkg::Lock::Timeout=300 \
    qemu-user-static openssh-client systemd python3 >/dev/null

# unpack ARCHITECTURE FOLDER PACKAGE...: those packages and all that they depend on.
unpack() {
    local architecture=$1 folder=$2 work deb
    shift 2
    work=$(mktemp -d)
    mkdir -p "$work/lists/partial" "$work/archives/partial"
    touch "$work/status"
    local apt=(
        apt-get -qq -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
        -o "Dir::State::Lists=$work/lists" -o "Dir::State::Status=$work/status" -o "Dir::Cache=$work"
        -o APT::Sandbox::User=root
    )
    "${apt[@]}" update
    "${apt[@]}" install -y --download-only --no-install-recommends "$@"
    rm -rf "$folder"
    mkdir -p "$folder"
    for deb in "$work"/archives/*.deb; do dpkg-deb -x "$deb" "$folder"; done
    rm -rf "$work"
}

arm=$cache/arm64
if [ ! -e "$arm/done" ]; then
    unpack arm64 "$arm" python3 libstdc++6
    # Both runtimes crash on the host's own cpuinfo.
    mkdir -p "$arm/proc"
    for core in $(seq 0 $(($(nproc --all) - 1))); do
        printf '%s\t: %s\n' processor "$core" Features 'fp asimd evtstrm crc32 cpuid' 'CPU implementer' 0x41 \
            'CPU architecture' 8 'CPU variant' 0x0 'CPU part' 0xd03 'CPU revision' 4
        echo
    done >"$arm/proc/cpuinfo"
    # Bytecode is the same on every processor, and the emulator is slow to make it.
    /usr/bin/python3 -m compileall -q "$arm"/usr/lib/python3.* >/dev/null
    touch "$arm/done"
fi

sshd=$cache/sshd
if [ ! -e "$sshd/done" ]; then
    mkdir -p "$sshd"
    (
        cd "$sshd"
        apt-get -qq -o APT::Sandbox::User=root download openssh-server libwrap0 sudo
        for deb in *.deb; do dpkg-deb -x "$deb" . && rm "$deb"; done
    )
    touch "$sshd/done"
fi
