//! Calls and replies.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use onc_rpc::auth::{AuthFlavor, AuthUnixParams};
use onc_rpc::{AcceptedStatus, CallBody, MessageType, RejectedReply, ReplyBody, RpcMessage};

use super::transport::{LAST_FRAGMENT, Origin, Transport};
use super::xdr::Writer;
use super::{Error, Program, Protocol, Result};

pub(super) const NULL: u32 = 0;

/// Where a service listens, and how long connecting to it, and then each call, may take.
#[derive(Clone, Copy, Debug)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub protocol: Protocol,
    pub timeout: Duration,
}

impl Endpoint {
    pub fn new(address: SocketAddr, protocol: Protocol) -> Self {
        Self { address, protocol, timeout: super::TIMEOUT }
    }

    pub fn connect(self) -> Result<Client> {
        self.open(Origin::Anywhere)
    }

    /// Connects from a port below 1024, as the kernel's client does, if this process may have one.
    pub fn connect_reserved(self) -> Result<Client> {
        self.open(Origin::ReservedPort)
    }

    pub fn connect_from(self, own_address: SocketAddr) -> Result<Client> {
        self.open(Origin::Address(own_address))
    }

    fn open(self, origin: Origin) -> Result<Client> {
        let transport = Transport::connect(self.address, self.protocol, origin, self.timeout)?;
        let credentials = (nix::unistd::geteuid().as_raw(), nix::unistd::getegid().as_raw());
        Ok(Client { transport, endpoint: self, credentials })
    }

    /// Calls the NULL procedure, which every program has. Returns the round-trip time.
    pub fn ping(self, program: Program, version: u32) -> Result<Duration> {
        let mut client = self.connect()?;
        let start = Instant::now();
        client.call(program, version, NULL, &Writer::default())?;
        Ok(start.elapsed())
    }
}

pub struct Client {
    transport: Transport,
    pub(super) endpoint: Endpoint,
    /// The UID and GID that it sends as AUTH_UNIX credentials.
    pub(super) credentials: (u32, u32),
}

impl Client {
    pub fn has_reserved_port(&self) -> bool {
        self.transport.has_reserved_port()
    }

    /// Returns the procedure's results, still in XDR.
    pub(super) fn call(
        &mut self,
        program: Program,
        version: u32,
        procedure: u32,
        arguments: &Writer,
    ) -> Result<Vec<u8>> {
        let id = fastrand::u32(..);
        let record = record(id, self.credentials, program, version, procedure, arguments)?;
        results(id, &self.transport.exchange(&record, Instant::now() + self.endpoint.timeout)?)
    }
}

/// A call as it goes over TCP: four bytes with its length, and then what a datagram would hold.
pub(super) fn record(
    id: u32,
    (user, group): (u32, u32),
    program: Program,
    version: u32,
    procedure: u32,
    arguments: &Writer,
) -> Result<Vec<u8>> {
    let credentials = match procedure {
        NULL => AuthFlavor::AuthNone(None),
        _ => AuthFlavor::AuthUnix(AuthUnixParams::new(0, b"nfsprep".as_slice(), user, group, None)),
    };
    let call = CallBody::new(program.0, version, procedure, credentials, AuthFlavor::AuthNone(None), arguments.bytes());
    Ok(RpcMessage::new(id, MessageType::Call(call)).serialise()?)
}

pub(super) fn results(id: u32, reply: &[u8]) -> Result<Vec<u8>> {
    // onc-rpc reads a message only as a single TCP fragment.
    let record = [&(reply.len() as u32 | LAST_FRAGMENT).to_be_bytes(), reply].concat();
    let message = RpcMessage::try_from(record.as_slice()).map_err(|error| match error {
        onc_rpc::Error::IOError(..) => Error::bad_reply("it is cut short"),
        error => Error::bad_reply(error),
    })?;
    match message.reply_body().filter(|_| message.xid() == id) {
        None => Err(Error::bad_reply("it does not answer the call")),
        Some(ReplyBody::Denied(RejectedReply::AuthError(_))) => Err(Error::Denied),
        Some(ReplyBody::Denied(RejectedReply::RpcVersionMismatch { .. })) => Err(Error::NotServed),
        Some(ReplyBody::Accepted(accepted)) => match accepted.status() {
            AcceptedStatus::Success(results) => Ok(results.to_vec()),
            AcceptedStatus::ProgramUnavailable
            | AcceptedStatus::ProgramMismatch { .. }
            | AcceptedStatus::ProcedureUnavailable => Err(Error::NotServed),
            AcceptedStatus::GarbageArgs => Err(Error::bad_reply("the server could not decode the call")),
            AcceptedStatus::SystemError => Err(Error::bad_reply("the server reports an error of its own")),
        },
    }
}
