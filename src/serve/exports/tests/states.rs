//! Which exports are served, and what mountd is told of them.

use std::path::Path;

use super::node::{Node, device_of};
use crate::problem::Problem;
use crate::serve::exports::bare_folders::BareFolder;
use crate::serve::exports::compare::Trigger;
use crate::serve::exports::memory::Memory;
use crate::serve::exports::remembered::{Remembered, Stored};
use crate::serve::exports::tree::{Layer, Slot};
use crate::serve::exports::volume::FolderId;

const WAITS: &str = "(mountpoint=/.nfsprep-waiting)";

#[test]
fn each_state_has_its_lines() {
    let refused = "(ro,nohide,all_squash,insecure,fsid=N,sec=krb5p)";
    for (exports, mounted, in_fstab, expected) in [
        ("/a ::1(rw,mp)", "/a", "", "/a ::1(rw)".to_owned()),
        ("/a ::1(rw,fsid=0,mp)", "", "", "/a ::1(fsid=0,mountpoint=/.nfsprep-waiting)".to_owned()),
        ("/a ::1(rw,insecure)", "/a/b", "", "/a ::1(rw,insecure) /a/b ::1(ro,nohide,fsid=N,insecure)".to_owned()),
        ("/a ::1(rw,fsid=0,crossmnt)", "/a/b", "", "/a ::1(rw,fsid=0) /a/b ::1(rw,nohide)".to_owned()),
        ("/a ::1(crossmnt)", "", "/a/b", format!("/a ::1() /a/b ::1{refused} /a/b/.waiting ::1{WAITS}")),
        ("/a ::1\n/a/b ::2(rw)", "/a/b", "", format!("/a ::1() /a/b ::2(rw,nohide) /a/b ::1{refused}")),
        ("/a ::1(mp)\n/a/b ::1", "/a/b", "", format!("/a/.waiting ::1{WAITS} /a/b ::1()")),
    ] {
        let mut node = Node { fstab: format!("disk {in_fstab}"), ..Node::default() };
        node.mounted.extend((!mounted.is_empty()).then_some((mounted, "ext4 /")));
        let table = node.export(exports).table();
        let without_numbers = |word| match str::strip_prefix(word, "fsid=") {
            Some(number) if !number.contains(')') => "fsid=N",
            _ => word,
        };
        let words = table.split(',').map(without_numbers);
        assert_eq!(Vec::from_iter(words).join(","), expected, "{exports}");
    }
}

#[test]
fn only_a_mount_that_hides_something_is_an_inner_disk_and_only_a_lasting_one_is_waited_for() {
    let waits = "/a serves; /a/b waits: the ext4 that /a/b lay on is not mounted at /a/b";
    for (what, while_mounted, covers, afterwards) in [
        ("ext4 /", "/a serves; /a/b serves", [true, true], waits),
        ("tmpfs /", "/a serves; /a/b serves", [true, false], "/a serves"),
        ("fuse /", "/a serves", [true, true], "/a serves"),
        ("proc /", "/a serves", [false, false], "/a serves"),
        ("ext4 /a/b", "/a serves", [false, false], "/a serves"),
    ] {
        let mut node = Node::default();
        let has_cover = |node: &Node| node.applied.mounts.contains_key(&Slot::new(Path::new("/a/b"), Layer::Cover));
        node.mounted.insert("/a/b", what);
        assert_eq!(
            (&*node.export("/a ::1(crossmnt)").states(), has_cover(&node)),
            (while_mounted, covers[0]),
            "{what}"
        );
        assert_eq!((&*node.unmount("/a/b").states(), has_cover(&node)), (afterwards, covers[1]), "{what}");
    }
}

#[test]
fn an_inner_disk_whose_mount_point_has_gone_too_is_not_waited_for() {
    let mut node = Node::default();
    node.mount("/a/b").export("/a ::1(crossmnt)").follow();
    node.unmount("/a/b").bare_folders.insert("/a/b", BareFolder::Absent);
    assert_eq!(node.states(), "/a serves");
}

#[test]
fn a_new_export_beneath_a_missing_inner_disk_waits() {
    let mut node = Node::default();
    node.mount("/a/b").export("/a ::1").follow();
    let states = node.unmount("/a/b").export("/a ::1\n/a/b/c ::1").states();
    assert_eq!(states, "/a serves; /a/b/c waits: the disk that belongs at /a/b is not mounted");
}

