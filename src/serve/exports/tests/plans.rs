//! The steps of each change, and what holds after each step of any history.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use proptest::prelude::*;

use super::node::{FOLDERS, Node, device_of};
use crate::serve::exports::compare::Trigger;
use crate::serve::exports::layout::Offer;
use crate::serve::exports::plan::{Applied, Step};
use crate::serve::exports::tree::{Content, Layer, Slot};

fn with_two_exports() -> Node {
    let mut node = Node::default();
    node.mount("/f").export("/a 10.0.0.1\n/f 10.0.0.1").follow();
    node
}

#[test]
fn adding_or_removing_an_export_is_its_mount_its_lines_and_a_flush() {
    let mut node = with_two_exports();
    assert_eq!(node.follow(), "");
    assert_eq!(node.export("/a 10.0.0.1").follow(), "table(/a Open) unmount(/f Folder) AwaitMountd flush");
    assert_eq!(
        node.export("/a 10.0.0.1\n/g 10.0.0.2").follow(),
        "mkdir(/g) mount(/g Folder) table(/a Open, /g Open) AwaitMountd flush-all"
    );
    assert_eq!(node.export("/a 10.0.0.1(rw)\n/g 10.0.0.2").follow(), "table(/a Open, /g Open) AwaitMountd flush");
}

#[test]
fn a_lost_disk_is_closed_before_it_is_let_go_and_its_clients_are_woken_when_it_is_back() {
    let mut node = with_two_exports();
    assert_eq!(
        node.unmount("/f").follow(),
        "table(/a Open, /f Closed) AwaitMountd ForgetHandles LookAgain unmount(/f Folder) AwaitMountd flush"
    );
    assert_eq!(
        node.mount("/f").follow(),
        "mount(/f Folder) table(/a Open, /f Open) AwaitMountd WakeWaitingClients flush"
    );
    node.departures.failed.insert(device_of("/f"));
    assert!(node.unmount("/f").follow().contains("LookAgain unlock(/f) unmount(/f Folder)"));
}

#[test]
fn nothing_is_flushed_while_mountd_may_be_stuck_on_a_silent_disk() {
    let mut node = with_two_exports();
    node.silent.insert("/f");
    assert_eq!(node.follow(), "table(/a Open, /f Closed) unmount(/f Folder) ReplaceMountd AwaitMountd flush");
}

#[test]
fn mountd_is_replaced_when_the_top_of_the_tree_is_mounted_or_unmounted() {
    let mut node = Node::default();
    node.export("/a 10.0.0.1").follow();
    for (text, last_change) in [("/ 10.0.0.1", "mount(/ Folder)"), ("/a 10.0.0.1", "mount(/a Folder)")] {
        let steps = node.export(text).follow();
        assert!(steps.contains(&format!(" {last_change} ReplaceMountd table(")), "{steps}");
    }
    assert_eq!(node.follow(), "");
}

#[test]
fn an_inner_disk_is_closed_while_it_is_mounted_on_its_cover() {
    let mut node = Node::default();
    node.export("/a 10.0.0.1(crossmnt)").follow();
    assert_eq!(
        node.mount("/a/b").follow(),
        "table(/a Open, /a/b Closed) mount(/a/b Cover) mount(/a/b Folder) table(/a Open, /a/b Open) AwaitMountd \
         WakeWaitingClients flush"
    );
    assert!(node.unmount("/a/b").follow().ends_with("LookAgain unmount(/a/b Folder) AwaitMountd flush"));
}

