//! `--nfsd-mount hold`: `watch` keeps its own nfsd mount, so that the threads outlive a crash of `serve` and go on
//! serving. The mount is detached (in no mount namespace) and ends with the process, so nothing is left serving once
//! the whole pod has gone.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::orphans;
use crate::adapters::nfsd::orphans::server_is_alive;
use crate::adapters::nfsd::{self, Access, Control, HeldMount};
use crate::engine::{Action, Plan};
use crate::host::Host;
use crate::serve::Unmounts;
use crate::settings::Settings;

/// The kubelet waits at most five minutes before it starts a container again.
const DEFAULT_LINGER: Duration = Duration::from_secs(6 * 60);
const ITEM: &str = "nfsprep's own nfsd mount";

#[derive(Clone)]
pub struct Hold {
    held: Arc<Mutex<Held>>,
    /// How long threads without a server are kept.
    linger: Duration,
}

#[derive(Default)]
struct Held {
    mount: Option<(HeldMount, Option<Unmounts>)>,
    ownerless_since: Option<Instant>,
}

impl Hold {
    pub fn new(settings: &Settings) -> Self {
        let linger = settings.serve.linger.filter(|linger| !linger.is_zero());
        Self { held: Arc::default(), linger: linger.unwrap_or(DEFAULT_LINGER) }
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn plan_mount(&self, host: &Host, plan: &mut Plan) -> Result<()> {
        if self.held().mount.is_some() {
            plan.ok(ITEM, "held");
        } else if matches!(nfsd::access(host, None)?, Access::ThreadsWithoutMount) {
            plan.note("nfsd is not held: its server has no mount, and letting go of the only one would stop it");
        } else {
            let hold = self.clone();
            plan.act(Action::new(ITEM, "not held", "held", move |host| {
                let mount = HeldMount::new(host, Control::detached(host)?)?;
                let unmounts = Unmounts::let_pass(&mount.control);
                hold.held().mount = Some((mount, unmounts));
                Ok(())
            }));
        }
        Ok(())
    }

    /// Keeps threads that have no server for `linger`, so that the next `serve` can adopt them, and then stops them.
    /// Returns whether there are such threads.
    pub fn plan_threads(&self, host: &Host, may_be_ownerless: bool, plan: &mut Plan) -> Result<bool> {
        let is_ownerless = may_be_ownerless && !server_is_alive(host)?;
        let mut held = self.held();
        held.ownerless_since = is_ownerless.then(|| held.ownerless_since.unwrap_or_else(Instant::now));
        match held.ownerless_since {
            Some(since) if since.elapsed() >= self.linger => plan.act(orphans::stop()),
            Some(_) => plan.warn(
                format!(
                    "nfsd's threads have lost their server, and are kept for {} for the next one to adopt",
                    humantime::format_duration(self.linger)
                ),
                "Mounted clients go on working meanwhile. Read the log of `nfsprep serve`.",
            ),
            None => {}
        }
        Ok(is_ownerless)
    }
}
