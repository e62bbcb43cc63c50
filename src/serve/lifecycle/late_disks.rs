//! A grace period that waits for late disks, as a pure state machine. `recovery/late_disks.rs` feeds it.
//!
//! A client reclaims its locks one after another, so an export that waits holds up its locks on every other export too.
//! A grace period cannot be made longer once it runs. So a cold start without a disk begins a long one, and cuts that
//! short when the disk comes. If it does not come, the reclaims on it must fail in time for those behind them.
//!
//! A pod's clients can be late in the same way, since its Service leads nowhere for some time after its start. So there
//! too the period is a long one, and the usual time counts from the first client.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How late a disk may be, from the start of the threads.
pub const LONGEST_WAIT: Duration = Duration::from_secs(90);
/// An NFSv4 client that has been told to wait tries again after up to 15 s, and a health check may come late.
const RETRY_TIME: Duration = Duration::from_secs(20);

/// The lengths of the two grace periods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Periods {
    pub of_v4: Duration,
    pub of_lockd: Duration,
}

impl Periods {
    /// Those that leave clients as much time after the longest wait.
    pub fn lengthened(self) -> Self {
        let more = LONGEST_WAIT + RETRY_TIME;
        Self { of_v4: self.of_v4 + more, of_lockd: self.of_lockd + more }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// A cold start, at which no disk has been seen missing yet.
    Begun,
    Awaiting,
    /// The usual periods count from this time.
    Arrived(Duration),
    /// Clients are told that their file handles of the missing disks are stale.
    GivenUp,
    Over,
}

#[derive(Clone, Copy, Debug)]
pub struct Look {
    /// Since the start of the threads.
    pub elapsed: Duration,
    pub a_disk_is_missing: bool,
    /// False while the server's address may not lead to it yet.
    pub can_be_reached: bool,
    pub grace_period_runs: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    EndV4Period,
    EndLockdPeriod,
    Refuse,
    /// No client has a lock on the missing disks any more, so their clients may wait again.
    Finish,
}

impl Stage {
    /// `usual` are the periods of a start at which no disk is late.
    pub fn after(self, look: Look, usual: Periods) -> (Self, Vec<Action>) {
        match self {
            Self::Over => (self, Vec::new()),
            _ if !look.grace_period_runs => (Self::Over, vec![Action::Finish]),
            Self::GivenUp => (self, Vec::new()),
            _ if look.a_disk_is_missing && look.elapsed >= LONGEST_WAIT => (Self::GivenUp, vec![Action::Refuse]),
            _ if look.a_disk_is_missing => (Self::Awaiting, Vec::new()),
            Self::Begun | Self::Awaiting if !look.can_be_reached => (self, Vec::new()),
            Self::Begun => (Self::Arrived(look.elapsed), Vec::new()),
            Self::Awaiting => (Self::Arrived(look.elapsed + RETRY_TIME), Vec::new()),
            Self::Arrived(since) => {
                let periods = [(usual.of_v4, Action::EndV4Period), (usual.of_lockd, Action::EndLockdPeriod)];
                let over = periods.into_iter().filter(|(period, _)| look.elapsed >= since + *period);
                (self, over.map(|(_, action)| action).collect())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const USUAL: Periods = Periods { of_v4: Duration::from_secs(90), of_lockd: Duration::from_secs(50) };

    /// The first second of each action, for a disk that comes at `arrival`, and clients that are done at `reclaimed`.
    fn run(arrival: u64, reclaimed: u64) -> Vec<(Action, u64)> {
        run_behind_a_service(0, arrival, reclaimed)
    }

    fn run_behind_a_service(first_client: u64, arrival: u64, reclaimed: u64) -> Vec<(Action, u64)> {
        let (mut stage, mut done) = (Stage::Begun, Vec::<(Action, u64)>::new());
        for second in 0..=USUAL.lengthened().of_v4.as_secs() {
            let was_ended = done.iter().any(|(action, _)| *action == Action::EndV4Period);
            let grace_period_runs = !was_ended && second < reclaimed.min(USUAL.lengthened().of_v4.as_secs());
            let look = Look {
                elapsed: Duration::from_secs(second),
                a_disk_is_missing: second < arrival,
                can_be_reached: second >= first_client,
                grace_period_runs,
            };
            let actions;
            (stage, actions) = stage.after(look, USUAL);
            for action in actions {
                done.extend(done.iter().all(|(earlier, _)| *earlier != action).then_some((action, second)));
            }
        }
        assert_eq!(stage, Stage::Over);
        done
    }

    #[test]
    fn the_usual_periods_count_from_the_disk_and_one_that_stays_away_is_refused() {
        use Action::*;

        assert_eq!(run(35, 999), [(EndLockdPeriod, 105), (EndV4Period, 145), (Finish, 146)]);
        assert_eq!(run(999, 999), [(Refuse, 90), (Finish, 200)]);
        assert_eq!(run(999, 5), [(Finish, 5)]);
    }

    #[test]
    fn behind_a_service_the_usual_periods_count_from_the_first_client() {
        use Action::*;

        assert_eq!(run_behind_a_service(60, 0, 999), [(EndLockdPeriod, 110), (EndV4Period, 150), (Finish, 151)]);
        assert_eq!(run_behind_a_service(60, 35, 999), [(EndLockdPeriod, 130), (EndV4Period, 170), (Finish, 171)]);
        assert_eq!(run_behind_a_service(999, 0, 999), [(Finish, 200)]);
    }

    proptest! {
        #![proptest_config(crate::fuzz::config())]

        #[test]
        fn clients_have_a_whole_period_after_their_last_wait_and_are_refused_only_after_the_longest(
            arrival in 0..250_u64,
            reclaimed in 0..250_u64,
        ) {
            let when = |wanted| run(arrival, reclaimed).into_iter().find(|(action, _)| *action == wanted).map(|it| it.1);
            prop_assert_eq!(when(Action::Refuse), (arrival > 90 && reclaimed > 90).then_some(90));
            prop_assert!(when(Action::EndLockdPeriod).is_none_or(|second| second >= arrival + 50));
            prop_assert!(when(Action::Finish).unwrap() >= reclaimed.min(arrival.min(90) + 90));
        }
    }
}
