//! `mount.nfs`: where the host has it, and whether it runs.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::adapters::packages::System;
use crate::host::memo::Memo;
use crate::host::{Host, process, program};

pub const HELPER: &str = "mount.nfs";
/// A helper anywhere else was put there by hand, and no package manager answers for it.
const PACKAGED_FOLDERS: [&str; 4] = ["/sbin", "/usr/sbin", "/bin", "/usr/bin"];
/// These decide which libraries the loader takes.
const LOADERS_FILES: [&str; 2] = ["/etc/ld.so.cache", "/etc/ld.so.preload"];

thread_local! {
    static RUNS: RefCell<Memo<bool>> = const { RefCell::new(Memo::EMPTY) };
}

#[derive(Debug, PartialEq)]
pub enum Helper {
    Missing,
    Broken(PathBuf),
    Works(PathBuf),
}

pub fn find(host: &Host, system: &System) -> Result<Helper> {
    if let System::Immutable { id: "talos", .. } = system
        && let Some(kubelet) = process::find(|process| process.name == "kubelet")?
    {
        let in_its_image = PACKAGED_FOLDERS.map(|folder| kubelet.path(&format!("root{folder}/{HELPER}")));
        if let Some(path) = in_its_image.into_iter().find(|path| program::is_executable(path)) {
            return Ok(Helper::Works(path));
        }
    }
    let Some(path) = program::find(HELPER) else { return Ok(Helper::Missing) };
    let works = RUNS.with_borrow_mut(|memo| memo.answer(&path.to_string_lossy(), || try_out(host, &path)))?;
    Ok(if works { Helper::Works(path) } else { Helper::Broken(path) })
}

pub fn is_packaged(path: &Path) -> bool {
    PACKAGED_FOLDERS.iter().any(|folder| path.parent() == Some(Path::new(folder)))
}

/// Whether it runs and, where the loader tells, every file that it takes to.
fn try_out(host: &Host, path: &Path) -> Result<(bool, Vec<PathBuf>)> {
    let finished = program::run_with(host, path, &["-V"], &[("LD_DEBUG", "libs")]).ok();
    // The loader exits 127 when a library is missing. Running out of time says nothing about the helper.
    host.ensure_in_time(HELPER)?;
    let Some(finished) = finished.filter(|finished| finished.status.code().is_some_and(|code| code < 126)) else {
        return Ok((false, Vec::new()));
    };
    let mut files = libraries(&finished.output);
    if !files.is_empty() {
        files.extend(LOADERS_FILES.map(Path::new).into_iter().chain([path]).map(Path::to_owned));
    }
    Ok((true, files))
}

/// glibc names each library as it starts it. musl and a static program say nothing.
fn libraries(output: &str) -> Vec<PathBuf> {
    output.lines().filter_map(|line| Some(line.split_once("calling init: ")?.1.into())).collect()
}
