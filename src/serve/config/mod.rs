//! The configuration of `serve`. Its own settings override the third-party images' environment variables, which
//! override the defaults.

mod variables;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use self::variables::Variables;
use crate::adapters::nfsd::Versions;
use crate::adapters::rpc::{NFS_PORT, Protocol};
use crate::host::preflight;
use crate::problem::Problem;
use crate::serve::exports::{Rules, Source};
use crate::serve::volumes::VolumeSource;
use crate::settings::{MAX_THREADS, Settings, VersionChoice};

const DEFAULT_MIN_THREADS: u32 = 8;
const DEFAULT_MAX_THREADS: u64 = 256;
/// The RAM required per nfsd thread. Each has buffers of up to 2 MiB, so together they take at most an eighth of it.
const MEMORY_PER_THREAD: u64 = 16 << 20;
pub const DEFAULT_GRACE: Duration = Duration::from_secs(90);

#[derive(Debug)]
pub struct Config {
    /// Empty with `volumes`.
    pub source: Source,
    pub volumes: Option<VolumeSource>,
    pub versions: Versions,
    pub ports: Ports,
    pub threads: ThreadLimits,
    pub grace: Option<Duration>,
    pub lease: Option<Duration>,
    pub listen: Option<SocketAddr>,
    pub listen_may_be_shared: bool,
    pub linger: Duration,
    pub manage_gids: bool,
    pub prepares: bool,
    pub kerberos: bool,
    pub debug: bool,
    pub take_over: bool,
    pub state_dir: PathBuf,
    pub node_name: Option<String>,
    /// Whether it runs in a Kubernetes pod with a network of its own, which clients find only some time after its start.
    pub is_behind_a_service: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ports {
    pub nfs: u16,
    pub mountd: u16,
    pub statd: u16,
    /// TCP, then UDP.
    pub lockd: [u16; 2],
    /// The source port of the restart notifications (`SM_NOTIFY`) to NFSv3 clients.
    pub notify: Option<u16>,
}

/// How many threads nfsd starts with, and how many it may get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadLimits {
    pub least: u32,
    pub most: u32,
}

impl ThreadLimits {
    fn new(fixed: Option<u32>, most: Option<u32>, processors: u32, memory_bytes: u64) -> Self {
        let usual = processors.max(DEFAULT_MIN_THREADS);
        let most = most.unwrap_or(usual.max((memory_bytes / MEMORY_PER_THREAD).min(DEFAULT_MAX_THREADS) as u32));
        Self { least: fixed.unwrap_or(usual.min(most)), most: fixed.unwrap_or(most) }
    }

    pub fn is_fixed(self) -> bool {
        self.least == self.most
    }
}

impl Config {
    /// Also parses the exports, so that their errors are reported as usage errors, like every other error here.
    pub fn load(settings: &Settings) -> Result<Self> {
        let mut config = Self::new(settings, &Variables::of_process())?;
        if config.volumes.is_none() {
            config.kerberos |= config.source.read_strictly()?.iter().any(|export| export.takes_kerberos());
        }
        Ok(config)
    }

