//! The user-space NFS daemons: when each is needed, how it is started, and how its readiness is detected.

pub mod check;
pub mod mountd_log;
pub mod ports;
pub mod registry;
pub mod supervisor;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};

use self::mountd_log::MountdMessage;
use crate::adapters::nfsd::Control;
use crate::adapters::rpc::{PORTMAPPER_PORT, Program};
use crate::host::{Host, program};
use crate::problem::Problem;
use crate::serve::config::Config;
use crate::serve::sys::children::Child;
use crate::serve::sys::mount_namespace;

/// Output that is never logged: debug lines caused by each health check, mountd's line about a client that never
/// finished connecting, and nfsdcld's complaint about a database that is merely new.
const HARMLESS_LINES: [&str; 8] = [
    "(null) from (null)",
    "NULL request from 127.0.0.1",
    "for IP 127.78.70.83",
    "PMAPPROC_NULL",
    "PMAPPROC_DUMP",
    "access by 127.0.0.1 ALLOWED",
    "Waiting for client connections",
    "no such table: parameters",
];

/// What is needed to start a daemon.
#[derive(Clone, Copy)]
pub struct Launcher<'a> {
    pub host: &'a Host,
    pub control: &'a Control,
    pub config: &'a Config,
    pub on_mountd_message: &'a MountdListener,
}

/// Gets mountd's log messages about clients, on the thread that reads them.
pub type MountdListener = Arc<dyn Fn(MountdMessage) + Send + Sync>;

pub struct Daemon {
    /// As in the log and the metrics.
    pub name: &'static str,
    program: &'static str,
    is_wanted: fn(&Config) -> bool,
    /// Builds the arguments from the configuration and the daemon's state folder.
    arguments: fn(&Config, &Path) -> Vec<String>,
    pub keeps_state: bool,
    debug_arguments: &'static [&'static str],
    /// It prints either everything or nothing, so its lines are logged only for debugging.
    is_chatty: bool,
    /// The end of the path of a file that the daemon opens once it is ready for the kernel's upcalls. With `None`, it
    /// is ready once its `service` answers, or at once if it has no service.
    pub opens: Option<&'static str>,
    pub service: Option<Service>,
}

/// The RPC service that a daemon offers to NFSv3 clients. Its port is checked to be free before the start, registered
/// with rpcbind, and pinged for `health`.
pub struct Service {
    pub program: Program,
    /// Health checks ping the first version.
    pub versions: &'static [u32],
    pub port: fn(&Config) -> u16,
    /// The flag that changes the port.
    pub flag: Option<&'static str>,
}

/// rpcbind comes first, since others register with it. Once it is ready, the rest start together.
static ALL: &[&Daemon] = &[&RPCBIND, &MOUNTD, &STATD, &NFSDCLD, &IDMAPD, &SVCGSSD];

pub static RPCBIND: Daemon = Daemon {
    name: "rpcbind",
    program: "rpcbind",
    is_wanted: Config::has_v3,
    arguments: |_, _| words(&["-f"]),
    keeps_state: false,
    debug_arguments: &["-d"],
    is_chatty: false,
    opens: None,
    service: Some(Service { program: Program::PORTMAPPER, versions: &[2], port: |_| PORTMAPPER_PORT, flag: None }),
};

/// NFSv4 needs mountd too: it answers the kernel's upcalls about which client may use which export. For private
/// volumes, `serve` answers those itself.
pub static MOUNTD: Daemon = Daemon {
    name: "mountd",
    program: "rpc.mountd",
    is_wanted: |config| config.volumes.is_none(),
    arguments: |config, _| {
        let port = config.ports.mountd.to_string();
        let listening: &[&str] = if config.has_v3() { &["--port", &port] } else { &["-N", "2", "-N", "3"] };
        let groups: &[&str] = if config.manage_gids { &["--manage-gids"] } else { &[] };
        words(&[&["--foreground", "--state-directory-path", mount_namespace::TABLES], listening, groups].concat())
    },
    keeps_state: false,
    debug_arguments: &["--debug", "all"],
    is_chatty: false,
    opens: Some("nfsd.fh/channel"),
    service: Some(Service {
        program: Program::MOUNTD,
        versions: &[1, 2, 3],
        port: |config| config.ports.mountd,
        flag: Some("--mountd-port"),
    }),
};

pub static STATD: Daemon = Daemon {
    name: "statd",
    program: "rpc.statd",
    is_wanted: Config::has_v3,
    arguments: |config, state| {
        let (port, folder) = (config.ports.statd.to_string(), state.to_string_lossy());
        words(&["--foreground", "--no-syslog", "--no-notify", "--port", &port, "--state-directory-path", &folder])
    },
    keeps_state: true,
    debug_arguments: &[],
    is_chatty: true,
    opens: None,
    service: Some(Service {
        program: Program::STATD,
        versions: &[1],
        port: |config| config.ports.statd,
        flag: Some("--statd-port"),
    }),
};

