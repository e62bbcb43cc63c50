//! `--listen`: `/healthz`, `/readyz` and `/metrics`, answered from the published status. No request reaches the host.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::ready;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use prometheus_client::metrics::counter::Counter;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch::Receiver;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::{metrics, obstacles};
use crate::watch::status::Status;

const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST_BYTES: usize = 8192;
const CONNECTION_DEADLINE: Duration = Duration::from_secs(5);

pub fn start(address: SocketAddr, status: Receiver<Status>, api_failures: Counter) -> Result<()> {
    let listener = std::net::TcpListener::bind(address).with_context(|| {
        format!("cannot listen on {address}. Give --listen an address of this node, with a port that is free")
    })?;
    listener.set_nonblocking(true)?;
    tokio::spawn(accept(TcpListener::from_std(listener)?, status, api_failures));
    Ok(())
}

async fn accept(listener: TcpListener, status: Receiver<Status>, api_failures: Counter) {
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                // The oldest makes room, so that idle connections cannot keep a probe out.
                connections.retain(|connection| !connection.is_finished());
                if connections.len() == MAX_CONNECTIONS
                    && let Some(oldest) = connections.pop_front()
                {
                    oldest.abort();
                }
                connections.push_back(tokio::spawn(serve(stream, status.clone(), api_failures.clone())));
                // In a burst, each connection gets its turn before a later one can push it out.
                tokio::task::yield_now().await;
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn serve(stream: TcpStream, status: Receiver<Status>, api_failures: Counter) {
    let service = service_fn(|request: Request<_>| {
        ready(Ok::<_, Infallible>(answer(request.method(), request.uri().path(), &status.borrow(), &api_failures)))
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    if let Ok(Err(error)) = timeout(CONNECTION_DEADLINE, connection).await {
        tracing::debug!("dropped a request: {error}");
    }
}

fn answer(method: &Method, path: &str, status: &Status, api_failures: &Counter) -> Response<String> {
    if !matches!(*method, Method::GET | Method::HEAD) {
        let mut response = text(StatusCode::METHOD_NOT_ALLOWED, "read-only");
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    match path {
        "/healthz" if status.stuck_jobs().is_empty() => text(StatusCode::OK, "ok"),
        "/healthz" => text(StatusCode::SERVICE_UNAVAILABLE, &format!("stuck: {}", status.stuck_jobs().join(" "))),
        "/readyz" if obstacles(&status.jobs).is_empty() => text(StatusCode::OK, "ok"),
        "/readyz" => {
            // Anybody may ask, so the cause, which can quote a host program, stays in the log.
            let waiting = status.jobs.iter().filter(|job| job.ready != Some(true));
            let names: Vec<_> = waiting.map(|job| job.name).collect();
            text(StatusCode::SERVICE_UNAVAILABLE, &format!("not ready: {}", names.join(" ")))
        }
        "/metrics" => match metrics::render(status, api_failures) {
            Ok(body) => response(StatusCode::OK, metrics::CONTENT_TYPE, body),
            Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
        },
        _ => text(StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics"),
    }
}

fn text(code: StatusCode, line: &str) -> Response<String> {
    response(code, "text/plain; charset=utf-8", format!("{line}\n"))
}

fn response(code: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = code;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::status_of;

    #[test]
    fn ready_means_that_every_job_is_verified() {
        for (ready, code, body) in [
            (Some(true), 200, "ok\n"),
            (Some(false), 503, "not ready: ensure-nfs\n"),
            (None, 503, "not ready: ensure-nfs\n"),
        ] {
            let status = status_of(&[("tune-inotify", Some(true)), ("ensure-nfs", ready)]);
            let response = answer(&Method::GET, "/readyz", &status, &Counter::default());
            assert_eq!((response.status().as_u16(), response.body().as_str()), (code, body));
            assert_eq!(answer(&Method::GET, "/healthz", &status, &Counter::default()).status(), 200);
        }
    }
}
