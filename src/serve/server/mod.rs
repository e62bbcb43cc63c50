//! The server's thread. It turns what happens into events for the state machine of `lifecycle`, and carries out the
//! actions that it gets back. It decides nothing about who serves, or when the threads stop.

mod acquire;
mod announce;
mod answer;
mod context;
mod event_loop;
mod for_exports;
mod inspect;
mod kernel;
mod running;
mod served;
mod start;
mod stop;
mod supervise;

use std::sync::Arc;
use std::sync::mpsc::Receiver;

use anyhow::Result;

use self::context::Server;
pub use self::context::Shared;
use self::served::Served;
use crate::adapters::nfsd::{self, cld_pipe};
use crate::adapters::serve_socket;
use crate::host::Host;
use crate::serve::config::Config;
use crate::serve::control::inbox::Request;
use crate::serve::daemons::{self, Launcher, MountdListener};
use crate::serve::exports::Exports;
use crate::serve::handover::pod;
use crate::serve::lifecycle::start::{OnFailure, Preparation, preparations};
use crate::serve::state::StateFolder;
use crate::serve::sys::disk_worker::DiskWorker;
use crate::serve::sys::mount_namespace;

/// Returns once the server has stopped or handed over. Its mount namespace ends with this thread. `prepare` gets the
/// node ready, after the exports have been validated.
pub fn run(
    config: &Config,
    shared: &Shared,
    inbox: &Receiver<Request>,
    prepare: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let host = &Host::resident(&shared.stop)?;
    daemons::ensure_installed(host, config)?;
    let (pod, worker) = (pod::identity(host)?, DiskWorker::start()?);
    let threads_may_run = nfsd::may_have_threads(host)?;
    let mut state = StateFolder::find(host, config, &worker, threads_may_run);
    let mut served = Served::load(host, config, &worker, &mut state, shared.requests.clone())?;
    let mut prepare = Some(prepare);
    for (preparation, on_failure) in preparations(threads_may_run) {
        let done = match preparation {
            Preparation::FindSomethingToServe => served.exports().map_or(Ok(()), Exports::ensure_something_to_serve),
            Preparation::FindTheStateDisk => state
                .ensure_disk_is_mounted(|folder| served.exports().is_some_and(|it| it.has_waiting_export_in(folder))),
            Preparation::PrepareTheNode => prepare.take().map_or(Ok(()), |prepare| prepare()),
            Preparation::CreateTheStateFolder => {
                // A failure becomes the folder's fault, which the health check reports.
                state.create();
                Ok(())
            }
            Preparation::ReadTheStateFolder => state.ensure_usable(),
        };
        match (done, on_failure) {
            (Err(error), OnFailure::Warn) => tracing::warn!("{error:#}"),
            (done, _) => done?,
        }
    }
    mount_namespace::enter()?;
    served.install(host)?;
    // The mount waits while the last unmount of a killed server stops its threads, which may wait for its nfsdcld.
    let is_alone = serve_socket::socket_names(host).is_ok_and(|all| all.iter().all(|it| *it == shared.socket));
    let mount_nfsd = || mount_namespace::mount_nfsd(host);
    let control = &cld_pipe::answering_during(cld_pipe::serial_limit(host, None), || is_alone, mount_nfsd)?;
    let requests = shared.requests.clone();
    let on_mountd_message: MountdListener = Arc::new(move |message| _ = requests.send(Request::MountdLogged(message)));
    let server = Server::new(
        Launcher { host, control, config, on_mountd_message: &on_mountd_message },
        shared,
        state,
        served,
        pod,
    );
    event_loop::run(server, inbox)
}
