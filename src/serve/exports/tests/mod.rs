//! The pure part, from the comparison to the steps, on a node that is only data.

mod node;
mod plans;
mod states;
