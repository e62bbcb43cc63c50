//! The only code that makes changes. `check`, `apply`, `revert` and `watch` are thin users of [`Engine`].

pub mod change;
mod converge;
mod job;
pub mod journal;
pub mod lock;
mod pass;
pub mod plan;
mod revert;
pub mod setting;
mod store;

pub use self::change::{Action, Change};
pub use self::job::Job;
pub use self::pass::Engine;
pub use self::plan::Plan;
pub use self::setting::Setting;
