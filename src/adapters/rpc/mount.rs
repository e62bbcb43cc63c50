//! The mount protocol of NFSv3 (RFC 1813, appendix I).

use serde::Serialize;

use super::xdr::{Reader, Writer};
use super::{Client, Error, Program, Result};

pub const VERSION: u32 = 3;
pub const MAX_PATH_BYTES: usize = 1024;
pub const MAX_EXPORTS: usize = 16_384;
pub const MAX_CLIENTS: usize = 4096;
const MAX_CLIENT_BYTES: usize = 255;
const MNT: u32 = 1;
const UMNT: u32 = 3;
const EXPORT: u32 = 5;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Export {
    pub path: String,
    /// Names, networks and wildcards. None at all means everyone.
    pub clients: Vec<String>,
}

/// A server's answer to a client that asks for a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Granted,
    Denied,
    NoSuchPath,
    /// NFSv4 only: the export takes another kind of authentication, such as Kerberos.
    WrongSecurity,
    Failed(u32),
}

impl Access {
    /// mountd and NFSv4 both took their numbers from errno.
    pub(super) fn from_status(status: u32) -> Self {
        match status {
            0 => Self::Granted,
            1 | 13 => Self::Denied,
            2 | 20 => Self::NoSuchPath,
            10_016 => Self::WrongSecurity,
            other => Self::Failed(other),
        }
    }
}

pub fn exports(client: &mut Client) -> Result<Vec<Export>> {
    decode_exports(&client.call(Program::MOUNTD, VERSION, EXPORT, &Writer::default())?)
}

/// Asks to mount `path`, and if that is granted, unmounts it, so that the server does not list us as its client.
pub fn try_mount(client: &mut Client, path: &str) -> Result<Access> {
    Ok(mount(client, path)?.0)
}

/// Like [`try_mount`], with the rest of the reply, which begins with the folder's handle.
pub(super) fn mount(client: &mut Client, path: &str) -> Result<(Access, Vec<u8>)> {
    let path = Writer::default().string(path);
    let results = match client.call(Program::MOUNTD, VERSION, MNT, &path) {
        Err(Error::Denied) => return Ok((Access::Denied, Vec::new())),
        results => results?,
    };
    let mut reader = Reader(&results);
    let access = Access::from_status(reader.u32()?);
    if access == Access::Granted
        && let Err(error) = client.call(Program::MOUNTD, VERSION, UMNT, &path)
    {
        tracing::warn!("the server may go on listing this machine as a client, since unmounting failed: {error}");
    }
    Ok((access, reader.0.to_vec()))
}

pub(super) fn decode_exports(results: &[u8]) -> Result<Vec<Export>> {
    Reader(results).list(MAX_EXPORTS, |export| {
        let path = export.string(MAX_PATH_BYTES)?;
        Ok(Export { path, clients: export.list(MAX_CLIENTS, |client| client.string(MAX_CLIENT_BYTES))? })
    })
}
