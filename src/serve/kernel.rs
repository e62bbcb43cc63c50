//! The kernel's half of the server, through the mount of nfsd in the server's own view.

use std::collections::HashSet;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sched::{CloneFlags, unshare};

use super::config::Config;
use super::view;
use crate::adapters::nfsd::{MOUNT_POINT, Versions};
use crate::adapters::{lockd, modules};
use crate::host::process::Process;
use crate::host::{files, sysctl};
use crate::problem::Cure;

const LOCKD_GRACE_HAS_ENDED: &str = "/proc/fs/lockd/nlm_end_grace";
const V4_GRACE_HAS_ENDED: &str = "v4_end_grace";

fn path(name: &str) -> PathBuf {
    Path::new(MOUNT_POINT).join(name)
}

fn read(name: &str) -> Result<String> {
    Ok(fs::read_to_string(path(name)).with_context(|| format!("reading nfsd's {name}"))?.trim().to_owned())
}

/// `name` is a file of nfsd's, or an absolute path.
fn write(name: &str, line: &str) -> Result<()> {
    let written = OpenOptions::new().write(true).open(path(name));
    written
        .and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()))
        .with_context(|| format!("writing {line:?} to {}", path(name).display()))
}

pub fn mount() -> Result<()> {
    let errno = |mounted: &Result<()>| mounted.as_ref().err().and_then(|error| error.downcast_ref::<Errno>().copied());
    // A mount has the kernel load the module, if the host has a modprobe.
    let mut mounted = view::mount_new("nfsd", MOUNT_POINT);
    if errno(&mounted) == Some(Errno::ENODEV) && Path::new("/lib/modules").exists() {
        mounted = modules::load(&view::host()?, "nfsd").and_then(|()| view::mount_new("nfsd", MOUNT_POINT));
    }
    // It is busy where this view has inherited it.
    if errno(&mounted) != Some(Errno::EBUSY) {
        mounted
            .map_err(|error| anyhow::anyhow!("the kernel's module nfsd is not loaded, or cannot be used: {error:#}"))
            .cure("Run `nfsprep load-nfsd` on the node or in an init container, or add --prepare.")?;
    }
    view::mount_new("rpc_pipefs", view::PIPES)
}

/// The file whose lock says who owns the server of this network.
pub fn owners_file() -> io::Result<File> {
    File::open(path("threads"))
}

/// For each daemon to keep open. When all are killed, the last to go unmounts nfsd, and the kernel calls rpcbind, statd
/// and nfsdcld as it stops the threads. A dying process leaves its mounts before it closes its files, so it would wait
/// for its own answer, for minutes. A mount that it has open goes only after all of its files.
pub fn hold_on_the_mount() -> Result<File> {
    File::open(MOUNT_POINT).with_context(|| format!("opening {MOUNT_POINT}"))
}

pub fn threads() -> Result<u32> {
    read("threads")?.parse().context("reading nfsd's threads")
}

/// NFSv4.1 clients reclaim nothing from a server of another name. The kernel takes its name from the host name of
/// whoever sets the threads.
pub fn set_threads(count: u32, name: &str) -> Result<()> {
    let set = || {
        unshare(CloneFlags::CLONE_NEWUTS).and_then(|()| nix::unistd::sethostname(name)).context("naming the server")?;
        write("threads", &count.to_string())
    };
    let set = std::thread::scope(|scope| scope.spawn(set).join());
    set.unwrap_or_else(|cause| std::panic::resume_unwind(cause)).cure("`dmesg` on the node may say why.")
}

/// Such as `tcp 2049`.
fn listeners() -> Result<HashSet<String>> {
    Ok(read("portlist")?.lines().map(str::to_owned).collect())
}

fn wanted_listeners(config: &Config) -> HashSet<String> {
    config.protocols().iter().map(|protocol| format!("{protocol} {}", config.ports.nfs)).collect()
}

/// Listeners can be added to running threads.
pub fn listen(config: &Config) -> Result<()> {
    let (wanted, present) = (wanted_listeners(config), listeners()?);
    wanted.difference(&present).try_for_each(|listener| write("portlist", listener))
}

fn versions() -> Result<Versions> {
    read("versions")?.parse().map_err(anyhow::Error::msg)
}

/// What of the running threads cannot be changed without stopping them.
pub fn difference(config: &Config) -> Result<Option<String>> {
    let running = versions()?;
    if running != config.versions {
        return Ok(Some(format!("they serve the versions {running}, and {} are wanted", config.versions)));
    }
    let (wanted, present) = (wanted_listeners(config), listeners()?);
    Ok(present.difference(&wanted).min().map(|other| format!("they listen on {other}, which is not wanted")))
}

