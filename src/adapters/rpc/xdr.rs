//! The few XDR (RFC 4506) types that the arguments and results of our calls are made of.

use super::{Error, Result};

#[derive(Default)]
pub struct Writer(Vec<u8>);

impl Writer {
    pub fn u32(mut self, value: u32) -> Self {
        self.0.extend(value.to_be_bytes());
        self
    }

    pub fn words(self, values: &[u32]) -> Self {
        values.iter().fold(self, |writer, &value| writer.u32(value))
    }

    /// Bytes whose length both sides know.
    pub fn fixed(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub fn string(self, text: &str) -> Self {
        self.u32(text.len() as u32).fixed(text.as_bytes())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn fixed(&mut self, length: usize) -> Result<&'a [u8]> {
        let padded =
            self.0.split_off(..length.next_multiple_of(4)).ok_or_else(|| Error::bad_reply("it is cut short"))?;
        Ok(&padded[..length])
    }

    pub fn u32(&mut self) -> Result<u32> {
        Ok(u32::from_be_bytes(self.fixed(4)?.try_into().expect("four bytes were asked for")))
    }

    pub fn bool(&mut self) -> Result<bool> {
        match self.u32()? {
            0 => Ok(false),
            1 => Ok(true),
            other => Err(Error::bad_reply(format!("{other} stands where 0 or 1 must"))),
        }
    }

    pub fn opaque(&mut self, limit: usize) -> Result<&'a [u8]> {
        match self.u32()? as usize {
            length if length > limit => Err(Error::bad_reply(format!("a field is longer than {limit} bytes"))),
            length => self.fixed(length),
        }
    }

    pub fn string(&mut self, limit: usize) -> Result<String> {
        Ok(String::from_utf8_lossy(self.opaque(limit)?).into_owned())
    }

    /// A linked list, in which a flag before each item says that one follows.
    pub fn list<T>(&mut self, limit: usize, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while self.bool()? {
            if items.len() == limit {
                return Err(Error::bad_reply(format!("a list has more than {limit} entries")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }
}
