//! Internal to Spadger: the worker's state machine, K slots behind FIFO queues of reservations.

mod dispatch;
mod executor;
mod held;
mod lanes;
mod ledger;
mod pace;
mod queue;
mod schedulers;
mod slots;
mod timed;
mod worker;

pub use executor::{Ending, Executor, Start, Ticket};
pub use timed::Timed;
pub use worker::{Config, Counts, Worker};
