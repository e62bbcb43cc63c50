//! `cargo xtask dist`: everything that a user installs.

mod binary;
mod inventory;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
pub use binary::{AMD64, ARM64, Platform};

use crate::command::{Run, cargo};
use crate::container::{Archive, Flavour, nfs_programs};
use crate::{cache, checkout, tools, workspace};

/// What a tarball has beside the binary, the man pages and the completions.
const SERVICE_FILES: [&str; 7] = [
    "config.toml",
    "nfsprep.service",
    "nfsprep-watch.service",
    "nfsprep@.service",
    "nfsprep-watch@.service",
    "nfsprep-serve.service",
    "nfsprep-provision@.service",
];

/// A finished release.
pub struct Dist {
    pub folder: PathBuf,
    pub version: String,
}

impl Dist {
    fn of_this_checkout() -> Result<Dist> {
        Ok(Dist { folder: workspace().join("dist"), version: product_version()? })
    }

    /// Like [`Self::build`], but it keeps what was built from the same source, which other tests may be reading.
    pub fn for_tests() -> Result<Dist> {
        let _turn = cache::turn("dist", workspace())?;
        let (dist, source) = (Self::of_this_checkout()?, checkout::commit()? + &checkout::changes()?);
        let built_from = dist.folder.join(".source");
        if fs::read_to_string(&built_from).ok().as_ref() != Some(&source) {
            Self::build()?;
            fs::write(built_from, source)?;
        }
        Ok(dist)
    }

    /// Fills `dist/` anew.
    pub fn build() -> Result<Dist> {
        let dist = Self::of_this_checkout()?;
        if dist.folder.exists() {
            fs::remove_dir_all(&dist.folder).context("emptying dist")?;
        }
        for platform in [AMD64, ARM64] {
            fs::create_dir_all(dist.folder.join(platform.name))?;
            fs::copy(platform.build()?, dist.binary(platform))?;
            // So that another builder can use `Containerfile.server`.
            fs::copy(nfs_programs(platform)?, dist.folder.join(platform.name).join("nfs-programs.tar"))?;
        }
        cargo().args(["run", "--locked", "--example", "manual", "--"]).arg(dist.folder.join("share")).run()?;
        inventory::write(&dist.folder, &dist.version)?;
        let mut files = vec![dist.build_image(Flavour::Bare)?, dist.build_image(Flavour::Server)?];
        files.extend([inventory::SBOM, inventory::NOTICES].map(|name| dist.folder.join(name)));
        for platform in [AMD64, ARM64] {
            files.extend([dist.build_tarball(platform)?, dist.build_deb(platform)?, dist.build_rpm(platform)?]);
            files.push(dist.binary(platform));
        }
        let names = files.iter().map(|file| file.strip_prefix(&dist.folder)).collect::<Result<Vec<_>, _>>()?;
        let sums = Command::new("sha256sum").current_dir(&dist.folder).args(names).read()?;
        fs::write(dist.folder.join("SHA256SUMS"), sums + "\n")?;
        Ok(dist)
    }

    pub fn binary(&self, platform: Platform) -> PathBuf {
        self.folder.join(platform.name).join("nfsprep")
    }

    pub fn tarball(&self, platform: Platform) -> PathBuf {
        self.folder.join(format!("nfsprep-{}-linux-{}.tar.gz", self.version, platform.name))
    }

    pub fn deb(&self, platform: Platform) -> PathBuf {
        self.folder.join(format!("nfsprep_{}-1_{}.deb", self.version, platform.name))
    }

    pub fn rpm(&self, platform: Platform) -> PathBuf {
        self.folder.join(format!("nfsprep-{}-1.{}.rpm", self.version, platform.machine))
    }

    pub fn image(&self, flavour: Flavour) -> PathBuf {
        self.folder.join(format!("{}-image.tar", flavour.repository()))
    }

    fn build_image(&self, flavour: Flavour) -> Result<PathBuf> {
        let file = self.image(flavour);
        flavour.build(&[(AMD64, &self.binary(AMD64)), (ARM64, &self.binary(ARM64))], &self.version, &file)?;
        if flavour == Flavour::Server {
            let (archive, limit) = (Archive::open(&file)?, flavour.max_bytes());
            for platform in [AMD64, ARM64] {
                let bytes = archive.image(platform)?.bytes;
                ensure!(bytes <= limit, "the {} server image has {bytes} bytes; it may have {limit}", platform.name);
            }
        }
        Ok(file)
    }

    fn build_tarball(&self, platform: Platform) -> Result<PathBuf> {
        let mut tar = Command::new("tar");
        tar.arg("-czf").arg(self.tarball(platform)).args(["--owner=0", "--group=0", "--mode=go-w,a+rX", "--sort=name"]);
        tar.arg(format!("--transform=s,^,nfsprep-{}/,", self.version));
        tar.arg("-C").arg(self.folder.join(platform.name)).arg("nfsprep");
        tar.arg("-C").arg(&self.folder).arg(inventory::NOTICES);
        tar.arg("-C").arg(self.folder.join("share")).args(["man", "completions"]);
        tar.arg("-C").arg(workspace().join("packaging")).args(SERVICE_FILES).run()?;
        Ok(self.tarball(platform))
    }

    fn build_deb(&self, platform: Platform) -> Result<PathBuf> {
        let tool = tools::cargo_program("cargo-deb", &["--version=3.8.0", "--no-default-features", "--features=gzip"])?;
        let arguments = ["--no-build", "--no-strip", "--compress-type=gz", "--compress-system"];
        package(&tool, &arguments, platform, self.deb(platform))
    }

    fn build_rpm(&self, platform: Platform) -> Result<PathBuf> {
        let tool = tools::cargo_program("cargo-generate-rpm", &["--version=0.21.1"])?;
        // Every rpm still in use reads gzip.
        package(&tool, &["--auto-req=disabled", "--payload-compress=gzip"], platform, self.rpm(platform))
    }
}

/// Both tools take their list of files from the product's `Cargo.toml`.
fn package(tool: &Path, arguments: &[&str], platform: Platform, file: PathBuf) -> Result<PathBuf> {
    let mut command = Command::new(tool);
    command.current_dir(workspace()).args(arguments).args(["--target", &platform.target(), "--output"]);
    command.arg(&file).read()?;
    Ok(file)
}

pub(crate) fn product_version() -> Result<String> {
    let id = cargo().args(["pkgid", "nfsprep"]).read()?;
    Ok(id.rsplit(['@', '#']).next().context("Cargo names no version")?.to_owned())
}
