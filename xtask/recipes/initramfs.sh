#!/bin/bash
# initramfs.sh OUT ROOT.tar: what that root's own mkinitramfs makes for its kernel, with no setting changed.
# Runs in its own mount and PID namespaces.
set -euo pipefail
out=$1 root=$1.root

mkdir "$root"
mount -t tmpfs -o mode=755 root "$root"
tar -xpf "$2" -C "$root" --numeric-owner
mount -t proc -o ro proc "$root/proc"
LC_ALL=C chroot "$root" mkinitramfs -o /initrd "$(ls "$root/lib/modules")"
install -m644 "$root/initrd" "$out"
umount -R "$root"
rmdir "$root"
