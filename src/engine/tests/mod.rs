//! The engine on resources that live in memory, with its records in a scratch folder. The guest tests are the proof on
//! a real node.

mod cases;
mod histories;
mod memory;
