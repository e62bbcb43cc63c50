//! The Grafana dashboard and the alerts for exports, under the real Prometheus. Grafana itself does not run.

use serde_json::Value;

use crate::serve::*;

const DASHBOARD: &str = include_str!("../../../../manifests/example/dashboard.json");
const INSTANCE: &str = "127.0.0.1:9420";
const PROMETHEUS: &str = "{global: {scrape_interval: 2s, evaluation_interval: 2s}, rule_files: [alerts.yaml],
    scrape_configs: [{job_name: nfsprep, static_configs: [{targets: ['127.0.0.1:9420']}]}]}";
const API: &str = "127.0.0.1:9090/api/v1";

/// Each with its panel's title, and with the variables filled in as Grafana would.
fn queries(dashboard: &Value) -> Vec<(String, String)> {
    let mut queries = Vec::new();
    for panel in dashboard["panels"].as_array().unwrap() {
        let title = panel["title"].as_str().unwrap();
        assert_eq!(panel["datasource"]["uid"], "${datasource}", "{title}");
        for target in panel["targets"].as_array().unwrap() {
            let query = target["expr"].as_str().unwrap().replace("$instance", INSTANCE);
            queries.push((title.to_owned(), query.replace("$__rate_interval", "30s").replace("$__range", "5m")));
        }
    }
    queries
}

/// A command that prints the value for the path or the client `name`, or every value if that is empty.
fn values(query: &str, name: &str) -> String {
    let filter = r#".data.result[] | select($name == "" or (.metric.path // .metric.client) == $name) | .value[1]"#;
    let (query, name, filter) = (quote(&format!("query={query}")), quote(name), quote(filter));
    format!("curl -sfG {API}/query --data-urlencode {query} | jq -r --arg name {name} {filter}")
}

#[test]
fn every_query_has_data_that_agrees_with_the_guest_and_the_alerts_see_the_exports() {
    let site = Site::new(Image::Debian12Extras);
    let guest = &site.guest;
    guest.unpack("prometheus");
    guest.put("/lab/alerts.yaml", include_str!("../../../../manifests/chart/alerts.yaml"));
    guest.put("/lab/prometheus.yaml", PROMETHEUS);
    site.sh("mkdir /srv/small; mount -t tmpfs -o size=8M,mode=777 small /srv/small").ok();
    // As an ISO is, this one is read-only and has no free block.
    site.sh("mkdir /srv/iso; mount -t tmpfs -o size=1M iso /srv/iso; fallocate -l 1M /srv/iso/all; mount -o remount,ro /srv/iso")
        .ok();
    let pod = site.pod("nfs").volume("/srv/small", "/mnt/small").volume("/srv/iso", "/mnt/iso");
    start(&pod, &format!("{SERVE} /mnt/small /mnt/iso /mnt/data/later --listen {INSTANCE}"));
    site.sh("systemd-run -q -d prometheus --config.file prometheus.yaml --web.listen-address 127.0.0.1:9090").ok();

    site.hold_locks();
    let writers = site.start_writers();
    site.client(
        "mount -o vers=3 10.9.0.1:/mnt/small /mnt/once
         dd if=/dev/zero of=/mnt/once/file bs=100K count=79 conv=fsync",
    )
    .ok();

    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let queries = queries(&dashboard);
    for (_, query) in &queries {
        // NaN is no data.
        guest.wait_until(&format!("{} | grep '^[0-9]'", values(query, "")));
    }
    let servers = dashboard["templating"]["list"][1]["query"].as_str().unwrap();
    let metric = servers.strip_prefix("label_values(").unwrap().strip_suffix(", instance)").unwrap();
    site.sh(&format!("curl -sfG {API}/label/instance/values --data-urlencode 'match[]={metric}' | jq -r '.data[]'"))
        .is(INSTANCE);

    // `pattern` is for `grep -Ex`, and the guest's shell expands it.
    let shows = |title: &str, name: &str, pattern: &str| {
        let (_, query) = queries.iter().find(|(its_title, _)| its_title == title).expect(title);
        guest.wait_until(&format!("{} >shown; cat shown; grep -Ex \"{pattern}\" shown", values(query, name)));
    };
    shows("Ready", "", "0");
    shows("Exports", "", "4");
    shows("NFSv4 clients", "", "1");
    shows("Threads", "", "$(pgrep -cx nfsd)");
    shows("State of each export", "/mnt/data", "2");
    shows("State of each export", "/mnt/data/later", "0");
    shows("Space free", "/mnt/small", "$(df -B1 --output=avail /srv/small | tail -1 | xargs)");
    shows("Space used", "/mnt/small", "0.96[0-9]*");
    shows("Written since the start", "/mnt/small", "$(stat -c %s /srv/small/file)");
    let more_than_nothing = "[0-9.]*[1-9][0-9.]*";
    shows("Requests", "", more_than_nothing);
    shows("Writes to each export", "/mnt/data", more_than_nothing);
    shows("Received from each client", "10.9.0.2", more_than_nothing);

    // Those that are pending are listed too.
    let alerts = format!("curl -sf {API}/alerts | jq -r '.data.alerts[].labels | .alertname, .path' | xargs -n2");
    guest.wait_until(&format!("{alerts} | grep -x 'NfsprepExportWaits /mnt/data/later'"));
    guest.wait_until(&format!("{alerts} | grep -x 'NfsprepExportNearlyFull /mnt/small'"));
    site.sh(&alerts)
        .ok()
        .lacks("NfsprepExportWaits /mnt/data\n")
        .lacks("NfsprepExportWaits /mnt/small")
        .lacks("/mnt/iso");

    site.sh("mkdir -m777 /srv/share/later; truncate -s0 /srv/small/file").ok();
    shows("Ready", "", "1");
    shows("State of each export", "/mnt/data/later", "2");
    guest.wait_until(&format!("{alerts} >alerts; ! grep -E 'NfsprepExportWaits|/mnt/small' alerts"));
    carry_on(&site, &writers);
}
