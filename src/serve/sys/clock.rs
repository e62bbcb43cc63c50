//! The interval of each periodic job of `serve`. A timeout is no interval, and stays beside the code that waits.
//!
//! What the kernel can signal is not polled: a child that ends or is stopped, a change of mounts, and an address that comes or goes.

use std::time::Duration;

// An idle server runs only these.

/// The health check, which also looks at the exports files, the disks and the state folder.
pub const HEALTH_CHECK: Duration = Duration::from_secs(3);
/// The calls to each service, in a health check. While anything is wrong, and for `nfsprep health`, every check has them.
pub const SERVICE_CALLS: Duration = Duration::from_secs(9);
/// The look at the room on the disk of private volumes, and at a few of them. A change of their records is signalled.
pub const VOLUMES: Duration = Duration::from_secs(3);
/// The look at whether the TCP connections have changed, for the list of clients that a move needs.
pub const CLIENT_LIST: Duration = Duration::from_secs(2);
/// The look at whether requests wait for a thread.
pub const THREAD_POOL: Duration = Duration::from_millis(500);
/// The search for a question to nfsdcld that stays unanswered, if there are NFSv4 clients. One that comes or goes also
/// starts a search.
pub const STUCK_QUESTIONS: Duration = Duration::from_secs(60);

// These run only while something is under way.

/// The second look at an exports file that has changed, so that one that is being written is not loaded halfway.
pub const EXPORTS_FILES_SETTLE: Duration = Duration::from_secs(1);
/// The look at an export that waits or is kept for its open files, and for a look-up of names that has not ended.
pub const WAITING_EXPORTS: Duration = Duration::from_secs(1);
/// The wait after a change of mounts, so that a burst of them is looked at once.
pub const MOUNTS_SETTLE: Duration = Duration::from_millis(200);
/// The next look-up of a client's name that has no address.
pub const NAME_RETRY: Duration = Duration::from_secs(3);
/// The look at the ownership lock and at the other `serve`, during a hand-over.
pub const HAND_OVER: Duration = Duration::from_millis(50);
/// The look at a daemon that is starting.
pub const DAEMON_START: Duration = Duration::from_millis(20);
/// The next try at the notices that NFSv3 clients have not answered, in the grace period.
pub const RECLAIM_NOTICES: Duration = Duration::from_millis(300);
/// The look at which NFSv4 clients have come back, in the grace period.
pub const RETURNING_CLIENTS: Duration = Duration::from_millis(500);
/// The look for the lists of clients while they are read, and the first interval between tickle ACKs.
pub const TICKLE: Duration = Duration::from_millis(100);
/// The look for the kernel's questions about groups, just after a start without `--manage-gids`.
pub const LEFTOVER_GROUPS: Duration = Duration::from_millis(100);
/// A holder's look for threads, while there is no `serve` and nothing lingers.
pub const HOLDER: Duration = Duration::from_secs(2);
/// A holder's look at whether a `serve` owns the server, and at the kernel's questions to nfsdcld, while the kernel lingers.
pub const LINGER: Duration = Duration::from_millis(250);