/// Needed even for NFSv3 alone: the kernel skips its grace period only if nfsdcld reports no client that could reclaim.
pub static NFSDCLD: Daemon = Daemon {
    name: "nfsdcld",
    program: "nfsdcld",
    is_wanted: |_| true,
    arguments: |_, state| words(&["--foreground", "--storagedir", &state.join("nfsdcld").to_string_lossy()]),
    keeps_state: true,
    debug_arguments: &["--debug"],
    is_chatty: false,
    // The kernel creates the upcall pipe only when the threads start, and then waits just one second for nfsdcld. So
    // nfsdcld counts as ready once it watches for the pipe with inotify.
    opens: Some("inotify"),
    service: None,
};

/// With Kerberos, NFSv4 sends file owners as names instead of numeric IDs, and idmapd translates them.
static IDMAPD: Daemon = Daemon {
    name: "idmapd",
    program: "rpc.idmapd",
    is_wanted: |config| Path::new("/etc/idmapd.conf").exists() || (config.kerberos && config.has_v4()),
    arguments: |_, _| words(&["-f", "-S"]),
    keeps_state: false,
    debug_arguments: &["-vvv"],
    is_chatty: false,
    opens: Some("nfs4.nametoid/channel"),
    service: None,
};

static SVCGSSD: Daemon = Daemon {
    name: "svcgssd",
    program: "rpc.svcgssd",
    is_wanted: |config| config.kerberos,
    arguments: |_, _| words(&["-f"]),
    keeps_state: false,
    debug_arguments: &["-vvv", "-rrr", "-iii"],
    is_chatty: false,
    opens: Some("auth.rpcsec.init/channel"),
    service: None,
};

fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}

pub fn wanted(config: &Config) -> impl Iterator<Item = &'static Daemon> {
    ALL.iter().copied().filter(|daemon| (daemon.is_wanted)(config))
}

/// The daemons' RPC services, each with its daemon's name. Empty with NFSv4 alone, where only the kernel listens.
pub fn services(config: &Config) -> impl Iterator<Item = (&'static str, &'static Service)> {
    wanted(config).filter(|_| config.has_v3()).filter_map(|daemon| Some((daemon.name, daemon.service.as_ref()?)))
}

pub fn ensure_installed(host: &Host, config: &Config) -> Result<()> {
    for daemon in wanted(config) {
        daemon.find(host)?;
    }
    let is_missing = |file: &&str| config.kerberos && !Path::new(file).is_file();
    if let Some(file) = ["/etc/krb5.conf", "/etc/krb5.keytab"].into_iter().find(is_missing) {
        bail!(Problem::new(
            format!("Kerberos needs {file}, which is missing"),
            "Provide /etc/krb5.conf, and /etc/krb5.keytab with a key for nfs/HOSTNAME."
        ));
    }
    Ok(())
}

impl Daemon {
    fn find(&self, host: &Host) -> Result<PathBuf> {
        program::find(host, self.program)?.ok_or_else(|| {
            Problem::new(
                format!("the program {} is missing", self.program),
                "Use the image nfsprep-server, or install the server's programs: nfs-kernel-server on Debian and \
                 Ubuntu, and nfs-utils and rpcbind elsewhere.",
            )
            .into()
        })
    }

    /// Starts an unsupervised instance, with `more` arguments and `input` as its standard input.
    pub fn spawn_once(
        &self,
        launcher: &Launcher,
        state: &Path,
        more: &[&str],
        input: File,
        on_line: impl Fn(&str) + Send + 'static,
    ) -> Result<Child> {
        let arguments = [(self.arguments)(launcher.config, state), words(more)].concat();
        Child::spawn(launcher.host, &self.find(launcher.host)?, &arguments, input, on_line)
    }

    /// Starts the daemon with nfsd's mount open as its standard input, to avoid a deadlock. When all processes are
    /// killed, the last to exit unmounts nfsd, and the kernel calls rpcbind, statd and nfsdcld as it stops the threads.
    /// An exiting process leaves its mount namespace before it closes its files, so the kernel would wait minutes for
    /// an answer from that very process. A mount that the process has open is released only after all of its files.
    pub fn spawn(&'static self, launcher: &Launcher, state: &Path) -> Result<Child> {
        let Launcher { host, control, config, on_mountd_message } = *launcher;
        let mut arguments = (self.arguments)(config, state);
        if config.debug {
            arguments.extend(words(self.debug_arguments));
            tracing::info!("starting {} {}", self.program, arguments.join(" "));
        }
        let (debug, on_mountd_message) = (config.debug, Arc::clone(on_mountd_message));
        Child::spawn(host, &self.find(host)?, &arguments, control.open_root()?, move |line| {
            let line = line.strip_prefix(self.program).and_then(|rest| rest.strip_prefix(": ")).unwrap_or(line);
            let message = mountd_log::parse(line).filter(|_| self.name == MOUNTD.name);
            // mountd's refusals are not logged here, since the server's thread logs its own explanation.
            let is_logged =
                debug || !self.is_chatty && matches!(message, None | Some(MountdMessage::MountAllowed { .. }));
            message.into_iter().for_each(&*on_mountd_message);
            if is_logged && !HARMLESS_LINES.iter().any(|part| line.contains(part)) {
                tracing::info!(daemon = self.name, "{}: {line}", self.name);
            }
        })
    }
}
