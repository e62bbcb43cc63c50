//! The state folder: what statd and nfsdcld keep, so that clients can reclaim their locks, and who served last.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use super::config::{Config, Ports};
use super::patience;
use super::view;
use crate::host::{files, mounts};
use crate::problem::Cure;

const PATIENCE: Duration = Duration::from_secs(30);
/// statd's lists of the clients that hold locks, and of those that have yet to hear of a restart.
const LOCK_HOLDERS: [&str; 2] = ["sm", "sm.bak"];
const RECORD: &str = "serve.json";
const MOST_RETIRED: usize = 32;
const CURE: &str = "Mount a volume there that root may write to, or give another --state-dir.";
/// File systems that several nodes may have mounted at once.
const SHARED: [&str; 9] = ["nfs", "nfs4", "ceph", "cifs", "smb3", "gfs2", "ocfs2", "lustre", "fuse.glusterfs"];

pub struct StateFolder {
    pub path: PathBuf,
    /// What NFSv4.1 clients know the server by: the host name at its first start.
    pub server_name: String,
}

/// Written by each `serve` once it serves.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// Where it takes a successor's request. Only root can read this.
    pub socket: Option<String>,
    pub pod: Option<String>,
    pub ports: Option<Ports>,
    /// Those of `ports` that its versions need. A successor gets them with the server.
    pub held_ports: Vec<u16>,
    /// Where lockd really was. An NFSv3 mount on the node keeps it there, whatever is pinned later.
    pub lockd: Option<[u16; 2]>,
    /// The pods that have been succeeded, newest first.
    pub retired: Vec<String>,
}

impl Record {
    /// With `retires`, the pod of this record never takes over again, also if it had crashed and not handed over.
    pub fn followed_by(self, socket: &str, pod: Option<&str>, config: &Config, retires: bool) -> Self {
        let earlier = self.pod.into_iter().filter(|_| retires).chain(self.retired);
        let retired = earlier.filter(|earlier| Some(earlier.as_str()) != pod).take(MOST_RETIRED).collect();
        Self {
            socket: Some(socket.to_owned()),
            pod: pod.map(str::to_owned),
            ports: Some(config.ports),
            held_ports: config.needs().iter().map(|need| need.port).collect(),
            lockd: self.lockd,
            retired,
        }
    }

    /// After a stop there is nobody to ask, or to retire.
    pub fn ended(self) -> Self {
        Self { socket: None, pod: None, ports: None, held_ports: Vec::new(), ..self }
    }
}

impl StateFolder {
    pub fn open(config: &Config, host_name: &str) -> Result<Self> {
        let node = config.node_name.clone().unwrap_or_else(|| host_name.replace('/', "_"));
        let host_name = host_name.to_owned();
        let answer =
            patience::in_turn(vec![config.state_dir.clone()], move |folder| prepare(&folder, &node, &host_name))?;
        let opened = answer.recv_timeout(PATIENCE).map_err(|_| anyhow!("it does not answer")).flatten();
        opened.with_context(|| format!("the state folder {}", config.state_dir.display())).cure(CURE)
    }

    /// The file whose lock says who uses the folder.
    pub fn owners_file(&self) -> Result<File> {
        let path = self.path.join("serve.lock");
        let opened = OpenOptions::new().append(true).create(true).mode(0o600).open(&path);
        opened.with_context(|| format!("opening {}", path.display())).cure(CURE)
    }

    /// A damaged one counts as none: nothing in it is needed to serve.
    pub fn record(&self) -> Result<Record> {
        let text = files::read_if_present(&view::host()?, self.path.join(RECORD))?;
        Ok(text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default())
    }

    pub fn write(&self, record: &Record) -> Result<()> {
        files::replace(&view::host()?, &self.path.join(RECORD), &serde_json::to_string(record)?, 0o600).cure(CURE)
    }

    pub fn has_lock_holders(&self) -> Result<bool> {
        let lists = LOCK_HOLDERS
            .iter()
            .map(|list| files::list(&view::host()?, self.path.join(list)))
            .collect::<Result<Vec<_>>>()?;
        Ok(lists.iter().any(|list| !list.is_empty()))
    }
}

fn prepare(folder: &Path, node: &str, host_name: &str) -> Result<StateFolder> {
    fs::create_dir_all(folder)?;
    let (folder, mounts) = (fs::canonicalize(folder)?, view::mounts()?);
    let file_system = mounts::containing(&mounts, &folder).map_or("", |mount| mount.fs_type.as_str());
    if file_system == "overlay" {
        tracing::warn!(
            "the state folder {} ends with this container, so clients lose their locks when it is replaced. Mount a \
             volume there.",
            folder.display()
        );
    }
    let path = if SHARED.contains(&file_system) { folder.join("nodes").join(node) } else { folder };
    for name in LOCK_HOLDERS.into_iter().chain(["nfsdcld"]) {
        fs::create_dir_all(path.join(name)).with_context(|| format!("creating {name}"))?;
    }
    let name_file = path.join("server-name");
    let server_name = match files::read_if_present(&view::host()?, &name_file)?
        .filter(|name| (1..=64).contains(&name.trim().len()))
    {
        Some(name) => name.trim().to_owned(),
        None => fs::write(&name_file, host_name).map(|()| host_name.to_owned()).context("writing server-name")?,
    };
    Ok(StateFolder { path, server_name })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_fuzzed_record_retires_the_pod_that_follows_it() {
        let config = &Config::with("").unwrap();
        let sound =
            Record::default().followed_by("s", Some("a"), config, true).followed_by("s", Some("b"), config, true);
        crate::fuzz::mutations(&[&serde_json::to_string(&sound).unwrap()], |text| {
            let next =
                serde_json::from_str::<Record>(text).unwrap_or_default().followed_by("t", Some("a"), config, true);
            assert!(!next.retired.contains(&"a".to_owned()) && next.retired.len() <= MOST_RETIRED, "{next:?}");
            assert_eq!(serde_json::from_str::<Record>(&serde_json::to_string(&next).unwrap()).unwrap(), next);
        });
    }

    #[test]
    fn a_pod_is_retired_by_its_successor_and_not_by_its_own_restart_or_by_the_pod_that_resumes() {
        let config = &Config::with("").unwrap();
        let mut record = Record::default();
        for (pod, retires, retired) in
            [("a", true, ""), ("a", true, ""), ("b", true, "a"), ("a", false, ""), ("b", true, "a"), ("c", true, "b a")]
        {
            record = record.followed_by("socket", Some(pod), config, retires);
            assert_eq!(record.retired.join(" "), retired, "after {pod}");
        }
    }
}
