//! Threads that are kept for the next piece of work. No work ever waits behind another, which may hang on a disk.

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, thread};

/// Enough for the health check of a server with a few disks.
const MAX_IDLE: usize = 8;

type Work = Box<dyn FnOnce() + Send>;

/// Has the inbox of each idle thread.
#[derive(Clone, Default)]
pub struct SpareThreads(Arc<Mutex<Vec<Sender<Work>>>>);

impl SpareThreads {
    /// Runs `work` on an idle thread, or else on a new one.
    pub fn run(&self, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let idle = self.idle().pop();
        idle.map_or_else(|| self.start(), Ok)?.send(Box::new(work)).map_err(|_| io::Error::other("a thread has ended"))
    }

    fn start(&self) -> io::Result<Sender<Work>> {
        let (sender, inbox) = mpsc::channel::<Work>();
        let (own, spare) = (sender.clone(), self.clone());
        thread::Builder::new().spawn(move || {
            for work in inbox {
                work();
                let mut idle = spare.idle();
                if idle.len() == MAX_IDLE {
                    return;
                }
                idle.push(own.clone());
            }
        })?;
        Ok(sender)
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Sender<Work>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_thread_is_used_again_and_a_blocked_one_holds_up_no_work() {
        let spare = SpareThreads::default();
        let thread_of = |blocker: mpsc::Receiver<()>| {
            let (report, thread) = mpsc::channel();
            spare.run(move || _ = (report.send(thread::current().id()), blocker.recv())).unwrap();
            thread.recv().unwrap()
        };
        let (_never, blocker) = mpsc::channel();
        let blocked = thread_of(blocker);
        let second = thread_of(mpsc::channel().1);
        assert_ne!(second, blocked);
        while spare.idle().is_empty() {
            thread::yield_now();
        }
        assert_eq!(thread_of(mpsc::channel().1), second);
    }
}
