//! The thread that answers the kernel's questions, in the place of mountd. It waits for no disk.

use std::collections::{BTreeSet, HashSet};
use std::io::Read;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::answers::{Verdict, verdict};
use super::steps::Shared;
use crate::adapters::nfsd::upcalls::{Answer, Channels, Question, Upcall};
use crate::host::Host;

/// Anyone can make up file handles. The kernel puts a question that is dropped here again after two minutes.
const MOST_OPEN_QUESTIONS: usize = 4096;
const MOST_LOGGED_CLIENTS: usize = 100;

/// Once it is dropped, clients wait for the next.
pub struct Answerer {
    shared: Arc<Shared>,
    is_ended: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Answerer {
    /// Call this in the server's mount namespace.
    pub(super) fn start(host: &Host, shared: &Arc<Shared>) -> Result<Self> {
        let (channels, is_ended) = (Channels::open(host)?, Arc::new(AtomicBool::new(false)));
        let mut work = Work { shared: Arc::clone(shared), channels, open: BTreeSet::new(), refused: HashSet::new() };
        let must_end = Arc::clone(&is_ended);
        let run = move || {
            while !must_end.load(Ordering::Relaxed) {
                work.turn();
            }
        };
        let thread = std::thread::Builder::new().spawn(run).context("starting a thread")?;
        Ok(Self { shared: Arc::clone(shared), is_ended, thread: Some(thread) })
    }
}

impl Drop for Answerer {
    fn drop(&mut self) {
        self.is_ended.store(true, Ordering::Relaxed);
        self.shared.ring();
        self.thread.take().map(JoinHandle::join);
    }
}

struct Work {
    shared: Arc<Shared>,
    channels: Channels,
    /// The questions that wait for a volume.
    open: BTreeSet<Upcall>,
    refused: HashSet<IpAddr>,
}

impl Work {
    /// Waits for a question, or for a change of the volumes.
    fn turn(&mut self) {
        let files = self.channels.0.iter().map(AsFd::as_fd).chain([self.shared.bell.as_fd()]);
        poll(&mut Vec::from_iter(files.map(|file| PollFd::new(file, PollFlags::POLLIN))), PollTimeout::NONE).ok();
        let has_changed = (&self.shared.bell).read(&mut [0; 256]).is_ok();
        let earlier = if has_changed { std::mem::take(&mut self.open) } else { BTreeSet::new() };
        for upcall in self.channels.read().into_iter().chain(earlier) {
            self.consider(upcall);
        }
    }

    fn consider(&mut self, upcall: Upcall) {
        let Some(question) = upcall.question() else { return };
        // The board stays locked until the kernel has the answer, so that none is given after a volume's withdrawal.
        let mut board = self.shared.board();
        match verdict(&question, &board, &self.shared.source) {
            Verdict::Answer(answer) => {
                // The kernel takes no answer about a folder that is gone, and nobody waits for one.
                self.channels.answer(&upcall, &answer).ok();
                drop(board);
                if let (Question::Client(address), Answer::Refused) = (question, answer) {
                    self.log_refusal(address);
                }
            }
            Verdict::Later(name) => {
                let volume = name.and_then(|name| board.volumes.get_mut(&name));
                let is_of_a_volume = volume.is_some();
                if volume.is_some_and(|volume| !std::mem::replace(&mut volume.is_asked_for, true)) {
                    self.shared.advance(&mut board);
                }
                if self.open.len() < MOST_OPEN_QUESTIONS * (1 + usize::from(is_of_a_volume)) {
                    self.open.insert(upcall);
                }
            }
        }
    }

    fn log_refusal(&mut self, address: IpAddr) {
        if !address.is_loopback() && self.refused.len() < MOST_LOGGED_CLIENTS && self.refused.insert(address) {
            tracing::warn!(
                "refused {address}: --allow does not have it. Add it there. If that is not the client's own address, NAT \
                 or a proxy is in between."
            );
        }
    }
}
