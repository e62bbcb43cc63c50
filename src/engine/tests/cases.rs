//! Single rules of the journal and its files.

use std::fs;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

use super::memory::{Fault, Node, edit, job, note, values, want};
use crate::engine::{Job, Kinds, Plan};
use crate::host::Host;
use crate::report::{ItemStatus, Mode};
use crate::settings::Settings;

const WANTED: [u8; 4] = [1; 4];

#[test]
fn a_change_that_failed_or_was_never_tried_is_not_journalled() {
    let node = Node::new();
    let report = node.apply(WANTED, Some((0, Fault::Refused))).unwrap();
    assert_eq!((report.items[0].status, node.journals().len()), (ItemStatus::Failed, 0));
    (0..4).for_each(|slot| edit(slot, 1));
    node.revert(None).unwrap();
    assert_eq!(values(), WANTED);
}

#[test]
fn a_change_that_may_still_happen_is_unfinished_and_stays_in_the_journal() {
    let node = Node::new();
    assert_eq!(node.apply(WANTED, Some((0, Fault::Late))).unwrap().items[0].status, ItemStatus::Unfinished);
    assert_eq!(values(), [1, 0, 0, 0]);
    node.revert(None).unwrap();
    assert_eq!(values(), [0; 4]);
}

#[test]
fn a_repair_leaves_the_journal_as_it_is_and_a_first_state_outlasts_drift() {
    let node = Node::new();
    let noting = job().step(|host: &Host, _: &Settings, plan: &mut Plan| {
        note(host, plan, 2)?;
        want(host, plan, 0, 1).and_then(|()| want(host, plan, 2, 0))
    });
    let journal = || fs::read_to_string(node.records.disk.join("job.json")).unwrap();
    node.run(Mode::Apply { dry_run: false }, &noting, None).unwrap();
    let first = journal();
    edit(0, 7);
    edit(2, 7);
    node.run(Mode::Apply { dry_run: false }, &noting, None).unwrap();
    assert_eq!((values(), journal()), ([1, 0, 0, 0], first));
    assert_eq!((node.revert(None).unwrap().items.len(), values()), (1, [0; 4]));
}

#[test]
fn an_unreadable_journal_is_named_and_kept_and_new_changes_go_beside_it() {
    let entry = |slot, before| {
        format!(
            r#"{{"format": 1, "job": "job", "kept": [], "entries": [{{"setting": {{"kind": "slot", "number": {slot}}}, "before": "{before}", "after": "1"}}]}}"#
        )
    };
    for (text, why) in [
        ("{\"format\": 1, \"jo", "is damaged"),
        ("", "is damaged"),
        (&entry(9, "0"), "is damaged (it names something that nfsprep never changes)"),
        (&entry(0, "banana"), "is damaged (\"banana\" is no value of slot 0)"),
        (&entry(0, "0").replace("\"slot\"", "\"other\""), "is damaged (unknown kind"),
        ("{\"format\": 2}", "is from a newer release"),
    ] {
        let node = Node::new();
        let first = node.records.disk.join("job.json");
        fs::create_dir(&node.records.disk).and_then(|()| fs::write(&first, text)).unwrap();
        let named = format!("{} {why}", first.display());
        let applied = node.apply(WANTED, None).unwrap();
        assert!(applied.is_ready() && applied.warnings[0].cause.contains(&named), "{applied:?}");
        assert_eq!(node.journals(), ["job.1.json", "job.applied", "job.json"]);
        assert!(node.revert(None).unwrap().error.unwrap().cause.contains(&named));
        assert_eq!(values(), [0; 4]);
        assert_eq!(node.journals(), ["job.applied", "job.json"], "`status` lists a job until all of it is undone");
        assert_eq!(fs::read_to_string(&first).unwrap(), text);
    }
}

#[test]
fn a_journal_that_becomes_readable_again_has_the_first_old_value() {
    let node = Node::new();
    let first = node.records.disk.join("job.json");
    node.apply(WANTED, None).unwrap();
    let sound = fs::read(&first).unwrap();
    fs::write(&first, "damaged").unwrap();
    node.apply([2; 4], None).unwrap();
    fs::write(&first, sound).unwrap();
    assert_eq!((node.revert(None).unwrap().error, values()), (None, [0; 4]));
}

#[test]
fn the_journal_moves_to_run_and_back_with_no_write_to_run_on_its_way_back() {
    let node = Node::new();
    let (disk, run) = (&node.records.disk, &node.records.run);
    fs::write(disk, "a file where the folder should be").unwrap();
    assert!(node.apply(WANTED, None).unwrap().warnings[0].cause.contains("ends at reboot"));
    fs::remove_file(disk).unwrap();
    // `/run` may be full by now.
    let new_files = Inotify::init(InitFlags::IN_NONBLOCK).unwrap();
    new_files.add_watch(run, AddWatchFlags::IN_CREATE).unwrap();
    let report = node.apply([2; 4], None).unwrap();
    let made = Vec::from_iter(new_files.read_events().unwrap_or_default().into_iter().filter_map(|event| event.name));
    assert!(!made.iter().any(|name| name == ".job.json.new"), "{made:?}");
    assert!(report.is_ready() && report.warnings.is_empty(), "{report:?}");
    assert!(disk.join("job.json").exists() && !run.join("job.json").exists());
    node.revert(None).unwrap();
    assert_eq!(values(), [0; 4]);
}

#[test]
fn a_change_whose_record_could_not_be_read_back_is_not_made() {
    static NONE: Kinds = Kinds { resources: &[], permanent: &[] };
    let node = Node::new();
    let unlisted = Job::new("job", &NONE).step(|host: &Host, _: &Settings, plan: &mut Plan| want(host, plan, 0, 1));
    let report = node.run(Mode::Apply { dry_run: false }, &unlisted, None).unwrap();
    assert!(serde_json::to_string(&report).unwrap().contains("unknown kind"));
    assert_eq!((values(), node.journals().len()), ([0; 4], 0));
}
