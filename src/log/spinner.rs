//! A spinner under the log's lines, on a terminal.

use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;
use std::time::Duration;

use indicatif::ProgressBar;

use crate::secret;

static SPINNER: OnceLock<ProgressBar> = OnceLock::new();

/// Shows the spinner until [`stop`]. It appears after 300 ms, so quick runs never show it.
pub fn start() {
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

pub fn stop() {
    SPINNER.get().inspect(|spinner| spinner.finish_and_clear());
}

/// A stderr that hides the spinner during each write, which is one whole line.
pub(super) struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let write = || io::stderr().write_all(secret::hide_names(&String::from_utf8_lossy(bytes)).as_bytes());
        SPINNER.get().map_or_else(write, |spinner| spinner.suspend(write)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
