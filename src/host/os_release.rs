//! Which system the host runs.

use anyhow::Result;

use super::files;

#[derive(Debug, Default, PartialEq)]
pub struct OsRelease {
    /// `ID`, then each of `ID_LIKE`: the closest match first.
    pub ids: Vec<String>,
    pub variant: String,
}

impl OsRelease {
    pub fn read() -> Result<Self> {
        for path in ["/etc/os-release", "/usr/lib/os-release"] {
            if let Some(text) = files::read_if_present(path)? {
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

    #[test]
    fn fuzzed_ids_are_single_words() {
        crate::fuzz::mutations(&["ID=\"rocky\"\nID_LIKE='rhel fedora'\nVARIANT_ID=a"], |text| {
            assert!(OsRelease::parse(text).ids.iter().all(|id| !id.is_empty() && !id.contains(char::is_whitespace)));
        });
    }
}
