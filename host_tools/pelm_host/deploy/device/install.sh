#!/bin/sh
# Install or upgrade pelm from this bundle:  sudo sh install.sh   (--help lists the options)
#
# This part finds a Python and checks the files. The rest is pelm_host/deploy/device/ in pelm's wheel.
# With --probe it only reports the platform, which `pelm deploy --ssh` asks before it picks wheels.
set -eu
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin

fail() {
    printf 'error: %s\n' "$1" >&2
    exit 1
}

is_python() {
    "$1" -c "import sys; sys.exit(not ($2))" </dev/null >/dev/null 2>&1
}

python='' probe='' previous=''
for argument in "$@"; do
    case $previous,$argument in
    --python,*) python=$argument ;;
    *,--python=*) python=${argument#--python=} ;;
    *,--probe) probe=yes ;;
    esac
    previous=$argument
done

# A 32-bit Raspberry Pi OS may run on a 64-bit kernel, so uname cannot tell.
if [ "$(getconf LONG_BIT 2>/dev/null)" = 32 ]; then
    fail "This is a 32-bit system, for which no runtime has wheels; write the 64-bit OS to the card."
fi

if [ -n "$probe" ]; then
    names='python3 python3.13 python3.12 python3.11 python3.10 python3.14'
else
    bundle=$(cd -- "$(dirname -- "$0")" && pwd)
    if ! wrong=$(cd "$bundle" && sha256sum --quiet --strict -c SHA256SUMS 2>&1); then
        fail "The bundle is damaged ($(printf '%s\n' "$wrong" | head -n 1)); copy it again."
    fi
    # The pattern passes over hidden files, such as a Mac leaves on a stick. Only what is listed is unpacked.
    for wheel in "$bundle"/wheels/*; do
        cut -c 67- "$bundle/SHA256SUMS" | grep -qxF "wheels/${wheel##*/}" ||
            fail "${wheel##*/} is no part of this bundle; unpack the bundle into an empty folder."
    done
    names="python$(sed -n 's/^ *"python": "\([0-9.]*\)".*/\1/p' "$bundle/bundle.json") python3"
fi

new_enough='sys.version_info >= (3, 10)'
if [ -z "$python" ]; then
    python=python3
    for name in $names; do
        if is_python "$name" "$new_enough"; then
            python=$name
            break
        fi
    done
fi
is_python "$python" True || fail "Cannot run $python; install Python 3.10 or later, and name it with --python."
is_python "$python" "$new_enough" ||
    fail "$("$python" -V 2>&1) is too old; install Python 3.10 or later, and name it with --python."
is_python "$python" 'sys.maxsize > 2**32' || fail "$python is a 32-bit Python; name a 64-bit one with --python."
is_python "$python" '__import__("sqlite3") and __import__("ctypes") and __import__("zlib")' ||
    fail "$python lacks sqlite3, ctypes or zlib; build it again with libsqlite3-dev, libffi-dev and zlib1g-dev."
python=$(command -v "$python")
case $python in /*) ;; *) python=$PWD/$python ;; esac

if [ -n "$probe" ]; then
    glibc=$(getconf GNU_LIBC_VERSION 2>/dev/null) || fail "pelm's wheels need a Linux with glibc; use another system."
    facts=$("$python" -c 'import platform as p; print(p.machine(), p.python_version())' </dev/null)
    printf '\npelm-platform %s %s %s\n' "$facts" "${glibc#glibc }" "$python"
    exit
fi

exec "$python" -I -B -c 'import sys
sys.path.insert(0, sys.argv.pop(1))
from pelm_host.deploy.device.installer import main
main(*sys.argv[1:])' "$bundle"/wheels/pelm-*.whl "$bundle" "$python" "$@"
