//! What `serve` does for a move: it wakes clients, has them reclaim from the right address, and leaves nothing behind.

use serde_json::json;
use xtask::lab::drop_answers_from;

use super::disks::Disks;
use crate::serve::*;

const ADDRESSES: [&str; 2] = ["10.9.0.9/24", "fd00::9/64 nodad"];
/// The nodes `a` and `b` are network namespaces, on one bridge with the client.
const TWO_NODES: &str = "ip link add lan type bridge; ip link set lan up; ip link set server master lan
    ip -n client address add fd00::2/64 dev client nodad
    for node in a b; do ip netns add $node; ip link add to-$node type veth peer name eth0 netns $node
      ip link set to-$node master lan up; ip -n $node link set eth0 up; ip -n $node link set lo up; done";

#[test]
fn clients_are_woken_when_their_address_arrives_and_at_a_start() {
    let site = Site::new(Image::Debian12Nfs);
    site.sh(TWO_NODES).ok();
    // Each sees the state as under the manifests.
    let node = |name: &str| {
        let network = json!({"type": "network", "path": format!("/run/netns/{name}")});
        let pod = site.guest.pod().name(name).image("/lab/root").volume("/srv/share", "/mnt/data");
        let pod = pod.volume(&format!("/srv/state/nodes/{name}"), "/var/lib/nfs");
        let pod = pod.volume("/srv/state/nodes", "/var/lib/nfs-nodes");
        pod.edit(|config| config["linux"]["namespaces"].as_array_mut().unwrap().push(network))
    };
    let command = "nfsprep serve /mnt/data --allow 10.9.0.0/24 --allow fd00::/64 --nfs-versions 3";
    let addresses = |node: &str, verb: &str| {
        let changes = ADDRESSES.map(|address| format!("ip -n {node} address {verb} {address} dev eth0"));
        site.sh(&format!("ip -n client neighbour flush all; {}", changes.join("; "))).ok();
    };
    let (first, second) = (start(&node("a"), command), start(&node("b"), command));
    addresses("a", "add");
    // With this timeout, only a packet from the server has them go on before the test gives up.
    site.client(
        "mount -o vers=3,nolock,timeo=6000 10.9.0.9:/mnt/data /mnt/3
         mount -o vers=3,nolock,timeo=6000,proto=tcp6 [fd00::9]:/mnt/data /mnt/4",
    )
    .ok();
    let writers = site.start_writers();
    let list = |node: &str| format!("/srv/state/nodes/{node}/clients/connections.json");
    let has_both_clients = |node: &str| format!("grep -F 10.9.0.2: {} | grep -F [fd00::2]:", list(node));
    let falls_silent = |node: &str| {
        site.guest.wait_until(&has_both_clients(node));
        let rule = drop_answers_from(&format!("$(ip netns exec {node} cat /sys/class/net/eth0/address)"));
        site.sh(&format!("sleep 3; for tables in iptables ip6tables; do ip netns exec client $tables {rule}; done"))
            .ok();
        site.guest
            .wait_until("sleep 1; [ $(ip netns exec client ss -Htn dport = :2049 | grep -cE '^ESTAB +0 +0 ') = 2 ]");
        site.sh(&format!("ip -n {node} link set eth0 down; sleep 1")).ok();
    };
    let carry_on = || {
        writers.iter().for_each(Writer::wait_for_progress);
        writers.iter().for_each(|writer| writer.assert_complete_in(&site.guest, "/srv/share"));
    };

    site.guest.wait_until(&has_both_clients("a"));
    site.sh(&format!("stat -c '%i %y' {0} >before; sleep 7; stat -c '%i %y' {0} | cmp - before", list("a"))).ok();
    falls_silent("a");
    site.sh("ip -n a address flush dev eth0").ok();
    addresses("b", "add");
    carry_on();
    // The first node keeps its list, whenever the other may come to read it.
    site.guest.wait_until(&format!("{} | grep -E 'away_since\":[0-9]'", has_both_clients("a")));

    stop(&first);
    falls_silent("b");
    second.kill();
    site.sh("ip netns exec client sh -c 'iptables -F; ip6tables -F'; ip -n a link set eth0 up").ok();
    let first =
        start(&node("a").only_capable_of("SYS_ADMIN SYS_CHROOT SETPCAP SETUID SETGID NET_BIND_SERVICE KILL"), command);
    assert_eq!(stop(&first).stderr.matches("without CAP_NET_RAW, clients are not woken").count(), 1);
    // The address comes first, and the clients' old connection stays quiet until the server has started.
    addresses("a", "add");
    let first = start(&node("a"), command);
    carry_on();
    first.log().lacks("CAP_NET_RAW");

    writers.into_iter().for_each(Writer::stop);
    site.guest.wait_until(&on_the_client("for v in 3 4; do ! mountpoint -q /mnt/$v || umount /mnt/$v; done"));
    first.wait_until(&format!("grep -Fx '{{\"format\":1,\"addresses\":{{}}}}' {}", list("a")));
}

