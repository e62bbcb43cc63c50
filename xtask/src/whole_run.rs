//! Every guest test, in a run that can be cut off and taken up again at the same commit.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use xtask::command::{Run, cargo};
use xtask::{lab, workspace};

/// The tests whose names hold one of these run one at a time. They have several guests or a kubelet, whose timeouts pass with
/// half of the cores, or they replace what Cargo has built for the others.
const ALONE: [&str; 8] = [
    "pacemaker::",
    "serve::slow::network::",
    "claims::slow::kubelets::",
    "claims::slow::recipes::",
    "claims::slow::shutdown::with_",
    "kubernetes::slow::serve::",
    "kubernetes::slow::share::",
    "cargo_installs_from_git",
];

pub fn resume(filter: &[String]) -> Result<()> {
    let git = |arguments: &[&str]| Command::new("git").current_dir(workspace()).args(arguments).read();
    ensure!(git(&["status", "--porcelain"])?.is_empty(), "a whole run is of one commit, so commit your changes first");
    let commit = git(&["rev-parse", "--short", "HEAD"])?;
    let record = lab::target_folder()?.join(format!("passed-at-{commit}"));
    let all = guest_tests().args(["--list", "--format=terse"]).read()?;
    let all = BTreeSet::from_iter(all.lines().filter_map(|line| line.strip_suffix(": test")));
    let left = || {
        let passed = fs::read_to_string(&record).unwrap_or_default();
        Vec::from_iter(&all - &passed.lines().collect()).into_iter().map(str::to_owned).collect::<Vec<_>>()
    };

    let wanted = left().into_iter().filter(|test| filter.is_empty() || filter.iter().any(|it| test.contains(it)));
    let (alone, in_pairs): (Vec<_>, Vec<_>) = wanted.partition(|test| ALONE.iter().any(|it| test.contains(it)));
    let have_passed = [run(&in_pairs, 2, &record)?, run(&alone, 1, &record)?];
    println!("at {commit}, {} of {} guest tests have passed", all.len() - left().len(), all.len());
    ensure!(have_passed == [true; 2], "tests have failed. The same command runs only those that have not passed");
    Ok(())
}

fn guest_tests() -> Command {
    let mut cargo = cargo();
    cargo.args(["test", "--features", "guest-tests", "--test", "guest", "--"]);
    cargo
}

/// Adds each test to `record` as soon as it has passed. Says whether all have.
fn run(tests: &[String], at_once: usize, record: &Path) -> Result<bool> {
    if tests.is_empty() {
        return Ok(true);
    }
    let mut record = File::options().append(true).create(true).open(record)?;
    let mut command = guest_tests();
    command.args(["--exact", "--color=never", &format!("--test-threads={at_once}")]).args(tests);
    let mut running = command.stdout(Stdio::piped()).spawn()?;
    for line in BufReader::new(running.stdout.take().context("the tests have no output")?).lines() {
        let line = line?;
        println!("{line}");
        let passed = line.strip_prefix("test ").and_then(|rest| rest.strip_suffix(" ... ok"));
        if let Some(test) = passed.filter(|name| tests.iter().any(|test| test == name)) {
            writeln!(record, "{test}")?;
        }
    }
    Ok(running.wait()?.success())
}
