//! The dashboard and the alerts for claims, under the real Prometheus, and what doctor says of a full claim.

use xtask::lab::quote;

use super::*;

const DASHBOARD: &str = include_str!("../../../../../manifests/example/claims-dashboard.json");
const PROMETHEUS: &str = "{global: {scrape_interval: 2s, evaluation_interval: 2s}, rule_files: [alerts.yaml],
    scrape_configs: [{job_name: nfsprep, static_configs: [{targets: ['127.0.0.1:12052']}]}]}";
const API: &str = "127.0.0.1:9090/api/v1";

#[test]
fn every_panel_has_data_and_each_limit_is_an_alert_and_a_finding() {
    let nas = &start(Image::Debian12Extras, FileSystem::Ext4);
    let (site, guest) = (&nas.site, &nas.site.guest);
    guest.unpack("prometheus");
    guest.put("/lab/alerts.yaml", include_str!("../../../../../manifests/chart/alerts.yaml"));
    guest.put("/lab/prometheus.yaml", PROMETHEUS);
    site.sh("systemd-run -q -d prometheus --config.file prometheus.yaml --web.listen-address 127.0.0.1:9090").ok();
    for (name, fill, limit) in [
        ("many", "seq 9000 | xargs touch", "files"),
        ("large", "dd if=/dev/zero of=file bs=1M count=20 conv=fsync", "MiB"),
    ] {
        nas.claim_and_mount(name, "nfsprep", "16Mi");
        site.client(&format!("cd /mnt/{name}; {fill} 2>/dev/null")).fails();
        site.client(&format!("nfsprep doctor --mount /mnt/{name} --write"))
            .exits(3)
            .prints("the claim that is mounted at")
            .prints(limit);
        guest.wait_until(&format!(
            "runc exec provision nfsprep doctor --claims /volumes >found || grep 'default/{name} has .* {limit}' found"
        ));
    }
    site.sh("fallocate -l $(($(df -m --output=avail /srv/disk | tail -1) - 100))M /srv/disk/fill").ok();

    for panel in serde_json::from_str::<Value>(DASHBOARD).unwrap()["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().unwrap() {
            let query =
                quote(&format!("query={}", target["expr"].as_str().unwrap().replace("$instance", "127.0.0.1:12052")));
            guest.wait_until(&format!(
                "curl -sfG {API}/query --data-urlencode {query} | jq -r '.data.result[].value[1]' | grep '^[0-9]'"
            ));
        }
    }
    // Those that are pending are listed too.
    let alerts = format!("curl -sf {API}/alerts | jq -r '.data.alerts[].labels | .alertname + .claim' | sort | xargs");
    guest.wait_until(&format!(
        "{alerts} | grep -x 'NfsprepClaimNearlyFulllarge NfsprepClaimNearlyOutOfFilesmany NfsprepNoRoomForClaims'"
    ));
    nas.stop(&["provision"]);
    guest.wait_until(&format!("{alerts} | grep NfsprepProvisionDown"));
}
