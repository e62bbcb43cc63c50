//! The registrations that rpcbind must have. A service registers only when it starts, and the kernel's services outlive
//! a restart of rpcbind, so `serve` registers them again.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;

use anyhow::{Result, ensure};

use super::check;
use crate::adapters::lockd;
use crate::adapters::rpc::portmap::{self, Registration};
use crate::adapters::rpc::{Error, PORTMAPPER_PORT, Program, Protocol};
use crate::host::Host;
use crate::problem::Problem;
use crate::serve::config::Config;
use crate::serve::daemons;

const NFS_ACL: Program = Program(100_227);

#[derive(Default)]
pub struct Registry {
    entries: Vec<Registration>,
    /// TCP, then UDP.
    pub lockd: Option<[u16; 2]>,
}

impl Registry {
    /// The threads must be running. `earlier` has ports on which lockd may still listen. With NFSv4 alone there is no
    /// rpcbind, so the result is empty.
    pub fn of(host: &Host, config: &Config, earlier: &[[u16; 2]]) -> Result<Self> {
        if !config.has_v3() {
            return Ok(Self::default());
        }
        let (ports, lockd) = (config.ports, lockd_ports(host, config, earlier)?);
        let mut programs = vec![(Program::NFS, &[3, 4][..], [ports.nfs; 2]), (NFS_ACL, &[3], [ports.nfs; 2])];
        for (_, service) in daemons::services(config).filter(|(name, _)| *name != daemons::RPCBIND.name) {
            programs.push((service.program, service.versions, [(service.port)(config); 2]));
        }
        programs.push((Program::LOCKD, &[1, 3, 4], lockd));
        let mut all = Vec::new();
        for (program, versions, ports) in programs {
            // Which versions there are depends on how the kernel and mountd were built.
            let is_absent = |version| check::local(ports[0]).ping(program, version) == Err(Error::NotServed);
            for &version in versions.iter().filter(|&&version| !is_absent(version)) {
                let both = Protocol::BOTH.into_iter().zip(ports);
                all.extend(both.map(|(protocol, port)| Registration { program, version, protocol, port }));
            }
        }
        all.retain(|entry| (entry.program, entry.version, entry.protocol) != (Program::NFS, 4, Protocol::Udp));
        Ok(Self { entries: all, lockd: Some(lockd) })
    }

    /// Registers what rpcbind does not list.
    pub fn restore(&self) -> Result<()> {
        if self.entries.is_empty() {
            return Ok(());
        }
        let listed = portmap::dump(&mut check::local(PORTMAPPER_PORT).connect()?)?;
        let missing: Vec<_> = self.entries.iter().filter(|entry| !listed.contains(entry)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let mut client = check::local(PORTMAPPER_PORT).connect_reserved()?;
        let ipv6 = Path::new("/proc/net/if_inet6").exists().then_some(IpAddr::V6(Ipv6Addr::UNSPECIFIED));
        for &Registration { program, version, protocol, port } in missing {
            let mut register = |any| portmap::register(&mut client, program, version, protocol, (any, port).into());
            ensure!(register(IpAddr::V4(Ipv4Addr::UNSPECIFIED))?, "it lists {program} at another port than {port}");
            // A lockd without fixed ports has other ports over IPv6, and may have registered them itself.
            ipv6.map(register).transpose()?;
        }
        Ok(())
    }
}

/// lockd's actual ports: TCP, then UDP. lockd reads its port settings only when it starts, and an NFSv3 mount or
/// another server may have started it.
fn lockd_ports(host: &Host, config: &Config, earlier: &[[u16; 2]]) -> Result<[u16; 2]> {
    let pinned = config.ports.lockd;
    let answers = |ports: &[u16; 2]| ports[0] != 0 && check::local(ports[0]).ping(Program::LOCKD, 1).is_ok();
    let found = match [pinned].into_iter().chain(earlier.iter().copied()).find(answers) {
        Some(ports) => ports,
        None => {
            let sockets = lockd::find(host)?;
            let [tcp, udp] = Protocol::BOTH.map(|protocol| {
                let socket = sockets.iter().find(|socket| socket.protocol == protocol && socket.address.is_ipv4());
                socket.map(|socket| socket.address.port())
            });
            let cure = "Unmount this node's NFSv3 mounts, so that it starts anew.";
            tcp.zip(udp).ok_or_else(|| Problem::new("lockd is running on a port that cannot be found", cure))?.into()
        }
    };
    if found != pinned {
        tracing::warn!(
            "lockd is on port {}, and not on {}. It moves only when it starts, which is once this server and every NFSv3 \
             mount on this node have stopped.",
            found[0],
            pinned[0]
        );
    }
    Ok(found)
}
