//! Resolves a device and an inode number, which is all that the kernel reports of a file, to the path that clients use.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use name_to_handle_at::{FileHandle, open_by_handle_at};

use crate::adapters::nfsd::clients::HeldFile;
use crate::adapters::serve_socket::Place;

pub const SEARCH_TIMEOUT: Duration = Duration::from_secs(5);
/// `FILEID_INO32_GEN`: a file handle of an inode number and a generation. On ext4, generation 0 matches any.
const INODE_AND_GENERATION: i32 = 1;

pub type Paths = HashMap<(String, u64), PathBuf>;

/// Searches each disk on its own thread, which is abandoned if it hangs. Files not found in time are left out.
pub fn find<'a>(files: impl Iterator<Item = &'a HeldFile>, places: &[Place]) -> Paths {
    let mut inodes = HashMap::<&String, HashSet<u64>>::new();
    files.for_each(|file| _ = inodes.entry(&file.device).or_default().insert(file.inode));
    let (sender, found) = mpsc::channel();
    for (device, mut wanted) in inodes {
        let places: Vec<Place> = places.iter().filter(|place| place.device == *device).cloned().collect();
        let (sender, device) = (sender.clone(), device.clone());
        let search = move || {
            let report = |inode, path| drop(sender.send(((device.clone(), inode), path)));
            resolve_by_handle(&places, &mut wanted, &report);
            walk(&places, wanted, &report);
        };
        std::thread::Builder::new().spawn(search).ok();
    }
    drop(sender);
    let deadline = Instant::now() + SEARCH_TIMEOUT;
    std::iter::from_fn(|| found.recv_timeout(deadline.checked_duration_since(Instant::now())?).ok()).collect()
}

/// The fast path for ext4: opens each inode by handle and reads its path from `/proc`, with no directory walk.
fn resolve_by_handle(places: &[Place], wanted: &mut HashSet<u64>, report: &impl Fn(u64, PathBuf)) {
    let Some(Ok(on_the_disk)) =
        places.iter().find(|place| place.file_system == "ext4").map(|place| File::open(&place.folder))
    else {
        return;
    };
    let by_folder: HashMap<&Path, &Path> =
        places.iter().map(|place| (place.folder.as_path(), place.path.as_path())).collect();
    let path_of = |inode: u64| {
        let handle = [u32::try_from(inode).ok()?.to_ne_bytes(), [0; 4]].concat();
        let file = open_by_handle_at(
            &on_the_disk,
            &FileHandle { handle_type: INODE_AND_GENERATION, handle },
            nix::libc::O_PATH,
        )
        .ok()?;
        let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
        path.ancestors().skip(1).find_map(|above| Some(by_folder.get(above)?.join(path.strip_prefix(above).ok()?)))
    };
    wanted.retain(|&inode| path_of(inode).map(|path| report(inode, path)).is_none());
}

/// Walks the folders breadth first, without following symlinks.
fn walk(places: &[Place], mut wanted: HashSet<u64>, report: &impl Fn(u64, PathBuf)) {
    let start =
        |place: &Place| Some((place.folder.clone(), place.path.clone(), fs::metadata(&place.folder).ok()?.dev()));
    let mut queue: VecDeque<_> = places.iter().filter_map(start).collect();
    while let Some((folder, path, device)) = queue.pop_front().filter(|_| !wanted.is_empty()) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let is_a_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if is_a_folder && entry.metadata().is_ok_and(|inner| inner.dev() == device) {
                queue.push_back((entry.path(), path.join(entry.file_name()), device));
            } else if !is_a_folder && wanted.remove(&entry.ino()) {
                report(entry.ino(), path.join(entry.file_name()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::adapters::nfsd::clients::HeldAs;

    #[test]
    fn a_file_gets_the_path_of_its_export_and_a_link_is_not_followed() {
        let top = tempfile::tempdir().unwrap();
        fs::create_dir_all(top.path().join("share/deep")).unwrap();
        std::os::unix::fs::symlink(top.path(), top.path().join("share/up")).unwrap();
        let held = |name: &str| {
            let inode = File::create(top.path().join(name)).unwrap().metadata().unwrap().ino();
            HeldFile { kind: HeldAs::Open, device: "8:1".to_owned(), inode, name: None }
        };
        let place = Place {
            path: "/data".into(),
            folder: top.path().join("share"),
            device: "8:1".to_owned(),
            file_system: "xfs".to_owned(),
        };
        let found = find([held("share/deep/file"), held("outside")].iter(), &[place]);
        assert_eq!(Vec::from_iter(found.into_values()), [PathBuf::from("/data/deep/file")]);
    }
}
