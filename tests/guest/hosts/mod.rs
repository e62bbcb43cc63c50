//! The hosts that people really have: each test breaks one in a way that bug reports describe.

mod kernels;
mod slow;

use xtask::lab::{Guest, quote};

#[track_caller]
fn set_os_release(guest: &Guest, text: &str) {
    guest.sh(&format!("rm -f /etc/os-release; echo {} >/etc/os-release", quote(text))).ok();
}
