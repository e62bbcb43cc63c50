//! The server as Prometheus metrics. Their names and labels are a promise.

use std::fmt;

use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;

use super::kernel;
use super::status::Status;
use crate::agent::metrics::{encode, registry};

/// What the kernel counts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Figures {
    threads: u32,
    clients: usize,
    is_in_grace: bool,
    /// `None` where the kernel keeps no statistics for this network namespace.
    traffic: Option<Traffic>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Traffic {
    requests: u64,
    read_bytes: u64,
    written_bytes: u64,
}

impl Figures {
    pub fn read(threads: u32) -> Self {
        let statistics = std::fs::read_to_string("/proc/net/rpc/nfsd").unwrap_or_default();
        let clients = kernel::clients().map_or(0, |clients| clients.len());
        Self { threads, clients, is_in_grace: kernel::is_in_grace(), traffic: traffic(&statistics) }
    }
}

fn traffic(statistics: &str) -> Option<Traffic> {
    let numbers = |name: &str| -> Option<Vec<u64>> {
        let line = statistics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))?;
        line.split(' ').map(|number| number.parse().ok()).collect()
    };
    // A line has the number of procedures, and then the calls of each. The first is NULL, which the checks call.
    let requests = ["proc3", "proc4"].into_iter().filter_map(numbers).flat_map(|line| line.into_iter().skip(2)).sum();
    let [read_bytes, written_bytes] = numbers("io")?.try_into().ok()?;
    Some(Traffic { requests, read_bytes, written_bytes })
}

pub fn render(status: &Status) -> Result<String, fmt::Error> {
    let mut all = registry();
    let serve = all.sub_registry_with_prefix("serve");
    let Figures { threads, clients, is_in_grace, traffic } = &status.figures;
    gauge(serve, "ready", "1 if a mount would work", status.summary().is_none().into());
    gauge(serve, "threads", "nfsd's threads", (*threads).into());
    gauge(serve, "clients", "NFSv4 clients that have a lease", *clients as i64);
    gauge(serve, "grace", "1 while clients may only reclaim locks", (*is_in_grace).into());
    gauge(serve, "exports", "Exported paths", status.exports as i64);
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
    encode(&all)
}

fn gauge(registry: &mut Registry, name: &str, help: &str, value: i64) {
    let gauge: Gauge = Gauge::default();
    gauge.set(value);
    registry.register(name, help, gauge);
}

fn counter(registry: &mut Registry, name: &str, help: &str, value: u64) {
    let counter: Counter = Counter::default();
    counter.inc_by(value);
    registry.register(name, help, counter);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::serve::status::Phase;

    #[test]
    fn the_series_keep_their_names() {
        let traffic = traffic("io 10 20\nth 8 0 0.000\nproc3 3 900 1 2\nproc4 2 900 4\nproc4ops 2 50 50\n");
        let figures = Figures { threads: 8, clients: 2, is_in_grace: true, traffic };
        let status =
            Status { phase: Phase::Serving, restarts: [("mountd", 3)].into(), exports: 5, figures, ..Status::new() };
        let text = render(&status).unwrap();
        let series: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("nfsprep_serve_")).collect();
        assert_eq!(
            series.join(", "),
            "ready 1, threads 8, clients 2, grace 1, exports 5, reloads_total 0, reload_failures_total 0, requests_total 7, \
             read_bytes_total 10, written_bytes_total 20, daemon_restarts_total{daemon=\"mountd\"} 3"
        );
    }
}
