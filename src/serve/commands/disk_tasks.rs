//! Every task that the disk worker can run.

use crate::serve::exports::{HasFailed, LookBeneath, Mount, TouchParents, Unmount, tasks as exports};
use crate::serve::recovery::moves::tasks as moves;
use crate::serve::state::tasks as state;
use crate::serve::sys::disk_worker::{Handler, handler};
use crate::serve::volumes::{cloning, tasks as volumes};

pub static HANDLERS: &[Handler] = &[
    handler::<exports::Inspect>(),
    handler::<exports::Probe>(),
    handler::<exports::WriteProbe>(),
    handler::<LookBeneath>(),
    handler::<TouchParents>(),
    handler::<Mount>(),
    handler::<Unmount>(),
    handler::<HasFailed>(),
    handler::<exports::StampFiles>(),
    handler::<exports::ReadFiles>(),
    handler::<moves::ReadLists>(),
    handler::<moves::SaveList>(),
    handler::<state::Locate>(),
    handler::<state::Create>(),
    handler::<state::ReadFiles>(),
    handler::<state::WriteFiles>(),
    handler::<state::Probe>(),
    handler::<state::ProbeNearest>(),
    handler::<volumes::List>(),
    handler::<volumes::Watch>(),
    handler::<volumes::MakeRoom>(),
    handler::<volumes::Probe>(),
    handler::<volumes::Attach>(),
    handler::<volumes::Grow>(),
    handler::<volumes::Pause>(),
    handler::<volumes::Release>(),
    handler::<volumes::WriteReport>(),
    handler::<cloning::Begin>(),
    handler::<cloning::Finish>(),
    handler::<cloning::Seal>(),
];
