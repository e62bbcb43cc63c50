//! What the main thread answers: the control socket, `--listen` and systemd. None of it touches a volume.

use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use anyhow::Result;
use sd_notify::NotifyState;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch::Receiver;
use tokio::time::{sleep, timeout};

use super::status::{Phase, Status};
use super::{Request, metrics};
use crate::adapters::serve_socket::{self, Line, Word};
use crate::agent::http::Answers;
use crate::agent::notify;

const FOR_A_CHECK: Duration = Duration::from_secs(10);
const BETWEEN_TRIES: Duration = Duration::from_secs(1);

/// Returns the socket's name.
pub fn answer_root(status: Receiver<Status>, requests: Sender<Request>) -> Result<String> {
    let (listener, name) = serve_socket::listen()?;
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) if stream.peer_cred().is_ok_and(|peer| peer.uid() == 0) => {
                    tokio::spawn(answer(stream, status.clone(), requests.clone()));
                }
                Ok(_) => {}
                Err(_) => sleep(BETWEEN_TRIES).await,
            }
        }
    });
    Ok(name)
}

async fn answer(mut stream: UnixStream, mut status: Receiver<Status>, requests: Sender<Request>) -> Option<()> {
    let obstacles = match Word::of(stream.read_u8().await.ok()?)? {
        Word::IsLive if status.borrow().is_wedged() => status.borrow().obstacles(),
        Word::IsLive => Vec::new(),
        Word::IsReady => {
            let asked = Instant::now();
            requests.send(Request::Check).ok();
            let checked = status.wait_for(|status| status.phase != Phase::Serving || status.checked >= asked);
            let obstacles = timeout(FOR_A_CHECK, checked).await.ok().and_then(|status| Some(status.ok()?.obstacles()));
            obstacles.unwrap_or_else(|| vec!["the check does not end".to_owned()])
        }
        Word::HandOver => return requests.send(Request::HandOver(Line::over(stream.into_std().ok()?)?)).ok(),
        Word::Yielded | Word::Serving => return None,
    };
    stream.write_all(serve_socket::encode_answer(&obstacles).as_bytes()).await.ok()
}

impl Answers for Receiver<Status> {
    fn stuck(&self) -> Option<String> {
        self.borrow().is_wedged().then(|| "the supervisor".to_owned())
    }

    fn not_ready(&self) -> Option<String> {
        self.borrow().summary().map(str::to_owned)
    }

    fn metrics(&self) -> Result<String, std::fmt::Error> {
        metrics::render(&self.borrow())
    }
}

/// The unit has started once the server has, so that what is ordered after it can mount.
pub async fn tell_systemd(mut status: Receiver<Status>) {
    let watched = status.clone();
    notify::feed_the_watchdog(move || !watched.borrow().is_wedged());
    let mut told = String::new();
    while status.changed().await.is_ok() {
        let (phase, obstacles) = { (status.borrow().phase, status.borrow().obstacles()) };
        let line = if obstacles.is_empty() { "Serving".to_owned() } else { notify::not_ready(&obstacles) };
        if line != told {
            let ready = (phase == Phase::Serving).then_some(NotifyState::Ready);
            notify::send(&Vec::from_iter([NotifyState::Status(&line)].into_iter().chain(ready)));
            told = line;
        }
    }
}
