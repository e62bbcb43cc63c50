//! Whether a node could mount what a new PersistentVolume would say. That cannot be edited later, so it is asked first.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use tokio::sync::Mutex;

use super::config::Config;
use crate::adapters::resolver;
use crate::adapters::rpc::NFS_PORT;
use crate::adapters::rpc::mount::Access;
use crate::doctor::{self, PathAnswer};
use crate::problem::Problem;

/// So a burst of claims asks once.
const ANSWER_HOLDS_FOR: Duration = Duration::from_secs(60);

/// The doubt, if any, and when it was asked.
type Answer = (Option<String>, Instant);

/// By the mount options.
#[derive(Default)]
pub struct Answers(Mutex<HashMap<Vec<String>, Answer>>);

impl Answers {
    /// Fails if the server would refuse every client. Returns a doubt if that cannot be told from here.
    pub async fn about(&self, config: &Config, folder: &str, mount_options: &[String]) -> Result<Option<String>> {
        let mut answers = self.0.lock().await;
        answers.retain(|_, (_, time)| time.elapsed() < ANSWER_HOLDS_FOR);
        if let Some((doubt, _)) = answers.get(mount_options) {
            return Ok(doubt.clone());
        }
        let doubt = ask_the_server(config, folder, mount_options).await?;
        answers.insert(mount_options.to_vec(), (doubt.clone(), Instant::now()));
        Ok(doubt)
    }
}

/// The kubelet mounts from the node's own network, which has no cluster DNS.
pub fn ensure_nodes_know_the_name(server: &str) -> Result<()> {
    let name = server.trim_end_matches('.');
    ensure!(
        !name.ends_with(".svc") && !name.contains(".svc.") && !name.ends_with(".cluster.local"),
        Problem::new(
            format!("nodes cannot look up {server}, which only pods know"),
            "Give provision the Service's address as its `server`."
        )
    );
    Ok(())
}

async fn ask_the_server(config: &Config, folder: &str, mount_options: &[String]) -> Result<Option<String>> {
    let address = match resolver::resolve(&config.server).await {
        Ok(addresses) => addresses[0],
        Err(error) => return Ok(Some(format!("{error:#}"))),
    };
    let options = Vec::from_iter(mount_options.iter().flat_map(|options| options.split(',')));
    let value = |names: &[&str]| {
        options.iter().rev().filter_map(|it| it.split_once('=')).find(|(name, _)| names.contains(name))
    };
    let is_v3 = value(&["vers", "nfsvers"]).is_some_and(|(_, version)| version == "3");
    let port = value(&["port"]).and_then(|(_, port)| port.parse().ok()).unwrap_or(NFS_PORT);
    let (path, real_path) = (config.path_of(folder), config.folder.join(folder));
    tokio::task::spawn_blocking(move || judge(&path, &real_path, is_v3, doctor::path_asker(address, port, is_v3)))
        .await?
}

fn judge(path: &Path, real_path: &Path, is_v3: bool, ask: impl Fn(&Path) -> PathAnswer) -> Result<Option<String>> {
    let PathAnswer { access, exports } = ask(path);
    let export = path.parent().unwrap_or(path).display();
    let access = match access {
        Ok(Access::Granted) => return Ok(None),
        Ok(access) => access,
        Err(cause) => return Ok(Some(cause)),
    };
    // With `fsid=0`, an NFSv4 path starts somewhere along the real one.
    let parts = Vec::from_iter(real_path.iter().skip(1));
    let tails = (0..parts.len()).map(|start| Path::new("/").join(PathBuf::from_iter(&parts[start..])));
    if let Some(found) =
        tails.filter(|tail| !is_v3 || tail == real_path).find(|tail| ask(tail).access == Ok(Access::Granted))
    {
        let right = found.parent().unwrap_or(&found).display();
        bail!(Problem::new(
            format!("the server has this folder at {right}, and not at {export}, as when an export has `fsid=0`"),
            format!("Give provision `--export {right}`, or set `export = \"{right}\"`, and restart it.")
        ));
    }
    let is_covered = |listed: &Vec<String>| listed.iter().any(|it| path.starts_with(it) || real_path.starts_with(it));
    ensure!(
        exports.as_ref().is_none_or(is_covered),
        Problem::new(
            format!("the server does not export {export}"),
            "Export it to the nodes, and have the server reload its exports."
        )
    );
    let answer = if access == Access::NoSuchPath { "does not show it to" } else { "refuses" };
    Ok(Some(format!("the server {answer} this machine, which may be no client of that export")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_no_client_could_mount_is_refused() {
        for (granted, listed, expected) in [
            ("/srv/v/a", None, "fine"),
            ("/a", None, "`--export /`"),
            ("/v/a", Some("/srv"), "`--export /v`"),
            ("", Some("/srv/other"), "does not export /srv/v"),
            ("", Some("/srv"), "may be no client"),
            ("", None, "may be no client"),
        ] {
            let ask = |path: &Path| PathAnswer {
                access: Ok(if path == Path::new(granted) { Access::Granted } else { Access::NoSuchPath }),
                exports: listed.map(|it: &str| vec![it.to_owned()]),
            };
            let path = Path::new("/srv/v/a");
            let text = judge(path, path, false, ask)
                .map_or_else(|error| error.to_string(), |doubt| doubt.unwrap_or("fine".into()));
            assert!(text.contains(expected), "{text}");
        }
    }

    #[test]
    fn a_name_of_the_clusters_dns_is_refused() {
        assert!(
            ["nfs.storage.svc.cluster.local.", "nfs.storage.svc"]
                .iter()
                .all(|it| ensure_nodes_know_the_name(it).is_err())
        );
        assert!(["nas.lan", "svc.lan", "10.0.0.1"].iter().all(|it| ensure_nodes_know_the_name(it).is_ok()));
    }
}
