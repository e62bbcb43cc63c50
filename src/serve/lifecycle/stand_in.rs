//! Where statd and nfsdcld keep their files, as a pure state machine. While the state folder is full, read-only or hung,
//! that is a stand-in on a tmpfs. `state/daemon_files.rs` makes the moves.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    StateFolder,
    /// A stand-in that began as a copy of the state folder.
    CopiedStandIn,
    /// A stand-in that has only the newer clients, since the state folder could not be read.
    EmptyStandIn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    /// Fills the stand-in with what can be read of the state folder.
    ToStandIn,
    /// The stand-in's files replace those of the state folder.
    ReplaceBack,
    /// statd's lists are added to those of the state folder. nfsdcld's database cannot be merged, and is dropped.
    MergeBack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Moved,
    /// The stand-in was made, and nothing could be read for it.
    MovedWithoutFiles,
    Failed,
}

impl Place {
    pub fn due_move(self, folder_works: bool) -> Option<Move> {
        match (self, folder_works) {
            (Self::StateFolder, false) => Some(Move::ToStandIn),
            (Self::CopiedStandIn, true) => Some(Move::ReplaceBack),
            (Self::EmptyStandIn, true) => Some(Move::MergeBack),
            (Self::StateFolder, true) | (Self::CopiedStandIn | Self::EmptyStandIn, false) => None,
        }
    }

    pub fn after(self, outcome: Outcome) -> Self {
        match (self, outcome) {
            (_, Outcome::Failed) => self,
            (Self::StateFolder, Outcome::Moved) => Self::CopiedStandIn,
            (Self::StateFolder, Outcome::MovedWithoutFiles) => Self::EmptyStandIn,
            (Self::CopiedStandIn | Self::EmptyStandIn, _) => Self::StateFolder,
        }
    }

    pub fn is_stand_in(self) -> bool {
        self != Self::StateFolder
    }

    /// Whether a client that is not listed here holds no lock.
    pub fn lists_every_client(self) -> bool {
        self != Self::EmptyStandIn
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_daemons_move_only_when_the_folder_breaks_or_works_again() {
        use Place::*;

        for (place, folder_works, due, outcome, expected) in [
            (StateFolder, true, None, Outcome::Failed, StateFolder),
            (StateFolder, false, Some(Move::ToStandIn), Outcome::Moved, CopiedStandIn),
            (StateFolder, false, Some(Move::ToStandIn), Outcome::MovedWithoutFiles, EmptyStandIn),
            (CopiedStandIn, false, None, Outcome::Failed, CopiedStandIn),
            (CopiedStandIn, true, Some(Move::ReplaceBack), Outcome::Moved, StateFolder),
            (EmptyStandIn, true, Some(Move::MergeBack), Outcome::Failed, EmptyStandIn),
            (EmptyStandIn, true, Some(Move::MergeBack), Outcome::Moved, StateFolder),
        ] {
            assert_eq!((place.due_move(folder_works), place.after(outcome)), (due, expected), "{place:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::fuzz::config())]

        /// In each round the folder works or not, can be read or not, and a move fails or not. Then a new client comes.
        #[test]
        fn no_client_is_lost_and_none_is_missing_from_a_list_that_counts_as_complete(
            rounds in prop::collection::vec(any::<[bool; 3]>(), 0..30),
        ) {
            let (mut place, mut folder, mut stand_in) = (Place::StateFolder, BTreeSet::new(), BTreeSet::new());
            let mut all = BTreeSet::new();
            for (client, [works, is_readable, fails]) in rounds.into_iter().chain([[true, true, false]]).enumerate() {
                if let Some(due) = place.due_move(works) {
                    let mut outcome = Outcome::Moved;
                    match due {
                        _ if fails => outcome = Outcome::Failed,
                        Move::ToStandIn if is_readable => stand_in.clone_from(&folder),
                        Move::ToStandIn => (stand_in, outcome) = (BTreeSet::new(), Outcome::MovedWithoutFiles),
                        Move::ReplaceBack => folder.clone_from(&stand_in),
                        Move::MergeBack => folder.extend(&stand_in),
                    }
                    place = place.after(outcome);
                }
                let list = if place.is_stand_in() { &mut stand_in } else { &mut folder };
                list.insert(client);
                all.insert(client);
                prop_assert!(!place.lists_every_client() || *list == all);
            }
            prop_assert_eq!((place, folder), (Place::StateFolder, all));
        }
    }
}
