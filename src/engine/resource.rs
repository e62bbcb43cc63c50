//! A thing on the node that has a value, which nfsprep can set and set back. Each kind brings its own rules.

use std::rc::Rc;

use anyhow::Result;

use super::action::Action;
use super::stored::{Shared, Stored};
use crate::host::Host;
use crate::problem::Problem;

/// Values are text, as journals store them. Only the engine calls [`Resource::write`].
pub trait Resource: Stored {
    /// What a report calls it.
    fn item(&self) -> String;
    fn read(&self, host: &Host) -> Result<String>;
    fn write(&self, host: &Host, value: &str) -> Result<()>;
    /// Whether nfsprep could have recorded that value. A journal with any other is damaged.
    fn is_valid(&self, value: &str) -> bool;
    /// Whether it lies where nfsprep makes changes. A journal that names anything else is damaged.
    fn is_within_bounds(&self) -> bool;
    /// Whether a reboot forgets the value.
    fn is_volatile(&self) -> bool;

    /// Whether two values mean the same.
    fn same(&self, one: &str, other: &str) -> bool {
        one == other
    }

    /// Whether the report says that the change ends at reboot, with `--persist` or without.
    fn ends_at_reboot(&self, _persist: bool) -> bool {
        self.is_volatile()
    }

    /// nfsprep's value in a later boot than that of `change`, if something else that is `recorded` brought it there.
    fn carried_over(&self, _: &Host, _change: &Transition, _recorded: &[AnyResource]) -> Result<Option<String>> {
        Ok(None)
    }

    /// Whether what is `recorded` shows that its first state is known, so that a change to it now only repairs drift.
    fn is_drift(&self, _recorded: &[AnyResource]) -> bool {
        false
    }

    /// The value that `revert` sets.
    fn original(&self, _: &Host, before: &str) -> Result<String> {
        Ok(before.to_owned())
    }

    /// What stands in the way of setting it back.
    fn obstacle(&self, _: &Host, _: &Progress) -> Result<Option<Obstacle>> {
        Ok(None)
    }

    /// `revert` works backwards, then puts that in force, and then sets these back, in the order of their changes.
    fn goes_back_last(&self) -> bool {
        false
    }

    /// What `revert` must do before the old value counts. An action that several resources ask for is done once.
    fn put_in_force(&self) -> Option<Action> {
        None
    }

    /// What `revert` owes beyond the old value. `begun` says that an earlier one set out to do it, and was cut short.
    fn follow_up(&self, _: &Host, _before: &str, _begun: bool) -> Result<Option<FollowUp>> {
        Ok(None)
    }

    /// Removes what a write that was killed left behind.
    fn tidy(&self, _: &Host) -> Result<()> {
        Ok(())
    }

    /// Makes what was written last through a power cut, where [`Resource::write`] does not.
    fn sync(&self, _: &Host) -> Result<()> {
        Ok(())
    }
}

pub type AnyResource = Shared<dyn Resource>;

impl AnyResource {
    pub fn new(resource: impl Resource + 'static) -> Self {
        Self(Rc::new(resource))
    }

    /// The value on one line.
    pub(super) fn show(&self, value: &str) -> String {
        value.lines().filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join("; ").escape_debug().to_string()
    }
}

/// A resource with two values: the line of a dry run, the entry in the journal and the undo.
#[derive(Clone, Debug)]
pub struct Transition {
    pub resource: AnyResource,
    pub before: String,
    pub after: String,
}

impl Transition {
    pub fn new(resource: impl Resource + 'static, before: &str, after: &str) -> Self {
        Self { resource: AnyResource::new(resource), before: before.to_owned(), after: after.to_owned() }
    }
}

pub struct FollowUp {
    /// Done once the old values are back.
    pub action: Action,
    /// Undone last, as if nfsprep had made it, if `is_due` then says so. A dry run takes it as due.
    pub then_undo: Transition,
    pub is_due: fn(&Host, &AnyResource) -> Result<bool>,
}

pub enum Obstacle {
    /// With the reason. The entry leaves the journal.
    ForGood(String),
    /// The entry stays in the journal. The cure has no full stop: "run `revert` again" follows it.
    ForNow(Problem),
}

/// What a `revert` has done so far or, in a dry run, would have.
#[derive(Default)]
pub struct Progress(pub(super) Vec<(AnyResource, Outcome)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Undone,
    Left,
    /// To be tried again by the next `revert`.
    Postponed,
}

impl Progress {
    /// `None` for what the journal does not hold, or `revert` has not yet come to.
    pub fn of_item(&self, item: &str) -> Option<Outcome> {
        self.0.iter().find(|(known, _)| known.item() == item).map(|(_, outcome)| *outcome)
    }
}
