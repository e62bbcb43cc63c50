//! What systemd is told of the server.

use sd_notify::NotifyState;
use tokio::sync::watch::Receiver;

use super::status::Status;
use crate::adapters::systemd::notify;
use crate::serve::lifecycle::State;

/// Sends systemd the status, and `READY=1` only once the server serves, so that units ordered after it can mount.
pub async fn keep_informed(mut status: Receiver<Status>) {
    let watched = status.clone();
    notify::feed_the_watchdog(move || !watched.borrow().is_stuck());
    let mut last_sent = String::new();
    while status.changed().await.is_ok() {
        let (state, obstacles) = {
            let status = status.borrow();
            (status.state, status.obstacles())
        };
        let line = if obstacles.is_empty() { "Serving".to_owned() } else { notify::not_ready(&obstacles) };
        if line != last_sent {
            let ready = (state == State::Serving).then_some(NotifyState::Ready);
            notify::send(&Vec::from_iter([NotifyState::Status(&line)].into_iter().chain(ready)));
            last_sent = line;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::sync::watch;

    use super::*;
    use crate::serve::sys::wait;

    #[test]
    fn telling_systemd_never_locks_out_the_servers_thread() {
        let (sender, receiver) = watch::channel(Status::new());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        std::thread::spawn(move || runtime.block_on(keep_informed(receiver)));
        let publish = move || (0..1_000_000).for_each(|_| sender.send_modify(|_| {}));
        wait::run_on_a_thread(publish).unwrap().recv_timeout(Duration::from_secs(120)).unwrap();
    }
}
