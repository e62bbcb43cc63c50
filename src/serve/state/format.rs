//! The JSON files of the state folder, each with its format number.

use serde::Serialize;
use serde::de::DeserializeOwned;

const FORMAT: u64 = 1;

pub fn encode(value: &impl Serialize) -> serde_json::Result<String> {
    #[derive(Serialize)]
    struct WithFormat<'a, T> {
        format: u64,
        #[serde(flatten)]
        value: &'a T,
    }
    serde_json::to_string(&WithFormat { format: FORMAT, value })
}

/// A damaged file, or one of another format, gives the default. The first release wrote no format number.
pub fn decode<T: DeserializeOwned + Default>(bytes: &[u8]) -> T {
    try_decode(bytes).unwrap_or_default()
}

/// `None` for a damaged file, or one of another format.
pub fn try_decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    #[derive(serde::Deserialize)]
    struct Header {
        format: Option<u64>,
    }
    let is_known = serde_json::from_slice(bytes).is_ok_and(|header: Header| header.format.unwrap_or(FORMAT) == FORMAT);
    is_known.then(|| serde_json::from_slice(bytes).ok()).flatten()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::serve::state::Record;

    #[test]
    fn a_damaged_file_and_one_of_a_later_format_read_as_empty() {
        for (text, pod) in [
            (r#"{"pod": "a"}"#, Some("a")),
            (r#"{"format": 1, "pod": "a", "added-later": 1}"#, Some("a")),
            (r#"{"format": 2, "pod": "a"}"#, None),
            (r#"{"pod": "a""#, None),
            ("", None),
        ] {
            assert_eq!(decode::<Record>(text.as_bytes()).pod.as_deref(), pod, "{text}");
        }
    }
}