#[test]
fn nfs3_clients_reclaim_through_a_second_address_if_it_comes_within_the_grace_period() {
    let site = Site::new(Image::Debian12Nfs);
    let (add, remove) = ("ip address add 10.9.0.9/24 dev server", "ip address del 10.9.0.9/24 dev server");
    let pod = site.pod("nfs");
    let server = start(&pod, SERVE);
    site.sh(add).ok();
    site.client("mount -o vers=3 10.9.0.9:/mnt/data /mnt/3; mount -o vers=4.2 10.9.0.1:/mnt/data /mnt/4").ok();
    site.lock_both_mounts();
    let diagnosis = site.guest.nfsprep("doctor server --nfsd-mount transient");
    diagnosis.prints("clients use the second address 10.9.0.9, and a move of the disk and the address");

    // As an idle client does after five minutes, it closes its connections and keeps its lock.
    let list = "/srv/state/clients/connections.json";
    server.wait_until(&format!("grep -F 10.9.0.9 {list}"));
    site.sh("iptables -A INPUT -d 10.9.0.9 -p tcp --syn -j DROP; ss -Kt src 10.9.0.9").ok();
    server.wait_until(&format!("grep -F '\"10.9.0.9\":{{\"connections\":[],\"disconnected\":[\"10.9.0.2\"]' {list}"));
    stop(&server);
    site.sh(&format!("iptables -F INPUT; {remove}")).ok();
    let server = pod.spawn(SERVE);
    server.wait_for("for the address 10.9.0.9, through which NFSv3 clients hold locks");
    site.sh(add).ok();
    site.locks_are_held();

    // It comes after the start, and after a kill too.
    stop(&server);
    site.sh(remove).ok();
    site.guest.pod().spawn(HOLD).wait_for("not held -> held");
    start(&pod, SERVE).kill();
    let server = start(&pod, SERVE);
    site.sh(add).ok();
    site.locks_are_held();
    server.log().prints("adopted").lacks("has lost");

    // It is not known which address a client has mounted, as after an upgrade.
    stop(&server);
    site.sh(&format!("rm {list}")).ok();
    let server = start(&pod, SERVE);
    site.locks_are_held();

    server.wait_until(&format!("grep -F 10.9.0.9 {list}"));
    stop(&server);
    site.sh(remove).ok();
    let server = start(&pod, &format!("{SERVE} --grace 10"));
    server.wait_for("10.9.0.2 has lost any locks that it held").prints("the address 10.9.0.9, which it has mounted");
    site.sh(&format!(
        "iptables -A OUTPUT -d 10.9.0.2 -p udp; {add}; sleep 5; iptables -nvxL OUTPUT | grep -E '^ *0 +0 .*10.9.0.2'"
    ))
    .ok();
    site.sh("ls /srv/state/sm.bak").ok().is("");
}

