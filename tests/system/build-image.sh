#!/usr/bin/env bash
# build-image.sh FOLDER: write vmlinuz, initrd and card.img there, for an arm64 Debian Trixie.
#
# Packages are unpacked and never installed, so nothing of arm64 runs here, and no loop device or binfmt handler
# is needed. What their install scripts would have written is written below. It needs root, for the files' owners.
set -euo pipefail
umask 022

out=$1
mirror=${DEBIAN_MIRROR:-http://deb.debian.org/debian}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root

apt_for() {
    local architecture=$1 tool=$2 state=$work/apt-$1
    shift 2
    mkdir -p "$state/lists/partial" "$state/archives/partial" "$state/no-parts"
    touch "$state/status"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$state/sources.list"
    "$tool" -qq -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture" \
        -o "Dir::Etc::SourceList=$state/sources.list" -o "Dir::Etc::SourceParts=$state/no-parts" \
        -o "Dir::State::Lists=$state/lists" -o "Dir::State::Status=$state/status" -o "Dir::Cache=$state" \
        -o APT::Sandbox::User=root -o Acquire::Retries=3 -o Acquire::Languages=none "$@"
}

# unpack ARCHITECTURE FOLDER PACKAGE...: those packages and all that they depend on.
unpack() {
    local architecture=$1 folder=$2 name deb
    shift 2
    apt_for "$architecture" apt-get update
    apt_for "$architecture" apt-get install -y --download-only --no-install-recommends "$@"
    for name in bin sbin lib; do
        mkdir -p "$folder/usr/$name"
        ln -s "usr/$name" "$folder/$name"
    done
    for deb in "$work/apt-$architecture"/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$deb" |
            tar -x -C "$folder" --keep-directory-symlink --exclude=./usr/share/{doc,man,info,locale}
    done
}

# put PATH: a file of the guest's, from stdin.
put() {
    mkdir -p "$(dirname "$root/$1")"
    cat >"$root/$1"
}

unpack arm64 "$root" base-files base-passwd dash coreutils findutils grep sed tar util-linux mount kmod libc-bin \
    login passwd libpam-modules libpam-runtime systemd systemd-sysv udev dbus-broker openssh-server sudo \
    python3 libstdc++6 busybox-static mosquitto mosquitto-clients

# The kernel, with the modules for the card, the network, a camera and a USB serial adapter.
kernel=$(apt_for arm64 apt-cache depends linux-image-arm64 | sed -n 's/^ *Depends: //p')
version=${kernel#linux-image-}
(cd "$work" && apt_for arm64 apt-get download "$kernel")
dpkg-deb -x "$work"/linux-image-*.deb "$work/kernel"
depmod -b "$work/kernel/usr" "$version"
modules() {
    modprobe -d "$work/kernel/usr" -S "$version" -C /dev/null --show-depends -a "$@" |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }'
}
for module in $(modules vivid xhci-pci ftdi_sio) "$work/kernel/usr/lib/modules/$version"/modules.{order,builtin*}; do
    path=$root/${module#"$work/kernel/"}
    mkdir -p "$(dirname "$path")"
    case $module in
    *.xz) xz -dc "$module" >"${path%.xz}" ;;
    *) cp "$module" "$path" ;;
    esac
done
depmod -b "$root/usr" "$version"

mkdir -p "$work/initrd"/{dev,root,modules}
cp "$root/usr/bin/busybox" "$work/initrd"
number=10
for module in $(modules virtio_blk virtio_net crc32c_generic ext4); do
    number=$((number + 1))
    xz -dc "$module" >"$work/initrd/modules/$number.ko"
done
cat >"$work/initrd/init" <<'END'
#!/busybox sh
set -e
/busybox mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do /busybox insmod "$module"; done
/busybox ip link set eth0 up
/busybox ip address add 10.0.2.15/24 dev eth0
/busybox mount -t ext4 -o noatime /dev/vda /root
exec /busybox switch_root /root /sbin/init
END
chmod +x "$work/initrd/init"

