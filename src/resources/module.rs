//! A kernel module. nfsprep loads one, and never unloads it.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::adapters::modules::{self, Presence};
use crate::engine::{Action, Kind, Permanent, Plan, Step};
use crate::host::Host;
use crate::report::Item;
use crate::settings::Settings;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Module {
    name: String,
}

impl Kind for Module {
    const NAME: &'static str = "module";
}

impl Permanent for Module {
    fn listing(&self, host: &Host) -> Result<Option<Item>> {
        let why = "unloading a module can hang what uses it";
        let is_loaded = modules::presence(host, &self.name)? == Presence::Loaded;
        Ok(is_loaded.then(|| Item::left(format!("module {}", self.name), "loaded".to_owned(), why)))
    }

    fn ends_at_reboot(&self, persist: bool) -> bool {
        !persist
    }
}

/// None is loaded unless all can be. Built in counts.
pub fn loaded(names: &'static [&'static str]) -> impl Step {
    move |host: &Host, _: &Settings, plan: &mut Plan| {
        let mut absent = Vec::new();
        for &name in names {
            let item = format!("module {name}");
            match modules::presence(host, name)? {
                Presence::Loaded => plan.ok(item, "loaded"),
                Presence::BuiltIn => plan.ok(item, "built in"),
                Presence::Absent => {
                    let load = Action::new(item, "not loaded", "loaded", move |host| modules::load(host, name));
                    plan.act(load.leaving(Module { name: name.to_owned() }));
                    absent.push(name);
                }
            }
        }
        if absent.is_empty() { Ok(()) } else { modules::ensure_loadable(host, &absent) }
    }
}
