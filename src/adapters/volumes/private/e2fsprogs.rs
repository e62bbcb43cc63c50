//! Makes and checks a private volume's file system.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::layout;
use crate::host::ext4::BLOCK_BYTES;
use crate::host::{Host, program};
use crate::problem::Problem;

pub const MKE2FS: Program = Program("mke2fs");
pub const E2FSCK: Program = Program("e2fsck");

/// They are named one by one, since a newer mke2fs turns on some that an older kernel cannot mount.
const FEATURES: &str = "none,has_journal,ext_attr,resize_inode,dir_index,filetype,extent,64bit,flex_bg,sparse_super,\
    large_file,huge_file,dir_nlink,extra_isize,metadata_csum";
/// Each program gets its target as its standard input, so it needs no path, and keeps a lock that is on the file.
const TARGET: &str = "/proc/self/fd/0";

pub struct Program(&'static str);

impl Program {
    pub fn find(&self, host: &Host) -> Result<PathBuf> {
        let missing = format!("the program {} is missing", self.0);
        program::find(host, self.0)?
            .context(Problem::new(missing, "Use the image nfsprep-server, or install e2fsprogs."))
    }

    /// Returns its exit code, and what it has printed, as one line.
    fn run(&self, host: &Host, arguments: &str, target: &File) -> Result<(Option<i32>, String)> {
        let mut command = Command::new(self.find(host)?);
        command.args(arguments.split(' ')).arg(TARGET).stdin(target.try_clone()?);
        // With no file of settings, each takes its own defaults.
        let settings = [("MKE2FS_CONFIG", "/nonexistent"), ("E2FSCK_CONFIG", "/nonexistent")];
        let finished = command.env_clear().envs(program::ENVIRONMENT).envs(settings).output();
        let finished = finished.with_context(|| format!("starting {}", self.0))?;
        let printed = String::from_utf8_lossy(&[finished.stdout, finished.stderr].concat()).into_owned();
        let words = printed.split_whitespace().filter(|word| !word.starts_with(TARGET));
        Ok((finished.status.code(), Vec::from_iter(words.take(40)).join(" ")))
    }
}

/// `file` has its full length, and holds only zeros. With `has_large_attributes`, a file's extended attributes may be
/// larger than a block.
pub fn format(host: &Host, file: &File, claimed: u64, has_large_attributes: bool) -> Result<()> {
    let more_features = if has_large_attributes { ",ea_inode" } else { "" };
    let arguments = format!(
        "-q -F -t ext4 -O {FEATURES}{more_features} -m 0 -e remount-ro -b {BLOCK_BYTES} -I {} -N {} -J size={} \
         -E nodiscard,lazy_itable_init=1,lazy_journal_init=1",
        layout::INODE_BYTES,
        layout::inodes(claimed),
        layout::journal_mebibytes(claimed),
    );
    let (code, printed) = MKE2FS.run(host, &arguments, file)?;
    ensure!(code == Some(0), "mke2fs has failed: {printed}");
    Ok(())
}

pub enum Checked {
    Sound,
    Repaired,
    /// With what e2fsck has said.
    Damaged(String),
}

/// Replays the journal, and makes only the repairs that are safe with nobody to ask. It reads the whole file system only
/// if the kernel has noted an error there.
pub fn check(host: &Host, device: &File) -> Result<Checked> {
    match E2FSCK.run(host, "-p", device)? {
        (Some(0), _) => Ok(Checked::Sound),
        (Some(1..4), _) => Ok(Checked::Repaired),
        (Some(code), printed) if code & 4 != 0 || printed.contains("Bad magic number") => Ok(Checked::Damaged(printed)),
        (_, printed) => anyhow::bail!("e2fsck could not check it: {printed}"),
    }
}

/// Punches a hole into `file` wherever its file system is free. e2fsck does that only in a run that has changed nothing else.
pub fn release_free_blocks(host: &Host, file: &File) -> Result<()> {
    match check(host, file)? {
        Checked::Damaged(_) => Ok(()),
        Checked::Sound | Checked::Repaired => E2FSCK.run(host, "-p -f -E discard", file).map(drop),
    }
}
