//! `watch --listen`, and `watch` under systemd's watchdog.

use xtask::lab::{Guest, Image};

/// Holds 200 connections open with half a request each, asks meanwhile, and then waits to be thrown out.
const SLOW_CLIENTS: &str = r#"#!/usr/bin/python3
import socket, urllib.request
held = [socket.create_connection(("127.0.0.1", 9000), timeout=120) for _ in range(200)]
for line in held[-10:]:
    try:
        line.sendall(b"GET /healthz HTTP/1.1\r\nHost: ")
    except ConnectionError:
        pass
print(urllib.request.urlopen("http://127.0.0.1:9000/readyz", timeout=120).status)
for line in held:
    try:
        assert line.recv(1) == b""
    except ConnectionResetError:
        pass
print("all closed")
"#;

#[test]
fn the_agent_answers_over_http_and_to_systemd() {
    let guest = Guest::start(Image::Debian12);
    let get = |arguments: &str| guest.sh(&format!("curl -s -w %{{http_code}} 127.0.0.1:9000{arguments}"));
    let show = |property: &str| format!("systemctl show --value -p {property} agent");
    let metric =
        |pattern: &str| guest.wait_until(&format!("curl -s 127.0.0.1:9000/metrics | grep '^nfsprep_{pattern}'"));

    // Port 22 is taken.
    guest
        .sh("timeout 60 nfsprep watch tune-inotify --listen 127.0.0.1:22")
        .exits(1)
        .prints("cannot listen on 127.0.0.1:22");

    // systemd-run returns once the agent has reported, which it does on a node that cannot be made ready too.
    guest
        .sh("echo 100 >too-low; mount --bind -o ro too-low /proc/sys/fs/inotify/max_user_instances
              systemd-run -q --unit agent -p Type=notify -p WatchdogSec=10 -p WatchdogSignal=SIGKILL -p Restart=always \
                nfsprep watch tune-inotify --interval 1s --listen 127.0.0.1:9000")
        .ok();
    guest.sh(&show("StatusText")).prints("Not ready: tune-inotify");
    get("/healthz").is("ok\n200");
    get("/readyz").is("not ready: tune-inotify\n503");
    metric(r#"job_failures_total{job_name="tune-inotify"} [1-9]"#);

    guest.sh("umount /proc/sys/fs/inotify/max_user_instances").ok();
    metric(r#"job_ready{job_name="tune-inotify"} 1"#);
    metric(r#"job_repairs_total{job_name="tune-inotify"} [1-9]"#);
    get("/readyz").is("ok\n200");
    guest.wait_until(&format!("{} | grep 'The node is ready'", show("StatusText")));

    guest.sh(&format!("awk '/^THP_enabled/ {{ print $2 }}' /proc/{{1,$({})}}/status", show("MainPID"))).is("1\n0");

    get("/readyz -d x").is("read-only\n405");
    get("/etc/passwd").prints("404");
    // The connection may be reset before the client has read the refusal.
    let oversized = get("/healthz -H \"A: $(printf %9000s | tr ' ' a)\"");
    assert!(["431", "000"].contains(&oversized.stdout.as_str()), "{oversized}");
    guest.sh("trap '' PIPE; timeout 120 cat /dev/zero >/dev/tcp/127.0.0.1/9000").exits(1).prints("write error");
    guest.put("/lab/slow-clients", SLOW_CLIENTS);
    guest.sh("./slow-clients").is("200\nall closed");

    // It has outlived the watchdog's period. Once stopped, it feeds it no more.
    guest.wait_until(&format!("[ $(ps -o etimes= -p $({})) -gt 15 ]", show("MainPID")));
    guest.sh(&show("NRestarts")).is("0");
    guest.sh("systemctl kill -s STOP agent").ok();
    guest.wait_until("journalctl -u agent | grep 'Watchdog timeout'");
    guest.wait_until(&format!("[ $({}) = 1 ] && curl -sf 127.0.0.1:9000/readyz", show("NRestarts")));
}
