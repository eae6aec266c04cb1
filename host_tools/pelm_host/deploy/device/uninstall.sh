#!/bin/sh
# Remove pelm. The store and its backups stay, unless --purge is given. It needs no working Python.
set -eu
PATH=$PATH:/usr/sbin:/sbin
prefix='' user=''

case $#,${1-} in
0,) purge='' ;;
1,--purge) purge=yes ;;
*)
    echo 'usage: pelm-uninstall [--purge]    --purge also deletes the store and its backups' >&2
    exit 2
    ;;
esac
data=$prefix/var/lib/pelm
if [ ! -w "$prefix/opt" ]; then
    echo 'error: Uninstalling needs root; run it with sudo.' >&2
    exit 1
fi

unit=$prefix/usr/local/lib/systemd/system/pelm.service
if [ -e "$unit" ]; then
    systemctl stop pelm.service
    systemctl --quiet disable pelm.service
    rm -f "$unit" "$prefix/run/systemd/system/pelm.service"
    systemctl daemon-reload
fi

if [ -n "$purge" ]; then
    rm -f "$data/uninstall.sh"
    # By their contents, since any of them may be a mount point or a link to another partition.
    for folder in "$data/store" "$data/backups" "$data/state" "$data"; do
        if [ -d "$folder" ]; then
            [ "$folder" = "$data" ] || find "$folder/" -mindepth 1 -delete
            if [ -L "$folder" ]; then rm "$folder"; else rmdir "$folder" 2>/dev/null || true; fi
        fi
    done
    # Only a user of the installer's own making has this home.
    if [ -n "$user" ] && [ "$(getent passwd "$user" | cut -d : -f 6)" = "$data" ]; then
        userdel "$user"
    fi
elif [ -e "$prefix/opt/pelm" ]; then
    # The command is about to go, and a wish to purge may come later.
    cp "$0" "$data/uninstall.sh"
fi

rm -f "$prefix/usr/local/bin/pelm" "$prefix/usr/local/bin/pelm-uninstall" "$prefix/etc/udev/rules.d/60-pelm-gpio.rules"
rm -rf "$prefix/opt/pelm"
if [ -n "$purge" ]; then
    echo 'Removed pelm and all that it had learned.'
else
    printf 'Removed pelm. What it has learned stays in %s.\n' "$data"
    printf 'To delete that too, run `sudo sh "%s/uninstall.sh" --purge`.\n' "$data"
fi