    fn new(settings: &Settings, variables: &Variables) -> Result<Self> {
        let own = &settings.serve;
        let port = |own: Option<u16>, names: &[&str], default| match own {
            Some(port) => anyhow::Ok(port),
            None => Ok(variables.port(names)?.unwrap_or(default)),
        };
        let threads = match own.threads {
            Some(threads) => Some(threads),
            None => variables.number("NFS_SERVER_THREAD_COUNT", 1..=MAX_THREADS)?,
        };
        let processors = std::thread::available_parallelism().map_or(1, |count| count.get() as u32);
        let memory_bytes = nix::sys::sysinfo::sysinfo()?.ram_total();
        let volumes = own.volumes.as_ref().map(|folder| VolumeSource::new(folder, own)).transpose()?;
        let usual_versions =
            || if volumes.is_some() { Ok(Versions::V4.without(Versions::V4_0)) } else { variables.versions() };
        let config = Self {
            source: if volumes.is_some() { Source::default() } else { Source::choose(own, variables.exports())? },
            versions: given_versions(settings).map_or_else(usual_versions, Ok)?,
            volumes,
            ports: Ports {
                nfs: port(own.nfs_port, &["NFS_PORT"], NFS_PORT)?,
                mountd: port(own.mountd_port, &["NFS_PORT_MOUNTD", "MOUNTD_PORT"], 32_767)?,
                statd: port(own.statd_port, &["NFS_PORT_STATD_IN", "STATD_PORT"], 32_765)?,
                lockd: [
                    port(settings.lockd_port, &["LOCKD_TCPPORT"], 4045)?,
                    port(settings.lockd_port, &["LOCKD_UDPPORT"], 4045)?,
                ],
                notify: variables.port(&["NFS_PORT_STATD_OUT"])?,
            },
            threads: ThreadLimits::new(threads, own.max_threads, processors, memory_bytes),
            lease: own.lease,
            listen: settings.listen,
            listen_may_be_shared: settings.listen_may_be_shared,
            grace: own.grace,
            linger: own.linger.unwrap_or_default(),
            manage_gids: own.manage_gids,
            prepares: own.prepare,
            kerberos: variables.is_set("NFS_ENABLE_KERBEROS"),
            debug: variables.debug()?,
            take_over: own.take_over,
            state_dir: std::path::absolute(&settings.state_dir)?,
            node_name: settings.node_name.clone(),
            is_behind_a_service: variables.is_set("KUBERNETES_SERVICE_HOST") && !preflight::is_in_the_first_network(),
        };
        if config.versions.has_any(Versions::V2) {
            bail!(Problem::new("serve has no NFS version 2", "Leave it out of --nfs-versions."));
        }
        let has_an_older_version = config.versions.has_any(Versions::V3 | Versions::V4_0);
        if config.volumes.is_some() && (has_an_older_version || config.kerberos || config.manage_gids) {
            bail!(Problem::new(
                "private volumes are served only over NFSv4.1 and 4.2, with neither Kerberos nor --manage-gids",
                "Leave out --nfs-versions, --manage-gids and NFS_ENABLE_KERBEROS."
            ));
        }
        if config.lease > Some(config.grace.unwrap_or(DEFAULT_GRACE)) {
            bail!(Problem::new(
                "--lease is longer than the grace period, so an idle client would hear of a restart too late to reclaim",
                "Give a shorter --lease, or a longer --grace."
            ));
        }
        Ok(config)
    }

    pub fn has_v3(&self) -> bool {
        self.versions.has_any(Versions::V3)
    }

    pub fn has_v4(&self) -> bool {
        self.versions.has_any(Versions::V4)
    }

    /// The enabled minor versions of NFSv4, lowest first.
    pub fn minor_versions(&self) -> impl Iterator<Item = u32> {
        let minors = Versions::NAMED.into_iter().filter(|&(_, version)| self.versions.has_any(version));
        minors.filter_map(|(name, _)| name.strip_prefix("4.")?.parse().ok())
    }

    /// NFSv4 has no UDP.
    pub fn protocols(&self) -> &'static [Protocol] {
        if self.has_v3() { &Protocol::BOTH } else { &[Protocol::Tcp] }
    }

    pub fn export_rules(&self) -> Rules {
        Rules { has_v3: self.has_v3(), has_v4: self.has_v4(), has_kerberos: self.kerberos }
    }
}

/// `keep` counts as unset: it tells the other commands to leave the choice of versions to `serve`.
fn given_versions(settings: &Settings) -> Option<Versions> {
    match settings.nfs_versions {
        Some(VersionChoice::Set(versions)) => Some(versions),
        None | Some(VersionChoice::Keep) => None,
    }
}

