//! The example `mount` commands for clients, which are logged at the start.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::path::Path;

use crate::adapters::exports::{Export, clients};
use crate::adapters::rpc::NFS_PORT;
use crate::host::{Host, preflight};
use crate::input::quote;
use crate::serve::config::Config;
use crate::serve::exports::{Exports, Wanted, v4_paths};

const MAX_PATHS: usize = 10;
/// Reserved for documentation, so only the default route leads there.
const DEFAULT_ROUTE_PROBE: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));

pub fn mount_lines(host: &Host, exports: &Exports, config: &Config) -> Vec<String> {
    let server = |export: &Export| {
        let client = clients::network(&export.client).map(|network| network.addr());
        let named = exports.remembered.memory.addresses.get(&export.client).into_iter().flatten().copied();
        let mut clients =
            client.filter(|address| !address.is_unspecified()).into_iter().chain(named).chain([DEFAULT_ROUTE_PROBE]);
        clients.find_map(own_address_towards)
    };
    let facts_for = |export: &Export| ServerFacts {
        address: server(export),
        is_a_re_export: exports.is_a_re_export(Path::new(&export.path)),
        waits: exports.reason_for_waiting(Path::new(&export.path)).is_some(),
    };
    let mut lines = lines(&exports.wanted, config, &host.name, facts_for);
    if !config.is_behind_a_service && !preflight::is_in_the_hosts_network(host) && !preflight::is_in_the_first_network()
    {
        lines.push(
            "this container has a network of its own, so other machines may not reach that address. They mount that of \
             its host or its Service, and its exports must allow the address that their requests then come from"
                .to_owned(),
        );
    }
    lines
}

struct ServerFacts {
    /// The server's source address on the route to the export's first client.
    address: Option<IpAddr>,
    is_a_re_export: bool,
    waits: bool,
}

/// Connecting a UDP socket chooses a route, and sends nothing.
fn own_address_towards(peer: IpAddr) -> Option<IpAddr> {
    let any: IpAddr = if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((peer, NFS_PORT)).and_then(|()| socket.local_addr()).ok().map(|own| own.ip())
}

fn lines(
    exports: &Wanted,
    config: &Config,
    host_name: &str,
    facts_for: impl Fn(&Export) -> ServerFacts,
) -> Vec<String> {
    let (v4_path, mut lines) = (v4_paths(exports), Vec::new());
    for export in exports.values().map(|entries| &entries[0]).take(MAX_PATHS) {
        let ServerFacts { address, is_a_re_export, waits } = facts_for(export);
        let server = match address {
            _ if config.is_behind_a_service => "SERVICE".to_owned(),
            Some(IpAddr::V4(address)) => address.to_string(),
            Some(IpAddr::V6(address)) => format!("[{address}]"),
            None => host_name.to_owned(),
        };
        let caveats = [
            waits.then_some("once it no longer waits"),
            config.is_behind_a_service.then_some("with the external address that `kubectl get service` shows"),
            (address.is_none() && !config.is_behind_a_service)
                .then_some("if this name resolves on the client: there is no route to it"),
            clients::network_meant_by_wildcard(&export.client).map(|_| "once its client is corrected"),
            export.takes_kerberos().then_some("on a client with a Kerberos key"),
            (is_a_re_export && !config.has_v3()).then_some("without locks, which a re-export refuses"),
        ];
        let caveats = Vec::from_iter(caveats.into_iter().flatten());
        let line = |version: &str, path: &str| {
            let port = (config.ports.nfs != NFS_PORT).then(|| format!("port={}", config.ports.nfs));
            let flavour = export.value("sec").and_then(|all| all.split(':').next()).map(|first| format!("sec={first}"));
            let options = Vec::from_iter([format!("vers={version}")].into_iter().chain(port).chain(flavour)).join(",");
            let comment = if caveats.is_empty() { String::new() } else { format!("  # {}", caveats.join("; ")) };
            format!("mount -t nfs -o {options} {} /mnt{comment}", quote(&format!("{server}:{path}")))
        };
        // `nolock` does nothing on NFSv4.
        if is_a_re_export && config.has_v3() {
            lines.push(line("3,nolock", &export.path));
            continue;
        }
        let over_v4 = config.minor_versions().last().zip(v4_path(export));
        lines.extend(over_v4.iter().map(|(minor, path)| line(&format!("4.{minor}"), path)));
        if config.has_v3() && over_v4.is_none_or(|(_, path)| path != export.path) {
            lines.push(line("3", &export.path));
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::serve::exports::wanted_from_text;

    #[test]
    fn behind_a_service_no_line_has_the_pods_address() {
        let (exports, config) = (wanted_from_text("/ x", &Wanted::new()).wanted, Config::with("").unwrap());
        let facts_for =
            |_: &Export| ServerFacts { address: Some([10, 244, 0, 7].into()), is_a_re_export: false, waits: false };
        let lines = lines(&exports, &Config { is_behind_a_service: true, ..config }, "pod", facts_for);
        assert!(
            lines[0].starts_with("mount -t nfs -o vers=4.2 SERVICE:/ /mnt  # with the external address"),
            "{lines:?}"
        );
    }

    #[test]
    fn each_path_gets_a_line_that_works_or_says_why_it_may_not() {
        for (text, flags, expected) in [
            ("/a x y", "", &["vers=4.2 10.0.0.1:/a /mnt"][..]),
            (
                "/a x(fsid=0)\n/b x",
                "",
                &["vers=4.2 10.0.0.1:/ /mnt", "vers=3 10.0.0.1:/a /mnt", "vers=3 10.0.0.1:/b /mnt"],
            ),
            (
                "/a\\040b x(sec=sys:none)",
                "--nfs-versions=4.1 --nfs-port=7",
                &["vers=4.1,port=7,sec=sys '10.0.0.1:/a b' /mnt"],
            ),
            ("/ x", "NFS_VERSION=3", &["vers=3 10.0.0.1:/ /mnt"]),
            ("/nfs x", "", &["vers=3,nolock 10.0.0.1:/nfs /mnt"]),
            (
                "/nfs x",
                "--nfs-versions=4",
                &["vers=4.2 10.0.0.1:/nfs /mnt  # without locks, which a re-export refuses"],
            ),
            ("/late x", "", &["vers=4.2 10.0.0.1:/late /mnt  # once it no longer waits"]),
            ("/a far", "", &["vers=4.2 nas:/a /mnt  # if this name resolves on the client: there is no route to it"]),
        ] {
            let exports = wanted_from_text(text, &Wanted::new()).wanted;
            let facts_for = |export: &Export| ServerFacts {
                address: (export.client != "far").then(|| [10, 0, 0, 1].into()),
                is_a_re_export: export.path == "/nfs",
                waits: export.path == "/late",
            };
            let expected: Vec<_> = expected.iter().map(|rest| format!("mount -t nfs -o {rest}")).collect();
            assert_eq!(lines(&exports, &Config::with(flags).unwrap(), "nas", facts_for), expected);
        }
    }
}
