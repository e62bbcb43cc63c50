//! nfsd's netlink interface, of Linux 6.10 and later. It tells of this network's server with no mount.

use std::io::{self, Read};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::libc::{
    AF_NETLINK, CTRL_ATTR_FAMILY_ID, CTRL_ATTR_FAMILY_NAME, CTRL_CMD_GETFAMILY, EOPNOTSUPP, GENL_ID_CTRL,
    NETLINK_GENERIC, NLA_TYPE_MASK, NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR,
};
use socket2::{Socket, Type};

use crate::host::Host;

const THREADS_GET: u8 = 3;
const LISTENER_GET: u8 = 7;
/// The attribute with the threads of one pool.
const THREADS: i32 = 1;

const MESSAGE_HEADER: usize = 16;
const FAMILY_HEADER: usize = 4;
const ATTRIBUTE_HEADER: usize = 4;
const PATIENCE: Duration = Duration::from_secs(30);

/// Whether there are threads or listeners. `None` if this kernel cannot be asked.
pub fn is_serving(_: &Host) -> Result<Option<bool>> {
    match ask_nfsd() {
        Err(error) if error.raw_os_error() == Some(EOPNOTSUPP) => Ok(None),
        answer => answer.context("asking nfsd over netlink whether it serves"),
    }
}

fn ask_nfsd() -> io::Result<Option<bool>> {
    let socket = Socket::new(AF_NETLINK.into(), Type::DGRAM, Some(NETLINK_GENERIC.into()))?;
    socket.set_read_timeout(Some(PATIENCE))?;
    // Asked for one family by name, a kernel that lacks it would run modprobe.
    let families = request(&socket, GENL_ID_CTRL as u16, CTRL_CMD_GETFAMILY as u8, true)?;
    let nfsd = families.iter().find(|family| values(family, CTRL_ATTR_FAMILY_NAME).contains(&&b"nfsd\0"[..]));
    let Some(&[low, high]) = nfsd.and_then(|family| values(family, CTRL_ATTR_FAMILY_ID).pop()) else { return Ok(None) };
    let ask = |command| request(&socket, u16::from_ne_bytes([low, high]), command, false).map(|parts| parts.concat());
    let has_threads = values(&ask(THREADS_GET)?, THREADS).iter().any(|count| *count != [0; 4]);
    Ok(Some(has_threads || !ask(LISTENER_GET)?.is_empty()))
}

/// The attributes of each message of the answer.
fn request(mut socket: &Socket, family: u16, command: u8, is_a_list: bool) -> io::Result<Vec<Vec<u8>>> {
    let flags = (NLM_F_REQUEST | if is_a_list { NLM_F_DUMP } else { 0 }) as u16;
    let length = (MESSAGE_HEADER + FAMILY_HEADER) as u32;
    let (sequence_and_sender, version) = ([0; 8], 1);
    let header = [&length.to_ne_bytes()[..], &family.to_ne_bytes(), &flags.to_ne_bytes(), &sequence_and_sender];
    socket.send(&[&header.concat()[..], &[command, version, 0, 0]].concat())?;
    let (mut answer, mut buffer) = (Vec::new(), vec![0; 32 << 10]);
    loop {
        let received = socket.read(&mut buffer)?;
        let mut rest = &buffer[..received];
        while !rest.is_empty() {
            let (kind, body) = take_message(&mut rest).ok_or(io::ErrorKind::InvalidData)?;
            // In these two kinds, a number stands where others have the family's header.
            let (number, attributes) = body.split_first_chunk::<FAMILY_HEADER>().ok_or(io::ErrorKind::InvalidData)?;
            match kind {
                NLMSG_ERROR => return Err(io::Error::from_raw_os_error(-i32::from_ne_bytes(*number))),
                NLMSG_DONE => return Ok(answer),
                _ => answer.push(attributes.to_vec()),
            }
        }
        if !is_a_list {
            return Ok(answer);
        }
    }
}

fn take_message<'a>(bytes: &mut &'a [u8]) -> Option<(i32, &'a [u8])> {
    let length = u32::from_ne_bytes(*bytes.first_chunk()?) as usize;
    let kind = u16::from_ne_bytes(*bytes.get(4..)?.first_chunk()?);
    let body = bytes.get(MESSAGE_HEADER..length)?;
    *bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
    Some((kind.into(), body))
}

/// The value of each attribute of that kind.
fn values(mut attributes: &[u8], wanted: i32) -> Vec<&[u8]> {
    let mut found = Vec::new();
    while let &[a, b, c, d, ..] = attributes {
        let (length, kind) = (usize::from(u16::from_ne_bytes([a, b])), i32::from(u16::from_ne_bytes([c, d])));
        let Some(value) = attributes.get(ATTRIBUTE_HEADER..length) else { break };
        found.extend((kind & NLA_TYPE_MASK == wanted).then_some(value));
        attributes = attributes.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attributes_are_padded_and_may_repeat() {
        let attributes = b"\x08\0\x01\0\x02\0\0\0\x09\0\x02\0nfsd\0\0\0\0\x06\0\x01\x80\x07\0\0\0\xff\0\x01\0cut";
        assert_eq!(values(attributes, 1), [&[2, 0, 0, 0][..], &[7, 0]]);
        assert_eq!(values(attributes, 2), [b"nfsd\0"]);
    }
}