#[cfg(test)]
impl Config {
    /// One share, with these flags and `NAME=value` variables.
    pub fn with(words: &str) -> Result<Self> {
        let (flags, variables): (Vec<_>, Vec<_>) = words.split_whitespace().partition(|word| word.starts_with("--"));
        let pairs = variables.iter().filter_map(|word| word.split_once('='));
        let settings = Settings::with(&[&["--shares=/a", "--allow=*"], &flags[..]].concat());
        Self::new(&settings, &Variables::new(pairs.map(|(name, value)| (name.to_owned(), value.to_owned()))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_settings_win_over_the_images_variables_and_those_over_the_defaults() {
        for (words, expected) in [
            ("", (2049, 32_767, 32_765, [4045, 4045])),
            ("NFS_PORT=tcp://10.43.0.1:2049 MOUNTD_PORT=", (2049, 32_767, 32_765, [4045, 4045])),
            ("NFS_PORT=1 MOUNTD_PORT=2 STATD_PORT=3 LOCKD_TCPPORT=4 LOCKD_UDPPORT=5", (1, 2, 3, [4, 5])),
            ("MOUNTD_PORT=2 NFS_PORT_MOUNTD=6 STATD_PORT=3 NFS_PORT_STATD_IN=7", (2049, 6, 7, [4045, 4045])),
            ("--nfs-port=8 NFS_PORT=junk --lockd-port=9 LOCKD_UDPPORT=5", (8, 32_767, 32_765, [9, 9])),
        ] {
            let ports = Config::with(words).unwrap().ports;
            assert_eq!((ports.nfs, ports.mountd, ports.statd, ports.lockd), expected, "{words}");
        }
        assert_eq!(Config::with("NFS_SERVER_THREAD_COUNT=2").unwrap().threads.most, 2);
        assert_eq!(Config::with("NFS_SERVER_THREAD_COUNT=2 --threads=3").unwrap().threads.most, 3);
    }

    #[test]
    fn threads_grow_as_far_as_memory_allows_unless_their_number_is_given() {
        for (fixed, most, processors, mebibytes, expected) in [
            (None, None, 4, 16_384, (8, 256)),
            (None, None, 4, 1024, (8, 64)),
            (None, None, 32, 64, (32, 32)),
            (None, Some(4), 4, 1024, (4, 4)),
            (None, Some(500), 4, 1024, (8, 500)),
            (Some(3), Some(500), 4, 1024, (3, 3)),
        ] {
            let ThreadLimits { least, most } = ThreadLimits::new(fixed, most, processors, mebibytes << 20);
            assert_eq!((least, most), expected);
        }
    }

    #[test]
    fn versions() {
        for (words, expected) in [
            ("", "3,4"),
            ("NFS_VERSION=3", "3"),
            ("NFS_VERSION=4.1", "3,4"),
            ("NFS_DISABLE_VERSION_3=false", "4"),
            ("NFS_VERSION=3 --nfs-versions=4.2", "4.2"),
        ] {
            assert_eq!(Config::with(words).unwrap().versions, expected.parse().unwrap(), "{words}");
        }
    }

    #[test]
    fn an_error_names_the_variable_and_the_cure() {
        for (words, expected) in [
            ("NFS_PORT=0", "bad value \"0\" for NFS_PORT. Give a number from 1 to 65535."),
            ("NFS_VERSION=4.0", "bad value \"4.0\" for NFS_VERSION. Give 3, 4, 4.1 or 4.2."),
            ("NFS_VERSION=3 NFS_DISABLE_VERSION_3=1", "NFS_VERSION=3 and NFS_DISABLE_VERSION_3 leave no version"),
            ("NFS_LOG_LEVEL=loud", "bad value \"LOUD\" for NFS_LOG_LEVEL"),
            ("--grace=20 --lease=30", "--lease is longer than the grace period"),
            ("--nfs-versions=2,3", "serve has no NFS version 2"),
        ] {
            let error = Config::with(words).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{words} gave {error}");
        }
    }
}
