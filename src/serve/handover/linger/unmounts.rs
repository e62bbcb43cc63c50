//! What a holder does with the kernel's questions to nfsdcld, while no `serve` runs one.
//!
//! A holder has no state folder. It lets a client that unmounts go, whose record then stays and only makes the next grace
//! period run its full length. Every other question stays queued for the next nfsdcld: after 30 s without a reader, the
//! kernel would let a new client take locks that it could never reclaim.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::adapters::nfsd::Control;
use crate::adapters::nfsd::cld::Question;
use crate::adapters::nfsd::cld_pipe::{Pipes, Reader};
use crate::serve::sys::clock;

/// Its thread ends once this is dropped and no `serve` runs.
pub struct Unmounts {
    _is_wanted: Sender<()>,
}

impl Unmounts {
    /// A failure is only logged, since holding the mount matters more.
    pub fn let_pass(control: &Control) -> Option<Self> {
        Self::start(control).map_err(warn).ok()
    }

    fn start(control: &Control) -> Result<Self> {
        let (control, pipes, (is_wanted, dropped)) = (control.try_clone()?, Pipes::mount()?, mpsc::channel());
        let work = move || {
            let mut has_failed = false;
            loop {
                let attended = attend(&control, &pipes, &dropped);
                let had_failed = std::mem::replace(&mut has_failed, attended.is_err());
                attended.err().filter(|_| !had_failed).into_iter().for_each(warn);
                if !pause(&dropped, clock::HOLDER) {
                    break;
                }
            }
        };
        std::thread::Builder::new().spawn(work).context("starting a thread")?;
        Ok(Self { _is_wanted: is_wanted })
    }
}

fn warn(error: anyhow::Error) {
    tracing::warn!("while no serve runs, an unmount may wait 30 s, and a new client go unrecorded: {error:#}");
}

/// Returns whether the thread is still wanted.
fn pause(dropped: &Receiver<()>, time: Duration) -> bool {
    dropped.recv_timeout(time) == Err(RecvTimeoutError::Timeout)
}

/// Waits until there is no `serve`, and returns once there is one again, or no pipe.
fn attend(control: &Control, pipes: &Pipes, dropped: &Receiver<()>) -> Result<()> {
    control.wait_until_ownerless()?;
    let Some(reader) = reader_of_running_threads(control, pipes)? else { return Ok(()) };
    let mut had_questions = false;
    while pause(dropped, clock::LINGER) && !control.has_owner()? {
        let Some(has_questions) = reader.has_questions()? else { break };
        // Another server may have adopted the threads. Its nfsdcld reads a question long before the second look.
        if has_questions && had_questions {
            pipes.dismiss_queued(Question::is_a_removal)?;
        }
        had_questions = has_questions;
    }
    Ok(())
}

/// The kernel tells the number of its threads only once their start is complete.
fn reader_of_running_threads(control: &Control, pipes: &Pipes) -> Result<Option<Reader>> {
    if control.threads()? > 0 { pipes.reader() } else { Ok(None) }
}
