//! Finds threads of the kernel that have long waited for nfsdcld, for the health check. It asks the pipe, since a
//! container may not see the threads.

use std::ops::Range;
use std::time::Instant;

use anyhow::Result;

use crate::adapters::nfsd::Control;
use crate::adapters::nfsd::cld_pipe::{self, Pipes};
use crate::host::Host;
use crate::host::tasks::STUCK_AFTER;
use crate::serve::sys::clock;

/// Each number costs two system calls, and a server that has had millions of clients has millions to try.
const SERIALS_PER_CHECK: u32 = 16_384;

#[derive(Default)]
pub struct StuckQuestions {
    /// The numbers that the current search has yet to try.
    untried: Range<u32>,
    last_search: Option<Instant>,
    clients: usize,
    /// A client's question follows its arrival, so a check may fall between the two.
    clients_have_changed: bool,
    /// The numbers of the unanswered questions, and when each was found.
    waiting: Vec<(u32, Instant)>,
}

impl StuckQuestions {
    /// `clients` is the number of NFSv4 clients. A search begins when that changes, and otherwise seldom.
    pub fn fault(&mut self, host: &Host, control: &Control, clients: usize) -> Option<String> {
        let has_changed = std::mem::replace(&mut self.clients, clients) != clients;
        let had_changed = std::mem::replace(&mut self.clients_have_changed, has_changed);
        let is_due = clients > 0 && self.last_search.is_none_or(|last| last.elapsed() >= clock::STUCK_QUESTIONS);
        if self.untried.is_empty() && (has_changed || had_changed || is_due) {
            (self.untried, self.last_search) = (0..cld_pipe::serial_limit(host, Some(control)), Some(Instant::now()));
        }
        if let Err(error) = self.look() {
            self.untried = 0..0;
            tracing::warn!("cannot tell whether a thread waits for nfsdcld: {error:#}");
        }
        self.waiting.iter().any(|(_, since)| since.elapsed() >= STUCK_AFTER).then(|| {
            "the kernel waits for an answer from nfsdcld, so an NFSv4 client hangs. Unless the state folder is slow, \
             restart serve"
                .to_owned()
        })
    }

    fn look(&mut self) -> Result<()> {
        if self.untried.is_empty() && self.waiting.is_empty() {
            return Ok(());
        }
        let pipes = Pipes::mount()?;
        for (serial, since) in std::mem::take(&mut self.waiting) {
            if !pipes.unanswered(serial..serial + 1)?.is_empty() {
                self.waiting.push((serial, since));
            }
        }
        let end = self.untried.end.min(self.untried.start.saturating_add(SERIALS_PER_CHECK));
        for question in pipes.unanswered(std::mem::replace(&mut self.untried.start, end)..end)? {
            if !self.waiting.iter().any(|(serial, _)| *serial == question.serial) {
                self.waiting.push((question.serial, Instant::now()));
            }
        }
        Ok(())
    }
}
