//! The names of private volumes. Whoever knows one may mount that volume, so none is ever shown.

use std::borrow::Cow;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};

use serde::{Deserialize, Serialize};

/// It tells a name from any other text, such as in the source of a mount on a node.
const NAME_PREFIX: &str = "private-";
const DIGITS: usize = 32;

/// 128 random bits, in hexadecimal.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Secret(String);

impl Secret {
    pub fn random() -> io::Result<Self> {
        let mut bytes = [0; DIGITS / 2];
        File::open("/dev/random")?.read_exact(&mut bytes)?;
        Ok(Self(format!("{:032x}", u128::from_ne_bytes(bytes))))
    }

    pub fn digits(&self) -> &str {
        &self.0
    }

    /// The name that clients mount.
    pub fn as_a_name(&self) -> String {
        format!("{NAME_PREFIX}{}", self.0)
    }

    /// The time that this takes says nothing about how much of a guess is right.
    pub fn is(&self, digits: &str) -> bool {
        let difference = self.0.bytes().zip(digits.bytes()).fold(0, |all, (own, other)| all | (own ^ other));
        digits.len() == DIGITS && difference == 0
    }

    pub fn is_named(&self, name: &str) -> bool {
        name.strip_prefix(NAME_PREFIX).is_some_and(|digits| self.is(digits))
    }
}

fn are_digits(text: &str) -> bool {
    text.len() == DIGITS && text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}

impl TryFrom<String> for Secret {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        are_digits(&text).then_some(Self(text)).ok_or("a secret is not 32 hexadecimal digits")
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("***")
    }
}

/// `text`, with stars for each name in it. The log, every report and every Event pass through this, since a name can come
/// in by a mount table or by another program's error.
pub fn hide_names(text: &str) -> Cow<'_, str> {
    if !text.contains(NAME_PREFIX) {
        return text.into();
    }
    let mut parts = text.split(NAME_PREFIX);
    let mut hidden = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part.split_at_checked(DIGITS).filter(|(digits, _)| are_digits(digits)) {
            Some((_, rest)) => hidden.extend([NAME_PREFIX, "***", rest]),
            None => hidden.extend([NAME_PREFIX, part]),
        }
    }
    hidden.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_secret_matches() {
        let (secret, other) = (Secret::random().unwrap(), Secret::random().unwrap());
        assert!(secret.is(secret.digits()) && secret.is_named(&secret.as_a_name()));
        for wrong in ["", &secret.digits()[..31], &format!("{}0", secret.digits()), other.digits()] {
            assert!(!secret.is(wrong), "{wrong}");
        }
    }

    #[test]
    fn every_name_is_hidden_and_nothing_else() {
        let name = Secret::random().unwrap().as_a_name();
        let text = format!("/mnt (10.96.0.9:/{name}), a private-key, {name}/é{name}");
        assert_eq!(hide_names(&text), "/mnt (10.96.0.9:/private-***), a private-key, private-***/éprivate-***");
        crate::fuzz::mutations(&[&text], |text| assert!(!hide_names(text).contains(&name)));
    }
}