#[test]
fn an_nfs40_client_that_opens_nothing_new_keeps_its_lock_through_each_cold_start() {
    for image in [Image::Debian12Nfs, Image::Debian13Nfs] {
        let site = Site::new(image);
        // With a delegation, the client would keep its lock to itself.
        site.sh("echo 0 >/proc/sys/fs/leases-enable").ok();
        let (pod, command) = (site.pod("nfs"), format!("{SERVE} --grace 10"));
        let mut server = start(&pod, &command);
        site.sh(r#"modprobe nfs; printf 'a "name" \ with \303\244' >/sys/module/nfs/parameters/nfs4_unique_id"#).ok();
        site.client(
            "mount -o vers=4.0 10.9.0.1:/mnt/data /mnt/4
             flock /mnt/4/lock sh -c 'echo $PPID $$ >/lab/holder; exec sleep infinity' >/dev/null 2>&1 &",
        )
        .ok();
        let is_locked = "grep \"POSIX .*:$(stat -c %i /srv/share/lock) \" /proc/locks";
        let has_settled = format!(
            "{is_locked}; unshare -m sh -c 'mount -t nfsd nfsd /mnt; grep Y /mnt/v4_end_grace'
             grep -F NFSv4.0 /srv/state/clients/connections.json"
        );
        server.wait_until(&has_settled);
        for signal in ["TERM", "KILL", "TERM"] {
            server = pod.restart(signal, &command);
            server.wait_for("serving NFS").lacks("may lose");
            server.wait_until(&has_settled);
        }
        site.cold_starts().is("4");
        site.sh("dmesg | grep -E 'lost [0-9]+ locks'").exits(1);

        // One that has been evicted may not reclaim.
        site.sh("iptables -A INPUT -s 10.9.0.2 -j DROP; runc exec nfs nfsprep clients --evict 10.9.0.2").ok();
        let server = pod.restart("TERM", &command);
        server.wait_for("serving NFS");
        site.sh("iptables -F INPUT").ok();
        server.wait_until("dmesg | grep 'lost 1 locks'");
        site.sh(is_locked).exits(1);
    }
}

#[test]
fn a_client_that_comes_before_the_disk_waits_and_a_stop_leaves_nothing_for_a_move_back() {
    let site = Site::new(Image::Debian12Extras);
    let disks = Disks::new(&site);
    disks.make("moving", "ext4");
    site.guest.install_serve_unit(
        "exports-file = ['/srv/config/exports']\nstate-dir = '/srv/disks/moving/state'\ngrace = 10\n",
    );
    site.sh("mkdir -m777 /srv/disks/moving/data").ok();
    disks.export("/srv/disks/moving/data 10.9.0.2(rw)\n/srv/share 10.9.0.2(rw,async)\n");
    site.sh("ip address add 10.9.0.9/24 dev server; systemctl start nfsprep-serve").ok();
    site.client("mount -o vers=3 10.9.0.9:/srv/disks/moving/data /mnt/3; mount -o vers=4.2 10.9.0.9:/srv/disks/moving/data /mnt/4").ok();
    site.client("for v in 3 4; do flock /mnt/$v/lock$v sleep infinity >/dev/null 2>&1 & done").ok();
    let both_locks = "cat /proc/locks; [ $(grep -cE '(POSIX|DELEG).* 07:00:' /proc/locks) -ge 2 ]";
    site.guest.wait_until(both_locks);
    let writers = site.start_writers();
    site.guest
        .nfsprep("doctor server --nfsd-mount transient")
        .prints("/srv/share is exported `async`")
        .lacks("loses every lock");

    // The loop device goes only once nothing at all has its file system.
    site.sh("systemctl stop nfsprep-serve; umount /srv/disks/moving; losetup -j moving; ss -Htan '( sport = :2049 or sport = :4045 )'").ok().is("");
    site.guest.nfsprep("serve").exits(1).prints("should both lie in /srv/disks/moving, which is empty");
    site.sh("echo '/lab/moving /srv/disks/moving ext4 loop,noauto' >>/etc/fstab").ok();
    site.guest.nfsprep("serve").exits(1).prints("which is not mounted");
    site.sh("ls -A /srv/disks/moving").ok().is("");

    site.sh("systemctl start nfsprep-serve").fails();
    disks.mount("moving");
    for writer in &writers {
        writer.wait_for_progress();
        writer.assert_complete_in(&site.guest, "/srv/disks/moving/data");
    }
    site.guest.wait_until(both_locks);
    site.sh("dmesg | grep -iE 'lost [0-9]+ locks|failed to reclaim|stale'").exits(1);
}
