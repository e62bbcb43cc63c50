//! Writes the man pages and the shell completions into a folder, from the command line's own definition.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::CommandFactory;
use clap_complete::Shell;
use nfsprep::cli::{Cli, help};

fn main() -> Result<()> {
    let folder = PathBuf::from(env::args_os().nth(1).context("name the folder to write to")?);
    let (man, completions) = (folder.join("man"), folder.join("completions"));
    fs::create_dir_all(&man)?;
    fs::create_dir_all(&completions)?;

    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut Cli::command(), "nfsprep", &completions)?;
    }
    clap_mangen::generate_to(help::tailor(Cli::command()), &man)?;
    let status = Command::new("gzip").args(["--best", "--no-name", "--force", "--recursive"]).arg(man).status()?;
    ensure!(status.success(), "gzip failed");
    Ok(())
}
