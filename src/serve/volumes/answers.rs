//! What the kernel is told. This is the whole of the guard between tenants, and it is pure.

use std::path::Path;

use super::board::{Access, Board, Volume};
use super::places;
use super::source::VolumeSource;
use crate::adapters::nfsd::upcalls::{Answer, ExportName, Options, Question, flags};
use crate::adapters::volumes::Private;
use crate::serve::sys::mount_namespace::EXPORT_ROOT;

/// Every client that is admitted is in this one domain.
const DOMAIN: &str = "tenants";
const NOBODY: u32 = 65_534;

#[derive(PartialEq, Eq)]
#[cfg_attr(test, derive(Debug))]
pub enum Verdict {
    Answer(Answer),
    /// The client waits, for this volume or for one whose record has not been read.
    Later(Option<String>),
}

pub fn verdict(question: &Question, board: &Board, source: &VolumeSource) -> Verdict {
    let refused = Verdict::Answer(Answer::Refused);
    let find = |is_it: &dyn Fn(&Private) -> bool| {
        board.volumes.iter().find_map(|(name, it)| Some((name, it, it.record.private.as_ref().filter(|it| is_it(it))?)))
    };
    let if_served = |name: &String, volume: &Volume, answer| match volume.access(board.is_full) {
        Access::Served => Verdict::Answer(answer),
        Access::Waits if !board.refuses_waiting_clients || volume.is_held_still() => Verdict::Later(Some(name.clone())),
        Access::Waits | Access::Refused => Verdict::Answer(Answer::Refused),
    };
    match question {
        Question::Client(address) if source.admits(*address) => Verdict::Answer(Answer::Domain(DOMAIN)),
        Question::Handle { domain: DOMAIN, export: ExportName::Root } => {
            Verdict::Answer(Answer::Folder(EXPORT_ROOT.into()))
        }
        Question::Handle { domain: DOMAIN, export: ExportName::Uuid(uuid) } => match find(&|it| it.uuid.is(uuid)) {
            Some((name, volume, _)) => if_served(name, volume, Answer::Folder(places::of_the_export(&volume.record))),
            None if board.knows_every_volume() || board.refuses_waiting_clients => refused,
            None => Verdict::Later(None),
        },
        Question::Folder { domain: DOMAIN, path } if path == Path::new(EXPORT_ROOT) => {
            Verdict::Answer(Answer::Export { options: options_of_the_root(source), uuid: None })
        }
        Question::Folder { domain: DOMAIN, path } => {
            let in_the_root = path.strip_prefix(EXPORT_ROOT).ok().and_then(Path::to_str).unwrap_or_default();
            let Some((name, volume, private)) = find(&|it| it.name.is_named(in_the_root)) else { return refused };
            let uuid = Some(private.uuid.digits().to_owned());
            if_served(name, volume, Answer::Export { options: source.options, uuid })
        }
        _ => refused,
    }
}

fn options_of_the_root(source: &VolumeSource) -> Options {
    let closed = flags::READ_ONLY | flags::ROOT_SQUASH | flags::ALL_SQUASH | flags::PSEUDO_ROOT;
    let as_the_volumes = source.options.flags & (flags::ANY_PORT | flags::NO_SUBTREE_CHECK | flags::SECURITY_LABEL);
    Options { flags: closed | flags::HAS_A_NUMBER | as_the_volumes, anonymous: (NOBODY, NOBODY) }
}