/// nfsd's settings from before a cold start. They would outlast the threads, and hold for the node's next server.
#[derive(Default)]
pub struct Before(Vec<(&'static str, String)>);

/// `before` is filled as the settings change, so that it also undoes a start that fails.
pub fn start(config: &Config, name: &str, before: &mut Before) -> Result<()> {
    before.0.push(("versions", versions()?.to_kernel_command().trim_end().to_owned()));
    write("versions", config.versions.to_kernel_command().trim_end())
        .cure("Leave out of --nfs-versions what this kernel was built without.")?;
    let grace = config.grace.map(|grace| grace.as_secs().to_string());
    if let Some(grace) = &grace {
        // An idle client hears of a restart only when it renews its lease, so that must be no longer than the grace.
        for setting in ["nfsv4gracetime", "nfsv4leasetime"] {
            before.0.push((setting, read(setting)?));
            write(setting, grace)?;
        }
    }
    if config.has_v3() {
        for (parameter, port) in lockd::PARAMETERS.into_iter().zip(config.ports.lockd) {
            set_for_lockd(parameter, &port.to_string())?;
        }
    }
    // lockd reads its grace period once, when it starts, and the parameter is the whole node's.
    let lockds_grace = grace.map(|grace| set_for_lockd("nlm_grace_period", &grace)).transpose()?.flatten();
    let started = listen(config).and_then(|()| set_threads(config.threads, name));
    lockds_grace.map(|usual| set_for_lockd("nlm_grace_period", &usual)).transpose()?;
    started?;
    if !config.has_v4() {
        // No NFSv4 client can come to reclaim. The kernel refuses this if the grace period is over already.
        write(V4_GRACE_HAS_ENDED, "Y").ok();
    }
    Ok(())
}

/// Returns the value that it replaced. A container that is not privileged can serve without.
fn set_for_lockd(parameter: &str, value: &str) -> Result<Option<String>> {
    let name = format!("fs.nfs.{parameter}");
    let before = sysctl::read(&view::host()?, &name)?.filter(|before| before != value);
    if before.is_some()
        && let Err(error) = sysctl::write(&view::host()?, &name, value)
    {
        tracing::warn!("{error:#}");
        return Ok(None);
    }
    Ok(before)
}

/// Also closes the listeners of a start that failed.
pub fn stop(before: Before) -> Result<()> {
    if threads()? > 0 || !listeners()?.is_empty() {
        write("threads", "0")?;
    }
    flush_exports()?;
    before.0.iter().try_for_each(|(setting, value)| write(setting, value))
}

/// Drops every NFSv3 lock on the file system of `folder`.
pub fn unlock_file_system(folder: &Path) -> Result<()> {
    let in_hexadecimal: String =
        folder.as_os_str().as_encoded_bytes().iter().map(|byte| format!("{byte:02x}")).collect();
    write("unlock_filesystem", &format!("\\x{in_hexadecimal}"))
}

/// The kernel forgets what mountd has told it, lets go of the exported mounts, and asks again when it needs to.
pub fn flush_exports() -> Result<()> {
    // In this order, no entry is refilled from one that is about to go.
    let caches = ["auth.unix.ip", "auth.unix.gid", "nfsd.fh", "nfsd.export"];
    caches.into_iter().try_for_each(|cache| write(&format!("/proc/net/rpc/{cache}/flush"), "1"))
}

/// The kernel forgets what mountd has said of one client, so that the next call from there asks mountd again.
pub fn forget_client(address: Ipv4Addr) -> Result<()> {
    // An entry that ran out a moment ago.
    let past = std::time::UNIX_EPOCH.elapsed()?.as_secs() - 2;
    write("/proc/net/rpc/auth.unix.ip/channel", &format!("nfsd {address} {past}"))
}

pub fn end_lockds_grace() -> Result<()> {
    write(LOCKD_GRACE_HAS_ENDED, "Y")
}

pub fn lockd_is_in_grace() -> bool {
    read(LOCKD_GRACE_HAS_ENDED).is_ok_and(|answer| answer.starts_with('N'))
}

pub fn is_in_grace() -> bool {
    lockd_is_in_grace() || read(V4_GRACE_HAS_ENDED).is_ok_and(|answer| answer.starts_with('N'))
}

/// A folder for each NFSv4 client.
pub fn clients() -> Result<Vec<PathBuf>> {
    files::list(&view::host()?, path("clients"))
}

/// The file systems on which clients have files open or locked, as `MAJOR:MINOR`. Those of NFSv3 clients show only
/// where lockd does, which is in the host's PID namespace.
pub fn devices_in_use(has_v3_locks: bool) -> Result<HashSet<String>> {
    let mut devices = HashSet::new();
    for client in clients()? {
        // A client may leave meanwhile.
        let states = fs::read(client.join("states")).unwrap_or_default();
        devices.extend(String::from_utf8_lossy(&states).lines().filter_map(device_of_state));
    }
    // lockd is also that of the servers in other network namespaces.
    if !has_v3_locks {
        return Ok(devices);
    }
    let host = &view::host()?;
    let locks = files::read_if_present(host, "/proc/locks")?.unwrap_or_default();
    for (pid, device) in locks.lines().filter_map(holder_and_device).collect::<HashSet<_>>() {
        if let Some(process) = Process::with_pid(host, pid)?
            && process.name == "lockd"
            && process.is_a_kernel_thread(host)?
        {
            devices.insert(device);
        }
    }
    Ok(devices)
}

fn device_of_state(line: &str) -> Option<String> {
    device(line.split_once("superblock: \"")?.1)
}

fn holder_and_device(line: &str) -> Option<(i32, String)> {
    let mut columns = line.split_whitespace().filter(|column| *column != "->").skip(4);
    Some((columns.next()?.parse().ok()?, device(columns.next()?)?))
}

/// From `MAJOR:MINOR:INODE`, whose first two are in hexadecimal.
fn device(file: &str) -> Option<String> {
    let mut numbers = file.split(':').map(|number| u32::from_str_radix(number, 16).ok());
    Some(format!("{}:{}", numbers.next()??, numbers.next()??))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_files_device_is_read_from_both_tables() {
        let open = r#"- 0x01: { type: open, access: rw, deny: --, superblock: "fe:10:12", filename: "a", owner: "b" }"#;
        assert_eq!(device_of_state(open).as_deref(), Some("254:16"));
        assert_eq!(device_of_state("- 0x01: { type: open, access: --, deny: --, closed, admin-revoked }"), None);
        for lock in ["1: POSIX  ADVISORY  WRITE 812 00:2a:7 0 EOF", "1: -> POSIX  ADVISORY  READ 812 00:2a:7 0 9"] {
            assert_eq!(holder_and_device(lock), Some((812, "0:42".to_owned())));
        }
    }
}
