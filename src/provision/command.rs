//! `nfsprep volumes`. It works on the disk alone.

use std::path::Path;

use anyhow::Result;

use crate::adapters::volumes::{Disk, convert};
use crate::host::Host;
use crate::report::volumes::Conversion;
use crate::stop::Stop;

pub fn convert(folder: &Path, dry_run: bool) -> Result<Conversion> {
    let (host, disk) = (&Host::resident(&Stop::never())?, &Disk::new(folder.to_owned()));
    Ok(Conversion { dry_run, volumes: if dry_run { convert::plan(host, disk) } else { convert::run(host, disk) }? })
}
