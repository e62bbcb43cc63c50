//! The main thread's interfaces: the control socket, HTTP on `--listen`, and systemd notifications. None touches a
//! disk.
//!
//! Never borrow the status twice at once. The second borrow would wait for a writer that waits for the first.

use std::os::unix::fs::MetadataExt;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use procfs::FromRead;
use sd_notify::NotifyState;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::oneshot;
use tokio::sync::watch::Receiver;
use tokio::time::{sleep, timeout};

use super::inbox::{Command, Request};
use super::metrics;
use super::status::Status;
use crate::adapters::http::Answers;
use crate::adapters::serve_socket::{self, ControlConnection, Message};
use crate::adapters::systemd::notify;
use crate::problem::Problem;
use crate::serve::lifecycle::State;

const CHECK_TIMEOUT: Duration = Duration::from_secs(10);
/// A peer that sends nothing, or does not read, must not hold a file descriptor for ever.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(15);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_ARGUMENT_BYTES: u64 = 4096;

/// Returns the socket's name.
pub fn start(status: Receiver<Status>, requests: Sender<Request>) -> Result<String> {
    let (listener, name) = serve_socket::listen()?;
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) if stream.peer_cred().is_ok_and(|peer| peer.uid() == 0) => {
                    tokio::spawn(timeout(CONNECTION_TIMEOUT, answer(stream, status.clone(), requests.clone())));
                }
                Ok(_) => {}
                Err(_) => sleep(ACCEPT_RETRY_DELAY).await,
            }
        }
    });
    Ok(name)
}

async fn answer(mut stream: UnixStream, mut status: Receiver<Status>, requests: Sender<Request>) -> Option<()> {
    let answer = match Message::of(stream.read_u8().await.ok()?)? {
        Message::IsLive => {
            let status = status.borrow();
            serve_socket::encode_answer(&if status.is_stuck() { status.obstacles() } else { Vec::new() })
        }
        Message::IsReady => {
            let obstacles = status_after_check(&mut status, &requests).await.map(|status| status.obstacles());
            serve_socket::encode_answer(&obstacles.unwrap_or_else(|| vec!["the check does not end".to_owned()]))
        }
        Message::Describe => {
            let (sender, description) = oneshot::channel();
            // While the server's thread is starting, it would not reply for a while, so the default description is
            // sent.
            let is_owner = matches!(status.borrow().state, State::Serving | State::Recovering);
            is_owner.then(|| requests.send(Request::Describe(sender)));
            serde_json::to_string(&description.await.unwrap_or_default()).ok()?
        }
        Message::Forget => {
            encode_result(run_command(&mut stream, &requests, |path| Ok(Command::Forget(path.into()))).await)
        }
        Message::DropLocks => {
            encode_result(run_command(&mut stream, &requests, |address| Ok(Command::DropLocks(address.parse()?))).await)
        }
        Message::HandOver => {
            return requests.send(Request::HandOver(ControlConnection::over(stream.into_std().ok()?)?)).ok();
        }
        Message::Yielded | Message::Serving => return None,
    };
    stream.write_all(answer.as_bytes()).await.ok()
}

fn encode_result(done: Result<()>) -> String {
    serve_socket::encode_answer(&Vec::from_iter(done.err().map(|error| format!("{error:#}"))))
}

async fn status_after_check(status: &mut Receiver<Status>, requests: &Sender<Request>) -> Option<Status> {
    let asked = Instant::now();
    requests.send(Request::Check).ok();
    let checked = status.wait_for(|status| status.state != State::Serving || status.checked >= asked);
    Some(timeout(CHECK_TIMEOUT, checked).await.ok()?.ok()?.clone())
}

async fn run_command(
    stream: &mut UnixStream,
    requests: &Sender<Request>,
    command: impl Fn(&str) -> Result<Command>,
) -> Result<()> {
    let mut argument = String::new();
    BufReader::new((&mut *stream).take(MAX_ARGUMENT_BYTES)).read_line(&mut argument).await?;
    ensure!(
        stream.peer_cred()?.pid().is_some_and(is_local_admin),
        Problem::new(
            "serve takes commands only from its own container or bare host, with CAP_SYS_ADMIN",
            "Run it there, as root."
        )
    );
    let (sender, done) = oneshot::channel();
    requests.send(Request::Command(command(argument.trim_end_matches('\n'))?, sender)).ok();
    done.await.context("this serve does not run the server")?
}

/// Root in any container that shares the network namespace can connect. So a command's sender must also share this
/// mount namespace and user namespace, and have `CAP_SYS_ADMIN`.
fn is_local_admin(pid: i32) -> bool {
    let namespace =
        |process: &str, kind| std::fs::metadata(format!("/proc/{process}/ns/{kind}")).ok().map(|file| file.ino());
    let shares = |kind| namespace(&pid.to_string(), kind) == namespace("self", kind);
    let status = procfs::process::Status::from_file(format!("/proc/{pid}/status"));
    shares("mnt")
        && shares("user")
        && status.is_ok_and(|status| status.capeff & caps::Capability::CAP_SYS_ADMIN.bitmask() != 0)
}

impl Answers for Receiver<Status> {
    fn stuck(&self) -> Option<String> {
        self.borrow().is_stuck().then(|| "the supervisor".to_owned())
    }

    fn not_ready(&self) -> Option<String> {
        self.borrow().summary().map(str::to_owned)
    }

    fn metrics(&self) -> Result<String, std::fmt::Error> {
        metrics::render(&self.borrow())
    }
}

/// Sends systemd the status, and `READY=1` only once the server serves, so that units ordered after it can mount.
pub async fn tell_systemd(mut status: Receiver<Status>) {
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
    use tokio::sync::watch;

    use super::*;
    use crate::serve::sys::wait;

    #[test]
    fn telling_systemd_never_locks_out_the_servers_thread() {
        let (sender, receiver) = watch::channel(Status::new());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        std::thread::spawn(move || runtime.block_on(tell_systemd(receiver)));
        let publish = move || (0..1_000_000).for_each(|_| sender.send_modify(|_| {}));
        wait::run_on_a_thread(publish).unwrap().recv_timeout(Duration::from_secs(120)).unwrap();
    }
}
