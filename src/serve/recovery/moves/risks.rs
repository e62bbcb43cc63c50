//! What a move to another node would lose, for doctor.

use std::net::IpAddr;

use crate::adapters::addresses::Address;
use crate::adapters::serve_socket::{ExportDescription, Place};
use crate::problem::Problem;
use crate::serve::state::tasks::Location;

/// Whether `ip` is a secondary IPv4 address of its interface, such as a virtual IP. With IPv6, several addresses are
/// normal and prove nothing.
pub fn is_a_second_address(ip: IpAddr, all: &[Address]) -> bool {
    let first_of = |interface| all.iter().find(|other| other.interface == interface && other.ip.is_ipv4());
    ip.is_ipv4() && all.iter().any(|it| it.ip == ip && first_of(it.interface) != Some(it))
}

/// Reports each kind of risk once, with the first export that has it.
pub fn risks(exports: &[ExportDescription], places: &[Place], state: &Location) -> Vec<Problem> {
    let (re_exports, disks): (Vec<&Place>, Vec<&Place>) =
        places.iter().partition(|it| it.file_system.starts_with("nfs"));
    let moves_with_a_disk = !state.is_shared && disks.iter().any(|disk| disk.device == state.device);
    let stays_behind = disks.first().filter(|_| !moves_with_a_disk).map(|disk| {
        let (folder, export) = (state.path.display(), disk.path.display());
        let cause = match state.is_shared {
            true => format!("each node has a state folder of its own, so a move loses the locks on {export}"),
            false => format!("the state folder {folder} is not on the disk of {export}, so a move loses every lock"),
        };
        Problem::new(cause, "Have one node serve a disk that moves, with --state-dir on that disk, outside the export.")
    });
    let is_async =
        |export: &&ExportDescription| export.clients.iter().any(|it| it.options.iter().any(|it| it == "async"));
    let unsaved = exports.iter().find(is_async).map(|export| {
        Problem::new(
            format!("{} is exported `async`, so a node that dies loses writes that it has acknowledged", export.path),
            "Export it `sync`.",
        )
    });
    let re_export = re_exports.first().map(|place| {
        Problem::new(
            format!("{} is a re-export, so its clients have no locks and recover nothing", place.path.display()),
            "Have them mount it with vers=3,nolock, or have one node serve a disk that moves.",
        )
    });
    [stays_behind, unsaved, re_export].into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::adapters::serve_socket::AllowedClient;

    #[test]
    fn only_a_sync_export_of_the_disk_that_has_the_state_risks_nothing() {
        for (option, file_system, state_device, is_shared, expected) in [
            ("sync", "ext4", "8:1", false, &[][..]),
            ("sync", "ext4", "8:2", false, &["the state folder /state is not on the disk of /a"]),
            ("sync", "ceph", "8:1", true, &["each node has a state folder of its own"]),
            ("async", "nfs4", "8:1", true, &["/a is exported `async`", "/a is a re-export"]),
        ] {
            let clients = vec![AllowedClient { client: "*".into(), options: vec![option.into()] }];
            let export = ExportDescription { path: "/a".into(), clients, ..ExportDescription::default() };
            let place =
                Place { path: "/a".into(), device: "8:1".into(), file_system: file_system.into(), ..Place::default() };
            let state =
                Location { path: "/state".into(), device: state_device.into(), is_shared, ..Location::default() };
            let found = risks(&[export], &[place], &state);
            assert_eq!(found.len(), expected.len(), "{found:?}");
            assert!(found.iter().zip(expected).all(|(risk, start)| risk.cause.starts_with(start)), "{found:?}");
        }
    }

    #[test]
    fn a_second_address_is_one_after_the_first_of_its_interface() {
        let all = [("10.0.0.1", 2), ("10.0.0.9", 2), ("10.1.0.1", 3), ("fd00::1", 2), ("fd00::9", 2)];
        let all = all.map(|(ip, interface)| Address { ip: ip.parse().unwrap(), interface });
        assert_eq!(all.map(|address| is_a_second_address(address.ip, &all)), [false, true, false, false, false]);
    }
}
