//! The configuration of `provision`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::input::quote;
use crate::problem::Problem;
use crate::settings::{ProvisionFlags, ProvisionSettings};

const DEFAULT_PROVISIONER: &str = "nfsprep/claims";

#[derive(Debug)]
pub struct Config {
    pub folder: PathBuf,
    /// The address that clients mount.
    pub server: String,
    /// The NFS path at which clients mount `folder`.
    pub export: PathBuf,
    pub provisioner: String,
    pub is_private: bool,
}

impl Config {
    /// Every error here is a usage error.
    pub fn new(flags: ProvisionFlags, settings: &ProvisionSettings) -> Result<Self> {
        let server = flags.server.or(settings.server.clone()).context(Problem::new(
            "provision needs the NFS server's address, to put into each volume",
            "Give --server an address or a name that every node can reach.",
        ))?;
        let usual_export = if settings.private { "/".into() } else { flags.folder.clone() };
        let export = flags.export.or(settings.export.clone()).unwrap_or(usual_export);
        ensure!(
            !settings.private || export == Path::new("/"),
            Problem::new("clients mount each private volume right under /", "Leave out --export.")
        );
        let provisioner = settings.provisioner.clone().unwrap_or(DEFAULT_PROVISIONER.to_owned());
        Ok(Self { folder: flags.folder, server, export, provisioner, is_private: settings.private })
    }

    pub fn path_of(&self, folder: &str) -> PathBuf {
        self.export.join(folder)
    }

    /// For a command in a cure.
    pub fn quoted_folder(&self) -> String {
        quote(&self.folder.to_string_lossy())
    }

    /// The inverse of `path_of`. `None` unless `path` is a direct child of the export.
    pub fn folder_at<'a>(&self, path: &'a str) -> Option<&'a str> {
        let path = Path::new(path);
        path.file_name().filter(|_| path.parent() == Some(&self.export))?.to_str()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_right_below_the_export_is_a_folder() {
        for (export, path, expected) in [
            ("/", "/a", Some("a")),
            ("/srv/", "/srv/a", Some("a")),
            ("/srv", "/srv", None),
            ("/srv", "/srv/..", None),
            ("/srv", "/srv/a/../../etc", None),
            ("/srv", "/srv/.nfsprep/trash", None),
            ("/srv", "/srvx/a", None),
            ("/", "", None),
        ] {
            let config = Config {
                folder: "/".into(),
                server: "a".into(),
                export: export.into(),
                provisioner: "a".into(),
                is_private: false,
            };
            assert_eq!(config.folder_at(path), expected, "{path}");
        }
    }
}
