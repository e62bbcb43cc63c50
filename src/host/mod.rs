//! The only way to the node. A [`Host`] exists on a thread that has entered the node, so the paths that its holder
//! opens and the programs that it starts are the host's. The main thread keeps the caller's namespaces and root.

pub mod disks;
mod enter;
pub mod ext4;
pub mod files;
pub mod kernel_log;
pub mod loop_device;
pub mod memo;
pub mod mounts;
pub mod new_file;
pub mod os_release;
pub mod preflight;
pub mod process;
pub mod program;
pub mod project_quota;
pub mod sockets;
pub mod sysctl;
pub mod tasks;
mod worker;

use std::cell::{Cell, OnceCell, RefCell};
use std::fs::File;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::runtime::Runtime;

pub use self::enter::EntryMethod;
pub use self::sysctl::boot_id;
pub use self::worker::Worker;
use crate::problem::Problem;
use crate::stop::Stop;

/// Locks, logs and whatever else must end at reboot.
pub const RUN_DIR: &str = "/run/nfsprep";
/// What must outlast a reboot.
pub const DISK_DIR: &str = "/var/lib/nfsprep";

/// Proof that this thread has entered the node. Every function that touches the node takes one, and it is not `Send`.
pub struct Host {
    /// The node's host name, not the pod's.
    pub name: String,
    /// Whether the caller's root differs from the host's.
    pub caller_is_contained: bool,
    /// Entered through `--host-root`: the host's processes and systemd are out of reach.
    pub chrooted: bool,
    /// The connection to systemd, once a call has needed one.
    pub(crate) bus: RefCell<Option<zbus::Connection>>,
    caller_root: Arc<File>,
    /// A runtime of this thread's own: any other would resolve paths in the caller's root.
    runtime: OnceCell<Runtime>,
    deadline: Cell<Instant>,
    stop: Stop,
    bound_to_its_thread: PhantomData<*const ()>,
}

impl Host {
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> Result<T> {
        let runtime = match self.runtime.get() {
            Some(runtime) => runtime,
            None => {
                let built = tokio::runtime::Builder::new_current_thread().enable_all().build();
                let built = built.context("starting a runtime")?;
                self.runtime.get_or_init(|| built)
            }
        };
        Ok(runtime.block_on(future))
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.get().saturating_duration_since(Instant::now())
    }

    /// Fails once the deadline has passed or nfsprep was told to stop.
    pub fn check_deadline(&self, waiting_for: &str) -> Result<()> {
        ensure!(
            !self.stop.is_requested(),
            Problem::unanswered(format!("stopped by a signal while waiting for {waiting_for}"), "Run nfsprep again.")
        );
        ensure!(
            !self.time_left().is_zero(),
            Problem::unanswered(
                format!("the deadline passed while waiting for {waiting_for}"),
                "Run nfsprep again later, or raise --timeout."
            )
        );
        Ok(())
    }

    /// Polls until `probe` has an answer: quickly at first, since most waits are short.
    pub fn wait_for<T>(&self, what: &str, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let started = Instant::now();
        loop {
            if let Some(answer) = probe()? {
                return Ok(answer);
            }
            self.check_deadline(what)?;
            std::thread::sleep((started.elapsed() / 8).clamp(Duration::from_millis(5), Duration::from_millis(400)));
        }
    }

    pub fn pause(&self, what: &str, length: Duration) -> Result<()> {
        let end = Instant::now() + length;
        self.wait_for(what, || Ok((Instant::now() >= end).then_some(())))
    }

    /// A connection to the bus stays for the next pass. One over systemd's private socket would fill up with its
    /// signals meanwhile.
    fn end_pass(&self) {
        if !self.bus.borrow().as_ref().is_some_and(zbus::Connection::is_bus) {
            self.disconnect();
        }
    }

    /// Closes the connection to systemd, whose socket stays open until the runtime has polled its tasks a few times.
    pub fn disconnect(&self) {
        if let Some(runtime) = self.runtime.get() {
            runtime.block_on(async {
                drop(self.bus.take());
                tokio::time::sleep(Duration::from_millis(1)).await;
            });
        }
    }
}
