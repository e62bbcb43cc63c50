//! Every guest test, in a run that can be cut off and taken up again at the same commit.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use xtask::command::{Daemon, Run, cargo};
use xtask::{cache, checkout, workspace};

/// The tests whose names hold one of these run by themselves. Each has several busy guests, and so needs both cores.
const ALONE: [&str; 4] = [
    "pacemaker::",
    "serve::slow::network::",
    "claims::slow::kubelets::a_writer_keeps_its_lock",
    "claims::slow::shutdown::with_",
];
/// Many tests spend minutes waiting for a lease or a grace period. So while a core is idle, more run than usual.
const USUALLY_AT_ONCE: usize = 2;
const MOST_AT_ONCE: usize = 4;
const IDLE_CORES_FOR_ONE_MORE: f64 = 0.75;
const IDLE_MEASURED_OVER: Duration = Duration::from_secs(10);

/// With a `filter`, it runs only the tests that match, in the filter's order.
pub fn resume(filter: &[String]) -> Result<()> {
    let record = Record::of_this_commit()?;
    let program = test_program()?;
    let all = Command::new(&program).args(["--list", "--format=terse"]).read()?;
    let all = Vec::from_iter(all.lines().filter_map(|line| line.strip_suffix(": test")));
    let place = |test: &str| filter.iter().position(|it| test.contains(it)).or(filter.is_empty().then_some(0));
    let mut wanted = Vec::from_iter(all.iter().copied().filter(|it| place(it).is_some() && !record.has_passed(it)));
    wanted.sort_by_key(|test| (runs_alone(test), place(test)));
    run(&program, wanted.iter().copied().collect(), &record)?;

    let passed = all.iter().filter(|test| record.has_passed(test)).count();
    println!("at {}, {passed} of {} guest tests have passed", record.commit, all.len());
    wanted.retain(|test| !record.has_passed(test));
    ensure!(wanted.is_empty(), "these have failed, and the same command runs them again:\n{}", wanted.join("\n"));
    Ok(())
}

fn runs_alone(test: &str) -> bool {
    ALONE.iter().any(|it| test.contains(it))
}

fn test_program() -> Result<PathBuf> {
    let build = ["test", "--features", "guest-tests", "--test", "guest", "--no-run", "--message-format=json"];
    let messages = cargo().args(build).read()?;
    let program = messages.lines().find_map(|line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        message["executable"].as_str().filter(|_| message["target"]["name"] == "guest").map(PathBuf::from)
    });
    program.context("Cargo names no program for the guest tests")
}

/// Each test has a process of its own, so its result and its output are on record as soon as it ends.
fn run(program: &Path, mut waiting: VecDeque<&str>, record: &Record) -> Result<()> {
    let mut running: Vec<(&str, Instant, Daemon)> = Vec::new();
    let mut idle = IdleCores::from_now()?;
    while !(waiting.is_empty() && running.is_empty()) {
        let has_an_idle_core = idle.measure()?.is_some_and(|cores| cores >= IDLE_CORES_FOR_ONE_MORE);
        let at_once = match waiting.front() {
            Some(next) if runs_alone(next) => 1,
            _ if has_an_idle_core => MOST_AT_ONCE,
            _ => USUALLY_AT_ONCE,
        };
        if let Some(test) = waiting.pop_front_if(|_| running.len() < at_once) {
            running.push((test, Instant::now(), start(program, test, &record.log(test, "running"))?));
            idle = IdleCores::from_now()?;
        }
        sleep(Duration::from_millis(200));
        for (test, started, mut process) in running.extract_if(.., |(.., process)| !process.is_running()) {
            record.note(test, process.0.wait()?.success(), started.elapsed())?;
        }
    }
    Ok(())
}

fn start(program: &Path, test: &str, log: &Path) -> Result<Daemon> {
    let stdout = File::create(log)?;
    let stderr = stdout.try_clone()?;
    Daemon::start(program, |command| {
        command.current_dir(workspace()).args(["--exact", "--nocapture", test]).stdout(stdout).stderr(stderr)
    })
}

/// A folder with the output of each test that has run at one commit, in a file whose name ends in the result.
struct Record {
    commit: String,
    folder: PathBuf,
}

impl Record {
    fn of_this_commit() -> Result<Self> {
        ensure!(checkout::changes()?.is_empty(), "a whole run is of one commit, so commit your changes first");
        let commit = checkout::commit()?;
        let folder = cache::entry(&format!("run-{commit}"), (), |_| Ok(()))?;
        println!("the tests' output is in {}", folder.display());
        Ok(Self { commit, folder })
    }

    fn log(&self, test: &str, result: &str) -> PathBuf {
        self.folder.join(format!("{test}.{result}"))
    }

    fn has_passed(&self, test: &str) -> bool {
        self.log(test, "passed").exists()
    }

    /// A failure stays on record after the test has passed, since it has found something.
    fn note(&self, test: &str, has_passed: bool, time: Duration) -> Result<()> {
        let is_the_same = checkout::changes()?.is_empty() && checkout::commit()? == self.commit;
        ensure!(is_the_same, "the checkout has changed under the run. Work in another, as with `git worktree`");
        let result = if has_passed { "passed" } else { "failed" };
        println!("{test} {result} in {} s", time.as_secs());
        Ok(fs::rename(self.log(test, "running"), self.log(test, result))?)
    }
}

struct IdleCores {
    since: Instant,
    idle_seconds: f64,
}

impl IdleCores {
    fn from_now() -> Result<Self> {
        const TICKS_A_SECOND: f64 = 100.0;
        let statistics = fs::read_to_string("/proc/stat")?;
        let ticks = Vec::from_iter(statistics.split_whitespace().skip(1).map_while(|word| word.parse::<f64>().ok()));
        let [_user, _nice, _system, idle, ..] = ticks[..] else { bail!("/proc/stat has no times") };
        Ok(Self { since: Instant::now(), idle_seconds: idle / TICKS_A_SECOND })
    }

    /// `None` until it has been measured for long enough. It then begins anew.
    fn measure(&mut self) -> Result<Option<f64>> {
        if self.since.elapsed() < IDLE_MEASURED_OVER {
            return Ok(None);
        }
        let earlier = std::mem::replace(self, Self::from_now()?);
        Ok(Some((self.idle_seconds - earlier.idle_seconds) / earlier.since.elapsed().as_secs_f64()))
    }
}
