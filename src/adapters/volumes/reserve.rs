//! Room on the disk for the records and the server's state. It is a file that holds nothing, and is shortened when they
//! need room on a full disk.

use std::io;

use rustix::fs::{FallocateFlags, OFlags, fallocate};

use super::folder::Folder;

const FILE: &str = "reserve";
const BYTES: u64 = 16 << 20;
/// Whatever has filled the disk may take what is given, so some is kept for the next need.
const GIVEN_AT_ONCE: u64 = 2 << 20;
/// With less free, the disk counts as full.
pub const FULL_BELOW: u64 = 16 << 20;
/// It counts as full until this much is free again. No claim is promised this room.
pub const KEPT_FREE: u64 = 32 << 20;

pub fn missing_bytes(home: &Folder) -> io::Result<u64> {
    Ok(BYTES.saturating_sub(home.stat(FILE)?.map_or(0, |found| found.st_size as u64)))
}

/// Makes the reserve whole, if that leaves [`KEPT_FREE`]. Returns whether the disk has so much.
pub fn refill(home: &Folder) -> io::Result<bool> {
    let missing = missing_bytes(home)?;
    if home.space()?.1 < KEPT_FREE + missing {
        return Ok(false);
    }
    if missing > 0
        && let Some(file) = home.open_file(FILE, OFlags::WRONLY | OFlags::CREATE)?
    {
        // A disk that cannot reserve still has the room that is kept free.
        fallocate(&file, FallocateFlags::empty(), 0, BYTES).or_else(|_| rustix::fs::ftruncate(&file, BYTES))?;
    }
    Ok(true)
}

/// Returns false if nothing is left to give.
pub fn give_some(home: &Folder) -> io::Result<bool> {
    let Some(file) = home.open_file(FILE, OFlags::WRONLY)? else { return Ok(false) };
    let length = file.metadata()?.len();
    file.set_len(length.saturating_sub(GIVEN_AT_ONCE))?;
    // The blocks are free only once the journal has that.
    file.sync_all()?;
    Ok(length > 0)
}
