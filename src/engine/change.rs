//! A change is data: the line of a dry run, the entry in the journal and the order to the engine.

use anyhow::Result;

use super::journal::Kept;
use super::setting::Setting;
use crate::host::Host;
use crate::report::{Item, ItemStatus};

pub enum Change {
    /// Can be undone by setting `before` again.
    Set { setting: Setting, before: String, after: String },
    /// Cannot be undone.
    Do(Action),
}

/// A one-way action: a load, an install, a stop of orphans. Only the engine calls `perform`.
pub struct Action {
    pub item: String,
    pub before: String,
    pub after: String,
    /// What it leaves on the node, for `revert` to list.
    pub leaves: Option<Kept>,
    perform: Box<Perform>,
}

type Perform = dyn Fn(&Host) -> Result<()>;

impl Action {
    pub fn new(
        item: impl Into<String>,
        before: &str,
        after: &str,
        perform: impl Fn(&Host) -> Result<()> + 'static,
    ) -> Self {
        Self {
            item: item.into(),
            before: before.to_owned(),
            after: after.to_owned(),
            leaves: None,
            perform: Box::new(perform),
        }
    }

    pub fn leaving(self, kept: Kept) -> Self {
        Self { leaves: Some(kept), ..self }
    }

    pub fn reload_systemd() -> Self {
        Self::new("systemd's view of unit files", "stale", "reloaded", |host| super::setting::systemd(host)?.reload())
    }
}

impl Change {
    pub fn item(&self) -> String {
        match self {
            Self::Set { setting, .. } => setting.item(),
            Self::Do(action) => action.item.clone(),
        }
    }

    pub fn before_and_after(&self) -> (String, String) {
        match self {
            Self::Set { setting, before, after } => (setting.show(before), setting.show(after)),
            Self::Do(action) => (action.before.clone(), action.after.clone()),
        }
    }

    /// Its line in a report.
    pub fn to_item(&self, status: ItemStatus, persist: bool) -> Item {
        let (before, after) = self.before_and_after();
        Item { ends_at_reboot: self.ends_at_reboot(persist), ..Item::new(status, &self.item(), Some(&before), &after) }
    }

    /// `persist` brings back all that a reboot resets, but for the mount and, without a host server, the versions.
    fn ends_at_reboot(&self, persist: bool) -> bool {
        match self {
            Self::Set { setting: Setting::NfsdMount | Setting::NfsdVersions, .. } => true,
            Self::Set { setting: Setting::Sysctl { .. }, .. }
            | Self::Do(Action { leaves: Some(Kept::Module { .. }), .. }) => !persist,
            _ => false,
        }
    }

    pub(super) fn perform(&self, host: &Host) -> Result<()> {
        match self {
            Self::Set { setting, after, .. } => setting.write(host, after),
            Self::Do(action) => (action.perform)(host),
        }?;
        crate::crash::point();
        Ok(())
    }
}
