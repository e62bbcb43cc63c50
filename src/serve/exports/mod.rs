//! From what the user wrote to what mountd serves: `source` -> `volume` -> `plan` -> `tree` and mountd's table.

mod advice;
mod plan;
mod reload;
mod source;
mod tree;
mod volume;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

pub use self::advice::mount_lines;
pub use self::reload::{Reloaded, keep_current};
pub use self::source::Source;
use self::tree::Tree;
pub use self::tree::devices;
pub use self::volume::Volume;
use super::config::Config;
use super::view;
use crate::adapters::exports::{self, Export};

/// Exports that have passed every check, as mountd is to get them.
pub struct Checked {
    pub exports: Vec<Export>,
    /// One for each path, in order of path.
    pub volumes: Vec<Volume>,
    warnings: Vec<String>,
}

/// Changes nothing.
pub fn check(config: &Config) -> Result<Checked> {
    let mut parsed = config.source.read()?;
    let volumes = volume::inspect(&config.export_root, &parsed.exports)?;
    let mut checked = plan::plan(parsed.exports, volumes, config)?;
    checked.warnings.append(&mut parsed.warnings);
    Ok(checked)
}

/// mountd's table, and the folders that it names.
#[derive(Default)]
pub struct Table(Tree);

impl Table {
    /// Says whether the root of the exports is another, which a running mountd does not follow.
    pub fn install(&mut self, checked: &Checked) -> Result<bool> {
        checked.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let root = self.0.root();
        self.0.add(&checked.volumes)?;
        // mountd reads the table again when it is another file.
        let (unfinished, table) = (Path::new(view::TABLES).join("etab.new"), Path::new(view::TABLES).join("etab"));
        fs::write(&unfinished, exports::render(&checked.exports))
            .and_then(|()| fs::rename(&unfinished, table))
            .context("writing mountd's table")?;
        self.0.keep_only(&checked.volumes)?;
        Ok(self.0.root() != root)
    }
}
