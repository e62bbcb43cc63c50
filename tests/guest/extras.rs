//! The job `extras`.

use xtask::lab::{Guest, Image, State};

const CONFIG: &str = r#"jobs = ["extras"]
modules = ["br-netfilter"]
sysctls = ["net.bridge.bridge-nf-call-arptables=0", "vm.max_map_count>=262144", "kernel.sem = 300 32000",
           "net.ipv4.tcp_congestion_control=reno", "net.ipv4.ip_local_reserved_ports=5000,6000-6009"]
start-units = ["idle", "rpc-statd.service"]
mask-units = ["busy.service"]
"#;
const LIVE: &str = "sysctl -n net.bridge.bridge-nf-call-arptables vm.max_map_count kernel.sem net.ipv4.tcp_congestion_control \
    net.ipv4.ip_local_reserved_ports | xargs; systemctl is-active idle rpc-statd busy needy | xargs";
const APPLIED: &str = "0 262144 300 32000 500 32000 reno 5000,6000-6009\nactive active inactive inactive";
const ORIGINAL: &str = "1 65530 32000 1024000000 500 32000 cubic\ninactive inactive active active";

/// `idle` is stopped. `busy` runs, and so does `needy`, which needs it.
fn guest_with_units(image: Image) -> Guest {
    let guest = Guest::start(image);
    for (name, more, target) in [
        ("idle", "", "lab.target"),
        ("busy", "", "multi-user.target"),
        ("needy", "Requires=busy.service", "multi-user.target"),
    ] {
        let text = format!("[Unit]\n{more}\n[Service]\nExecStart=sleep infinity\n[Install]\nWantedBy={target}\n");
        guest.put(&format!("/usr/lib/systemd/system/{name}.service"), text);
    }
    guest.put("/usr/lib/systemd/system/lab.target", "[Install]\nWantedBy=multi-user.target\n");
    guest.put("/etc/nfsprep/config.toml", CONFIG);
    guest.sh("systemctl enable --now busy needy lab.target").ok();
    guest
}

#[test]
fn the_lists_are_applied_from_a_pod_and_undone_exactly() {
    let guest = guest_with_units(Image::Debian12Nfs);
    let original = State::of(&guest);
    let pod = guest.pod().volume("/etc/nfsprep", "/etc/nfsprep");
    pod.clone().no_host_network().nfsprep("apply").exits(1).prints("hostNetwork: true");
    pod.nfsprep("apply --dry-run").ok().prints("unknown -> 0").prints("needy.service");
    guest.sh("[ ! -e /sys/module/br_netfilter ]").ok();
    pod.nfsprep("apply").ok();
    guest.sh(LIVE).is(APPLIED);
    guest.sh("systemctl is-enabled idle busy").is("enabled\nmasked");
    guest.nfsprep("apply").ok().prints("nothing changed");

    guest.sh("cp -p /etc/nfsprep/config.toml .; sed -i 's/\"vm.max_map_count>=262144\",//' /etc/nfsprep/config.toml; nfsprep apply").ok();
    guest.nfsprep("status").ok().prints("vm.max_map_count>=262144 is no longer enforced").prints("262144 -> 65530");
    guest.sh("mv /lab/config.toml /etc/nfsprep/; nfsprep revert").ok().prints("module br_netfilter");
    guest.sh(LIVE).is(ORIGINAL);
    original.assert_matches(&guest, "after a revert");
}

mod slow {
    use super::*;

    #[test]
    fn they_hold_across_a_reboot_and_watch_repairs_them() {
        let mut guest = guest_with_units(Image::Debian13Nfs);
        let package = "--extra-packages libproc-processtable-perl";
        guest.nfsprep(&format!("apply --persist {package}")).ok().prints("installing libproc-processtable-perl");
        guest.sh("dpkg-query -W libproc-processtable-perl").ok();
        guest.reboot();
        guest.sh(LIVE).is(APPLIED);
        guest.nfsprep("status").ok();

        guest.sh("modprobe dummy; ip link add eth9.100 type dummy").ok();
        let dotted = "net.ipv4.conf.eth9.100.rp_filter=1";
        let lines = format!("{dotted}\nvm.max_map_count>=262144\n");
        let watch = guest.pod().env("NFSPREP_SYSCTLS", &lines).env("NFSPREP_START_UNITS", "idle,rpc-statd");
        let watch = watch.spawn("nfsprep watch extras --interval 1s --listen 127.0.0.1:9000");
        watch.wait_until("grep 1 /proc/sys/net/ipv4/conf/eth9.100/rp_filter");
        guest.sh("systemctl stop idle; sysctl vm.max_map_count=70000").ok();
        watch.wait_until("systemctl is-active idle; [ $(sysctl -n vm.max_map_count) = 262144 ]");
        watch.wait_until("curl -s 127.0.0.1:9000/metrics | grep 'job_ready{job_name=.extras.} 1'");
        watch.kill();

        guest.nfsprep("revert").ok().prints("package libproc-processtable-perl");
        guest.sh("find /etc -name '*nfsprep*.conf' -o -name lab.target.wants").ok().is("");
        guest.sh("grep -c 1 /proc/sys/net/ipv4/conf/eth9.100/rp_filter").is("0");
        guest.sh(LIVE).prints("1 65530 32000 1024000000 500 32000 cubic\ninactive inactive active");
    }

    #[test]
    fn what_is_refused_changes_nothing_and_what_is_unknown_has_its_nearest_names() {
        let guest = guest_with_units(Image::Debian12Nfs);
        guest.put("/etc/systemd/system/ssh.service.d/needs.conf", "[Unit]\nPartOf=busy.service\n");
        guest.sh("rm /etc/nfsprep/config.toml; systemctl daemon-reload; nfsprep tune-inotify").ok();
        let original = State::of(&guest);
        for (flags, code, words) in [
            ("--extra-packages=-y", 2, "one package's name"),
            ("--sysctls kernel.modules_disabled=1", 2, "could not be set back"),
            ("--mask-units dbus.socket", 2, "--force"),
            ("--sysctls net.ipv4.route.flush=1", 1, "is write-only"),
            ("--sysctls kernel.osrelease=1", 1, "is read-only"),
            ("--sysctls vm.dirty_bytes=100000000", 1, "would clear vm.dirty_ratio"),
            ("--sysctls fs.inotify.max_user_watches=5", 1, "contradicts the job tune-inotify"),
            ("--mask-units busy", 1, "ssh.service would stop"),
        ] {
            guest.nfsprep(&format!("extras --modules dummy {flags}")).exits(code).prints(words);
        }
        guest.sh("[ ! -e /sys/module/dummy ]").ok();
        for (flags, words) in [
            ("--modules br_netfliter", "nearest names are br_netfilter"),
            ("--sysctls vm.max_map_cuont=1", "nearest names are vm.max_map_count"),
            ("--start-units idel", "nearest names are idle.service"),
            ("--mask-units idel", "nearest names are idle.service"),
            ("--sysctls 'kernel.sem>=5'", "has no floor"),
            ("--sysctls vm.swappiness=lots", "cannot set vm.swappiness"),
            ("--extra-packages unheard-of", "no source offers it"),
        ] {
            guest.nfsprep(&format!("extras {flags}")).exits(1).prints(words);
        }
        original.assert_matches(&guest, "after the refusals");
        guest.nfsprep("extras --mask-units tlshd --force").ok();
        guest.nfsprep("revert extras").ok();
        original.assert_matches(&guest, "after a mask of what is not installed");
    }
}
