//! Which system the host runs.

use anyhow::Result;

use super::{Host, files};

#[derive(Debug, Default, PartialEq)]
pub struct OsRelease {
    /// `ID`, then each of `ID_LIKE`: the closest match first.
    pub ids: Vec<String>,
    pub variant: String,
}

impl OsRelease {
    pub fn read(host: &Host) -> Result<Self> {
        for path in ["/etc/os-release", "/usr/lib/os-release"] {
            if let Some(text) = files::read_if_present(host, path)? {
                return Ok(Self::parse(&text));
            }
        }
        Ok(Self::default())
    }

    pub fn parse(text: &str) -> Self {
        let field = |name: &str| {
            let value = text.lines().rev().find_map(|line| line.trim().strip_prefix(name)?.strip_prefix('='));
            value.and_then(shlex::split).unwrap_or_default().join(" ").to_lowercase()
        };
        let ids = format!("{} {}", field("ID"), field("ID_LIKE"));
        Self { ids: ids.split_whitespace().map(str::to_owned).collect(), variant: field("VARIANT_ID") }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn id_comes_before_id_like_however_they_are_quoted() {
        for (text, ids, variant) in [
            ("ID_LIKE=debian\nID=raspbian\nVERSION_ID=12", &["raspbian", "debian"][..], ""),
            ("ID=\"rocky\"\r\nID_LIKE='rhel centos fedora'\r\n", &["rocky", "rhel", "centos", "fedora"], ""),
            ("#ID=arch\nID=fedora\nVARIANT_ID=coreos", &["fedora"], "coreos"),
            ("", &[], ""),
        ] {
            let release = OsRelease::parse(text);
            assert_eq!(
                (release.ids, release.variant.as_str()),
                (ids.iter().map(|id| id.to_string()).collect(), variant)
            );
        }
    }

    proptest! {
        #![proptest_config(crate::fuzz::config())]

        #[test]
        fn fuzzed_ids_are_found_among_any_other_lines(
            id in "[a-z][a-z0-9._-]{0,8}",
            like in prop::collection::vec("[a-z][a-z0-9._-]{0,8}", 0..3),
            others in prop::collection::vec("(#ID|VERSION_ID|ID_X|BUILD_ID|NAME)=[ -~]{0,12}", 0..5),
            (quote, line_end, place) in ("[\"']", "\r?\n", 0..5_usize),
        ) {
            let mut lines = others;
            lines.insert(place.min(lines.len()), format!("ID={quote}{}{quote}", id.to_uppercase()));
            lines.insert(place / 2 % lines.len(), format!("ID_LIKE={quote}{}{quote}", like.join(" ")));
            prop_assert_eq!(OsRelease::parse(&lines.join(&line_end)).ids, [vec![id], like].concat());
        }
    }
}
