//! For 30 s after a mountd with `manage-gids` has ended, the kernel keeps making upcalls for each user's groups, and
//! blocks that user's requests until it has an answer. This cannot be turned off. So a `serve` without `--manage-gids`
//! answers the upcalls as that mountd would have, until the kernel stops making them.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::adapters::nfsd::caches::GroupUpcalls;
use crate::adapters::nfsd::release::Release;
use crate::host::{Host, files, preflight};
use crate::serve::sys::clock;
use crate::stop::Stop;

const UPCALL_WINDOW: Duration = Duration::from_secs(32);
const KERNEL_IGNORES_READERS: Release = Release(5, 4, 0);

/// The thread that answers the upcalls. It ends by itself, or on drop.
pub struct LeftoverGroups {
    _alive: Sender<()>,
}

impl LeftoverGroups {
    pub fn start() -> Result<Self> {
        let (alive, dropped) = mpsc::channel();
        let warn = |error| tracing::warn!("after a server with manage-gids, requests may wait for a minute: {error:#}");
        std::thread::Builder::new()
            .spawn(move || answer(&dropped).unwrap_or_else(warn))
            .context("starting a thread")?;
        Ok(Self { _alive: alive })
    }
}

fn answer(dropped: &Receiver<()>) -> Result<()> {
    let host = &Host::resident(&Stop::never())?;
    if Release::of_kernel(host)?.is_none_or(|release| release < KERNEL_IGNORES_READERS) {
        return Ok(());
    }
    let (mut questions, mut accounts, mut last_answer) = (GroupUpcalls::open(host)?, None, Instant::now());
    while last_answer.elapsed() < UPCALL_WINDOW {
        while let Some(user) = questions.next_user()? {
            let accounts = accounts.get_or_insert_with(|| {
                tracing::info!(
                    "the server before this one looked up each user's groups, so this one does too for half a minute. \
                     Add --manage-gids to keep that."
                );
                Accounts::read(host)
            });
            // A wrong answer would refuse a user, who otherwise only waits.
            if let Some(groups) = accounts.groups_of(user) {
                questions.answer(user, &groups)?;
                last_answer = Instant::now();
            }
        }
        if dropped.recv_timeout(clock::LEFTOVER_GROUPS) != Err(RecvTimeoutError::Timeout) {
            return Ok(());
        }
    }
    if accounts.is_some() { questions.flush() } else { Ok(()) }
}

/// The host's `passwd` and `group` files if the host is visible, and else the container's.
struct Accounts {
    passwd: String,
    group: String,
    /// Whether these are all the users that the previous mountd knew, with no other source such as LDAP.
    are_complete: bool,
}

impl Accounts {
    fn read(host: &Host) -> Self {
        let sees_the_host = preflight::is_in_host_pid_namespace(host);
        let etc = Path::new(if sees_the_host { "/proc/1/root/etc" } else { "/etc" });
        let read = |name| files::read_if_present(host, etc.join(name)).ok().flatten().unwrap_or_default();
        let (passwd, group) = (read("passwd"), read("group"));
        let are_complete = sees_the_host && !passwd.is_empty() && has_only_local_users(&read("nsswitch.conf"));
        Self { passwd, group, are_complete }
    }

    fn groups_of(&self, user: u32) -> Option<Vec<u32>> {
        let account = self.passwd.lines().map(fields).find(|[_, _, id, _]| id.parse() == Ok(user));
        let Some([name, _, _, own_group]) = account else { return self.are_complete.then(Vec::new) };
        let others = self.group.lines().map(fields).filter(|[.., members]| members.split(',').any(|it| it == name));
        let ids = others.map(|[_, _, id, _]| id).chain([own_group]).filter_map(|id| id.parse().ok());
        Some(BTreeSet::from_iter(ids).into_iter().collect())
    }
}

fn fields(line: &str) -> [&str; 4] {
    let mut fields = line.split(':');
    [(); 4].map(|()| fields.next().unwrap_or_default())
}

fn has_only_local_users(nsswitch: &str) -> bool {
    let mut sources = nsswitch.lines().filter_map(|line| line.strip_prefix("passwd:")).flat_map(str::split_whitespace);
    sources.all(|source| ["files", "systemd"].contains(&source))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_gets_the_groups_of_the_files_and_a_stranger_none_unless_another_source_may_know_them() {
        let accounts = |nsswitch| Accounts {
            passwd: "root:x:0:0::/:/bin/sh\nann:x:1000:100::/:/bin/sh\nbroken\n".to_owned(),
            group: "users:x:100:ann\nvideo:x:44:bob,ann\naudio:x:29:anna\n".to_owned(),
            are_complete: has_only_local_users(nsswitch),
        };
        let (local, with_ldap) = (accounts("passwd: files systemd\nhosts: dns\n"), accounts("passwd: files sss\n"));
        assert_eq!(local.groups_of(1000), Some(vec![44, 100]));
        assert_eq!(with_ldap.groups_of(0), Some(vec![0]));
        assert_eq!(local.groups_of(1001), Some(Vec::new()));
        assert_eq!(with_ldap.groups_of(1001), None);
    }
}
