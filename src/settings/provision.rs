//! The settings that only `provision` reads.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::Args;

use super::values::{self, Parsed};

/// `doctor` has flags of its own named `--server` and `--export`, so these two are not handed down to every command.
/// `provision` repeats them as [`ProvisionFlags`].
#[derive(Clone, Debug, Args)]
#[command(about = None, long_about = None)]
pub struct ProvisionSettings {
    #[arg(long, hide = true, env = "NFSPREP_SERVER", value_parser = server)]
    pub server: Option<String>,

    #[arg(long, hide = true, env = "NFSPREP_EXPORT", value_parser = plain_path)]
    pub export: Option<PathBuf>,

    /// Give each claim a private volume, for `serve --volumes`, and not a folder
    #[arg(long, global = true, env = "NFSPREP_PRIVATE")]
    pub private: bool,

    /// Leave each claim's name and size out of /metrics, where others can reach --listen
    #[arg(long, global = true, env = "NFSPREP_NO_CLAIM_METRICS")]
    pub no_claim_metrics: bool,

    /// Provide the claims of the StorageClasses that name this provisioner [default: nfsprep/claims]
    #[arg(long, global = true, env = "NFSPREP_PROVISIONER", value_name = "NAME", value_parser = provisioner)]
    pub provisioner: Option<String>,
}

#[derive(Debug, Args)]
pub struct ProvisionFlags {
    /// The folder that gets the volumes, which an NFS server serves
    #[arg(value_name = "DIR", value_parser = plain_path)]
    pub folder: PathBuf,

    /// The address or name at which the nodes reach the NFS server
    #[arg(long, value_name = "HOST", value_parser = server)]
    pub server: Option<String>,

    /// The path by which clients mount DIR [default: DIR, or / with --private]
    #[arg(long, value_name = "PATH", value_parser = plain_path)]
    pub export: Option<PathBuf>,
}

fn server(text: &str) -> Parsed<String> {
    match text.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => Ok(address.to_string()),
        Err(_) if values::is_word(text, 253, ".-") => Ok(text.to_owned()),
        Err(_) => Err("give an IP address or a host name, with no port and no path".to_owned()),
    }
}

fn plain_path(text: &str) -> Parsed<PathBuf> {
    let path = values::absolute_path(text)?;
    (!text.split('/').any(|part| part == "..")).then_some(path).ok_or_else(|| "give a path without ..".to_owned())
}

/// Kubernetes itself deletes the volumes of a provisioner under `kubernetes.io/`.
fn provisioner(text: &str) -> Parsed<String> {
    let name = values::taint_key(text).ok().filter(|name| !name.starts_with("kubernetes.io/"));
    name.ok_or_else(|| "give a name such as nfsprep/nas, which is not under kubernetes.io/".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_but_a_host_and_a_plain_path_reaches_a_volume() {
        assert_eq!(["[fd00::1]", "nas.lan"].map(|text| server(text).unwrap()), ["fd00::1", "nas.lan"]);
        assert!(["", "nas:2049", "nas:/srv", "-o", "$(HOST)"].iter().all(|text| server(text).is_err()));
        assert!(plain_path("/").is_ok() && plain_path("/a/../b").is_err() && plain_path("a").is_err());
        assert!(provisioner("nfsprep/nas").is_ok() && provisioner("kubernetes.io/nfs").is_err());
    }
}
