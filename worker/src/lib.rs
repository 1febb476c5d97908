//! Internal to Spadger: the worker's state machine, K slots behind FIFO queues of reservations.

mod auction;
mod cache;
mod config;
mod custody;
mod departure;
mod dispatcher;
mod download;
mod executor;
mod forecast;
mod grants;
mod health;
mod lanes;
mod leases;
mod ledger;
mod loader;
mod pace;
mod reporter;
mod reservations;
mod resources;
mod schedulers;
mod slots;
mod stewards;
mod store;
mod tallies;
mod tickets;
mod timed;
mod tombstones;
mod worker;

pub use config::WorkerConfig;
pub use dispatcher::CacheReading;
pub use executor::{Ending, Executor, Membership, Start, TaskReport, Ticket};
pub use resources::Allocation;
pub use slots::Counts;
pub use store::{BlobKey, Store, StoreEvent};
pub use timed::Timed;
pub use worker::Worker;
