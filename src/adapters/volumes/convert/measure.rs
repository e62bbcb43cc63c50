//! How large a private volume must be for the files of a folder.

use std::collections::HashSet;

use anyhow::Result;
use rustix::fs::FileType;

use crate::adapters::volumes::private::{allocation, layout};
use crate::adapters::volumes::walk::{Entry, Visitor};
use crate::host::ext4::BLOCK_BYTES;

/// A file system's own inodes, and those that the copy needs for a moment.
const OTHER_INODES: u64 = 16;

#[derive(Default)]
pub struct Measure {
    /// As an ext4 would count them, whatever the disk's own compression makes of them.
    pub bytes: u64,
    pub files: u64,
    pub has_large_attributes: bool,
    linked: HashSet<u64>,
}

impl Visitor for Measure {
    fn visit(&mut self, entry: &Entry) -> Result<()> {
        // A block of a large folder may be only half full.
        self.bytes += 2 * (12 + entry.name.to_bytes().len() as u64);
        if entry.kind() != FileType::Directory && entry.stat.st_nlink > 1 && !self.linked.insert(entry.stat.st_ino) {
            return Ok(());
        }
        self.files += 1;
        self.bytes += match entry.kind() {
            FileType::RegularFile => {
                let ranges = allocation::data_ranges(&entry.open()?)?;
                ranges
                    .iter()
                    .map(|it| it.end.next_multiple_of(BLOCK_BYTES) - it.start / BLOCK_BYTES * BLOCK_BYTES)
                    .sum()
            }
            FileType::Directory | FileType::Symlink => BLOCK_BYTES,
            _ => 0,
        };
        let attributes = entry.attributes()?;
        let attribute_bytes: u64 = attributes.iter().map(|(name, value)| (24 + name.len() + value.len()) as u64).sum();
        self.bytes += attribute_bytes.next_multiple_of(BLOCK_BYTES);
        if attribute_bytes > BLOCK_BYTES - 64 {
            // Each such value may take an inode and blocks of its own.
            self.has_large_attributes = true;
            self.files += attributes.len() as u64;
            self.bytes += attributes.len() as u64 * BLOCK_BYTES;
        }
        Ok(())
    }

    fn leave(&mut self, _: &Entry) -> Result<()> {
        Ok(())
    }
}

impl Measure {
    /// `claimed`, if the files fit into that. Otherwise what they need, and a tenth more.
    pub fn size_for(&self, claimed: u64) -> u64 {
        let (size, files) = (claimed.max(layout::LEAST_BYTES), self.files + OTHER_INODES);
        if self.bytes <= size / 100 * 95 && files <= layout::inodes(size) {
            return size;
        }
        let needed = self.bytes.max(if files > layout::inodes(size) { files * (16 << 10) } else { 0 });
        (needed + needed / 10).max(size).next_multiple_of(1 << 20)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_keeps_its_size_unless_it_has_outgrown_it() {
        for (claimed, mebibytes, files, expected) in
            [(1, 0, 1, 16), (100, 94, 8000, 100), (100, 100, 1, 110), (10, 139, 1, 153), (16, 1, 64_000, 1101)]
        {
            let measure = Measure { bytes: mebibytes << 20, files, ..Measure::default() };
            assert_eq!(measure.size_for(claimed << 20), expected << 20, "{claimed}");
        }
    }
}
