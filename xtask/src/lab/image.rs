//! What is on a guest's disk. Each stage is cached on its own, so a changed recipe rebuilds only what follows it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::machine::{self, Architecture};
use crate::command::{Run, as_root};
use crate::{cache, tools};

/// Every x86_64 image has systemd, the packages of `NODE`, a server's root in `/srv/server`, and apt's offline source `/srv/apt`.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Image {
    /// Debian 11 with no NFS client: the oldest kernel, systemd and nfs-utils that are tested.
    Debian11,
    /// Debian 11 with nfs-common and a running rpcbind.
    Debian11Nfs,
    /// Debian 12 with no NFS client.
    Debian12,
    /// Debian 12 with nfs-common and a running rpcbind.
    Debian12Nfs,
    /// Debian 13 with no NFS client. Its modules are compressed.
    Debian13,
    /// Debian 13 with nfs-common and a running rpcbind.
    Debian13Nfs,
    /// Debian's next release with nfs-common and a running rpcbind: the newest kernel, systemd and nfs-utils.
    DebianTesting,
    /// `Debian12Nfs` with nfs-ganesha and keepalived (stopped), dnf, zypper, pacman, needrestart, and the tools for XFS, Btrfs
    /// and the device mapper. apt offers Prometheus.
    Debian12Extras,
    /// `Debian12` with an iSCSI target, and what Ansible needs. apt offers what Longhorn needs, multipathd and cloud-init.
    Debian12Fleet,
    /// `Debian12Nfs` with Pacemaker, Corosync and SBD (stopped), Debian's NFS server and an iSCSI target. apt offers the
    /// initiator.
    Debian12Pacemaker,
    /// `Debian12Nfs` with the CNI plugins, the tools for XFS, and an iSCSI target. apt offers the initiator, and
    /// PostgreSQL.
    Debian12Claims,
    /// `Debian13Nfs` with Docker (running), Compose, skopeo, libnfs's client, and a Kerberos KDC with no realm.
    Debian13Extras,
    /// A bare Debian 12 with systemd and a running rpcbind, on a Raspberry Pi 4's processor. It has no apt and no pods.
    Arm64,
}

/// containerd is installed and not started.
const NODE: &str = "systemd systemd-sysv dbus kmod procps psmisc iproute2 iptables netbase openssh-server sudo \
    e2fsprogs python3 runc containerd busybox-static strace time hyperfine jq curl xz-utils zstd";
const KERNEL_AND_OFFER: &str = "kernel=linux-image-cloud-amd64 offer=nfs-common,nfs-kernel-server,needrestart";
/// This kernel is in several packages, and one needs a maker of initramfs. The default one would bring udev.
const NEWEST_KERNEL: &str = "install=tiny-initramfs,linux-image-cloud-amd64,nfs-common offer=nfs-kernel-server";
const EXTRAS: &str = "install=nfs-ganesha,nfs-ganesha-vfs,dnf,zypper,pacman-package-manager,libarchive-tools,rpm,\
    createrepo-c,needrestart,keepalived,xfsprogs,btrfs-progs,dmsetup offer=prometheus";
const FLEET: &str =
    "install=tgt,python3-apt offer=open-iscsi,cryptsetup,dmsetup,initramfs-tools,multipath-tools,cloud-init";
const PACEMAKER: &str = "install=pacemaker,crmsh,sbd,nfs-kernel-server,tgt offer=open-iscsi";
const CLAIMS: &str = "install=containernetworking-plugins,xfsprogs,tgt offer=open-iscsi,postgresql";
const DOCKER_AND_PEERS: &str =
    "install=docker.io,docker-cli,docker-compose,skopeo,libnfs-utils,krb5-kdc,krb5-admin-server,krb5-user";

const BOOTSTRAP: &str = include_str!("../../recipes/bootstrap.sh");
const LAYER: &str = include_str!("../../recipes/layer.sh");
const ARM64: &str = include_str!("../../recipes/arm64.sh");
const INITRAMFS: &str = include_str!("../../recipes/initramfs.sh");
const DISK: &str = include_str!("../../recipes/disk.sh");

