//! What a server owes its NFSv3 clients in a grace period, as a pure state machine. `recovery/grace_period.rs` feeds it.
//!
//! Each start begins one, since a `serve` may adopt threads whose grace period is still running.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grace {
    /// No client has been told yet.
    Untold { has_warned: bool },
    /// The notices are being sent. The clients stay on record, in case this `serve` ends first.
    Notifying,
    /// Nothing is left to do.
    Settled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    PeriodRuns,
    PeriodIsOver,
    /// No client has a lock, or had one before the threads started.
    NobodyHasLocks,
    /// Clients have locks, and none is from before the threads started.
    NobodyMustReclaim,
    ClientsMustReclaim,
    NoticesStarted,
    /// The kernel or the list of clients cannot be read, or the notices cannot be sent.
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Gives `NobodyHasLocks`, `NobodyMustReclaim`, `ClientsMustReclaim` or `Failed`.
    ReadClients,
    EndPeriod,
    /// Gives `NoticesStarted` or `Failed`.
    StartNotices,
    /// Logs who has missed the period, and takes the clients off the record.
    ForgetClients,
    Warn,
}

impl Grace {
    pub const NEW: Self = Self::Untold { has_warned: false };

    /// A failure decides nothing, so the next look at the kernel tries again.
    pub fn after(self, event: Event) -> (Self, Option<Action>) {
        match (self, event) {
            (Self::Untold { .. }, Event::PeriodRuns) => (self, Some(Action::ReadClients)),
            (Self::Untold { .. }, Event::NobodyHasLocks) => (Self::Settled, Some(Action::EndPeriod)),
            // Outside the grace period, a client that was told to reclaim its locks would be refused, and lose them.
            // The period may have ended between two `serve`s, so clients may still be on record.
            (Self::Untold { .. }, Event::PeriodIsOver) => (Self::Settled, Some(Action::ForgetClients)),
            (Self::Untold { .. }, Event::NobodyMustReclaim) => (Self::Settled, None),
            (Self::Untold { .. }, Event::ClientsMustReclaim) => (self, Some(Action::StartNotices)),
            (Self::Untold { .. }, Event::NoticesStarted) => (Self::Notifying, None),
            (Self::Untold { has_warned: false }, Event::Failed) => {
                (Self::Untold { has_warned: true }, Some(Action::Warn))
            }
            (Self::Notifying, Event::PeriodIsOver) => (Self::Settled, Some(Action::ForgetClients)),
            _ => (self, None),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// What answers at one look.
    #[derive(Clone, Copy, Debug)]
    struct Look {
        kernel: bool,
        list: bool,
        network: bool,
    }

    const SOUND: Look = Look { kernel: true, list: true, network: true };

    /// The actions of these looks, of which the first `period` fall into the grace period, each with its look's index.
    fn run(clients: Event, period: usize, looks: &[Look]) -> (Grace, Vec<(usize, Action)>) {
        let (mut grace, mut done) = (Grace::NEW, Vec::new());
        let unless_failed = |works, event| Some(if works { event } else { Event::Failed });
        for (index, look) in looks.iter().enumerate() {
            let mut next =
                unless_failed(look.kernel, if index < period { Event::PeriodRuns } else { Event::PeriodIsOver });
            while let Some(event) = next {
                let action;
                (grace, action) = grace.after(event);
                done.extend(action.map(|action| (index, action)));
                next = match action {
                    Some(Action::ReadClients) => unless_failed(look.list, clients),
                    Some(Action::StartNotices) => unless_failed(look.network, Event::NoticesStarted),
                    _ => None,
                };
            }
        }
        (grace, done)
    }

    #[test]
    fn each_kind_of_start_has_its_actions() {
        use Action::*;
        use Event::*;

        let unread = Look { list: false, ..SOUND };
        for (clients, period, first, expected) in [
            (NobodyHasLocks, 2, SOUND, &[ReadClients, EndPeriod][..]),
            (NobodyMustReclaim, 2, SOUND, &[ReadClients]),
            (ClientsMustReclaim, 0, SOUND, &[ForgetClients]),
            (ClientsMustReclaim, 2, SOUND, &[ReadClients, StartNotices, ForgetClients]),
            (ClientsMustReclaim, 2, unread, &[ReadClients, Warn, ReadClients, StartNotices, ForgetClients]),
            (ClientsMustReclaim, 1, unread, &[ReadClients, Warn, ForgetClients]),
        ] {
            let (grace, done) = run(clients, period, &[first, SOUND, SOUND]);
            assert_eq!(Vec::from_iter(done.into_iter().map(|(_, action)| action)), expected, "{clients:?} {first:?}");
            assert_eq!(grace, Grace::Settled);
        }
    }

    proptest! {
        #![proptest_config(crate::fuzz::config())]

        #[test]
        fn clients_are_told_within_the_period_if_they_can_be_and_stay_on_record_until_its_end(
            period in 0..8_usize,
            looks in prop::collection::vec(any::<[bool; 3]>(), 8),
        ) {
            let looks = looks.into_iter().map(|[kernel, list, network]| Look { kernel, list, network });
            let looks = Vec::from_iter(looks.chain([SOUND]));
            let (grace, done) = run(Event::ClientsMustReclaim, period, &looks);
            let when = |wanted| Vec::from_iter(done.iter().filter(|(_, it)| *it == wanted).map(|(index, _)| *index));

            let could_tell = looks[..period].iter().any(|look| look.kernel && look.list && look.network);
            prop_assert!(when(Action::StartNotices).iter().all(|index| *index < period));
            prop_assert!(!could_tell || !when(Action::StartNotices).is_empty());
            prop_assert_eq!(when(Action::ForgetClients).len(), 1);
            prop_assert!(when(Action::ForgetClients).iter().all(|index| *index >= period));
            prop_assert!(when(Action::EndPeriod).is_empty() && when(Action::Warn).len() <= 1);
            prop_assert_eq!(grace, Grace::Settled);
        }
    }
}
