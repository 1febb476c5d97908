//! Internal to Spadger: the scheduler's state machine and placement policies.
//!
//! `placement` decides where tasks go. `books` records where they went, which is what delivery
//! rests on. Neither outlives the process.
//!
//! `scheduler` imports `placement`, which imports `books`, and neither imports what is above it.

mod absentees;
mod adoption;
mod allowance;
mod attachments;
mod batch;
mod books;
mod census;
mod clients;
mod counters;
mod dismissals;

mod keepers;
mod laggards;
mod placement;
mod prospects;
mod quotas;
mod recent;
mod relay;
mod roll_call;
mod scheduler;
mod shuns;
mod table;
mod workers;

pub use scheduler::{Scheduler, SchedulerConfig, SchedulerReading};
