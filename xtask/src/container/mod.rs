//! The container images, built from their Containerfiles with no engine and no registry.

mod archive;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use anyhow::Result;
pub use archive::{Archive, PlatformImage};

use crate::command::{Run, as_root};
use crate::dist::Platform;
use crate::{cache, checkout, tools, workspace};

const NFS_PROGRAMS: &str = include_str!("../../recipes/nfs-programs.sh");

#[derive(Clone, Copy, PartialEq)]
pub enum Flavour {
    /// Only nfsprep.
    Bare,
    /// nfsprep, and the programs that `serve` runs.
    Server,
}

impl Flavour {
    pub fn repository(self) -> &'static str {
        match self {
            Flavour::Bare => "nfsprep",
            Flavour::Server => "nfsprep-server",
        }
    }

    /// The most that a node may have to pull, for a release.
    pub fn max_bytes(self) -> u64 {
        match self {
            Flavour::Bare => 5_500_000,
            Flavour::Server => 12_500_000,
        }
    }

    /// The fully qualified form of the manifests' `REPOSITORY:VERSION`, so that an imported image is found without a
    /// pull.
    pub fn name(self, version: &str) -> String {
        format!("docker.io/library/{}:{version}", self.repository())
    }

    fn containerfile(self) -> PathBuf {
        workspace().join(match self {
            Flavour::Bare => "Containerfile",
            Flavour::Server => "Containerfile.server",
        })
    }

    /// Writes to `archive` an OCI image with a platform for each of `binaries`, which may be any builds of nfsprep.
    pub fn build(self, binaries: &[(Platform, &Path)], version: &str, archive: &Path) -> Result<()> {
        tools::debian(&["buildah"])?;
        let scratch = tempfile::tempdir()?;
        let context = scratch.path().join("context");
        for (platform, binary) in binaries {
            let folder = context.join("dist").join(platform.name);
            fs::create_dir_all(&folder)?;
            fs::copy(binary, folder.join("nfsprep"))?;
            if self == Flavour::Server {
                fs::copy(nfs_programs(*platform)?, folder.join("nfs-programs.tar"))?;
            }
        }
        // buildah runs as root, so its storage must be removed as root before the scratch folder is dropped.
        let storage = scratch.path().join("storage");
        let buildah = || -> Command {
            let mut buildah = as_root("run buildah", "buildah");
            buildah.args(["--storage-driver", "vfs", "--root"]).arg(&storage).arg("--runroot").arg(storage.join("run"));
            buildah
        };
        let built = scratch.path().join("image.tar");
        let push = || -> Result<String> {
            buildah().args(["manifest", "create", "nfsprep"]).read()?;
            for (Platform { name, .. }, _) in binaries {
                buildah()
                    .args(["bud", "--isolation", "chroot", "--tag", name, "--platform", &format!("linux/{name}")])
                    .arg("--file")
                    .arg(self.containerfile())
                    .args(labels(version)?.iter().flat_map(|label| ["--build-arg", label]))
                    .arg(&context)
                    .read()?;
                // `manifest push` takes no level of compression, and leaves alone a layer that is compressed already.
                let compressed = format!("oci:{}:{name}", storage.join(name).display());
                buildah()
                    .args(["push", "--compression-format=gzip", "--compression-level=9", name, &compressed])
                    .read()?;
                buildah().args(["manifest", "add", "nfsprep", &compressed]).read()?;
            }
            let destination = format!("oci-archive:{}:{}", built.display(), self.name(version));
            buildah().args(["manifest", "push", "--all", "nfsprep", &destination]).read()
        };
        let pushed = push();
        as_root("remove buildah's storage", "rm").arg("-rf").arg(&storage).run()?;
        pushed?;
        fs::copy(built, archive)?;
        Ok(())
    }
}

/// The Containerfiles' build arguments.
fn labels(version: &str) -> Result<Vec<String>> {
    let mut labels = vec![format!("VERSION={version}")];
    // An unpacked source archive has no commit.
    if workspace().join(".git").exists() {
        labels.push(format!("REVISION={}", checkout::full_commit()?));
    }
    Ok(labels)
}

/// A tar of all that the server image holds beside nfsprep. It is kept for a day, so a release has Debian's fixes.
pub fn nfs_programs(platform: Platform) -> Result<PathBuf> {
    let day = SystemTime::UNIX_EPOCH.elapsed()?.as_secs() / (24 * 60 * 60);
    let entry = cache::entry("nfs-programs", (NFS_PROGRAMS, platform.name, day), |entry| {
        tools::debian(&["binutils", "debian-archive-keyring"])?;
        tools::refresh_apt()?;
        let mut bash = Command::new("bash");
        bash.args(["-c", NFS_PROGRAMS, "nfs-programs.sh"]).arg(entry.join("nfs-programs.tar"));
        bash.args([platform.name, &format!("{}-linux-gnu", platform.machine)]).run()
    })?;
    Ok(entry.join("nfs-programs.tar"))
}
