//! `exports.json`. Unlike the other files, one that cannot be read does not count as empty.

use super::folder::StateFolder;
use super::format;
use crate::serve::exports::{Memory, Stored, ToSave};

pub fn read(state: &mut StateFolder) -> Stored {
    match state.read_bytes(Memory::FILE) {
        Ok(None) => Stored::Absent,
        Ok(Some(bytes)) => format::try_decode(&bytes).map_or(Stored::Damaged(bytes), Stored::Loaded),
        Err(error) => Stored::Unreachable(format!("{error:#}")),
    }
}

/// The state folder writes its files in order of name, so the copy is there before the damaged file is replaced.
pub fn save(state: &mut StateFolder, ToSave { damaged_file, memory }: ToSave) {
    if let Some(bytes) = damaged_file {
        tracing::info!("the damaged {} is kept as {}", Memory::FILE, Memory::DAMAGED_FILE);
        state.write_bytes(Memory::DAMAGED_FILE, bytes);
    }
    state.write(Memory::FILE, memory);
}
