//! Internal to Spadger: the worker's state machine, K slots behind FIFO queues of reservations.

mod auction;
mod custody;
mod dispatch;
mod executor;
mod forecast;
mod grants;
mod lanes;
mod ledger;
mod pace;
mod reservations;
mod schedulers;
mod slots;
mod staging;
mod tallies;
mod tickets;
mod timed;
mod tombstones;
mod worker;

pub use executor::{Ending, Executor, Report, Start, Ticket};
pub use slots::Counts;
pub use timed::Timed;
pub use worker::{Config, Worker};
