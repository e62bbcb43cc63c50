//! Requests to the kernel over netlink, and the attributes in its answers.

use std::io::{self, Read};
use std::time::Duration;

use nix::libc::{
    AF_NETLINK, CTRL_ATTR_FAMILY_ID, CTRL_ATTR_FAMILY_NAME, CTRL_CMD_GETFAMILY, GENL_ID_CTRL, NETLINK_GENERIC,
    NLA_TYPE_MASK, NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR,
};
use socket2::{Socket, Type};

pub const MESSAGE_HEADER: usize = 16;
const ATTRIBUTE_HEADER: usize = 4;
const FAMILY_HEADER: usize = 4;
const FAMILY_TIMEOUT: Duration = Duration::from_secs(30);

pub fn open(protocol: i32, timeout: Duration) -> io::Result<Socket> {
    let socket = Socket::new(AF_NETLINK.into(), Type::DGRAM, Some(protocol.into()))?;
    socket.set_read_timeout(Some(timeout))?;
    Ok(socket)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Answer {
    One,
    List,
    /// Only an acknowledgement that the request was carried out.
    Acknowledgement,
}

/// The body of each message of the answer.
pub fn request(mut socket: &Socket, kind: u16, body: &[u8], expected: Answer) -> io::Result<Vec<Vec<u8>>> {
    let flags = match expected {
        Answer::One => NLM_F_REQUEST,
        Answer::List => NLM_F_REQUEST | NLM_F_DUMP,
        Answer::Acknowledgement => NLM_F_REQUEST | NLM_F_ACK,
    } as u16;
    let (length, sequence_and_sender) = ((MESSAGE_HEADER + body.len()) as u32, [0; 8]);
    socket.send(
        &[&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &sequence_and_sender, body].concat(),
    )?;
    let (mut answer, mut buffer) = (Vec::new(), vec![0; 32 << 10]);
    loop {
        let received = socket.read(&mut buffer)?;
        let mut rest = &buffer[..received];
        while !rest.is_empty() {
            let (kind, body) = take_message(&mut rest).ok_or(io::ErrorKind::InvalidData)?;
            // `NLMSG_DONE` and `NLMSG_ERROR` begin with a status: 0, or a negated errno.
            let number = body.first_chunk().copied().map(i32::from_ne_bytes).ok_or(io::ErrorKind::InvalidData)?;
            match kind {
                NLMSG_DONE | NLMSG_ERROR if number == 0 => return Ok(answer),
                NLMSG_DONE | NLMSG_ERROR => return Err(io::Error::from_raw_os_error(-number)),
                _ => answer.push(body.to_vec()),
            }
        }
        if expected != Answer::List {
            return Ok(answer);
        }
    }
}

/// A family of generic netlink.
pub struct Family {
    socket: Socket,
    id: u16,
}

impl Family {
    /// `None` if the kernel has no such family.
    pub fn find(name: &str) -> io::Result<Option<Self>> {
        let control = Self { socket: open(NETLINK_GENERIC, FAMILY_TIMEOUT)?, id: GENL_ID_CTRL as u16 };
        // Asked for one family by name, a kernel that lacks it would run modprobe.
        let (all, name) = (control.request(CTRL_CMD_GETFAMILY as u8, &[], Answer::List)?, format!("{name}\0"));
        let found = all.iter().find(|family| values(family, CTRL_ATTR_FAMILY_NAME).contains(&name.as_bytes()));
        let id = found.and_then(|family| values(family, CTRL_ATTR_FAMILY_ID).pop()?.try_into().ok());
        Ok(id.map(|id| Self { id: u16::from_ne_bytes(id), ..control }))
    }

    /// The attributes of each message of the answer.
    pub fn request(&self, command: u8, attributes: &[u8], expected: Answer) -> io::Result<Vec<Vec<u8>>> {
        let version = 1;
        let messages = request(&self.socket, self.id, &[&[command, version, 0, 0], attributes].concat(), expected)?;
        Ok(messages.into_iter().map(|mut message| message.split_off(FAMILY_HEADER)).collect())
    }
}

pub fn attribute(kind: i32, value: &[u8]) -> Vec<u8> {
    let length = ATTRIBUTE_HEADER + value.len();
    let mut bytes = [&(length as u16).to_ne_bytes(), &(kind as u16).to_ne_bytes(), value].concat();
    bytes.resize(length.next_multiple_of(4), 0);
    bytes
}

/// Takes the first message off `bytes`, and gives its kind and its body.
pub fn take_message<'a>(bytes: &mut &'a [u8]) -> Option<(i32, &'a [u8])> {
    let length = u32::from_ne_bytes(*bytes.first_chunk()?) as usize;
    let kind = u16::from_ne_bytes(*bytes.get(4..)?.first_chunk()?);
    let body = bytes.get(MESSAGE_HEADER..length)?;
    *bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
    Some((kind.into(), body))
}

/// The value of each attribute of that kind.
pub fn values(mut attributes: &[u8], wanted: i32) -> Vec<&[u8]> {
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
        assert_eq!([attribute(1, &[2, 0, 0, 0]), attribute(2, b"nfsd\0")].concat(), attributes[..20]);
    }
}
