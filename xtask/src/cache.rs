//! Costly things that are built once a machine, and shared by every checkout.

use std::env;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};

fn folder() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let folder = variable("NFSPREP_LAB_CACHE")
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("nfsprep-lab")))
        .or_else(|| Some(env::home_dir()?.join(".cache/nfsprep-lab")))
        .context("there is no home folder: set NFSPREP_LAB_CACHE")?;
    fs::create_dir_all(&folder).with_context(|| format!("creating {}", folder.display()))?;
    Ok(path::absolute(folder)?)
}

/// The folder that `build` fills for this `recipe`. Of callers that race, one builds and the others wait.
pub fn entry(name: &str, recipe: impl Hash, build: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    entry_in(&folder()?, name, recipe, build)
}

/// Waits until no other process of the lab has a turn at this `name` and `subject`. The turn ends when the file is dropped.
pub fn turn(name: &str, subject: impl Hash) -> Result<File> {
    let lock = File::open(entry(&format!("{name}-turn"), subject, |_| Ok(()))?)?;
    lock.lock()?;
    Ok(lock)
}

fn entry_in(cache: &Path, name: &str, recipe: impl Hash, build: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    recipe.hash(&mut hasher);
    let entry = cache.join(format!("{name}-{:016x}", hasher.finish()));
    let lock = File::create(entry.with_added_extension("lock"))?;
    lock.lock()?;
    // Disk overlays and conda programs embed their absolute path, so an entry cannot be built elsewhere and renamed. A
    // marker file says that it is complete.
    let mark = entry.join(".complete");
    if !mark.exists() {
        eprintln!("lab: building {} (once)", entry.display());
        if entry.exists() {
            fs::remove_dir_all(&entry).with_context(|| format!("removing the half-built {}", entry.display()))?;
        }
        fs::create_dir(&entry)?;
        build(&entry).with_context(|| format!("building {name}"))?;
        File::create(mark)?;
    }
    Ok(entry)
}

#[cfg(test)]
mod tests {
    use anyhow::bail;

    use super::*;

    #[test]
    fn builds_once_per_recipe_and_discards_a_failed_build() {
        let cache = tempfile::tempdir().unwrap();
        let failed = entry_in(cache.path(), "a", 1, |entry| {
            fs::write(entry.join("half"), "")?;
            bail!("interrupted")
        });
        assert!(failed.is_err());

        let built = entry_in(cache.path(), "a", 1, |_| Ok(())).unwrap();
        assert!(!built.join("half").exists());
        assert_eq!(entry_in(cache.path(), "a", 1, |_| bail!("built twice")).unwrap(), built);
        assert_ne!(entry_in(cache.path(), "a", 2, |_| Ok(())).unwrap(), built);
    }
}
