//! The container image, built from the `Containerfile` with no engine and no registry.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::command::{Run, as_root};
use crate::{tools, workspace};

/// Writes to `archive` the OCI image `name`, with a platform for each of `binaries`: `("amd64", path)`.
pub fn build_archive(binaries: &[(&str, &Path)], name: &str, archive: &Path) -> Result<()> {
    build_labelled_archive(binaries, name, &[], archive)
}

/// Like `build_archive`, with the `Containerfile`'s build arguments as `NAME=value`.
pub fn build_labelled_archive(
    binaries: &[(&str, &Path)],
    name: &str,
    arguments: &[String],
    archive: &Path,
) -> Result<()> {
    tools::debian(&["buildah"])?;
    let scratch = tempfile::tempdir()?;
    let context = scratch.path().join("context");
    for (architecture, binary) in binaries {
        let folder = context.join("dist").join(architecture);
        fs::create_dir_all(&folder)?;
        fs::copy(binary, folder.join("nfsprep"))?;
    }
    // Root owns all that buildah writes, so its storage goes before the scratch folder does.
    let storage = scratch.path().join("storage");
    let buildah = || -> Command {
        let mut buildah = as_root("run buildah", "buildah");
        buildah.args(["--storage-driver", "vfs", "--root"]).arg(&storage).arg("--runroot").arg(storage.join("run"));
        buildah
    };
    let platforms: Vec<_> = binaries.iter().map(|(architecture, _)| format!("linux/{architecture}")).collect();
    let built = scratch.path().join("image.tar");
    let pushed = buildah()
        .args(["bud", "--isolation", "chroot", "--manifest", "nfsprep", "--platform", &platforms.join(","), "--file"])
        .arg(workspace().join("Containerfile"))
        .args(arguments.iter().flat_map(|argument| ["--build-arg", argument]))
        .arg(&context)
        .read()
        .and_then(|_| {
            let destination = format!("oci-archive:{}:{name}", built.display());
            buildah().args(["manifest", "push", "--all", "nfsprep", &destination]).read()
        });
    as_root("remove buildah's storage", "rm").arg("-rf").arg(&storage).run()?;
    pushed?;
    fs::copy(built, archive)?;
    Ok(())
}