#[test]
fn the_option_mountpoint_hides_the_folder_from_the_export_around_it_too() {
    let mut node = Node::default();
    assert!(node.export("/a ::1\n/a/b ::2(mp)").states().contains("/a/b waits: nothing is mounted"));
    assert!(node.applied.mounts.contains_key(&Slot::new(Path::new("/a/b"), Layer::Cover)));
}

#[test]
fn only_a_change_after_an_inner_disk_became_known_is_a_fault() {
    let mut node = Node::default();
    node.mount("/a/b").export("/a ::1");
    for (newest_change, is_a_fault) in [(5, false), (5, false), (6, true), (6, true), (4, false)] {
        node.bare_folders.insert("/a/b", BareFolder::Present { id: FolderId::default(), newest_change });
        assert_eq!(node.states().contains("files have been written beneath the disk at /a/b"), is_a_fault);
    }
}

#[test]
fn an_unmounted_disk_is_let_go_only_if_nobody_is_known_to_hold_it() {
    for (holder, doubt, expected) in [
        (Some("10.0.0.1"), None, "stays in use for the open files, locks or delegations of 10.0.0.1"),
        (None, Some("no memory"), "it cannot be told whether clients hold files there: no memory"),
        (None, None, "/f waits"),
    ] {
        let mut node = Node::default();
        node.mount("/f").export("/f ::1").follow();
        node.departures.held.by_device.extend(holder.map(|it| (device_of("/f"), [it.to_owned()].into())));
        node.departures.held.doubt = doubt.map(str::to_owned);
        assert!(node.unmount("/f").states().contains(expected), "{expected}");
    }
}

#[test]
fn a_mount_that_fails_costs_only_its_export() {
    let mut node = Node::default();
    node.failed_mounts.insert(Slot::new(Path::new("/a"), Layer::Folder), Problem::new("it failed", ""));
    assert_eq!(node.export("/a ::1\n/a/b ::1\n/f ::1").states(), "/a waits: it failed; /a/b serves; /f serves");
}

#[test]
fn with_kerberos_a_disk_that_some_clients_must_stay_out_of_waits() {
    let mut node = Node { has_kerberos: true, ..Node::default() };
    assert_eq!(node.mount("/a/b").export("/a ::1\n/a/b ::1 ::2").states(), "/a serves; /a/b serves");
    assert!(node.export("/a ::1\n/a/b ::2").states().contains("/a/b waits: /a/b is a disk inside an export"));
}

#[test]
fn damaged_memory_is_saved_over_only_once_every_export_is_decided() {
    let mut node = Node { remembered: Remembered::new(Stored::Damaged(b"{".to_vec())), ..Node::default() };
    let states = node.mount("/f").mount("/g").export("/a ::1\n/f ::1\n/g ::1(crossmnt)").states();
    assert_eq!((states.matches("it cannot be told").count(), states.contains("/f serves")), (2, true), "{states}");
    for (path, is_saved) in [("/a", false), ("/g", true)] {
        assert!(node.remembered.take_what_to_save().is_none() && node.remembered.fault().is_some());
        node.follow_with(Trigger::Forget(Path::new(path)), |_, _| {});
        node.remembered.note_forgotten(Path::new(path), &node.wanted);
        let copy = node.remembered.take_what_to_save().and_then(|it| it.damaged_file);
        assert_eq!(copy, is_saved.then(|| b"{".to_vec()));
    }
    assert_eq!(node.states(), "/a serves; /f serves; /g serves");
}

#[test]
fn memory_that_is_read_late_decides_what_could_not_be_told() {
    let mut earlier = Node::default();
    earlier.mount("/f").export("/a ::1\n/f ::1").follow();
    let stored: Memory = earlier.remembered.memory;

    let mut node = Node { remembered: Remembered::new(Stored::Unreachable("it hangs".to_owned())), ..Node::default() };
    assert_eq!(node.export("/a ::1\n/f ::1").states().matches("it cannot be told").count(), 2);
    assert!(node.remembered.take_what_to_save().is_none());
    assert!(node.remembered.recall(Stored::Loaded(stored.clone())));
    assert_eq!(node.states(), "/a serves; /f waits: the ext4 that /f lay on is not mounted at /f");
    assert_eq!(node.remembered.take_what_to_save().unwrap().memory.disks, stored.disks);
}
