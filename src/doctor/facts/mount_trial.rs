//! Whether this client may mount a path of a server.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use super::survey::Survey;
use crate::adapters::rpc::mount::{self, Access};
use crate::adapters::rpc::{self, Client, Endpoint, Program, nfs4};

/// One request for a path.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    pub access: Access,
    pub from_reserved_port: bool,
}

/// What came of asking for `--export`, by each version of NFS that the server offers.
pub struct MountTrial {
    pub path: String,
    pub listed: Vec<mount::Export>,
    /// The source address that this client uses to reach the server.
    pub own_address: Option<IpAddr>,
    pub v3: Option<rpc::Result<Attempt>>,
    pub v4: Option<rpc::Result<Attempt>>,
}

impl MountTrial {
    pub fn run(survey: &Survey, path: &str) -> Self {
        Self::of_versions(survey, path, &[3, 4])
    }

    pub fn of_versions(survey: &Survey, path: &str, versions: &[u32]) -> Self {
        let is_tried = |version| versions.contains(&version) && survey.serves(version);
        let mountd = survey.endpoint_of(Program::MOUNTD).filter(|_| is_tried(3));
        let minor = survey.lowest_minor_version();
        let nfs = survey.endpoint_of(Program::NFS).filter(|_| is_tried(4));
        Self {
            path: path.to_owned(),
            listed: survey.exports.iter().flatten().flatten().cloned().collect(),
            own_address: own_address(survey.target.address),
            v3: mountd.map(|mountd| attempt(mountd, |client| mount::try_mount(client, path))),
            v4: nfs.map(|nfs| attempt(nfs, |client| nfs4::look_up(client, minor, path))),
        }
    }
}

/// Connecting a UDP socket sends nothing.
fn own_address(server: IpAddr) -> Option<IpAddr> {
    let any: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((server, rpc::NFS_PORT)).and_then(|()| socket.local_addr()).ok().map(|own| own.ip())
}

fn attempt(endpoint: Endpoint, ask: impl FnOnce(&mut Client) -> rpc::Result<Access>) -> rpc::Result<Attempt> {
    let mut client = endpoint.connect_reserved()?;
    Ok(Attempt { from_reserved_port: client.has_reserved_port(), access: ask(&mut client)? })
}
