#!/bin/bash
# layer.sh OUT.tar PARENT.tar STEP...: a root file system with more in it. Runs in its own mount and PID namespaces.
#   kernel=PACKAGE      unpack that kernel; with no package hooks, nothing ever rebuilds an initramfs
#   offer=A,B           put these and what they need into the offline repository, /srv/apt
#   install=A,B         install these
set -euo pipefail
out=$1 parent=$2 root=$1.root
shift 2

mkdir "$root"
mount -t tmpfs -o mode=755 root "$root"
tar -xpf "$parent" -C "$root" --numeric-owner
mount -t proc -o ro proc "$root/proc"
cp --remove-destination /etc/hosts /etc/resolv.conf "$root/etc/"
printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$root/usr/sbin/policy-rc.d"
apt() { DEBIAN_FRONTEND=noninteractive LC_ALL=C chroot "$root" apt-get -qq -y --no-install-recommends "$@" >/dev/null; }

# The parent may be older than the mirror's pool.
apt update
for step; do
  IFS=, read -ra packages <<<"${step#*=}"
  case $step in
    kernel=*)
      image=$(chroot "$root" apt-cache depends "${packages[0]}" | awk '/Depends: linux-image/ { print $2 }')
      apt -o APT::Sandbox::User=root download "$image"
      dpkg-deb --fsys-tarfile "$root/$image"_*.deb | tar -x -C "$root" --keep-directory-symlink
      rm "$root/$image"_*.deb
      chroot "$root" depmod "$(ls "$root/lib/modules")"
      ;;
    offer=*)
      mkdir -p "$root/srv/apt/partial"
      apt install --download-only -o Dir::Cache::archives=/srv/apt "${packages[@]}"
      rm -r "$root/srv/apt/partial" "$root/srv/apt/lock"
      ;;
    install=*) apt install "${packages[@]}" ;;
  esac
done
apt clean

rm "$root/usr/sbin/policy-rc.d"
umount "$root/proc"
tar -cf "$out" -C "$root" --numeric-owner .
umount "$root"
rmdir "$root"
