//! `serve --volumes`: each private volume of a folder, at a name that cannot be listed or guessed.
//!
//! ```text
//! the records --> keeper.rs --> board.rs <-- answerer.rs <--> the kernel's questions
//!                                |    ^
//!                     next_step.rs -> steps.rs -> tasks.rs, in the disk worker
//! ```
//!
//! No mountd runs here. It would also find an export by its device and inode numbers, which anyone can guess.

mod answerer;
mod answers;
mod board;
pub mod cloning;
mod describe;
mod handle;
mod keeper;
mod next_step;
mod places;
mod source;
mod steps;
pub mod tasks;
#[cfg(test)]
mod tests;

pub use self::answerer::Answerer;
pub use self::handle::Volumes;
pub use self::keeper::Keeper;
pub use self::source::VolumeSource;