#[derive(Clone, Debug)]
enum Change {
    Export(&'static str, &'static str),
    Remove(&'static str),
    Mount(&'static str),
    Unmount(&'static str),
    AddToFstab(&'static str),
}

fn change() -> impl Strategy<Value = Change> {
    let folder = || prop::sample::select(&FOLDERS[..]);
    let clients = prop::sample::select(&["10.0.0.1(rw)", "10.0.0.0/24(crossmnt)", "10.1.0.1 *.lan(crossmnt)", "*"][..]);
    prop_oneof![
        4 => (folder(), clients).prop_map(|(path, clients)| Change::Export(path, clients)),
        2 => folder().prop_map(Change::Remove),
        3 => folder().prop_map(Change::Mount),
        2 => folder().prop_map(Change::Unmount),
        1 => folder().prop_map(Change::AddToFstab),
    ]
}

/// Whether clients get the folder of `path` itself: through its own mount, or through that of an export around it.
fn is_bound(path: &Path, applied: &Applied) -> bool {
    let topmost =
        |above: &Path| [Layer::Folder, Layer::Cover].iter().find_map(|&it| applied.mounts.get(&Slot::new(above, it)));
    matches!(path.ancestors().find_map(topmost), Some(Content::Folder { .. }))
}

proptest! {
    #![proptest_config(crate::fuzz::config())]

    #[test]
    fn no_change_touches_another_export_or_shows_the_folder_beneath_a_disk(history in prop::collection::vec(change(), 1..25)) {
        let (mut node, mut lines) = (Node::default(), std::collections::BTreeMap::new());
        let mut known_disks = BTreeSet::new();
        for change in history {
            let changed = match change {
                Change::Export(path, clients) => (lines.insert(path, clients), path).1,
                Change::Remove(path) => (lines.remove(path), path).1,
                Change::Mount(path) => (node.unmount(path).mount(path), path).1,
                Change::Unmount(path) => (node.unmount(path), path).1,
                Change::AddToFstab(path) => (node.fstab += &format!("disk {path} ext4\n"), path).1,
            };
            node.export(&lines.iter().map(|(path, clients)| format!("{path} {clients}\n")).collect::<String>());
            let was_open = |path: &&PathBuf| node.applied.offer(path) == Some(Offer::Open) && !path.starts_with(changed);
            let others = Vec::from_iter(node.outcome.statuses.keys().filter(was_open).cloned());
            // An export around the change is the same export as before, and one beside it has nothing to do with it.
            let others = Vec::from_iter(others.into_iter().map(|path| {
                let mount = node.applied.mounts.get(&Slot::new(&path, Layer::Folder)).cloned();
                (path, mount)
            }));

            node.follow_with(Trigger::Request, |step, applied| {
                assert_ne!(*step, Step::ReplaceMountd);
                for (path, mount) in &others {
                    assert_eq!(applied.offer(path), Some(Offer::Open), "{path:?} after {step:?}");
                    assert_eq!(applied.mounts.get(&Slot::new(path, Layer::Folder)), mount.as_ref(), "{path:?}");
                }
                for (path, offer) in applied.table.iter().flat_map(|table| &table.offers) {
                    let has_cover_on_top = !is_bound(path, applied) && applied.mounts.contains_key(&Slot::new(path, Layer::Cover));
                    assert!(*offer != Offer::Open || is_bound(path, applied), "{path:?} is open after {step:?}");
                    assert!(*offer != Offer::Empty || has_cover_on_top, "{path:?} is no cover after {step:?}");
                }
            });

            known_disks.extend(node.outcome.inner_disks.iter().filter(|(_, it)| it.evidence.is_mounted()).map(|it| it.0.clone()));
            let in_fstab = FOLDERS.into_iter().filter(|it| node.fstab.contains(&format!(" {it} ")));
            for disk in node.mounted.keys().copied().chain(in_fstab).map(PathBuf::from).chain(known_disks.clone()) {
                if disk.parent().is_some_and(|parent| is_bound(parent, &node.applied)) {
                    prop_assert!(node.applied.mounts.contains_key(&Slot::new(&disk, Layer::Cover)), "{disk:?} has no cover");
                    prop_assert!(node.applied.offer(&disk).is_some(), "{disk:?} has no line");
                }
            }
        }
    }
}
