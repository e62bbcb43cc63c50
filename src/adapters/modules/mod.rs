//! Kernel modules: whether one is there, why one cannot be loaded, and loading it.

pub mod config;
mod in_process;
mod index;
mod modprobe;
mod refusal;

use std::path::Path;

use anyhow::{Result, bail};

use self::config::Config;
use self::index::Index;
use crate::host::{Host, files, sysctl};
use crate::problem::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Loaded,
    BuiltIn,
    Absent,
}

pub fn presence(host: &Host, name: &str) -> Result<Presence> {
    let in_sysfs = Path::new("/sys/module").join(name);
    Ok(if files::exists(host, in_sysfs.join("initstate"))? {
        Presence::Loaded
    } else if files::exists(host, in_sysfs)? || index::is_built_in(host, name)? {
        Presence::BuiltIn
    } else {
        Presence::Absent
    })
}

/// Says why these absent modules cannot be loaded, if that can be known without trying.
pub fn ensure_loadable(host: &Host, names: &[&str]) -> Result<()> {
    let all = names.join(", ");
    if sysctl::read_number(host, "kernel.modules_disabled")? == Some(1) {
        bail!(Problem::not_ready(
            format!("cannot load {all}: loading modules is switched off until reboot (kernel.modules_disabled is 1)"),
            "List them in /etc/modules-load.d, so that they load before that is set, and reboot.",
        ));
    }
    let (index, config, modprobe) = (Index::read(host, &all)?, Config::read(host)?, modprobe::find(host)?);
    for name in names {
        for module in index.files_to_load(name)?.iter().map(|file| index::module_name(file)) {
            if let Some(rule) = config.block_on(&module, modprobe.is_some())
                && presence(host, &module)? == Presence::Absent
            {
                let cause = format!("cannot load {name}: {module} is blocked by {rule}");
                bail!(Problem::not_ready(cause, "Remove that rule, then run nfsprep again."));
            }
        }
    }
    modprobe.map_or(Ok(()), |program| modprobe::ensure_never_killed(host, &program))
}

/// The host's own modprobe is preferred: it knows that host's compression, signing and `modprobe.d`.
pub fn load(host: &Host, name: &str) -> Result<()> {
    // It may have come in as another module's dependency.
    if files::exists(host, Path::new("/sys/module").join(name))? {
        return Ok(());
    }
    if let Some(program) = modprobe::find(host)? {
        return modprobe::run(host, &program, name);
    }
    let config = Config::read(host)?;
    for file in Index::read(host, name)?.files_to_load(name)? {
        let module = index::module_name(&file);
        if presence(host, &module)? == Presence::Absent {
            in_process::load(host, &file, &config.options(&module))
                .map_err(|error| refusal::explain(name, &format!("{error:#}")))?;
        }
    }
    Ok(())
}