# Accounts. `maker` has sudo, as the first user of Raspberry Pi OS does. systemd adds the daemons' at first boot.
{ sed 's|/bin/bash|/bin/sh|' "$root/usr/share/base-passwd/passwd.master"; echo 'maker:*:1000:1000::/home/maker:/bin/sh'; } |
    put etc/passwd
{ cat "$root/usr/share/base-passwd/group.master"; echo 'maker:*:1000:'; } | put etc/group
install -d -o 1000 -g 1000 "$root/home/maker"
echo 'maker ALL=(ALL) NOPASSWD: ALL' | put etc/sudoers.d/maker
chmod 440 "$root/etc/sudoers.d/maker"
for kind in auth account password session; do
    echo "$kind required pam_permit.so" | put "etc/pam.d/common-$kind"
done
cp "$root/etc/pam.d/common-session"{,-noninteractive}
cp "$root/usr/share/libc-bin/nsswitch.conf" "$root/etc"
echo board | put etc/hostname
echo '127.0.0.1 localhost board' | put etc/hosts
printf '%032d\n' 1 | put etc/machine-id

# ssh. These keys open nothing but this image.
ssh-keygen -q -t ed25519 -N '' -C '' -f "$root/etc/ssh/ssh_host_ed25519_key"
ssh-keygen -q -t ed25519 -N '' -C '' -f "$out/user_key"
put etc/ssh/authorized_keys <"$out/user_key.pub"
echo "board $(cat "$root/etc/ssh/ssh_host_ed25519_key.pub")" >"$out/known_hosts"
put etc/ssh/sshd_config <<'END'
HostKey /etc/ssh/ssh_host_ed25519_key
AuthorizedKeysFile /etc/ssh/authorized_keys
AuthenticationMethods publickey
LoginGraceTime 0
PerSourcePenalties no
END

# systemd. Whatever a test does not need is left out, since every boot pays for it.
units=$root/etc/systemd/system
mkdir -p "$units/multi-user.target.wants" "$root/var/log/journal"
ln -s /usr/lib/systemd/system/multi-user.target "$units/default.target"
ln -s /usr/lib/systemd/system/ssh.service "$units/multi-user.target.wants"
ln -s /usr/lib/systemd/system/dbus-broker.service "$units/dbus.service"
for unit in getty.target modprobe@.service systemd-{hwdb-update,logind,journal-catalog-update,random-seed}.service \
    ldconfig.service systemd-{firstboot,binfmt}.service dev-hugepages.mount sys-kernel-tracing.mount; do
    ln -s /dev/null "$units/$unit"
done
rm "$root"/usr/lib/systemd/system-generators/*
put etc/systemd/system.conf.d/slow.conf <<'END'
[Manager]
DefaultTimeoutStartSec=600
DefaultDeviceTimeoutSec=600
DefaultEnvironment=OPENCV_VIDEOIO_V4L_DEFAULT_WIDTH=320 OPENCV_VIDEOIO_V4L_DEFAULT_HEIGHT=180
END
put etc/systemd/system/systemd-udev-trigger.service.d/few.conf <<'END'
[Service]
ExecStart=
ExecStart=udevadm trigger --action=add --sysname-match=ttyAMA* --sysname-match=gpiochip* --sysname-match=video*
END
# As on Raspberry Pi OS.
echo 'KERNEL=="ttyAMA0", SYMLINK+="serial0"' | put etc/udev/rules.d/99-serial0.rules
printf '%s\n' vivid xhci-pci ftdi_sio | put etc/modules-load.d/board.conf
echo 'options vivid n_devs=1 node_types=0x1 num_inputs=1 input_types=0' | put etc/modprobe.d/vivid.conf

# Bytecode is the same on every processor, so Trixie's Python for this one makes it, far sooner than the guest could.
native=$work/native
unpack "$(dpkg --print-architecture)" "$native" python3.13-minimal
libraries=$native/usr/lib/$(uname -m)-linux-gnu
PYTHONHOME=$root/usr "$libraries"/ld-linux-*.so.? --library-path "$libraries" "$native/usr/bin/python3.13" \
    -m compileall -q -s "$root" -p / "$root/usr/lib/python3.13"

cp "$work/kernel/boot/vmlinuz-$version" "$out/vmlinuz"
(cd "$work/initrd" && find . | cpio --quiet -o -H newc) >"$out/initrd"
mke2fs -q -t ext4 -E lazy_itable_init=0 -d "$root" "$out/card.img" 4G
