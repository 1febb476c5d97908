//! Spadger's Rust API. Programs get it through the `spadger` crate. `spadger run` and the Python
//! package are built on it too. The items that only those two need are hidden.
//!
//! A job's engine is in its `Mailbox`. A [`Sender`] adds tasks to the engine, and puts them in the
//! client's `Exchange`. On the client's event loop, `JobSource` feeds them to the state machine, and
//! gives their outcomes to the engine, where [`Outcomes`] finds them. Each crossing between threads
//! moves a batch.

#![allow(clippy::disallowed_methods, reason = "only the state machines go without a clock")]

mod awaited;
mod blob;
mod blob_server;
mod capture;
mod client;
mod command;
mod connection;
mod error;
mod exchange;
mod files;
mod fleet;
mod job;
mod lease;
mod live;
mod mailbox;
mod outcome;
mod outcomes;
mod output;
mod promise;
mod reach;
mod sender;
mod source;
mod spool;
#[doc(hidden)]
pub mod stored;
mod submitter;
mod task;
mod value;
mod worker;
mod worker_builder;
mod worker_info;

pub use blob::{Blob, Blobs};
pub use client::Client;
pub use command::Command;
pub use error::Error;
pub use files::{Access, Files};
pub use fleet::Fleet;
pub use job::Job;
pub use live::{LiveEvent, LiveOutput, Restart};
pub use outcome::{Outcome, ReturnedFile, Status};
pub use outcomes::{Canceller, Outcomes};
pub use output::Output;
pub use promise::Promise;
pub use sender::Sender;
#[doc(hidden)]
pub use spadger_exec::{SharedStdin, StdinPiece};
#[doc(hidden)]
pub use spadger_os::files::FileEntry;
#[doc(hidden)]
pub use spadger_wire::task_io::Returning;
pub use task::Task;
#[doc(hidden)]
pub use value::Value;
pub use worker::Worker;
pub use worker_builder::WorkerBuilder;
pub use worker_info::WorkerInfo;
