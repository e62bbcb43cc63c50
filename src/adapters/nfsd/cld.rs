//! The messages with which the kernel asks nfsdcld to record or forget a client, as in `linux/nfsd/cld.h`. An answer has
//! the form of its question.

use std::io::{Read, Write};

use anyhow::{Context, Result, ensure};

/// The kernel takes only messages of the version that it agreed on with nfsdcld when the threads started.
pub(super) const VERSIONS: [u8; 2] = [2, 1];
const CREATE: u8 = 0;
const REMOVE: u8 = 1;
const GRACE_DONE: u8 = 3;
const MAX_NAME_BYTES: usize = 1024;
/// The version, the command, a status and a serial number.
pub(super) const HEADER_BYTES: usize = 8;
/// Version 2 has room for the hash of a Kerberos principal, which stays empty.
const PRINCIPAL_BYTES: usize = 33;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Question {
    version: u8,
    command: u8,
    /// The kernel counts these up from 0, from each start of the threads.
    pub serial: u32,
}

impl Question {
    /// One of which only the number is known. The kernel does not compare an answer's command with its question's.
    pub(super) fn numbered(version: u8, serial: u32) -> Self {
        Self { version, command: CREATE, serial }
    }

    pub(super) fn parse([version, command, _, _, serial @ ..]: [u8; HEADER_BYTES]) -> Self {
        Self { version, command, serial: u32::from_ne_bytes(serial) }
    }

    /// Whether it asks to forget a client that has left.
    pub fn is_a_removal(&self) -> bool {
        self.command == REMOVE
    }

    pub fn ends_the_grace_period(&self) -> bool {
        self.command == GRACE_DONE
    }

    /// The length of the question, and of its answer. After the header come the length of a name, and that name.
    pub(super) fn bytes(&self) -> usize {
        HEADER_BYTES + 2 + MAX_NAME_BYTES + if self.version == 1 { 0 } else { PRINCIPAL_BYTES }
    }

    /// `status` is 0 or a negated `errno`.
    pub(super) fn message(&self, status: i16, name: &[u8]) -> Vec<u8> {
        let (status, serial, length) = (status.to_ne_bytes(), self.serial.to_ne_bytes(), name.len() as u16);
        let mut message = [&[self.version, self.command][..], &status, &serial, &length.to_ne_bytes(), name].concat();
        message.resize(self.bytes(), 0);
        message
    }
}

/// Asks in the kernel's place. Returns once the record is on the disk.
pub fn record_client(nfsdcld: impl Read + Write, name: &[u8]) -> Result<()> {
    ensure!(name.len() <= MAX_NAME_BYTES, "a client's name is longer than {MAX_NAME_BYTES} bytes");
    ask(nfsdcld, CREATE, name)
}

/// Asks in the kernel's place. nfsdcld forgets the clients that have not come back since the threads started.
pub fn end_grace_period(nfsdcld: impl Read + Write) -> Result<()> {
    ask(nfsdcld, GRACE_DONE, &[])
}

fn ask(mut nfsdcld: impl Read + Write, command: u8, name: &[u8]) -> Result<()> {
    let mut message = Question { version: VERSIONS[0], command, serial: 0 }.message(0, name);
    nfsdcld.write_all(&message).and_then(|()| nfsdcld.read_exact(&mut message)).context("nfsdcld has ended")?;
    let status = i16::from_ne_bytes([message[2], message[3]]);
    ensure!(status == 0, "nfsdcld could not write its database");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_has_the_length_and_the_number_of_its_question() {
        for (version, bytes) in [(1, 1034), (2, 1067)] {
            let question = Question { version, command: REMOVE, serial: 0x0102_0304 };
            let answer = question.message(-5, &[]);
            assert_eq!(answer.len(), bytes);
            assert_eq!(Question::parse(*answer.first_chunk().unwrap()), question);
        }
    }
}
