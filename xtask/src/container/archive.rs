//! Reads an OCI archive.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;

use crate::command::Run;
use crate::dist::Platform;

pub struct Archive {
    layout: TempDir,
}

/// What an archive holds for one platform. The files last as long as the [`Archive`].
pub struct PlatformImage {
    /// The entry point, the labels and so on.
    pub config: Value,
    /// Each is a tar under gzip.
    pub layers: Vec<PathBuf>,
    /// What a node pulls: the compressed layers, the configuration and the manifest.
    pub bytes: u64,
}

impl Archive {
    pub fn open(archive: &Path) -> Result<Archive> {
        let layout = tempfile::tempdir()?;
        Command::new("tar").arg("-C").arg(layout.path()).arg("-xf").arg(archive).run()?;
        Ok(Archive { layout })
    }

    pub fn image(&self, platform: Platform) -> Result<PlatformImage> {
        let index = json(&self.blob(&json(&self.layout.path().join("index.json"))?["manifests"][0])?)?;
        let listed = list(&index["manifests"])?.iter().find(|entry| entry["platform"]["architecture"] == platform.name);
        let manifest_file = self.blob(listed.with_context(|| format!("no image for {}", platform.name))?)?;
        let manifest = json(&manifest_file)?;
        let config_file = self.blob(&manifest["config"])?;
        let layers = list(&manifest["layers"])?.iter().map(|layer| self.blob(layer)).collect::<Result<Vec<_>>>()?;
        let files = layers.iter().chain([&config_file, &manifest_file]);
        let bytes = files.map(|file| Ok(fs::metadata(file)?.len())).sum::<Result<u64>>()?;
        Ok(PlatformImage { config: json(&config_file)?["config"].take(), layers, bytes })
    }

    fn blob(&self, descriptor: &Value) -> Result<PathBuf> {
        let digest = descriptor["digest"].as_str().with_context(|| format!("no digest in {descriptor}"))?;
        Ok(self.layout.path().join("blobs").join(digest.replace(':', "/")))
    }
}

fn json(file: &Path) -> Result<Value> {
    Ok(serde_json::from_slice(&fs::read(file)?)?)
}

fn list(value: &Value) -> Result<&Vec<Value>> {
    value.as_array().with_context(|| format!("{value} is no list"))
}
