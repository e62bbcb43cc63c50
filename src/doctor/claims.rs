//! `doctor --claims`: the folder of `provision`, as the caller sees it. It needs no API server.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::Result;

use super::checks;
use super::facts::claims::{self, Claims};
use super::report::Diagnosis;
use crate::adapters::volumes::Disk;
use crate::host::Host;
use crate::report::finding::judge;
use crate::stop::Stop;

const DISK_TIMEOUT: Duration = Duration::from_secs(30);

pub fn examine_claims(folder: &Path) -> Diagnosis {
    let findings = judge(checks::CLAIMS, &survey(Arc::new(Disk::new(folder.to_owned()))));
    Diagnosis { subject: folder.display().to_string(), findings, rpc: None }
}

fn survey(disk: Arc<Disk>) -> Result<Claims> {
    let ((sender, receiver), surveyed) = (mpsc::channel(), Arc::clone(&disk));
    let take = move || claims::gather(&Host::resident(&Stop::never())?, &surveyed);
    std::thread::Builder::new().spawn(move || sender.send(take()).ok())?;
    receiver.recv_timeout(DISK_TIMEOUT).map_err(|_| disk.does_not_answer())?
}
