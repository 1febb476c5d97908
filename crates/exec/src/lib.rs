//! Internal to Spadger: running commands and handlers, and keeping their blobs.
//!
//! Whatever takes time does so off the node's turn, and reports back.
//!
//! Commands and handlers' processes are watched from the worker's event loop, through pipes that
//! never block. All that can block is elsewhere: other `threads` start those processes, at a pace
//! that a `throttle` sets, and fill their `scratch` folders from the `store`. A task is all
//! of its `descendants`, which the `watchdog` ends if this process dies. A tenant's processes are
//! under `confinement`. Functions and `spin` tasks run on threads that take their
//! `calls` from a queue.

#![allow(clippy::disallowed_methods, reason = "only the state machines go without a clock")]

mod calls;
mod command;
mod control;
mod ending;
mod executor;
mod framed_handler;
pub mod frames;
mod function;
mod gang;
mod handlers;
mod home;
mod line_handler;
mod linux;
mod long_answer;
mod process_pool;
mod python;
mod resource_variables;
mod scratch;
mod spin;
mod stderr;
mod stdin;
mod store;
mod suspend;
mod threads;
mod throttle;
mod worker_spec;

pub use executor::Live;
pub use function::{Function, Reply};
pub use home::OwnFolder;
pub use line_handler::{SurplusAnswers, finish_handlers};
pub use linux::discovery::{keep_share_of_gpus, usable_memory, with_discovered};
pub use linux::watchdog::keep_open_until_tasks_end;
pub use python::Python;
pub use stdin::{SharedStdin, StdinPiece};
pub use store::{CallBlobs, DiskStore};
pub use suspend::suspend;
pub use worker_spec::{Handler, WorkerSpec};
