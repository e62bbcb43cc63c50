//! The status as Prometheus metrics. Their names and labels are a stable interface.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::time::UNIX_EPOCH;

use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};

use crate::adapters::prometheus::{encode, registry};
use crate::watch::status::{JobStatus, Status};

/// Prometheus reserves the label `job` for the scrape target.
const JOB_LABEL: &str = "job_name";

type PerJob<Metric> = Family<[(&'static str, &'static str); 1], Metric>;
type FloatGauge = Gauge<f64, AtomicU64>;

pub fn render(status: &Status, api_failures: &Counter) -> Result<String, fmt::Error> {
    let gauges = |value: fn(&JobStatus) -> Option<f64>| {
        let family = PerJob::<FloatGauge>::default();
        for job in &status.jobs {
            if let Some(value) = value(job) {
                family.get_or_create(&[(JOB_LABEL, job.name)]).set(value);
            }
        }
        family
    };
    let counters = |value: fn(&JobStatus) -> u64| {
        let family = PerJob::<Counter>::default();
        for job in &status.jobs {
            family.get_or_create(&[(JOB_LABEL, job.name)]).inc_by(value(job));
        }
        family
    };
    let mut registry = registry();
    registry.register(
        "job_ready",
        "1 if the job is verified ready",
        gauges(|job| Some((job.ready == Some(true)).into())),
    );
    registry.register("job_repairs", "Passes in which the job changed the node", counters(|job| job.repairs));
    registry.register("job_failures", "Passes in which the job failed", counters(|job| job.failures));
    registry.register(
        "job_duration_seconds",
        "How long the job last took",
        gauges(|job| Some(job.last_duration?.as_secs_f64())),
    );
    registry.register(
        "job_last_success_timestamp_seconds",
        "When the job was last verified ready",
        gauges(|job| Some(job.last_success?.duration_since(UNIX_EPOCH).ok()?.as_secs_f64())),
    );
    let passes: Counter = Counter::default();
    passes.inc_by(status.passes());
    registry.register("passes", "Finished passes over the jobs", passes);
    if let Some(last_pass) = status.last_pass() {
        let seconds = FloatGauge::default();
        seconds.set(last_pass.as_secs_f64());
        registry.register("pass_duration_seconds", "How long the last pass took", seconds);
    }
    registry.register("api_failures", "Failed attempts to report to the API server", api_failures.clone());
    super::vitals::register(&mut registry, &status.vitals);
    encode(&registry)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::agent::status_of;
    use crate::report::vitals::{Health, MountVitals, Vitals};

    #[test]
    fn the_series_keep_their_names() {
        let mut status = status_of(&[("tune-inotify", Some(true)), ("ensure-nfs", None)]);
        (status.jobs[0].passes, status.jobs[0].last_pass) = (9, Some(Duration::from_millis(1500)));
        (status.jobs[1].passes, status.jobs[1].last_pass) = (7, Some(Duration::from_millis(20)));
        let job = &mut status.jobs[0];
        (job.repairs, job.failures) = (2, 3);
        job.last_duration = Some(Duration::from_millis(250));
        job.last_success = Some(UNIX_EPOCH + Duration::from_secs(1000));
        let (point, server) = ("/mnt".into(), "nas".into());
        let mount = MountVitals {
            point,
            server,
            health: Health::Stale,
            requests: 8,
            retransmissions: 1,
            round_trip_seconds: 0.5,
        };
        status.vitals = Vitals { server_answers: Some(true), mounts: Some(vec![mount]) };

        let text = render(&status, &Counter::default()).unwrap();
        let mut series: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
        series.sort_unstable();
        let expected = [
            "nfsprep_api_failures_total 0",
            concat!("nfsprep_build_info{version=\"", env!("CARGO_PKG_VERSION"), "\"} 1"),
            r#"nfsprep_job_duration_seconds{job_name="tune-inotify"} 0.25"#,
            r#"nfsprep_job_failures_total{job_name="ensure-nfs"} 0"#,
            r#"nfsprep_job_failures_total{job_name="tune-inotify"} 3"#,
            r#"nfsprep_job_last_success_timestamp_seconds{job_name="tune-inotify"} 1000.0"#,
            r#"nfsprep_job_ready{job_name="ensure-nfs"} 0.0"#,
            r#"nfsprep_job_ready{job_name="tune-inotify"} 1.0"#,
            r#"nfsprep_job_repairs_total{job_name="ensure-nfs"} 0"#,
            r#"nfsprep_job_repairs_total{job_name="tune-inotify"} 2"#,
            r#"nfsprep_mount_hung{mount_point="/mnt",server="nas"} 0"#,
            r#"nfsprep_mount_refused{mount_point="/mnt",server="nas"} 0"#,
            r#"nfsprep_mount_requests_total{mount_point="/mnt",server="nas"} 8"#,
            r#"nfsprep_mount_retransmissions_total{mount_point="/mnt",server="nas"} 1"#,
            r#"nfsprep_mount_round_trip_seconds_total{mount_point="/mnt",server="nas"} 0.5"#,
            r#"nfsprep_mount_stale{mount_point="/mnt",server="nas"} 1"#,
            r#"nfsprep_mounts{state="hung"} 0"#,
            r#"nfsprep_mounts{state="ok"} 0"#,
            r#"nfsprep_mounts{state="refused"} 0"#,
            r#"nfsprep_mounts{state="stale"} 1"#,
            "nfsprep_pass_duration_seconds 1.5",
            "nfsprep_passes_total 7",
            "nfsprep_server_up 1",
        ];
        assert_eq!(series, expected);

        let alerts = include_str!("../../manifests/chart/alerts.yaml");
        let words = alerts.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
        let is_anothers =
            |word: &str| ["serve", "provision", "claim"].iter().any(|it| word.starts_with(&format!("nfsprep_{it}_")));
        for name in words.filter(|word| word.starts_with("nfsprep_") && !is_anothers(word)) {
            assert!(series.iter().any(|line| line.split([' ', '{']).next() == Some(name)), "an alert reads {name}");
        }
    }
}
