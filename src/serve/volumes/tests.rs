use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use proptest::prelude::*;

use super::answers::{Verdict, verdict};
use super::board::{Access, Board, Failure, Mount, Setback, Step, Volume};
use super::next_step::{due_steps, next_step};
use super::source::VolumeSource;
use crate::adapters::nfsd::upcalls::{Answer, Upcall, flags};
use crate::adapters::volumes::private::listing::{Listed, Listing, Stamp};
use crate::adapters::volumes::{Order, Private, Record, Sizes, Stage};
use crate::serve::sys::mount_namespace::EXPORT_ROOT;
use crate::settings::Settings;

fn source(flags: &[&str]) -> anyhow::Result<VolumeSource> {
    VolumeSource::new("/volumes".as_ref(), &Settings::with(flags).serve)
}

/// A volume that has its file, with each of these words' traits.
fn volume(traits: &str) -> Volume {
    let has = |word| traits.split(' ').any(|it| it == word);
    let sizes = if has("sparse") { Sizes::BestEffort } else { Sizes::Enforced };
    let order = Order { namespace: "a".into(), claim: "b".into(), bytes: 2, sizes, ..Order::default() };
    let mut volume = Volume::new(Record::new(order, 0).made_private(Private::random().unwrap()));
    if !has("new") {
        volume.record.stage =
            if has("trashed") { Stage::Trashed { since: 0 } } else { Stage::Published { volume_uid: "u".into() } };
    }
    (volume.file, volume.is_forgotten, volume.is_asked_for) =
        ((!has("fileless")).then_some(1), has("forgotten"), has("asked"));
    let holders = (has("held") || has("free")).then(|| BTreeSet::from_iter(has("held").then(|| "10.9.0.2".to_owned())));
    let failure = has("failed").then(|| Failure { since: Instant::now(), holders });
    let bytes = if has("small") { 1 } else { 2 };
    volume.mount = has("mounted").then(|| Mount {
        device: "7:1".into(),
        file: 1,
        bytes,
        usage: None,
        is_paused: has("paused"),
        failure,
    });
    volume.reported = Some((volume.report(has("full"), Instant::now()), Instant::now()));
    volume
}

fn board(volumes: &[&str]) -> Board {
    let volumes = volumes.iter().enumerate().map(|(index, traits)| (format!("{index:02}"), volume(traits))).collect();
    Board { volumes, has_records: true, ..Board::default() }
}

#[test]
fn each_condition_has_its_step_and_its_access() {
    use Access::*;
    use Step::*;

    for (traits, step, access) in [
        ("", Some(Attach), Waits),
        ("new fileless", None, Waits),
        ("mounted", None, Served),
        ("mounted small", Some(Grow), Served),
        ("mounted fileless", None, Served),
        ("mounted full", None, Served),
        ("sparse full", None, Waits),
        ("mounted sparse full small", Some(Pause), Waits),
        ("mounted sparse full paused", None, Waits),
        ("mounted failed", None, Served),
        ("mounted failed held sparse full", None, Served),
        ("mounted failed free", Some(Release), Waits),
        ("mounted trashed failed held", Some(Retire), Refused),
        ("trashed sparse full", Some(Retire), Refused),
        ("trashed fileless", None, Refused),
        ("mounted forgotten", Some(Release), Refused),
    ] {
        let (volume, is_full) = (volume(traits), traits.contains("full"));
        assert_eq!((next_step(&volume, is_full, Instant::now()), volume.access(is_full)), (step, access), "{traits}");
    }
}

#[test]
fn a_volume_that_a_client_waits_for_is_attached_before_the_rest_and_a_slow_one_holds_up_none() {
    let (mut board, now) = (board(&["", "", "asked", "new", ""]), Instant::now());
    let names = |board: &Board, time| Vec::from_iter(due_steps(board, time).into_iter().map(|(name, _)| name));
    assert_eq!(names(&board, now), ["02", "03", "00"]);
    for name in names(&board, now) {
        board.volumes.get_mut(&name).unwrap().work = Some((Step::Attach, now));
    }
    assert!(names(&board, now).is_empty());
    assert_eq!(names(&board, now + Duration::from_secs(6)), ["01"]);
}

#[test]
fn a_step_that_has_failed_is_reported_and_tried_again_later() {
    let (mut volume, now) = (volume(""), Instant::now());
    volume.setback = Some(Setback { step: Step::Attach, reason: "why".into(), time: now, damaged_at: None });
    assert_eq!(next_step(&volume, false, now), Some(Step::Report));
    assert_eq!(next_step(&volume, false, now + Duration::from_secs(5)), Some(Step::Attach));
}

#[test]
fn the_threads_restart_only_for_a_failed_volume_that_stays_held_and_not_twice_in_a_row() {
    let later = |seconds| Instant::now() + Duration::from_secs(seconds);
    assert_eq!(
        board(&["mounted", "mounted failed free", "mounted failed held trashed"]).take_reason_to_restart(later(99)),
        None
    );
    let mut board = board(&["mounted failed held"]);
    assert_eq!(
        [10, 70, 140, 4000].map(|time| board.take_reason_to_restart(later(time)).is_some()),
        [false, true, false, true]
    );
}

