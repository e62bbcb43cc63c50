//! What several kinds of resource share.

use std::path::{Component, Path};

pub const ABSENT: &str = "absent";
pub const PRESENT: &str = "present";

pub fn either(condition: bool, yes: &str, no: &str) -> String {
    (if condition { yes } else { no }).to_owned()
}

pub fn is_below(path: &Path, folder: &str) -> bool {
    path.starts_with(folder) && path != Path::new(folder) && !path.components().any(|part| part == Component::ParentDir)
}
