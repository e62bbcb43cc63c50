//! Waiting with an end, for what may never answer.

use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// Works through the items on a thread that is left behind if a volume hangs. The answers come in order, so the
/// caller knows which item that was.
pub fn in_turn<I: Send + 'static, A: Send + 'static>(
    items: Vec<I>,
    work: impl Fn(I) -> A + Send + 'static,
) -> Result<Receiver<A>> {
    let (sender, answers) = mpsc::channel();
    let work_through = move || items.into_iter().all(|item| sender.send(work(item)).is_ok());
    thread::Builder::new().spawn(work_through).context("starting a thread")?;
    Ok(answers)
}

/// Asks until there is an answer, or `patience` is over: quickly at first, since most waits are short.
pub fn poll<T>(patience: Duration, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let started = Instant::now();
    loop {
        let answer = probe()?;
        if answer.is_some() || started.elapsed() >= patience {
            return Ok(answer);
        }
        thread::sleep((started.elapsed() / 8).clamp(Duration::from_millis(10), Duration::from_millis(250)));
    }
}
