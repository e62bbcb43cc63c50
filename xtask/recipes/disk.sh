#!/bin/bash
# disk.sh FOLDER ROOT.tar [SERVER.tar]: makes FOLDER/{disk.raw,kernel,initrd}, for a guest that lets FOLDER/key.pub in.
# Runs in its own mount and PID namespaces.
set -euo pipefail
out=$1 root=$1/root

mkdir "$root"
mount -t tmpfs -o mode=755 root "$root"
tar -xpf "$2" -C "$root" --numeric-owner
cd "$root"
mkdir -p lab/pods srv/server srv/share srv/state
[ $# -lt 3 ] || tar -xpf "$3" -C srv/server --numeric-owner

echo node1 >etc/hostname
echo '127.0.0.1 localhost node1' >etc/hosts
echo '/dev/vda / ext4 defaults 0 0' >etc/fstab
echo 0123456789abcdef0123456789abcdef >etc/machine-id
rm -f etc/resolv.conf root/.bashrc etc/{apt/apt.conf.d,dpkg/dpkg.cfg.d}/99mmdebstrap
install -D -m600 "$out/key.pub" root/.ssh/authorized_keys
install -m600 "$out/key" etc/ssh/lab_host_key
printf '%s\n' 'HostKey /etc/ssh/lab_host_key' 'UsePAM no' 'LoginGraceTime 0' 'MaxSessions 64' >etc/ssh/sshd_config

# There is no udev and no network manager: both are slow under emulation, and nfsprep needs neither.
units=etc/systemd/system
cat >$units/lab-network.service <<'END'
[Unit]
Before=network.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=ip address add 10.0.2.15/24 dev eth0
ExecStart=ip link set eth0 up
END
mkdir -p $units/multi-user.target.wants
ln -s ../lab-network.service $units/multi-user.target.wants/
rm -f $units/*.wants/{containerd,nfs-ganesha,nfs-ganesha-lock,e2scrub_reap}.service $units/timers.target.wants/*
for unit in getty.target getty-static.service serial-getty@.service systemd-logind.service systemd-tmpfiles-clean.timer; do
  ln -sf /dev/null "$units/$unit"
done

if [ -d srv/apt ]; then
  (cd srv/apt && dpkg-scanpackages . >Packages 2>/dev/null)
  rm -rf etc/apt/sources.list.d/* var/lib/apt/lists/*
  echo 'deb [trusted=yes] file:/srv/apt ./' >etc/apt/sources.list
  LC_ALL=C chroot . apt-get -qq update
fi

# The initrd only loads the drivers of the disk and the network, dependencies first.
early=$out/early
mkdir -p "$early"/{dev,root,modules}
cp bin/busybox "$early/"
modules=$(echo lib/modules/*)
awk '$1 ~ /\/virtio[-_](pci|blk|net|rng)\.ko/ { sub(":", ""); for (i = NF; i; i--) if (!seen[$i]++) print $i }' \
  "$modules/modules.dep" | nl -n rz | while read -r order module; do
  xz -dcf "$modules/$module" >"$early/modules/$order.ko"
done
install /dev/stdin "$early/init" <<'END'
#!/busybox sh
/busybox mount -t devtmpfs dev /dev
for module in /modules/*; do /busybox insmod $module; done
/busybox mount -t ext4 /dev/vda /root && exec /busybox switch_root /root /lib/systemd/systemd
END
(cd "$early" && find . | cpio --quiet -o -H newc) >"$out/initrd"
install -m644 boot/vmlinuz-* "$out/kernel"

mke2fs -q -t ext4 -E lazy_itable_init=0 -d . "$out/disk.raw" 6G >/dev/null
chown --reference="$out" "$out"/{disk.raw,kernel,initrd}
cd "$out"
umount "$root"
rm -r "$root" "$early"
