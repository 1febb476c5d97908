//! Internal to Spadger: the worker's state machine, K slots behind FIFO queues of reservations.

mod auction;
mod backfill;
mod cache;
mod custody;
mod dispatch;
mod download;
mod executor;
mod forecast;
mod grants;
mod health;
mod lanes;
mod leaving;
mod ledger;
mod loader;
mod loading;
mod occupants;
mod pace;
mod probes;
mod reservations;
mod resources;
mod schedulers;
mod slots;
mod staging;
mod store;
mod tallies;
mod tickets;
mod timed;
mod tombstones;
mod worker;

pub use executor::{Ending, Executor, Report, Start, Ticket};
pub use loading::CacheReading;
pub use resources::Allocation;
pub use slots::Counts;
pub use store::{BlobKey, Store, StoreEvent};
pub use timed::Timed;
pub use worker::{Config, Worker};
