//! Internal to Spadger: the worker's state machine, K slots behind a FIFO queue of reservations.

mod executor;
mod held;
mod ledger;
mod pace;
mod queue;
mod schedulers;
mod slots;
mod worker;

pub use executor::{Ending, Executor, Start, Ticket, Timed};
pub use worker::{Config, Worker};
