//! Every setting, defined once: a flag, an `NFSPREP_*` variable and a configuration key, in that order of precedence.

mod conversions;
mod extras;
pub mod flags;
mod in_force;
mod provision;
mod serve;
mod values;
mod versions;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum, value_parser};

pub use self::extras::{Assignment, ExtraSettings, Wanted};
pub use self::in_force::InForce;
pub use self::provision::{ProvisionFlags, ProvisionSettings};
pub use self::serve::{MAX_THREADS, ServeSettings};
use self::versions::DEFAULT_VERSIONS;
pub use self::versions::VersionChoice;
use crate::adapters::nfsd::{USUAL_STATE_DIR, Versions};

#[derive(Clone, Debug, Args)]
#[command(about = None, long_about = None)]
pub struct Settings {
    /// The least fs.inotify.max_user_instances; a higher value stays
    #[arg(long, global = true, env = "NFSPREP_INOTIFY_INSTANCES", value_name = "N", default_value = "512")]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pub inotify_instances: u32,

    /// The least fs.inotify.max_user_watches; a higher value stays
    #[arg(long, global = true, env = "NFSPREP_INOTIFY_WATCHES", value_name = "N", default_value = "524288")]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pub inotify_watches: u32,

    /// The versions to serve: the kernel's form, or a list of what is on, such as 3 or 3,4.1,4.2; or keep, to
    /// leave them alone [default: 3; for the host's own server, keep; under serve, 3,4]
    #[arg(long, global = true, env = "NFSPREP_NFS_VERSIONS", value_name = "VERSIONS", allow_hyphen_values = true)]
    pub nfs_versions: Option<VersionChoice>,

    /// The NFS state folder as the caller sees it: the pod's volume in a pod
    #[arg(long, global = true, env = "NFSPREP_STATE_DIR", value_name = "DIR", default_value = USUAL_STATE_DIR)]
    #[arg(value_parser = values::absolute_path)]
    pub state_dir: PathBuf,

    /// Whether /proc/fs/nfsd stays mounted on the host
    #[arg(long, global = true, env = "NFSPREP_NFSD_MOUNT", value_name = "MODE", default_value = "host")]
    pub nfsd_mount: NfsdMount,

    /// Pin lockd to this TCP and UDP port [default under serve: 4045]
    #[arg(long, global = true, env = "NFSPREP_LOCKD_PORT", value_name = "PORT")]
    #[arg(value_parser = values::lockd_port)]
    pub lockd_port: Option<u16>,

    /// Stop nfsd threads that a dead server left behind
    #[arg(long, global = true, env = "NFSPREP_STOP_ORPHANS")]
    pub stop_orphans: bool,

    /// Mask rpcbind even though the host's own NFS server needs it, and any unit of --mask-units
    #[arg(long, global = true, env = "NFSPREP_FORCE")]
    pub force: bool,

    /// What a failure of apply does to the exit code
    #[arg(long, global = true, env = "NFSPREP_ON_FAILURE", value_name = "MODE", default_value = "fail")]
    pub on_failure: OnFailure,

    /// Have ensure-nfs chroot into this folder and enter no namespace
    #[arg(long, global = true, env = "NFSPREP_HOST_ROOT", value_name = "DIR", value_parser = values::absolute_path)]
    pub host_root: Option<PathBuf>,

    /// Install this package instead of the distribution's usual NFS client
    #[arg(long, global = true, env = "NFSPREP_PACKAGE", value_name = "NAME", value_parser = values::package_name)]
    pub package: Option<String>,

    /// Finish an interrupted dpkg run before installing
    #[arg(long, global = true, env = "NFSPREP_REPAIR_PACKAGES")]
    pub repair_packages: bool,

    /// For NFSv4-only clients: add disable-host-rpcbind to ensure-nfs, so that port 111 never opens
    #[arg(long, global = true, env = "NFSPREP_NO_RPCBIND")]
    pub no_rpcbind: bool,

    /// Also write the drop-ins that bring the settings back at boot
    #[arg(long, global = true, env = "NFSPREP_PERSIST")]
    pub persist: bool,

    /// The deadline of one pass over the jobs
    #[arg(long, global = true, env = "NFSPREP_TIMEOUT", value_name = "TIME", default_value = "10m")]
    #[arg(value_parser = values::duration)]
    pub timeout: Duration,

    /// The form of the report on stdout
    #[arg(long, short, global = true, env = "NFSPREP_OUTPUT", value_name = "FORMAT", default_value = "text")]
    pub output: Format,

    /// The form of the log on stderr
    #[arg(long, global = true, env = "NFSPREP_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: Format,

    /// The configuration file [default: /etc/nfsprep/config.toml, if it exists]
    #[arg(long, global = true, env = "NFSPREP_CONFIG", value_name = "FILE")]
    #[arg(value_parser = values::path)]
    pub config: Option<PathBuf>,

    /// The time between two checks
    #[arg(long, global = true, env = "NFSPREP_INTERVAL", value_name = "TIME", default_value = "60s")]
    #[arg(value_parser = values::duration)]
    pub interval: Duration,

    /// Answer /healthz, /readyz and /metrics on this IP address and port
    #[arg(long, global = true, env = "NFSPREP_LISTEN", value_name = "ADDR")]
    #[arg(value_parser = values::listen_address)]
    pub listen: Option<SocketAddr>,

    /// This Kubernetes Node: watch reports on it, revert removes the conditions, and serve keeps its state under it
    #[arg(long, global = true, env = "NFSPREP_NODE_NAME", value_name = "NODE")]
    #[arg(value_parser = values::node_name)]
    pub node_name: Option<String>,

    /// Remove this taint from the Node once it is verified ready; needs --node-name
    #[arg(long, global = true, env = "NFSPREP_STARTUP_TAINT", value_name = "KEY")]
    #[arg(value_parser = values::taint_key)]
    pub startup_taint: Option<String>,

    #[command(flatten)]
    pub extras: ExtraSettings,

    #[command(flatten)]
    pub serve: ServeSettings,

    #[command(flatten)]
    pub provision: ProvisionSettings,

    #[arg(skip)]
    pub in_force: InForce,

    /// Set if the state folder belongs to another container and cannot be seen from here, so jobs leave it alone.
    #[arg(skip)]
    pub skips_state_folder: bool,

    /// Set where `listen` comes from the configuration file, which both `serve` and `watch` may read.
    #[arg(skip)]
    pub listen_may_be_shared: bool,

    /// Set under `serve --prepare`, whose user has nothing to do about what a reboot ends.
    #[arg(skip)]
    pub is_applied_at_each_start: bool,
}

impl Settings {
    /// The NFS versions to set, or `None` to leave them alone. `nfsprep serve` and the host's own server have a
    /// configuration of their own, so the jobs' default would cut off clients that it admits.
    pub fn versions_to_set(&self, server_chooses_its_own: bool) -> Option<Versions> {
        match self.nfs_versions {
            Some(VersionChoice::Set(versions)) => Some(versions),
            Some(VersionChoice::Keep) => None,
            None => (!server_chooses_its_own).then_some(DEFAULT_VERSIONS),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum NfsdMount {
    /// Leave it mounted, but add no mount beside a running server
    Host,
    /// Mount it detached, write and let go; remove a leftover host mount once no server runs
    Transient,
    /// For watch: like transient, and keep a mount of its own, so that the threads outlive a crash of serve
    Hold,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum OnFailure {
    /// Exit 1
    Fail,
    /// Report the failure and exit 0
    Warn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}