#[test]
fn records_that_cannot_be_read_delete_nothing() {
    let mut board = board(&["mounted", "mounted"]);
    board.take_listing(Listing::default());
    assert!(board.volumes.values().all(|volume| volume.access(false) == Access::Served));
    let unreadable = |name: &str| {
        (name.to_owned(), Listed { stamp: Stamp::default(), record: Some(Err("bad".into())), file: Some(1) })
    };
    board.take_listing(Listing {
        has_records: true,
        volumes: ["00", "other"].map(unreadable).into(),
        ..Listing::default()
    });
    assert_eq!(Vec::from_iter(board.volumes.values().map(|it| it.access(false))), [Access::Served, Access::Refused]);
    assert!(!board.knows_every_volume());
}

fn ask(board: &Board, cache: &str, line: &str) -> Option<Verdict> {
    Upcall::of(cache, line)
        .question()
        .map(|question| verdict(&question, board, &source(&["--allow=10.9.0.0/24"]).unwrap()))
}

fn handle(volume: &Volume) -> String {
    format!("tenants 7 \\x0c00000000000000{}", volume.record.private.as_ref().unwrap().uuid.digits())
}

fn folder(volume: &Volume) -> String {
    format!("tenants {EXPORT_ROOT}/{}", volume.record.mounted_name())
}

#[test]
fn only_a_served_volumes_whole_uuid_or_name_is_granted() {
    let mut board = board(&["mounted", "", "mounted trashed"]);
    let lines =
        |index: &str| [("nfsd.fh", handle(&board.volumes[index])), ("nfsd.export", folder(&board.volumes[index]))];
    let (served, waiting, deleted) = (lines("00"), lines("01"), lines("02"));
    let refused = Some(Verdict::Answer(Answer::Refused));
    for (cache, line) in &served {
        assert!(matches!(ask(&board, cache, line), Some(Verdict::Answer(Answer::Folder(_) | Answer::Export { .. }))));
        for wrong in
            [&line[..line.len() - 1], &format!("{line}/a"), &line.replace("tenants", "*"), &line.replace(" 7 ", " 6 ")]
        {
            assert!(wrong == line || ask(&board, cache, wrong) == refused, "{wrong}");
        }
    }
    assert!(waiting.iter().all(|(cache, line)| ask(&board, cache, line) == Some(Verdict::Later(Some("01".into())))));
    assert!(deleted.iter().all(|(cache, line)| ask(&board, cache, line) == refused));
    assert_eq!(ask(&board, "auth.unix.ip", "nfsd 10.9.1.2"), refused);
    assert_eq!(ask(&board, "nfsd.export", "tenants /run/nfsprep-serve/volumes/00"), refused);

    let Some(Verdict::Answer(Answer::Export { options, .. })) =
        ask(&board, "nfsd.export", &format!("tenants {EXPORT_ROOT}"))
    else {
        panic!("the root is not exported")
    };
    assert!(options.flags & flags::ALL_SQUASH != 0 && options.anonymous.0 != 0);

    board.unreadable.insert("another".into(), String::new());
    assert_eq!(ask(&board, "nfsd.fh", &handle(&volume(""))), Some(Verdict::Later(None)));
    board.refuses_waiting_clients = true;
    assert!(waiting.iter().all(|(cache, line)| ask(&board, cache, line) == refused));
}

proptest! {
    #![proptest_config(crate::fuzz::config())]

    #[test]
    fn no_made_up_handle_leads_to_a_volume(kind in 0..9_u8, bytes in "([0-9a-f]{8}){1,6}") {
        let granted = ask(&board(&["mounted"]), "nfsd.fh", &format!("tenants {kind} \\x{bytes}"));
        if let Some(Verdict::Answer(Answer::Folder(path))) = granted {
            prop_assert_eq!(path.to_str(), Some(EXPORT_ROOT));
        }
    }
}

#[test]
fn settings_that_would_not_hold_are_refused() {
    assert!(source(&[]).unwrap().admits([192, 0, 2, 1].into()));
    let options = source(&["--options=root_squash,anonuid=-2,insecure,secure"]).unwrap().options;
    assert_eq!((options.flags, options.anonymous.0), (flags::ROOT_SQUASH | flags::NO_SUBTREE_CHECK, u32::MAX - 1));
    for (flag, expected) in [
        ("--allow=pi1", "takes no name"),
        ("--options=crossmnt", "cannot have the option crossmnt"),
        ("--options=fsid=1", "cannot have the option"),
        ("--shares=/a", "takes no other export"),
    ] {
        assert!(source(&[flag]).unwrap_err().to_string().contains(expected), "{flag}");
    }
}
