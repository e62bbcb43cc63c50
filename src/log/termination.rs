//! A pod's termination log, which `kubectl describe pod` shows.

use std::fs::OpenOptions;
use std::io::Write;

const TERMINATION_LOG: &str = "/dev/termination-log";
/// The kubelet keeps only the end of a longer message, and the cause comes first.
const TERMINATION_LIMIT: usize = 4096;

/// The kubelet makes this file, so there is none outside a pod.
pub fn write(message: &str) {
    let message = crate::secret::hide_names(message);
    let message = &message[..message.floor_char_boundary(TERMINATION_LIMIT)];
    OpenOptions::new()
        .write(true)
        .truncate(true)
        .open(TERMINATION_LOG)
        .and_then(|mut log| log.write_all(message.as_bytes()))
        .ok();
}
