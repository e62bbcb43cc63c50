//! The only code that makes changes. `check`, `apply`, `revert` and `watch` are thin users of [`Engine`].
//!
//! It knows jobs as [`Job`] values and what they change as [`Resource`]s, and none of either by name.

mod action;
pub mod applied;
mod change;
mod converge;
mod job;
mod journal;
mod kinds;
pub mod lock;
mod pass;
mod plan;
mod resource;
mod revert;
mod store;
mod stored;
#[cfg(test)]
mod tests;

pub use self::action::{Action, Permanent};
pub use self::job::{Checks, Job, Monitor, Step};
pub use self::journal::Journal;
pub use self::kinds::{Kinds, permanent, resource};
pub use self::pass::Engine;
pub use self::plan::Plan;
pub use self::resource::{AnyResource, FollowUp, Obstacle, Outcome, Progress, Resource, Transition};
pub use self::stored::Kind;
