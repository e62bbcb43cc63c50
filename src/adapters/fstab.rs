//! fstab(5).

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::host::{Host, files, mounts, preflight};

/// Fails if fstab lists a mount point at or above `folder` that is not mounted. `folder` must be free of symlinks. In a
/// container this always passes, since its paths are not those of the host's fstab.
pub fn ensure_no_disk_is_missing(host: &Host, folder: &Path) -> Result<()> {
    let text = files::read_if_present(host, "/etc/fstab").ok().flatten().filter(|_| preflight::is_on_a_bare_host(host));
    let is_above = |point: &PathBuf| folder.starts_with(point) && point != Path::new("/");
    for point in mount_points(&text.unwrap_or_default(), |_| true).into_iter().filter(is_above) {
        let is_mounted = mounts::read(host, mounts::HOST_TABLE, |_| true)?.iter().any(|it| it.mount_point == point);
        ensure!(is_mounted, "the host's fstab has a disk for {}, which is not mounted", point.display());
    }
    Ok(())
}

/// The mount points that an fstab lists, of the file system types that pass `is_wanted`.
pub fn mount_points(text: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let entries = text.lines().map(str::trim_start).filter(|line| !line.starts_with('#'));
    let wanted = entries.filter(|line| line.split_whitespace().nth(2).is_none_or(&is_wanted));
    let points = wanted.filter_map(|line| line.split_whitespace().nth(1));
    points.filter(|point| point.starts_with('/')).map(mounts::unescape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_swap_name_no_mount_point() {
        let text = "# a\r\n #UUID=1 /old ext4\nUUID=2\t/srv/my\\040disk/ ext4 nofail 0 2\r\n/swap none swap sw\n\nbad";
        assert_eq!(mount_points(text, |_| true), [PathBuf::from("/srv/my disk")]);
        assert!(mount_points(text, |file_system| file_system != "ext4").is_empty());
    }
}
