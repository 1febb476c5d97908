//! Internal to Spadger: the scheduler's state machine and placement policies.
//!
//! `placement` decides where tasks go. `books` records where they went, which is what delivery
//! rests on. Neither outlives the process, and nothing is shared with another scheduler.

mod adoption;
mod attachments;
mod books;
mod census;
mod clients;
mod groups;
mod placement;
mod scheduler;
mod tally;
mod workers;

pub use scheduler::{Config, Reading, Scheduler};
