//! The kernel's lock daemon for NFSv3. It registers with rpcbind only when it starts, and the kernel publishes its
//! ports nowhere else.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Context, Result, ensure};

use super::netlink::{self, Answer, Family};
use super::rpc::{self, Endpoint, Program, portmap};
use crate::host::sockets::{self, Listener};
use crate::host::{Host, files, process, sysctl};
use crate::problem::Problem;

/// Each is a parameter of the module and, once that is loaded, a sysctl under `fs.nfs`.
pub const PARAMETERS: [&str; 2] = ["nlm_tcpport", "nlm_udpport"];
const GRACE_HAS_ENDED: &str = "/proc/fs/lockd/nlm_end_grace";
const VERSIONS: [u32; 3] = [1, 3, 4];
/// The most sockets that [`find`] pings. lockd itself has four.
const MAX_CANDIDATES: usize = 32;
/// Of lockd's netlink interface, which `nfsdctl` uses from Linux 6.14. What is set there wins over the sysctls.
const SERVER_SET: u8 = 1;
const SERVER_GET: u8 = 2;
const GRACE_TIME: i32 = 1;
const PORTS: [i32; 2] = [2, 3];

/// The ports that `nfsdctl` has given lockd in this network namespace, on TCP and UDP. 0 means none.
pub fn ports_of_nfsdctl(_: &Host) -> Result<[u16; 2]> {
    let Some(lockd) = Family::find("lockd").ok().flatten() else { return Ok([0; 2]) };
    let answer = lockd.request(SERVER_GET, &[], Answer::One).context("asking lockd for its ports")?.concat();
    let port =
        |kind| netlink::values(&answer, kind).pop().and_then(|value| value.try_into().ok()).map(u16::from_ne_bytes);
    Ok(PORTS.map(|kind| port(kind).unwrap_or(0)))
}

/// Has the sysctls count again. `nfsdctl` sets its own values anew whenever it starts a server.
pub fn forget_the_settings_of_nfsdctl(_: &Host) -> Result<()> {
    let Some(lockd) = Family::find("lockd").ok().flatten() else { return Ok(()) };
    let zeros = [
        netlink::attribute(GRACE_TIME, &[0; 4]),
        netlink::attribute(PORTS[0], &[0; 2]),
        netlink::attribute(PORTS[1], &[0; 2]),
    ];
    lockd.request(SERVER_SET, &zeros.concat(), Answer::Acknowledgement).map(drop).context("resetting lockd's settings")
}

/// The ports that lockd takes when it next starts, on TCP and UDP. 0 means any port.
pub fn pins(host: &Host) -> Result<[u16; 2]> {
    let pin =
        |parameter| anyhow::Ok(sysctl::read_number(host, &format!("fs.nfs.{parameter}"))?.unwrap_or(0).try_into()?);
    let [tcp, udp] = ports_of_nfsdctl(host)?;
    Ok([if tcp == 0 { pin(PARAMETERS[0])? } else { tcp }, if udp == 0 { pin(PARAMETERS[1])? } else { udp }])
}

/// lockd's sockets in this network namespace: those that no process holds, are on a pinned or ephemeral port, and
/// answer an RPC ping as lockd.
pub fn find(host: &Host) -> Result<Vec<Listener>> {
    let (pins, ephemeral) = (pins(host)?, sockets::ephemeral_ports(host)?);
    let mut candidates = sockets::listeners(host, |port| pins.contains(&port) || ephemeral.contains(&port))?;
    candidates.retain(|candidate| candidate.address.ip().is_unspecified());
    let holders = sockets::holders(host, &candidates, &[])?;
    let kernel_sockets =
        candidates.into_iter().filter(|socket| !holders.contains_key(&socket.inode)).take(MAX_CANDIDATES);
    let if_lockd = |socket: Listener| match over_loopback(&socket).ping(Program::LOCKD, 1) {
        Ok(_) => Ok(Some(socket)),
        // The call never left this process, and so says nothing of that socket.
        Err(error @ rpc::Error::Io(_)) if socket.address.is_ipv4() => Err(error).context("looking for lockd"),
        Err(_) => Ok(None),
    };
    rpc::call_in_parallel(kernel_sockets, if_lockd).into_iter().filter_map(Result::transpose).collect()
}

pub fn is_in_grace(host: &Host) -> Result<bool> {
    Ok(files::read_if_present(host, GRACE_HAS_ENDED)?.is_some_and(|answer| answer.starts_with('N')))
}

pub fn end_grace(_: &Host) -> Result<()> {
    std::fs::write(GRACE_HAS_ENDED, "Y\n").with_context(|| format!("writing to {GRACE_HAS_ENDED}"))
}

pub fn is_running(host: &Host) -> Result<bool> {
    Ok(process::find(host, |process| Ok(process.name == "lockd" && process.is_a_kernel_thread(host)?))?.is_some())
}

/// Registers these sockets with the local rpcbind, as lockd would have if rpcbind had been running when it started.
pub fn register(_: &Host, sockets: &[Listener]) -> Result<()> {
    let mut client = portmap::local().connect_reserved().context("connecting to rpcbind")?;
    for socket in sockets {
        let lockd = over_loopback(socket);
        // A kernel may be built without the highest version.
        for version in VERSIONS.into_iter().filter(|&version| lockd.ping(Program::LOCKD, version).is_ok()) {
            let accepted = portmap::register(&mut client, Program::LOCKD, version, lockd.protocol, socket.address);
            ensure!(
                accepted == Ok(true),
                Problem::new(
                    format!(
                        "rpcbind did not register lockd ({})",
                        accepted.err().map_or("it declined".to_owned(), |error| error.to_string())
                    ),
                    "Unmount this node's NFSv3 mounts, and restart the NFS server."
                )
            );
        }
    }
    Ok(())
}

fn over_loopback(socket: &Listener) -> Endpoint {
    let loopback: IpAddr =
        if socket.address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
    Endpoint::new(SocketAddr::new(loopback, socket.address.port()), socket.protocol)
}
