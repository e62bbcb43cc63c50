//! Finds the settings in the host's `nfs.conf` that would be lost, since `serve` does not read that file.

use std::path::Path;

use crate::adapters::nfsd::Versions;
use crate::adapters::nfsd::nfs_conf::{self, Setting};
use crate::input::quote;
use crate::report::listings::Difference;
use crate::serve::config::{Config, DEFAULT_GRACE};

/// The other sections configure the NFS client.
const SERVER_SECTIONS: [&str; 9] =
    ["nfsd", "mountd", "exportd", "exports", "lockd", "statd", "sm-notify", "nfsdcld", "svcgssd"];

enum Comparison {
    Same,
    /// Holds the flag that would give `serve` the same value.
    Differs(String),
    NoSuchSetting,
}

/// `versions` are the NFS versions that `nfs.conf` enables.
pub fn differences(settings: &[Setting], versions: Versions, config: &Config) -> Vec<Difference> {
    let of_the_server = settings.iter().filter(|setting| SERVER_SECTIONS.contains(&setting.section.as_str()));
    let difference = |setting: &Setting| {
        let flag = match compare_setting(setting, versions, config) {
            Comparison::Same => return None,
            Comparison::Differs(flag) => Some(flag),
            Comparison::NoSuchSetting => None,
        };
        let (name, file) = (format!("[{}] {}", setting.section, setting.key), setting.file.display().to_string());
        Some(Difference { setting: name, value: setting.value.clone(), file, flag })
    };
    of_the_server.filter_map(difference).collect()
}

fn compare_setting(Setting { section, key, value, .. }: &Setting, versions: Versions, config: &Config) -> Comparison {
    let unless = |is_same: bool, flag: String| if is_same { Comparison::Same } else { Comparison::Differs(flag) };
    let number = |in_serve: u64, flag: &str| unless(value.parse() == Ok(in_serve), format!("{flag} {}", quote(value)));
    // 0 leaves the choice to the daemon.
    let port = |in_serve: u16, flag: &str| if value == "0" { Comparison::Same } else { number(in_serve.into(), flag) };
    let seconds = |time: Option<std::time::Duration>| time.unwrap_or(DEFAULT_GRACE).as_secs();
    let folder = |in_serve: &Path, in_file: &Path, flag: &str| {
        unless(in_serve == in_file, format!("{flag} {}", quote(&in_file.to_string_lossy())))
    };
    let (is_on, path, ports) = (nfs_conf::is_on(value), Path::new(value), config.ports);
    match (section.as_str(), key.as_str()) {
        _ if value.is_empty() => Comparison::Same,
        (_, "debug") | ("mountd" | "exportd", "state-directory-path" | "descriptors") => Comparison::Same,
        ("nfsd", "threads") => {
            number(if config.threads.is_fixed() { config.threads.least.into() } else { 0 }, "--threads")
        }
        ("nfsd", "port") => port(ports.nfs, "--nfs-port"),
        ("nfsd", "grace-time") => number(seconds(config.grace), "--grace"),
        ("nfsd", "lease-time") => number(seconds(config.lease.or(config.grace)), "--lease"),
        ("nfsd", key) if key.starts_with("vers") => unless(
            versions.without(Versions::V2) == config.versions,
            format!("--nfs-versions {}", versions.without(Versions::V2).list().replace(' ', "")),
        ),
        ("nfsd", "tcp") if is_on => Comparison::Same,
        ("nfsd", "udp") if is_on == config.has_v3() => Comparison::Same,
        ("nfsd", "rdma") | ("mountd", "reverse-lookup" | "cache-use-ipaddr") if !is_on => Comparison::Same,
        ("mountd", "port") => port(ports.mountd, "--mountd-port"),
        ("mountd" | "exportd", "manage-gids") => {
            unless(is_on == config.manage_gids, if is_on { "--manage-gids" } else { "--manage-gids=false" }.to_owned())
        }
        ("statd", "port") => port(ports.statd, "--statd-port"),
        ("statd" | "sm-notify", "outgoing-port") => {
            unless(value == "0" || value.parse().ok() == ports.notify, format!("NFS_PORT_STATD_OUT={}", quote(value)))
        }
        ("lockd", "port") => port(ports.lockd[0], "--lockd-port"),
        ("lockd", "udp-port") => port(ports.lockd[1], "--lockd-port"),
        ("exports", "rootdir") => folder(&config.source.root, path, "--export-root"),
        ("statd", "state-directory-path") => folder(&config.state_dir, path, "--state-dir"),
        ("nfsdcld", "storagedir") if path.ends_with("nfsdcld") => {
            folder(&config.state_dir, path.parent().unwrap_or(path), "--state-dir")
        }
        _ => Comparison::NoSuchSetting,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_setting_that_would_differ_has_the_flag_that_keeps_it() {
        for (line, flag) in [
            ("mountd manage-gids y", Some("--manage-gids")),
            ("nfsd threads 8", Some("--threads 8")),
            ("nfsd port 2050", Some("--nfs-port 2050")),
            ("nfsd grace-time 30", Some("--grace 30")),
            ("nfsd lease-time 30", Some("--lease 30")),
            ("nfsd vers3 n", Some("--nfs-versions 4.0,4.1,4.2")),
            ("mountd port 20048", Some("--mountd-port 20048")),
            ("statd port 662", Some("--statd-port 662")),
            ("lockd port 32803", Some("--lockd-port 32803")),
            ("exports rootdir /Export", Some("--export-root /Export")),
            ("statd state-directory-path /var/lib/nfs/statd", Some("--state-dir /var/lib/nfs/statd")),
            ("nfsd host 10.0.0.1", None),
            ("nfsd udp n", None),
        ] {
            let [section, key, value] = Vec::from_iter(line.split(' ').map(str::to_owned)).try_into().unwrap();
            let settings = [Setting { section, key, value, file: "/etc/nfs.conf".into() }];
            let found = differences(&settings, Versions::V4, &Config::with("").unwrap());
            assert_eq!(Vec::from_iter(found.iter().map(|it| it.flag.as_deref())), [flag], "{line}");
            if let Some(flag) = flag {
                let kept = Config::with(&flag.replace(' ', "=")).unwrap();
                assert!(differences(&settings, Versions::V4, &kept).is_empty(), "{flag}");
            }
        }
    }

    #[test]
    fn the_clients_settings_and_the_defaults_are_no_difference() {
        let setting = |[section, key, value]: [&str; 3]| Setting {
            section: section.into(),
            key: key.into(),
            value: value.into(),
            file: "/f".into(),
        };
        let settings = [
            ["general", "pipefs-directory", "/run/x"],
            ["gssd", "verbosity", "3"],
            ["mountd", "port", "0"],
            ["nfsd", "grace-time", "90"],
        ];
        assert!(
            differences(&settings.map(setting), Versions::V3 | Versions::V4, &Config::with("").unwrap()).is_empty()
        );
    }
}
