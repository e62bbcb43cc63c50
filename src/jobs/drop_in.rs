//! The files that `--persist` writes. Each begins with a mark, and a file without it is never touched.

use std::path::Path;

use anyhow::Result;

use crate::engine::setting::{ABSENT, PRESENT};
use crate::engine::{Plan, Setting};
use crate::exit::NotReady;
use crate::host::files;

const MARK: &str = "# Written by nfsprep --persist.";

pub fn want(plan: &mut Plan, path: &str, body: &str) -> Result<()> {
    let path = Path::new(path);
    let seen = files::read_if_present(path)?;
    if seen.as_ref().is_some_and(|text| !text.starts_with(MARK)) {
        let message = format!(
            "{} was not written by nfsprep, which edits nobody else's file. Rename or remove it.",
            path.display()
        );
        return Err(NotReady::because(message));
    }
    if let Some(folder) = path.parent().filter(|folder| !folder.is_dir()) {
        plan.want(Setting::Folder { path: folder.to_owned() }, ABSENT, PRESENT);
    }
    let wanted = format!("{MARK} `nfsprep revert` removes it.\n{body}");
    plan.want(Setting::DropIn { path: path.to_owned() }, seen.as_deref().unwrap_or(ABSENT), wanted);
    Ok(())
}

pub fn warn_of_override(plan: &mut Plan, other: &Path, what: &str, ours: &str) {
    plan.warn(format!("{} overrides {ours} at boot: it {what}. Change or remove that line.", other.display()));
}
