//! `tune-inotify`: raises the two inotify limits to their floors, and never lowers one, now or at boot.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::recipe::Recipe;
use crate::adapters::inotify::{INSTANCES, WATCHES};
use crate::doctor::examinations;
use crate::engine::{Job, Plan};
use crate::host::{self, Host, files};
use crate::resources::{drop_in, sysctl};
use crate::settings::Settings;

pub static JOB: Recipe = Recipe {
    name: "tune-inotify",
    about: "Raise the inotify limits",
    build: |job, asked| {
        let [instances, watches] = floors(asked.settings).map(|(name, floor)| sysctl::at_least(name, floor));
        Job { checks: Some(examinations::INOTIFY), ..job }.step(instances).step(watches).step(persist)
    },
};

const DROP_IN: &str = "/etc/sysctl.d/90-nfsprep.conf";

fn floors(settings: &Settings) -> [(&'static str, u64); 2] {
    [(INSTANCES, settings.inotify_instances.into()), (WATCHES, settings.inotify_watches.into())]
}

fn persist(host: &Host, settings: &Settings, plan: &mut Plan) -> Result<()> {
    if !settings.persist {
        return Ok(());
    }
    let mut body = String::new();
    for (name, floor) in floors(settings) {
        let assignments = host::sysctl::at_boot(host, name)?;
        let value = value_for_boot(floor, host::sysctl::require_number(host, name)?, &assignments);
        body += &format!("{name} = {value}\n");
        if let Some((file, lower)) =
            assignments.last().filter(|(file, other)| is_applied_after_ours(file) && *other < value)
        {
            drop_in::warn_of_override(plan, file, &format!("sets {name} to {lower}"), DROP_IN);
        }
    }
    drop_in::want(host, plan, DROP_IN, &body)
}

/// Our line stays while it is as high as the floor and every other file. A new one also covers the live value,
/// since the kernel's own default grows with the node's memory.
fn value_for_boot(floor: u64, live: u64, assignments: &[(PathBuf, u64)]) -> u64 {
    let least = assignments.iter().map(|(_, value)| *value).fold(floor, u64::max);
    let is_covered = assignments.iter().any(|(file, value)| file == Path::new(DROP_IN) && *value == least);
    if is_covered { least } else { least.max(live) }
}

fn is_applied_after_ours(file: &Path) -> bool {
    files::name_of(file) > files::name_of(Path::new(DROP_IN))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_drop_in_never_lowers_a_limit() {
        let other = "/etc/sysctl.d/10-big.conf";
        for (case, live, assignments, expected) in [
            ("a plain host", 128, &[][..], 512),
            ("a high kernel default", 900, &[], 900),
            ("another file, not yet applied", 128, &[(other, 8192)], 8192),
            ("ours is enough, whatever was set by hand since", 9000, &[(other, 256), (DROP_IN, 900)], 900),
            ("another file has since outgrown ours", 900, &[(other, 8192), (DROP_IN, 900)], 8192),
            ("ours is under a new floor", 600, &[(DROP_IN, 300)], 600),
        ] {
            let assignments: Vec<_> = assignments.iter().map(|&(file, value)| (PathBuf::from(file), value)).collect();
            assert_eq!(value_for_boot(512, live, &assignments), expected, "{case}");
        }
    }
}
