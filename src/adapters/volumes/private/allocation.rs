//! Takes a file's blocks from the disk, and gives them back.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{Advice, FallocateFlags, SeekFrom, fadvise, fallocate, seek};
use rustix::io::Errno;

/// Less than the room that is kept free.
const PIECE: u64 = 8 << 20;

/// Makes the file longer. It stays as it was if there is no room.
pub fn extend(file: &File, length: u64, reserves: bool) -> io::Result<()> {
    let former = file.metadata()?.len();
    if length <= former {
        return Ok(());
    }
    let reserved = if reserves { reserve(file, former..length) } else { Ok(()) };
    reserved.and_then(|()| file.set_len(length)).inspect_err(|_| drop(file.set_len(former)))?;
    file.sync_all()
}

/// What the file lacks of its whole length.
pub fn missing_bytes(file: &File) -> io::Result<u64> {
    let found = file.metadata()?;
    Ok(found.len().saturating_sub(found.blocks() * 512))
}

/// Reserves whatever holes the file has. That changes none of its bytes, so it may be in use.
pub fn fill_holes(file: &File) -> io::Result<()> {
    let length = file.metadata()?.len();
    match reserve(file, 0..length) {
        // XFS wants a whole range to be free, even those parts of it that the file has already.
        Err(error) if error.kind() == io::ErrorKind::StorageFull => {
            (0..length).step_by(PIECE as usize).try_for_each(|start| reserve(file, start..length.min(start + PIECE)))
        }
        reserved => reserved,
    }
}

/// A disk that cannot reserve is no error. The room is then only promised.
fn reserve(file: &File, range: Range<u64>) -> io::Result<()> {
    match fallocate(file, FallocateFlags::empty(), range.start, range.end - range.start) {
        Err(Errno::OPNOTSUPP) => Ok(()),
        reserved => Ok(reserved?),
    }
}

/// Gives back the blocks that were reserved and never written. Nothing may write to the file meanwhile.
pub fn release_unwritten(file: &File) -> io::Result<()> {
    // A page in the cache counts as data.
    file.sync_all()?;
    fadvise(file, 0, None, Advice::DontNeed)?;
    let (length, mut end_of_data) = (file.metadata()?.len(), 0);
    for data in data_ranges(file)?.into_iter().chain(std::iter::once(length..length)) {
        if data.start > end_of_data {
            let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            fallocate(file, punch, end_of_data, data.start - end_of_data)?;
        }
        end_of_data = data.end;
    }
    Ok(())
}

/// The parts of a file that are not holes.
pub fn data_ranges(file: &File) -> io::Result<Vec<Range<u64>>> {
    let mut ranges = Vec::<Range<u64>>::new();
    loop {
        match seek(file, SeekFrom::Data(ranges.last().map_or(0, |last| last.end))) {
            Err(Errno::NXIO) => return Ok(ranges),
            start => ranges.push(start?..seek(file, SeekFrom::Hole(start?))?),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn no_byte_changes_when_room_is_taken_or_given_back() {
        let file = tempfile::tempfile().unwrap();
        extend(&file, 1 << 20, true).unwrap();
        extend(&file, 4 << 20, false).unwrap();
        file.write_all_at(b"text", 2 << 20).unwrap();
        assert!(missing_bytes(&file).unwrap() > 2 << 20);
        fill_holes(&file).unwrap();
        assert_eq!(missing_bytes(&file).unwrap(), 0);
        release_unwritten(&file).unwrap();
        assert!(missing_bytes(&file).unwrap() > 1 << 20);
        let mut text = [0; 4];
        file.read_exact_at(&mut text, 2 << 20).unwrap();
        assert_eq!((&text, file.metadata().unwrap().len()), (b"text", 4 << 20));
    }
}
