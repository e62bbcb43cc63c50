//! Makes sure that a copy has all of a tree, and nothing else.

use std::collections::HashMap;
use std::ffi::CString;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use rustix::fs::{FileType, Stat, readlinkat};

use crate::adapters::volumes::folder::Folder;
use crate::adapters::volumes::private::allocation;
use crate::adapters::volumes::walk::{self, Entry, Visitor};

const PIECE: u64 = 1 << 20;

struct Comparison {
    /// The copy of the folder that is being walked.
    here: Folder,
    /// Until the top folder has been visited.
    top_name: Option<CString>,
    /// The copy's inode for each file that has several names.
    linked: HashMap<u64, u64>,
}

/// Compares the folder `name` of `parent` with `copied_name` in `copies`.
pub fn compare(parent: &Folder, name: &str, copies: &Folder, copied_name: &str) -> Result<()> {
    let (here, top_name) = (Folder(copies.0.try_clone()?), Some(CString::new(copied_name)?));
    walk::walk(parent, name, &mut Comparison { here, top_name, linked: HashMap::new() })
}

impl Visitor for Comparison {
    fn visit(&mut self, original: &Entry) -> Result<()> {
        let name = &self.top_name.take().unwrap_or_else(|| original.name.to_owned());
        let copy = Entry { folder: &self.here, name, stat: self.here.stat(name)?.context("the copy lacks it")? };
        let metadata = |it: &Stat| (it.st_mode, it.st_uid, it.st_gid, it.st_mtime, it.st_mtime_nsec, it.st_rdev);
        ensure!(metadata(&original.stat) == metadata(&copy.stat), "its type, mode, owner or time differs");
        // A security module may have labelled the copy.
        let attributes = copy.attributes()?;
        ensure!(original.attributes()?.iter().all(|it| attributes.contains(it)), "its attributes differ");
        if original.kind() == FileType::Directory {
            let (folder, copied) = (Folder(original.open()?), Folder(copy.open()?));
            ensure!(folder.names()?.count() == copied.names()?.count(), "its number of entries differs");
            self.here = copied;
            return Ok(());
        }
        if original.stat.st_nlink > 1 {
            let first_copy = *self.linked.entry(original.stat.st_ino).or_insert(copy.stat.st_ino);
            ensure!(first_copy == copy.stat.st_ino, "its names are no longer those of one file");
        }
        let target = |link: &Entry| readlinkat(&link.folder.0, link.name, []);
        match original.kind() {
            FileType::RegularFile => ensure!(have_the_same_bytes(original, &copy)?, "its contents differ"),
            FileType::Symlink => ensure!(target(original)? == target(&copy)?, "its target differs"),
            _ => {}
        }
        Ok(())
    }

    fn leave(&mut self, _: &Entry) -> Result<()> {
        self.here = walk::up(&self.here)?;
        Ok(())
    }
}

/// It reads wherever either has data.
fn have_the_same_bytes(one: &Entry, other: &Entry) -> Result<bool> {
    if one.stat.st_size != other.stat.st_size {
        return Ok(false);
    }
    let files = [one.open()?, other.open()?];
    let mut ranges = [allocation::data_ranges(&files[0])?, allocation::data_ranges(&files[1])?].concat();
    ranges.sort_by_key(|range| range.start);
    let mut position = 0;
    for range in ranges {
        position = range.start.max(position);
        while position < range.end {
            let mut pieces = [(); 2].map(|()| vec![0; (range.end - position).min(PIECE) as usize]);
            files.iter().zip(&mut pieces).try_for_each(|(file, piece)| file.read_exact_at(piece, position))?;
            if pieces[0] != pieces[1] {
                return Ok(false);
            }
            position += pieces[0].len() as u64;
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File, Permissions};
    use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
    use std::path::Path;

    use super::*;
    use crate::adapters::volumes::convert::copy::copy;

    /// A site with a tree `old`, and its copy `new`.
    fn copied() -> (tempfile::TempDir, Folder) {
        let site = tempfile::tempdir().unwrap();
        let path = |name: &str| site.path().join(name);
        fs::create_dir_all(path("old/inner")).unwrap();
        fs::write(path("old/inner/file"), "text").unwrap();
        fs::hard_link(path("old/inner/file"), path("old/linked")).unwrap();
        symlink("/nowhere", path("old/link")).unwrap();
        File::create(path("old/sparse")).unwrap().write_all_at(b"end", 1 << 30).unwrap();
        let folder = Folder::open(site.path()).unwrap();
        copy(&folder, "old", &folder, "new").unwrap();
        (site, folder)
    }

    #[test]
    fn a_copy_is_equal_and_keeps_its_holes_and_links() {
        let (site, folder) = copied();
        compare(&folder, "old", &folder, "new").unwrap();
        let found = |name: &str| fs::metadata(site.path().join(name)).unwrap();
        assert!(found("new/sparse").blocks() < 10_000 && found("new/linked").nlink() == 2);
    }

    #[test]
    fn each_difference_is_found() {
        fn write_unnoticed(file: &Path, position: u64) {
            let file = File::options().write(true).open(file).unwrap();
            let time = file.metadata().unwrap().modified().unwrap();
            file.write_all_at(b"x", position).and_then(|()| file.set_modified(time)).unwrap();
        }
        type Change = fn(&Path);
        let changes: [(Change, &str); 4] = [
            (|new| write_unnoticed(&new.join("linked"), 1), "contents differ"),
            (|new| write_unnoticed(&new.join("sparse"), 1 << 24), "contents differ"),
            (|new| fs::set_permissions(new.join("inner"), Permissions::from_mode(0o711)).unwrap(), "mode"),
            (|new| fs::remove_file(new.join("link")).unwrap(), "differs"),
        ];
        for (change, expected) in changes {
            let (site, folder) = copied();
            change(&site.path().join("new"));
            let error = format!("{:#}", compare(&folder, "old", &folder, "new").unwrap_err());
            assert!(error.contains(expected), "{error}");
        }
    }
}
