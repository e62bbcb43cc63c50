//! The places where the crash tests kill nfsprep. Without the `crash-points` feature they are no-ops.

/// Kills the process at the point whose number is in `NFSPREP_CRASH_AT`, counting from 1.
#[cfg(feature = "crash-points")]
pub fn point() {
    use std::sync::atomic::{AtomicU32, Ordering};

    static PASSED: AtomicU32 = AtomicU32::new(0);
    let number = PASSED.fetch_add(1, Ordering::Relaxed) + 1;
    if std::env::var("NFSPREP_CRASH_AT").is_ok_and(|wanted| wanted == number.to_string()) {
        nix::sys::signal::raise(nix::sys::signal::SIGKILL).expect("a process may kill itself");
    }
}

#[cfg(not(feature = "crash-points"))]
pub fn point() {}

/// Kills `serve` and its disk worker at the point whose number is in the variable `NFSPREP_CRASH_IN_THE_WORKER_AT` of
/// `serve`. The worker itself has no environment.
#[cfg(feature = "crash-points")]
pub fn point_in_the_disk_worker() {
    use std::sync::atomic::{AtomicU32, Ordering};

    use nix::sys::signal::{SIGKILL, kill, raise};

    static PASSED: AtomicU32 = AtomicU32::new(0);
    let (number, serve) = (PASSED.fetch_add(1, Ordering::Relaxed) + 1, nix::unistd::getppid());
    let (variables, wanted) =
        (std::fs::read(format!("/proc/{serve}/environ")), format!("NFSPREP_CRASH_IN_THE_WORKER_AT={number}"));
    if variables.is_ok_and(|all| all.split(|byte| *byte == 0).any(|variable| variable == wanted.as_bytes())) {
        kill(serve, SIGKILL).and_then(|()| raise(SIGKILL)).expect("root may kill any process");
    }
}

#[cfg(not(feature = "crash-points"))]
pub fn point_in_the_disk_worker() {}
