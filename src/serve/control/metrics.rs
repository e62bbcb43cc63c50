//! The server's Prometheus metrics. Their names and labels are a stable interface.

use std::fmt;

use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;

use super::status::Status;
use crate::adapters::prometheus::{counter, encode, gauge, registry};
use crate::adapters::serve_socket::{ExportDescription, ExportState};
use crate::serve::exports::traffic::Bytes;
use crate::serve::nfsd::figures::Figures;

pub fn render(status: &Status) -> Result<String, fmt::Error> {
    let mut all = registry();
    let serve = all.sub_registry_with_prefix("serve");
    let Figures { threads, clients, is_in_grace, traffic } = &status.figures;
    gauge(serve, "ready", "1 if a mount would work", status.summary().is_none().into());
    gauge(serve, "threads", "nfsd's threads", (*threads).into());
    gauge(serve, "clients", "NFSv4 clients that have a lease", *clients as i64);
    gauge(serve, "grace", "1 while clients may only reclaim locks", (*is_in_grace).into());
    gauge(serve, "exports", "Exported paths", status.export_count as i64);
    counter(serve, "reloads", "Reloads of the exports that succeeded", status.reloads);
    counter(serve, "reload_failures", "Reloads of the exports that were refused", status.failed_reloads);
    if let Some(traffic) = traffic {
        counter(serve, "requests", "NFS requests other than NULL", traffic.requests);
        counter(serve, "read_bytes", "Bytes that clients have read", traffic.read_bytes);
        counter(serve, "written_bytes", "Bytes that clients have written", traffic.written_bytes);
    }
    let restarts = Family::<[(&str, &str); 1], Counter>::default();
    for (&daemon, &count) in &status.restarts {
        restarts.get_or_create(&[("daemon", daemon)]).inc_by(count);
    }
    serve.register("daemon_restarts", "Times that a daemon was replaced", restarts);
    let missed = labelled("version", ["3", "4"].into_iter().zip(status.missed_grace), <Counter>::inc_by);
    serve.register("missed_grace", "Clients that did not reclaim their locks within a grace period", missed);
    register_exports(serve, &status.exports);
    let per_client = |bytes: fn(&Bytes) -> u64| {
        labelled(
            "client",
            status.clients.iter().map(|(client, counts)| (client.as_str(), bytes(counts))),
            <Counter>::inc_by,
        )
    };
    serve.register(
        "client_received_bytes",
        "Bytes that a client has sent over TCP",
        per_client(|bytes| bytes.received),
    );
    serve.register("client_sent_bytes", "Bytes that were sent to a client over TCP", per_client(|bytes| bytes.sent));
    encode(&all)
}

fn register_exports(registry: &mut Registry, exports: &[ExportDescription]) {
    type Value = fn(&ExportDescription) -> Option<u64>;
    let values = |value: Value| exports.iter().filter_map(move |export| Some((export.path.as_str(), value(export)?)));
    let gauges: [(&str, &str, Value); 4] = [
        ("export_serving", "1 if the export is served, and 0 while it waits", |it| {
            Some((it.state == ExportState::Serving).into())
        }),
        ("export_ready", "1 if the export is served and nothing is wrong with it", |it| Some(it.works().into())),
        ("export_size_bytes", "The size of the export's disk or quota", |it| it.size_bytes),
        ("export_available_bytes", "What clients may still write there", |it| it.available_bytes),
    ];
    for (name, help, value) in gauges {
        registry.register(name, help, labelled("path", values(value), |gauge: &Gauge, value| gauge.set(value as i64)));
    }
    let counters: [(&str, &str, Value); 2] = [
        ("export_read_bytes", "Bytes that clients have read from the export", |it| it.read_bytes),
        ("export_written_bytes", "Bytes that clients have written to the export", |it| it.written_bytes),
    ];
    for (name, help, value) in counters {
        registry.register(name, help, labelled("path", values(value), <Counter>::inc_by));
    }
}

fn labelled<'a, Metric: Default, Ignored>(
    label: &'static str,
    values: impl Iterator<Item = (&'a str, u64)>,
    set: impl Fn(&Metric, u64) -> Ignored,
) -> Family<[(&'static str, String); 1], Metric> {
    let family = Family::default();
    values.for_each(|(name, value)| drop(set(&family.get_or_create(&[(label, name.to_owned())]), value)));
    family
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::serve::lifecycle::State;
    use crate::serve::nfsd::figures::traffic;

    #[test]
    fn the_series_keep_their_names() {
        let traffic = traffic("io 10 20\nth 8 0 0.000\nproc3 3 900 1 2\nproc4 2 900 4\nproc4ops 2 50 50\n");
        let figures = Figures { threads: 8, clients: 2, is_in_grace: true, traffic };
        let (size_bytes, available_bytes, read_bytes, written_bytes) = (Some(9), Some(4), Some(1), Some(2));
        let exports = vec![ExportDescription {
            path: "/a".into(),
            size_bytes,
            available_bytes,
            read_bytes,
            written_bytes,
            ..Default::default()
        }];
        let clients = vec![("::2".to_owned(), Bytes { received: 6, sent: 7 })];
        let restarts = [("mountd", 3)].into();
        let status =
            Status { state: State::Serving, restarts, export_count: 5, exports, clients, figures, ..Status::new() };
        let text = render(&status).unwrap();
        let mut series: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("nfsprep_serve_")).collect();
        // The series of one family come in any order.
        series[11..13].sort_unstable();
        assert_eq!(
            series.join(", "),
            "ready 1, threads 8, clients 2, grace 1, exports 5, reloads_total 0, reload_failures_total 0, requests_total 7, \
             read_bytes_total 10, written_bytes_total 20, daemon_restarts_total{daemon=\"mountd\"} 3, \
             missed_grace_total{version=\"3\"} 0, missed_grace_total{version=\"4\"} 0, \
             export_serving{path=\"/a\"} 0, export_ready{path=\"/a\"} 0, export_size_bytes{path=\"/a\"} 9, \
             export_available_bytes{path=\"/a\"} 4, export_read_bytes_total{path=\"/a\"} 1, \
             export_written_bytes_total{path=\"/a\"} 2, client_received_bytes_total{client=\"::2\"} 6, \
             client_sent_bytes_total{client=\"::2\"} 7"
        );

        let readers = [
            include_str!("../../../manifests/chart/alerts.yaml"),
            include_str!("../../../manifests/example/dashboard.json"),
        ]
        .concat();
        let words = readers.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
        for name in words.filter_map(|word| word.strip_prefix("nfsprep_serve_")) {
            assert!(series.iter().any(|line| line.split([' ', '{']).next() == Some(name)), "a query reads {name}");
        }
    }
}
