//! The command line.

mod config_file;
pub mod help;
mod load;
mod reload;
mod shorthand;

use std::net::IpAddr;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

pub use self::load::{Invocation, load};
pub use self::reload::warn_of_changed_settings_on_sighup;
pub use self::shorthand::{DryRun, Shorthand};
use crate::doctor;
use crate::jobs::{self, Name};
use crate::settings::{ProvisionFlags, Settings};

const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (", env!("NFSPREP_COMMIT"), ")");

/// Serves NFS, gets a Linux node ready for it, and says why it does not work
#[derive(Debug, Parser)]
#[command(name = "nfsprep", version = VERSION, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub settings: Settings,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Make the node ready, then read it back
    Apply {
        #[command(flatten)]
        names: Names,
        #[command(flatten)]
        dry_run: DryRun,
    },
    /// Say whether the node is ready and what apply would change; change nothing
    Check(Names),
    /// Say what was applied here, with which settings, and whether it still holds
    Status,
    /// Undo what apply changed; with no name, all of it
    Revert {
        /// Jobs or roles
        #[arg(value_name = "NAME", value_parser = jobs::name_parser())]
        names: Vec<Name>,
        #[command(flatten)]
        dry_run: DryRun,
        /// Also undo a mask of rpcbind that nfsprep did not make, such as a shell script's
        #[arg(long)]
        unmask_rpcbind: bool,
        /// After a success, wait for SIGTERM instead of exiting: for a DaemonSet, whose pods may not end
        #[arg(long)]
        stay: bool,
    },
    /// Apply, stay resident and repair drift
    Watch(Names),
    /// Run an NFS server in the foreground
    Serve {
        /// Folders to export to the clients of --allow; with none, --exports-file, /etc/exports or NFS_EXPORT_<n>
        #[arg(value_name = "PATH", value_parser = crate::adapters::exports::words::path)]
        paths: Vec<String>,
        /// Say what would be served and what stands in the way, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Say whether the serve of this container, or of this bare host, can be mounted and used
    Health {
        /// Fail only where a restart would help
        #[arg(long)]
        live: bool,
        /// Pass while at least one export is served, whatever is wrong with the others
        #[arg(long, conflicts_with = "live")]
        any: bool,
    },
    /// List what the serve of this container, or of this bare host, exports
    Exports {
        /// Drop what is remembered of this export's disk, so that whatever is at the path now is served
        #[arg(long, value_name = "PATH", value_parser = crate::adapters::exports::words::path)]
        forget: Option<String>,
    },
    /// List that serve's clients, with their traffic, open files and locks
    Clients {
        /// Drop the opens and locks of the client at this address, so that others can have them
        #[arg(long, value_name = "ADDRESS")]
        evict: Option<IpAddr>,
    },
    /// Keep the kernel serving while the serve of this pod restarts
    Hold,
    /// Stay resident, and give each Kubernetes claim a volume of its size
    Provision(ProvisionFlags),
    /// List the volumes that provision has made in a folder, or work on them
    Volumes(VolumesFlags),
    /// Fail if pods use claims of the server at this address; the chart runs it before it is uninstalled
    #[command(hide = true)]
    EnsureUnused { address: String },
    /// Say why NFS does not work on this node, on one mount, or from here to a server
    Doctor(Doctor),
    #[command(flatten)]
    Shorthand(Shorthand),
}

impl Command {
    /// These commands run despite an invalid key in the configuration file, which may be that of a later release.
    fn is_needed_in_a_rollback(&self) -> bool {
        matches!(
            self,
            Self::Revert { .. }
                | Self::Status
                | Self::Health { .. }
                | Self::Exports { .. }
                | Self::Clients { .. }
                | Self::Hold
                | Self::Doctor(
                    Doctor { server: Some(_), .. } | Doctor { mount: Some(_), .. } | Doctor { claims: Some(_), .. }
                )
        )
    }
}

#[derive(Debug, Args)]
pub struct Names {
    /// Jobs or roles; with none, `jobs` of the configuration file or, for check and doctor, those that were applied
    #[arg(value_name = "NAME", value_parser = jobs::name_parser())]
    pub names: Vec<Name>,
}

#[derive(Debug, Args)]
pub struct VolumesFlags {
    /// The folder that has the volumes
    #[arg(value_name = "DIR")]
    pub folder: PathBuf,
    /// Turn each volume that is a folder into a private volume; nothing may use them meanwhile
    #[arg(long, group = "change")]
    pub convert: bool,
    /// Remove a volume of the trash, or an orphan, for good; give its name, or NAMESPACE/CLAIM
    #[arg(long, value_name = "NAME", group = "change")]
    pub purge: Option<String>,
    /// Have provision make each PersistentVolume again that is missing, or has another address than today's
    #[arg(long, group = "change")]
    pub republish: bool,
    /// Say what would change, and change nothing
    #[arg(long, requires = "change")]
    pub dry_run: bool,
}

#[derive(Debug, Args)]
pub struct Doctor {
    #[command(flatten)]
    pub names: Names,
    /// Probe this server over the network instead; needs no root
    #[arg(long, value_name = "HOST", value_parser = doctor::parse_server, conflicts_with = "names")]
    pub server: Option<String>,
    /// Also ask whether this client may mount this path of the server
    #[arg(long, value_name = "PATH", value_parser = doctor::parse_export, requires = "server", conflicts_with = "names")]
    pub export: Option<String>,
    /// Also ask whether a diskless board can boot from that path, and with which nfsroot=
    #[arg(long, requires = "export", conflicts_with_all = ["names", "mount"])]
    pub netboot: bool,
    /// Examine the mount that holds this path instead; needs no root
    #[arg(long, value_name = "PATH", conflicts_with_all = ["names", "server", "export"])]
    pub mount: Option<PathBuf>,
    /// Also write, lock and remove one file there
    #[arg(long, requires = "mount", conflicts_with_all = ["names", "server"])]
    pub write: bool,
    /// Examine the folder in which provision keeps its volumes instead
    #[arg(long, value_name = "DIR", conflicts_with_all = ["names", "server", "export", "netboot", "mount", "write"])]
    pub claims: Option<PathBuf>,
}
