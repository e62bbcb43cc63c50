//! What a change of the exports does to the running server.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::running::Running;
use crate::adapters::nfsd::release::Release;
use crate::adapters::nfsd::{caches, clients, open_files, statistics};
use crate::adapters::tcp_connections::{self, Connection};
use crate::host::preflight;
use crate::serve::daemons::{self, Daemon, Launcher, check};
use crate::serve::exports::traffic::Traffic;
use crate::serve::exports::{HeldFiles, Kernel};
use crate::serve::state::StateFolder;

/// How long a request that has just found its export is given to get on with it.
const REQUEST_TIME: Duration = Duration::from_millis(50);
/// Earlier kernels store an NFSv3 request that waits for mountd without its header, and drop it once mountd has
/// answered. The client would send it again only after a minute.
const KERNEL_KEEPS_WAITING_REQUESTS: Release = Release(6, 3, 0);

pub struct RunningKernel<'a, 'b> {
    pub running: &'b mut Running<'a>,
    pub state: &'b mut StateFolder,
    pub traffic: &'b mut Traffic,
}

fn is_mountd(daemon: &Daemon) -> bool {
    daemon.name == daemons::MOUNTD.name
}

impl RunningKernel<'_, '_> {
    /// A client whose connection is reset connects again at once, and sends all that is unanswered.
    fn have_requests_sent_again(&self, addresses: &BTreeSet<IpAddr>) -> Result<()> {
        let Launcher { host, control, config, .. } = self.running.launcher;
        if addresses.is_empty() || !config.has_v3() || Release::of_kernel(host)? >= Some(KERNEL_KEEPS_WAITING_REQUESTS)
        {
            return Ok(());
        }
        let of_v4 = BTreeSet::from_iter(clients::v4_clients(host, control)?.into_iter().map(|client| client.address));
        let may_have_lost_one = |it: &Connection| addresses.contains(&it.peer.ip()) && !of_v4.contains(&it.peer);
        self.running.tcp_ports().into_iter().try_for_each(|port| tcp_connections::reset(host, port, may_have_lost_one))
    }
}

impl Kernel for RunningKernel<'_, '_> {
    fn held_files(&mut self) -> HeldFiles {
        let Launcher { host, control, config, .. } = self.running.launcher;
        let may_have_v3_locks = config.has_v3() && self.state.may_have_lock_holders(host);
        let are_unseen = may_have_v3_locks && !preflight::is_in_host_pid_namespace(host);
        match open_files::holders(host, control, may_have_v3_locks) {
            Ok(by_device) => HeldFiles {
                by_device,
                doubt: are_unseen.then(|| "NFSv3 locks show only in the host's PID namespace".to_owned()),
            },
            Err(error) => HeldFiles { doubt: Some(format!("{error:#}")), ..HeldFiles::default() },
        }
    }

    /// A mountd that does not answer is the health check's to find.
    fn await_mountd(&mut self) {
        check::through_mountd(self.running.launcher.config.ports.nfs).ok();
    }

    /// If it fails to start, the supervisor goes on trying.
    fn replace_mountd(&mut self) {
        self.running.supervisor.end(is_mountd);
        self.running.restart(self.state, is_mountd).unwrap_or_else(|error| tracing::warn!("{error:#}"));
    }

    fn forget_handles(&mut self) -> Result<()> {
        caches::flush_handles(self.running.launcher.host)?;
        std::thread::sleep(REQUEST_TIME);
        Ok(())
    }

    fn flush_caches(&mut self, clients: bool) -> Result<()> {
        let Launcher { host, control, .. } = self.running.launcher;
        if clients {
            caches::flush_clients(host)?;
        }
        // Handles go first. A request with a cached handle of a closed export would be told that it is stale.
        self.forget_handles()?;
        // The flush resets the kernel's byte counts of the exports.
        self.traffic.count_exports(statistics::export_bytes(control));
        self.traffic.forget_cache_entries();
        caches::flush_exports(host)
    }

    fn waiting_clients(&self) -> Result<BTreeSet<IpAddr>> {
        let host = self.running.launcher.host;
        match caches::domains_with_open_upcalls(host)? {
            domains if domains.is_empty() => Ok(BTreeSet::new()),
            domains => caches::addresses_in(host, &domains),
        }
    }

    fn wake_waiting_clients(&mut self, mut seen_waiting: BTreeSet<IpAddr>) -> Result<()> {
        let host = self.running.launcher.host;
        let domains = caches::domains_with_open_upcalls(host)?;
        if !domains.is_empty() {
            seen_waiting.extend(caches::addresses_in(host, &domains)?);
            // Only a new mountd reads those upcalls. The caches are warm, so no other client needs one meanwhile.
            self.replace_mountd();
        }
        if let Err(error) = self.have_requests_sent_again(&seen_waiting) {
            tracing::warn!(
                "NFSv3 clients that have waited may wait for another minute: {error:#}. Waking them takes CAP_NET_ADMIN \
                 and a kernel with CONFIG_INET_DIAG_DESTROY, or Linux 6.3."
            );
        }
        Ok(())
    }

    fn drop_locks(&mut self, folder: &Path) {
        self.running.launcher.control.unlock_file_system(folder).unwrap_or_else(|error| tracing::warn!("{error:#}"));
    }
}
