//! Timeouts for operations that may hang.

use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// Runs `work` on a new thread, and returns a channel for its result. The thread is abandoned if `work` hangs.
pub fn run_on_a_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<Receiver<T>> {
    let (sender, answer) = mpsc::channel();
    thread::Builder::new().spawn(move || sender.send(work()).ok()).context("starting a thread")?;
    Ok(answer)
}

/// Calls `probe` until it returns `Some` or `timeout` has passed.
pub fn poll<T>(timeout: Duration, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let started = Instant::now();
    loop {
        let answer = probe()?;
        if answer.is_some() || started.elapsed() >= timeout {
            return Ok(answer);
        }
        thread::sleep(pause_after(started.elapsed()));
    }
}

/// The pause before the next try, for a wait that has lasted this long. It starts short, since most waits are.
pub fn pause_after(waited: Duration) -> Duration {
    (waited / 8).clamp(Duration::from_millis(10), Duration::from_millis(250))
}
