//! Kernel modules: whether one is there, why one cannot be loaded, and loading it.

pub mod config;
mod in_process;
mod index;
mod modprobe;

use std::path::Path;

use anyhow::Result;

use self::config::Config;
use self::index::Index;
use crate::exit::NotReady;
use crate::host::{Host, sysctl};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Loaded,
    BuiltIn,
    Absent,
}

pub fn presence(name: &str) -> Result<Presence> {
    let in_sysfs = Path::new("/sys/module").join(name);
    Ok(if in_sysfs.join("initstate").exists() {
        Presence::Loaded
    } else if in_sysfs.exists() || index::is_built_in(name)? {
        Presence::BuiltIn
    } else {
        Presence::Absent
    })
}

/// Says why these absent modules cannot be loaded, if that can be known without trying.
pub fn ensure_loadable(names: &[&str]) -> Result<()> {
    let all = names.join(", ");
    if sysctl::read_number("kernel.modules_disabled")? == Some(1) {
        return Err(NotReady::because(format!(
            "cannot load {all}: loading modules is switched off until reboot (kernel.modules_disabled is 1). \
             List them in /etc/modules-load.d, so that they load before that is set, and reboot."
        )));
    }
    let (index, config, modprobe) = (Index::read(&all)?, Config::read()?, modprobe::find()?);
    for name in names {
        for module in index.files_to_load(name)?.iter().map(|file| index::module_name(file)) {
            if let Some(rule) = config.block_on(&module, modprobe.is_some())
                && presence(&module)? == Presence::Absent
            {
                return Err(NotReady::because(format!(
                    "cannot load {name}: {module} is blocked by {rule}. Remove that rule, then run nfsprep again."
                )));
            }
        }
    }
    modprobe.map_or(Ok(()), |program| modprobe::ensure_never_killed(&program))
}

/// The host's own modprobe is preferred: it knows that host's compression, signing and `modprobe.d`.
pub fn load(host: &Host, name: &str) -> Result<()> {
    // It may have come in as another module's dependency.
    if Path::new("/sys/module").join(name).exists() {
        return Ok(());
    }
    if let Some(program) = modprobe::find()? {
        return modprobe::run(host, &program, name);
    }
    let config = Config::read()?;
    for file in Index::read(name)?.files_to_load(name)? {
        let module = index::module_name(&file);
        if presence(&module)? == Presence::Absent {
            in_process::load(&file, &config.options(&module))
                .map_err(|error| explain_refusal(name, &format!("{error:#}")))?;
        }
    }
    Ok(())
}

/// `said` is modprobe's output or the system call's error, which share the kernel's wording.
fn explain_refusal(name: &str, said: &str) -> anyhow::Error {
    let has = |words: &[&str]| words.iter().any(|word| said.contains(word));
    if has(&["Exec format error", "Unknown symbol", "invalid module format"]) {
        return NotReady::until_reboot(format!(
            "cannot load {name}: a reboot is due, since the modules on disk are not those of the running kernel ({said}). \
             Reboot, then run nfsprep again."
        ));
    }
    let cure = if has(&["Key was rejected", "Required key not available"]) {
        "The kernel takes only signed modules: reinstall its modules package."
    } else {
        "`dmesg` on the host may say why."
    };
    anyhow::anyhow!("cannot load {name}: {said}. {cure}")
}
