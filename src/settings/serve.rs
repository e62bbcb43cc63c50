//! The settings that only `serve` reads. Where one is unset, a variable of the third-party images may still set it.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};

use super::values;
use crate::adapters::exports::words;

pub const MAX_THREADS: u32 = 8192;

#[derive(Clone, Debug, Args)]
#[command(about = None, long_about = None)]
pub struct ServeSettings {
    /// A folder to export, like PATH; repeat it for more
    #[arg(long, global = true, env = "NFSPREP_SHARES", value_name = "PATH", value_parser = words::path)]
    pub shares: Vec<String>,

    /// Who may mount the paths: an address, a network, a name or *; repeat it for more
    #[arg(long, global = true, env = "NFSPREP_ALLOW", value_name = "CLIENT", value_delimiter = ',')]
    #[arg(value_parser = words::client)]
    pub allow: Vec<String>,

    /// Export options for the paths, which replace their opposites in rw,sync,root_squash,no_subtree_check
    #[arg(long, global = true, env = "NFSPREP_OPTIONS", value_name = "OPTIONS", value_delimiter = ',')]
    #[arg(value_parser = |text: &str| words::options(text).map(|_| text.to_owned()))]
    pub options: Vec<String>,

    /// An exports(5) file, or a folder of *.exports files; repeat it for more. A change is loaded without a restart
    #[arg(long, global = true, env = "NFSPREP_EXPORTS_FILE", value_name = "PATH")]
    pub exports_file: Vec<PathBuf>,

    /// Export paths lie under this folder, so that / can be exported
    #[arg(long, global = true, env = "NFSPREP_EXPORT_ROOT", value_name = "DIR", value_parser = values::absolute_path)]
    pub export_root: Option<PathBuf>,

    /// Serve the private volumes that `provision --private` makes in this folder, and nothing else
    #[arg(long, global = true, env = "NFSPREP_VOLUMES", value_name = "DIR", value_parser = values::absolute_path)]
    pub volumes: Option<PathBuf>,

    /// First apply the role server, so that one container is enough
    #[arg(long, global = true, env = "NFSPREP_PREPARE")]
    pub prepare: bool,

    /// Take over from a live serve that has the same state folder
    #[arg(long, global = true, env = "NFSPREP_TAKE_OVER")]
    pub take_over: bool,

    /// After SIGTERM or a kill, keep the kernel serving for this long, for the next serve to adopt [default: 0]
    #[arg(long, global = true, env = "NFSPREP_LINGER", value_name = "TIME", value_parser = linger)]
    pub linger: Option<Duration>,

    /// Look each user's groups up on the server, so that more than 16 count
    #[arg(long, global = true, env = "NFSPREP_MANAGE_GIDS")]
    pub manage_gids: bool,

    /// A fixed number of nfsd's threads [default: they grow and shrink, from one for each processor and at least 8]
    #[arg(long, global = true, env = "NFSPREP_THREADS", value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MAX_THREADS)))]
    pub threads: Option<u32>,

    /// How far nfsd's threads may grow [default: 256, or less where memory is small]
    #[arg(long, global = true, env = "NFSPREP_MAX_THREADS", value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MAX_THREADS)))]
    pub max_threads: Option<u32>,

    /// nfsd's port [default: 2049]
    #[arg(long, global = true, env = "NFSPREP_NFS_PORT", value_name = "PORT", value_parser = value_parser!(u16).range(1..))]
    pub nfs_port: Option<u16>,

    /// mountd's port [default: 32767]
    #[arg(long, global = true, env = "NFSPREP_MOUNTD_PORT", value_name = "PORT")]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    pub mountd_port: Option<u16>,

    /// statd's port [default: 32765]
    #[arg(long, global = true, env = "NFSPREP_STATD_PORT", value_name = "PORT")]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    pub statd_port: Option<u16>,

    /// How long clients may take to reclaim their locks after a cold start [default: the kernel's]
    #[arg(long, global = true, env = "NFSPREP_GRACE", value_name = "TIME", value_parser = grace)]
    pub grace: Option<Duration>,

    /// NFSv4's lease, which is never longer than the grace period [default: that of --grace]
    #[arg(long, global = true, env = "NFSPREP_LEASE", value_name = "TIME", value_parser = grace)]
    pub lease: Option<Duration>,
}

fn linger(text: &str) -> Result<Duration, String> {
    match text {
        "0" | "0s" => Ok(Duration::ZERO),
        _ => values::duration(text).map_err(|_| "give 0, or a time of up to 7d, such as 60s".to_owned()),
    }
}

/// nfsd accepts no less than 10 s, and lockd no more than 240 s.
fn grace(text: &str) -> Result<Duration, String> {
    let is_accepted = |time: &Duration| (10..=240).contains(&time.as_secs());
    values::duration(text).ok().filter(is_accepted).ok_or_else(|| "give a time from 10s to 4m".to_owned())
}
