//! Copies a tree with its owners, modes, times, links, holes and extended attributes.

use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::io::{self, Read, Seek, SeekFrom};

use anyhow::{Context, Result, ensure};
use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, XattrFlags, chmodat, linkat, lsetxattr, mkdirat, mknodat, readlinkat, symlinkat,
};

use crate::adapters::volumes::folder::Folder;
use crate::adapters::volumes::private::allocation;
use crate::adapters::volumes::walk::{self, Entry, Visitor};

/// While the copy runs, each file that has several names also has one here, so none needs a path of any length.
const LINKS: &str = "links";

struct Copy {
    /// The copy of the folder that is being walked.
    here: Folder,
    depth: usize,
    top_name: CString,
    links: Folder,
    linked: HashSet<u64>,
}

/// Copies the folder `name` of `parent` to `new_name` in `destination`.
pub fn copy(parent: &Folder, name: &str, destination: &Folder, new_name: &str) -> Result<()> {
    let (here, links) = (Folder(destination.0.try_clone()?), destination.ensure_child(LINKS)?);
    let mut copy = Copy { here, depth: 0, top_name: CString::new(new_name)?, links, linked: HashSet::new() };
    walk::walk(parent, name, &mut copy)?;
    Ok(destination.remove_tree(LINKS)?)
}

impl Copy {
    fn name_for<'a>(&'a self, entry: &Entry<'a>) -> &'a CStr {
        if self.depth == 0 { &self.top_name } else { entry.name }
    }

    fn copy_content(&self, entry: &Entry) -> Result<()> {
        let mut source = entry.open()?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let mut copy = self.here.open_file(entry.name, flags)?.context("its folder is gone")?;
        for range in allocation::data_ranges(&source)? {
            source.seek(SeekFrom::Start(range.start))?;
            copy.seek(SeekFrom::Start(range.start))?;
            let copied = io::copy(&mut (&source).take(range.end - range.start), &mut copy)?;
            ensure!(copied == range.end - range.start, "it was changed meanwhile");
        }
        Ok(copy.set_len(entry.stat.st_size as u64)?)
    }

    /// In this order, since a change of owner clears the set-ID bits and the capabilities. A folder gets all this last, or
    /// its files would inherit its ACL, and change its time.
    fn copy_metadata(&self, entry: &Entry) -> Result<()> {
        let (name, stat) = (self.name_for(entry), &entry.stat);
        entry.give_its_owner_to(&self.here, name)?;
        if entry.kind() != FileType::Symlink {
            chmodat(&self.here.0, name, Mode::from_raw_mode(stat.st_mode), AtFlags::empty())?;
        }
        let path = Entry { folder: &self.here, name, stat: *stat }.path();
        for (attribute, value) in entry.attributes()? {
            lsetxattr(&path, &attribute[..], &value, XattrFlags::empty())
                .with_context(|| format!("setting the attribute {}", attribute.escape_ascii()))?;
        }
        entry.give_its_times_to(&self.here, name)
    }
}

impl Visitor for Copy {
    fn visit(&mut self, entry: &Entry) -> Result<()> {
        let (stat, first_name) = (&entry.stat, entry.stat.st_ino.to_string());
        match entry.kind() {
            FileType::Directory => {
                let name = self.name_for(entry);
                mkdirat(&self.here.0, name, Mode::RWXU)?;
                self.here = self.here.child(name)?.context("its copy is gone")?;
                self.depth += 1;
                return Ok(());
            }
            _ if self.linked.contains(&stat.st_ino) => {
                return Ok(linkat(&self.links.0, &first_name, &self.here.0, entry.name, AtFlags::empty())?);
            }
            FileType::RegularFile => self.copy_content(entry)?,
            FileType::Symlink => symlinkat(readlinkat(&entry.folder.0, entry.name, [])?, &self.here.0, entry.name)?,
            kind => mknodat(&self.here.0, entry.name, kind, Mode::empty(), stat.st_rdev)?,
        }
        if stat.st_nlink > 1 {
            linkat(&self.here.0, entry.name, &self.links.0, &first_name, AtFlags::empty())?;
            self.linked.insert(stat.st_ino);
        }
        self.copy_metadata(entry)
    }

    fn leave(&mut self, entry: &Entry) -> Result<()> {
        (self.here, self.depth) = (walk::up(&self.here)?, self.depth - 1);
        self.copy_metadata(entry)
    }
}
