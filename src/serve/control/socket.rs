//! The control socket, on which the main thread answers `health`, the other commands, and a successor.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use procfs::FromRead;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::oneshot;
use tokio::sync::watch::Receiver;
use tokio::time::{sleep, timeout};

use super::inbox::{Command, Request};
use super::status::Status;
use crate::adapters::serve_socket::{self, ControlConnection, Message};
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
        question @ (Message::IsReady | Message::ServesAny) => {
            let of = if question == Message::IsReady { Status::obstacles } else { Status::obstacles_to_every_export };
            let obstacles = status_after_check(&mut status, &requests).await.as_ref().map(of);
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
        Message::Yielded | Message::StepDone | Message::Serving => return None,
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
        |process: &str, kind| std::fs::metadata(format!("/proc/{process}/ns/{kind}")).map(|file| file.ino());
    let shares = |kind| match namespace("self", kind) {
        Ok(own) => namespace(&pid.to_string(), kind).is_ok_and(|peers| peers == own),
        // A kernel that was built without this kind of namespace has no such file.
        Err(error) => error.kind() == ErrorKind::NotFound,
    };
    let status = procfs::process::Status::from_file(format!("/proc/{pid}/status"));
    shares("mnt")
        && shares("user")
        && status.is_ok_and(|status| status.capeff & caps::Capability::CAP_SYS_ADMIN.bitmask() != 0)
}
