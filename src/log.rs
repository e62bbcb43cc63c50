//! What goes to stderr: log lines, and a spinner under them on a terminal. Also a pod's termination log.

use std::fs::OpenOptions;
use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;
use std::time::Duration;

use indicatif::ProgressBar;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{FormatEvent, FormatFields, Writer};
use tracing_subscriber::fmt::{self, FmtContext};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::settings::Format;

const TERMINATION_LOG: &str = "/dev/termination-log";
/// The kubelet keeps only the end of a longer message, and the cause comes first.
const TERMINATION_LIMIT: usize = 4096;

static SPINNER: OnceLock<ProgressBar> = OnceLock::new();

pub fn start(format: Format) {
    let lines = fmt::layer().with_writer(|| Stderr).with_target(false).log_internal_errors(false);
    let lines = match format {
        Format::Text => lines.event_format(Bare).boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("nfsprep", Level::INFO)).init();
}

/// Turns until [`stop_spinner`]. Work that is over in a moment never shows it.
pub fn start_spinner() {
    if io::stderr().is_terminal() {
        tokio::spawn(async {
            tokio::time::sleep(Duration::from_millis(300)).await;
            SPINNER.get().inspect(|spinner| spinner.set_draw_target(indicatif::ProgressDrawTarget::stderr()));
            while let Some(spinner) = SPINNER.get().filter(|spinner| !spinner.is_finished()) {
                spinner.tick();
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        });
        let spinner = ProgressBar::hidden().with_style(indicatif::ProgressStyle::default_spinner());
        SPINNER.set(spinner).ok();
    }
}

pub fn show_activity(activity: &'static str) {
    SPINNER.get().inspect(|spinner| spinner.set_message(activity));
}

pub fn stop_spinner() {
    SPINNER.get().inspect(|spinner| spinner.finish_and_clear());
}

/// Failures belong on stderr too, unless a person is about to read them in the report on the same screen.
pub fn repeat_failures(failures: &[String], report: Format) {
    if report == Format::Json || !io::stdout().is_terminal() {
        failures.iter().for_each(|failure| tracing::error!("{failure}"));
    }
}

/// The kubelet makes this file, so there is none outside a pod.
pub fn write_termination_message(message: &str) {
    let message = &message[..message.floor_char_boundary(TERMINATION_LIMIT)];
    OpenOptions::new()
        .write(true)
        .truncate(true)
        .open(TERMINATION_LOG)
        .and_then(|mut log| log.write_all(message.as_bytes()))
        .ok();
}

struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match SPINNER.get() {
            Some(spinner) => spinner.suspend(|| io::stderr().write(bytes)),
            None => io::stderr().write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

/// The message alone: operators match on whole lines, and the journal and the kubelet add the time themselves.
/// An event's other fields repeat parts of its message for the JSON log.
struct Bare;

impl<S: tracing::Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N>
    for Bare
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &tracing::Event<'_>,
    ) -> std::fmt::Result {
        let mut line = match *event.metadata().level() {
            Level::ERROR => "error: ".to_owned(),
            Level::WARN => "warning: ".to_owned(),
            _ => String::new(),
        };
        event.record(&mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            if field.name() == "message" {
                line += &format!("{value:?}");
            }
        });
        writeln!(writer, "{line}")
    }
}
