//! What the disk worker does with the lists of clients.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::list::ClientList;
use crate::adapters::statd;
use crate::host::{Host, files};
use crate::serve::state::format;
use crate::serve::state::tasks::{LOCK_HOLDERS, Locate, NODES, ReadFiles, WriteFiles};
use crate::serve::sys::disk_worker::Task;

const MAX_NODES: usize = 256;

/// Reads this server's client list, and those of the other nodes that have their state on the same volume.
#[derive(Serialize, Deserialize)]
pub struct ReadLists(pub Locate);

#[derive(Serialize, Deserialize)]
pub struct Lists {
    pub own: ClientList,
    pub others: Vec<ClientList>,
}

impl Task for ReadLists {
    const KIND: &'static str = "read-client-lists";
    type Answer = Lists;

    fn perform(self, host: &Host) -> Result<Lists> {
        // A pod that mounts only its node's folder of the volume has all nodes' folders mounted at `STATE_DIR-nodes`.
        let beside = PathBuf::from(format!("{}-{NODES}", self.0.state_dir.components().as_path().display()));
        let (inside, location) = (self.0.state_dir.join(NODES), self.0.perform(host)?);
        let mut others = Vec::new();
        for node in
            [inside, beside].iter().flat_map(|nodes| files::list(host, nodes).unwrap_or_default()).take(MAX_NODES)
        {
            // On a network file system, such a pod has made a folder for its node within its own.
            let nested = node.join(NODES).join(files::name_of(&node));
            let folders = [node, nested].into_iter().filter(|folder| *folder != location.path);
            others.extend(folders.filter_map(|folder| read(host, &folder).ok()));
        }
        Ok(Lists { own: read(host, &location.path)?, others })
    }
}

fn read(host: &Host, folder: &Path) -> Result<ClientList> {
    // An NFS client caches name look-ups, failed ones too, for up to a minute. Opening the parent folder revalidates
    // them.
    for above in [folder.parent(), Some(folder), folder.join(ClientList::FILE).parent()].into_iter().flatten() {
        File::open(above).ok();
    }
    let found = ReadFiles { folder: folder.to_owned(), names: vec![ClientList::FILE.to_owned()] }.perform(host)?;
    Ok(found.values().next().map(|bytes| format::decode(bytes)).unwrap_or_default())
}

/// Writes the list, without the disconnected clients that statd does not monitor. Returns the addresses that statd
/// monitors.
#[derive(Serialize, Deserialize)]
pub struct SaveList(pub Locate, pub ClientList);

impl Task for SaveList {
    const KIND: &'static str = "save-client-list";
    type Answer = BTreeSet<IpAddr>;

    fn perform(self, host: &Host) -> Result<BTreeSet<IpAddr>> {
        let (folder, mut list) = (self.0.perform(host)?.path, self.1);
        let records =
            ReadFiles { folder: folder.clone(), names: LOCK_HOLDERS.map(str::to_owned).into() }.perform(host)?;
        let hosts = records.values().flat_map(|bytes| statd::parse(&String::from_utf8_lossy(bytes)));
        let lock_holders = hosts.map(|host| host.address).collect();
        list.prune_disconnected(&lock_holders);
        // Not `create_dir_all`: if the state folder's disk is unmounted, nothing may be written beneath its mount
        // point.
        match fs::create_dir(folder.join(ClientList::FILE).parent().context("no folder")?) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
            _ => {}
        }
        let files = [(ClientList::FILE.to_owned(), format::encode(&list)?.into_bytes())].into();
        WriteFiles { folder, files, mirrored: Vec::new() }.perform(host)?;
        Ok(lock_holders)
    }
}