impl Image {
    /// Builds the image unless it is cached, and gives the folder of its booted snapshot.
    pub fn build(self) -> Result<PathBuf> {
        let (emulator, roots) = match self.architecture() {
            Architecture::Amd64 => ("qemu-system-x86", vec![self.root()?, server_root()?]),
            Architecture::Arm64 => ("qemu-system-arm", vec![self.root()?]),
        };
        tools::debian(&[emulator, "qemu-utils", "openssh-client"])?;
        let name = format!("{self:?}").to_lowercase();
        let disk = cache::entry(&format!("disk-{name}"), (DISK, &roots), |entry| {
            Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(entry.join("key")).run()?;
            recipe(DISK, entry)?.arg(entry).args(&roots).run()
        })?;
        machine::snapshot(&name, self.architecture(), &disk)
    }

    /// The distribution's own initramfs, which can mount its root over NFS.
    pub(super) fn initramfs(self) -> Result<PathBuf> {
        let root = layer(&self.root()?, "install=initramfs-tools")?;
        let entry = cache::entry("initramfs", (INITRAMFS, &root), |entry| {
            recipe(INITRAMFS, entry)?.arg(entry.join("initrd")).arg(&root).run()
        })?;
        Ok(entry.join("initrd"))
    }

    pub(super) fn architecture(self) -> Architecture {
        if self == Image::Arm64 { Architecture::Arm64 } else { Architecture::Amd64 }
    }

    fn root(self) -> Result<PathBuf> {
        // Not every release of Debian has it.
        let without_hyperfine = NODE.replace(" hyperfine", "");
        match self {
            Image::Debian11 => layer(&bootstrap("bullseye minbase", &without_hyperfine)?, KERNEL_AND_OFFER),
            Image::Debian12 => layer(&bootstrap("bookworm minbase", NODE)?, KERNEL_AND_OFFER),
            Image::Debian13 => layer(&bootstrap("trixie minbase", NODE)?, KERNEL_AND_OFFER),
            Image::Debian11Nfs => layer(&Image::Debian11.root()?, "install=nfs-common"),
            Image::Debian12Nfs => layer(&Image::Debian12.root()?, "install=nfs-common"),
            Image::Debian13Nfs => layer(&Image::Debian13.root()?, "install=nfs-common"),
            Image::DebianTesting => layer(&bootstrap("forky minbase", &without_hyperfine)?, NEWEST_KERNEL),
            Image::Debian12Extras => layer(&Image::Debian12Nfs.root()?, EXTRAS),
            Image::Debian12Fleet => layer(&Image::Debian12.root()?, FLEET),
            Image::Debian12Pacemaker => layer(&Image::Debian12Nfs.root()?, PACEMAKER),
            Image::Debian12Claims => layer(&Image::Debian12Nfs.root()?, CLAIMS),
            Image::Debian13Extras => layer(&Image::Debian13Nfs.root()?, DOCKER_AND_PEERS),
            Image::Arm64 => {
                let entry = cache::entry("root", ARM64, |entry| {
                    tools::refresh_apt()?;
                    recipe(ARM64, entry)?.arg(entry.join("root.tar")).run()
                })?;
                Ok(entry.join("root.tar"))
            }
        }
    }
}

/// A tar of the root file system that stands in for an NFS server's image.
pub fn server_root() -> Result<PathBuf> {
    bootstrap("bookworm essential", "nfs-kernel-server netbase mount procps")
}

fn bootstrap(suite_and_variant: &str, packages: &str) -> Result<PathBuf> {
    let entry = cache::entry("root", (BOOTSTRAP, suite_and_variant, packages), |entry| {
        tools::refresh_apt()?;
        let words = suite_and_variant.split(' ').chain(packages.split(' '));
        recipe(BOOTSTRAP, entry)?.arg(entry.join("root.tar")).args(words).run()
    })?;
    Ok(entry.join("root.tar"))
}

fn layer(parent: &Path, steps: &str) -> Result<PathBuf> {
    let entry = cache::entry("layer", (LAYER, parent, steps), |entry| {
        recipe(LAYER, entry)?.arg(entry.join("root.tar")).arg(parent).args(steps.split(' ')).run()
    })?;
    Ok(entry.join("root.tar"))
}

/// Runs `script` as root. In namespaces of its own, no mount or daemon outlives it.
fn recipe(script: &str, entry: &Path) -> Result<Command> {
    tools::debian(&["mmdebstrap", "debian-archive-keyring", "e2fsprogs", "dpkg-dev", "cpio", "xz-utils", "kmod"])?;
    let file = entry.join("recipe.sh");
    fs::write(&file, script)?;
    let mut command = as_root("build a guest's file system", "unshare");
    command.args(["--mount-proc", "--pid", "--kill-child", "bash"]).arg(file);
    Ok(command)
}
