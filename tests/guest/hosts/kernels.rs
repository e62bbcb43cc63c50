//! Kernels whose modules are missing, blocked, compressed or built in.

use xtask::lab::{Guest, Image};

const LOADED: &str = "cut -d' ' -f1 /proc/modules | grep -xE 'nfsd|nfs|lockd' | sort | xargs";

#[test]
fn each_reason_not_to_load_has_its_own_cure() {
    let guest = Guest::start(Image::Debian12Nfs);
    let refused = |code| {
        let outcome = guest.nfsprep("load-nfsd").exits(code);
        guest.sh("[ ! -e /sys/module/nfsd ]").ok();
        outcome
    };

    guest.sh("cd /lib/modules/*; cp modules.dep /lab; sed -i '/nfsd.ko:/d' modules.dep").ok();
    refused(1).prints("this kernel has no nfsd").prints("linux-modules-extra");
    guest.nfsprep("check load-nfsd").exits(3);
    guest.nfsprep("apply client").ok();
    guest.sh("cp modules.dep /lib/modules/*/").ok();

    guest.sh("cd /lib/modules; mv $(uname -r) 9.9.9").ok();
    refused(3).prints("a reboot is due").prints("9.9.9");
    guest.sh("mv /lib/modules/9.9.9 /lab/").ok();
    refused(1).prints("no modules for its running kernel").lacks("a reboot is due");
    guest.sh("mv 9.9.9 /lib/modules/$(uname -r)").ok();

    for (rule, blocked) in [("install nfsd /bin/true", "nfsd"), ("install nfs_acl /bin/false", "nfs_acl")] {
        guest.put("/etc/modprobe.d/hardening.conf", rule);
        refused(1).prints(&format!("{blocked} is blocked by `{rule}` in /etc/modprobe.d/hardening.conf"));
    }
    guest.sh("rm /etc/modprobe.d/hardening.conf; mv /sbin/modprobe /lab/").ok();

    guest.put("/sbin/modprobe", "#!/bin/sh\necho $1 >>/lab/tries\nkill -KILL $$\n");
    refused(1).prints("was killed");
    refused(1).prints("is not tried again");
    guest.sh("wc -l <tries; mv modprobe /sbin/").ok().is("1");

    guest.sh("sysctl kernel.modules_disabled=1").ok();
    refused(1).prints("loading modules is switched off");
}

#[test]
fn compressed_and_built_in_modules_work_with_or_without_modprobe() {
    let guest = Guest::start(Image::Debian13);
    guest.pod().nfsprep("load-nfsd --nfsd-mount transient").ok();
    guest.sh(LOADED).ok().is("lockd nfs nfsd");

    // Each of the four forms that a module file has, and no modprobe.
    guest
        .sh(r"modprobe -r nfsd nfs lockd; [ ! -e /sys/module/lockd ]; cd /lib/modules/*
             repack() {
               file=$(grep -o ^.*/$1.ko.xz: modules.dep); file=${file%.xz:}
               xz -dc $file.xz | $3 >$file$2; rm $file.xz; sed -i s,$file.xz,$file$2, modules.dep
             }
             repack lockd .zst 'zstd -1'; repack nfs_acl .gz 'gzip -1'; repack grace '' cat
             mkdir -p /etc/modprobe.d; echo 'options lockd nlm_tcpport=4046' >/etc/modprobe.d/site.conf
             mv /usr/bin/kmod /lab/")
        .ok();
    guest.pod().nfsprep("load-nfsd").ok();
    guest.sh(LOADED).ok().is("lockd nfs nfsd");
    guest.sh("cat /proc/sys/fs/nfs/nlm_tcpport /proc/fs/nfsd/versions").ok().prints("4046\n").prints("+3 -4");

    // Debian has no kernel with nfsd built in, so the loaded modules are made to look that way.
    guest
        .sh(r"cd /lib/modules/*; mount -t tmpfs none /sys/module; : >modules.dep
             printf 'kernel/fs/%s.ko\n' nfsd/nfsd nfs/nfs lockd/lockd >>modules.builtin")
        .ok();
    guest.nfsprep("load-nfsd --nfs-versions 3,4.2").ok().prints("built in");
    guest.sh("cat /proc/fs/nfsd/versions").ok().prints("+4.2");
}
