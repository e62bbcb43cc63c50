#!/bin/bash
# arm64.sh OUT.tar: a Debian 12 root file system for arm64, with rpcbind enabled. Runs in its own mount namespace.
# Its packages are unpacked and never configured, so no arm64 program runs outside a guest.
set -euo pipefail
out=$1 root=$1.root

# shellcheck disable=SC2016 # apt expands these.
mirror=$(apt-get indextargets --format '$(LABEL) $(REPO_URI)' | awk '$1 == "Debian" && NF == 2 && !n++ { print $2 }')
apt-config dump | { grep -E '^Acquire::(Check-|https?::Proxy )' || true; } >"$out.apt"
packages='base-passwd base-files bash dash coreutils util-linux mount grep sed systemd systemd-sysv dbus kmod iproute2
  rpcbind netbase openssh-server busybox-static tiny-initramfs linux-image-cloud-arm64'

mkdir "$root"
mount -t tmpfs -o mode=755 root "$root"
# shellcheck disable=SC2016 # The hook's shell expands these.
mmdebstrap --quiet --mode=root --variant=extract --architectures=arm64 --skip=check/qemu --aptopt="$out.apt" \
  --setup-hook='for folder in bin sbin lib; do mkdir -p "$1/usr/$folder" && ln -s "usr/$folder" "$1/$folder"; done' \
  --include="$packages" bookworm "$root" "$mirror"

# What the packages' own scripts would have done.
cd "$root"
depmod --basedir . "$(ls lib/modules)"
cp usr/share/base-passwd/passwd.master etc/passwd
cp usr/share/base-passwd/group.master etc/group
printf 'u %s -\n' _rpc sshd >usr/lib/sysusers.d/lab.conf
rm -r var/run
ln -s /run var/run
mkdir -p etc/systemd/system/{multi-user,sockets}.target.wants
ln -s /lib/systemd/system/{ssh,rpcbind}.service etc/systemd/system/multi-user.target.wants/
ln -s /lib/systemd/system/rpcbind.socket etc/systemd/system/sockets.target.wants/

tar -cf "$out" --numeric-owner .
cd /
umount "$root"
rm -r "$root" "$out.apt"
