//! Why the kernel refused a module.

use crate::problem::Problem;

/// `said` is modprobe's output or the system call's error, which share the kernel's wording.
pub fn explain(name: &str, said: &str) -> Problem {
    let has = |words: &[&str]| words.iter().any(|word| said.contains(word));
    if has(&["Exec format error", "Unknown symbol", "invalid module format"]) {
        let why = "the modules on disk are not those of the running kernel";
        let cause = format!("cannot load {name}: a reboot is due, since {why} ({said})");
        return Problem::until_reboot(cause, "Reboot, then run nfsprep again.");
    }
    let cure = if has(&["Key was rejected", "Required key not available"]) {
        "The kernel takes only signed modules: reinstall its modules package."
    } else {
        "`dmesg` on the host may say why."
    };
    Problem::new(format!("cannot load {name}: {said}"), cure)
}
