//! Reaching systemd: through the system bus or, where no D-Bus daemon runs, through its private socket.

use std::fmt;
use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::Serialize;
use tokio::net::UnixStream;
use zbus::connection::Builder;
use zbus::wire::DynamicType;
use zbus::{Connection, Message};

use super::Systemd;

const SYSTEM_BUS: &str = "/run/dbus/system_bus_socket";
const PRIVATE_SOCKET: &str = "/run/systemd/private";
pub(super) const SERVICE: &str = "org.freedesktop.systemd1";
pub(super) const MANAGER_PATH: &str = "/org/freedesktop/systemd1";
pub(super) const MANAGER: &str = "org.freedesktop.systemd1.Manager";

/// zbus waits for ever unless told otherwise. A call gets longer than a connection, since it may queue behind a reload.
pub(super) const CONNECT_PATIENCE: Duration = Duration::from_secs(15);
const CALL_PATIENCE: Duration = Duration::from_secs(90);

const CURE: &str = "Look at `systemctl status dbus` and `journalctl -u dbus` on the host.";

impl Systemd<'_> {
    pub(super) fn call(&self, method: &str, arguments: &(impl Serialize + DynamicType)) -> Result<Message> {
        self.call_on(MANAGER_PATH, MANAGER, method, arguments)
    }

    /// For a call that changes nothing. A pass begins with one, on a connection whose bus may have restarted since the last.
    pub(super) fn ask(&self, method: &str, arguments: &(impl Serialize + DynamicType)) -> Result<Message> {
        let was_connected = self.host.bus.borrow().is_some();
        match self.call(method, arguments) {
            Err(error) if was_connected && error.is::<Broken>() => self.call(method, arguments),
            reply => reply,
        }
    }

    pub(super) fn call_on(
        &self,
        path: &str,
        interface: &str,
        method: &str,
        arguments: &(impl Serialize + DynamicType),
    ) -> Result<Message> {
        let connection = self.connection()?;
        let call = connection.call_method(Some(SERVICE), path, Some(interface), method, arguments);
        let reply = self.within(CALL_PATIENCE, call).and_then(|reply| reply.map_err(explain));
        // The next call connects afresh, in case the bus or systemd was restarted.
        reply
            .inspect_err(|_| drop(self.host.bus.take()))
            .with_context(|| format!("calling systemd's {method} over D-Bus"))
    }

    pub(super) fn connection(&self) -> Result<Connection> {
        if let Some(connection) = self.host.bus.borrow().as_ref() {
            return Ok(connection.clone());
        }
        let connection =
            self.within(CONNECT_PATIENCE, connect()).flatten().context("cannot reach systemd over D-Bus")?;
        self.host.bus.replace(Some(connection.clone()));
        Ok(connection)
    }

    pub(super) fn within<T>(&self, patience: Duration, work: impl Future<Output = T>) -> Result<T> {
        let patience = patience.min(self.host.time_left());
        let answer = self.host.block_on(async { tokio::time::timeout(patience, work).await })?;
        answer.map_err(|_| anyhow!("no answer within {:.0} s. {CURE}", patience.as_secs_f32()))
    }
}

async fn connect() -> Result<Connection> {
    let builder = match UnixStream::connect(SYSTEM_BUS).await {
        Ok(stream) => Builder::unix_stream(stream.into_std()?),
        // Only a bus that is absent is passed over. One that hangs or says no is a fault to report.
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
            let stream = super::private_socket::connect(PRIVATE_SOCKET)
                .await
                .map_err(|private| anyhow!("{SYSTEM_BUS}: {error}; {PRIVATE_SOCKET}: {private}. {CURE}"))?;
            Builder::unix_stream(stream.into_std()?).p2p()
        }
        Err(error) => return Err(anyhow!("{SYSTEM_BUS}: {error}. {CURE}")),
    };
    builder.build().await.map_err(explain)
}

fn explain(error: zbus::Error) -> anyhow::Error {
    match &error {
        zbus::Error::FDO(reply) if matches!(**reply, zbus::fdo::Error::AccessDenied(_)) => anyhow!(
            "access was denied. Look for a rule in /etc/dbus-1/system.d, AppArmor or SELinux that keeps root from \
             systemd ({error})."
        ),
        // systemd's own answer. A standard error is the bus's, such as a systemd that is not on it.
        zbus::Error::MethodError(..) => anyhow!("{error}"),
        zbus::Error::InputOutput(_) => Broken(error).into(),
        _ => anyhow!("{error}. {CURE}"),
    }
}

/// The socket failed, as it does once the other end has gone.
#[derive(Debug)]
struct Broken(zbus::Error);

impl fmt::Display for Broken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. {CURE}", self.0)
    }
}

impl std::error::Error for Broken {}
