//! What `watch` tells of whether NFS works.

mod slow {
    use serde_json::json;
    use xtask::lab::{Cluster, Guest, Image, Site};

    const PROMETHEUS: &str = "{global: {scrape_interval: 2s, evaluation_interval: 2s}, rule_files: [alerts.yaml],
        scrape_configs: [{job_name: nfsprep, static_configs: [{targets: ['127.0.0.1:9000']}]}]}";

    #[track_caller]
    fn wait_for_metric(guest: &Guest, pattern: &str) {
        guest.wait_until(&format!("curl -s 127.0.0.1:9000/metrics | grep '^nfsprep_{pattern}$'"));
    }

    #[test]
    fn a_real_prometheus_sees_a_dead_server_and_a_stale_mount_on_a_ready_node() {
        let guest = &Guest::start(Image::Debian12Extras);
        guest.unpack("prometheus");
        guest.put("/lab/alerts.yaml", include_str!("../../manifests/chart/alerts.yaml"));
        guest.put("/lab/alerts-test.yaml", include_str!("../fixtures/alerts-test.yaml"));
        guest.put("/lab/prometheus.yaml", PROMETHEUS);
        guest.sh("promtool test rules alerts-test.yaml").ok();

        let settings = "--nfsd-mount transient --state-dir /srv/state --interval 2s --listen 127.0.0.1:9000";
        guest.sh(&format!("systemd-run -q -u agent nfsprep watch server client {settings}")).ok();
        guest.wait_until("curl -sf 127.0.0.1:9000/readyz");
        wait_for_metric(guest, "server_up 0");
        guest.nfs_server().start();
        wait_for_metric(guest, "server_up 1");
        guest.sh("mkdir /srv/share/a '/mnt/\"a\"'; mount -o vers=3,nolock 127.0.0.1:/mnt/nfsshare/a /mnt/?a?").ok();
        wait_for_metric(guest, "mount_requests_total.* [1-9][0-9]*");
        guest.sh("rmdir /srv/share/a; pkill -STOP -x rpc.mountd").ok();
        wait_for_metric(guest, "server_up 0");
        wait_for_metric(guest, "mount_stale.* 1");
        guest.sh("curl -sf 127.0.0.1:9000/readyz; grep -c nfsshare/a /proc/mounts").is("ok\n1");

        guest.sh("systemd-run -q -d prometheus --config.file prometheus.yaml --web.listen-address 127.0.0.1:9090").ok();
        let alerts = "curl -s 127.0.0.1:9090/api/v1/alerts | jq -r '.data.alerts[].labels | .alertname, .mount_point'";
        guest.wait_until(&format!("{alerts} | grep -c Nfsprep | grep 2"));
        guest.sh(alerts).prints("NfsprepServerDown").prints("NfsprepMountBroken\n/mnt/\"a\"");
    }

    #[test]
    fn a_broken_mount_is_an_event_and_a_condition() {
        let (cluster, site) = (Cluster::start(), Site::new(Image::Debian12Nfs));
        let guest = &site.guest;
        site.serve_in_own_network(|pod| pod, "/mnt/data --allow 10.8.0.2");
        cluster.connect(guest);
        cluster.sh("kubectl -n kube-system apply -k manifests/gate/access/client").ok();
        let taints = json!([{"key": "nfsprep/not-ready", "effect": "NoSchedule"}]);
        cluster.apply(
            json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node1"}, "spec": {"taints": taints}}),
        );
        guest.put("/lab/account/token", cluster.pod_token("agent", "nfsprep-client", "node1"));
        site.sh("cp apiserver.crt account/ca.crt; echo kube-system >account/namespace
                 mkdir /srv/share/a; mount -o vers=4.2 10.8.0.1:/mnt/data/a /mnt/4; mount -o vers=3 10.8.0.3:/mnt/data /mnt/3")
            .ok();
        let pod = guest.pod().volume("/lab/account", "/var/run/secrets/kubernetes.io/serviceaccount");
        let pod = pod.env("KUBERNETES_SERVICE_PORT", "6443").env("NFSPREP_NODE_NAME", "node1");
        let watch = "nfsprep watch client --startup-taint nfsprep/not-ready --interval 2s --listen 127.0.0.1:9000";
        let wait_for = |condition: &str| {
            cluster.wait_until(&format!("kubectl wait node/node1 --for condition={condition} --timeout 0"));
        };
        let agent = pod.spawn(watch);
        wait_for("NFSClientReady");
        cluster.wait_until(
            "spec=$(kubectl get node node1 -o jsonpath={.spec}) && ! echo \"$spec\" | grep nfsprep/not-ready",
        );
        wait_for("NFSMountsHealthy=True");
        let wait_for_event = |reason: &str, text: &str| {
            cluster.wait_until(&format!("kubectl get events --field-selector reason={reason} | grep '{text}'"));
        };
        site.sh("rmdir /srv/share/a; iptables -A OUTPUT -d 10.8.0.3 -j DROP").ok();
        wait_for("NFSMountsHealthy=False");
        wait_for_event("MountStale", "/mnt/4");
        wait_for_event("MountHung", "/mnt/3");
        wait_for("NFSClientReady");
        site.sh("curl -sf 127.0.0.1:9000/readyz; iptables -F OUTPUT").ok();
        guest.wait_until("umount /mnt/4");
        wait_for_event("MountRecovered", "/mnt/3");
        wait_for("NFSMountsHealthy=True");
        agent.kill();
        pod.nfsprep("revert client").ok();
        cluster.sh("kubectl get node node1 -o jsonpath={.status.conditions}").ok().lacks("NFS");
    }
}
