//! Spadger's Rust API. Programs get it through the `spadger` crate, which re-exports all but
//! [`internal`].
//!
//! A [`Sender`] puts tasks in the client's `Exchange`. On the client's event loop, `JobSource` feeds
//! them to the state machine, and puts their outcomes in the job's `Mailbox`, where [`Outcomes`]
//! finds them. Each crossing between threads moves a batch.

#![allow(clippy::disallowed_methods, reason = "only the state machines go without a clock")]

mod attached;
mod blob;
mod blob_server;
mod capture;
mod client;
mod command;
mod error;
mod exchange;
mod fleet;
pub mod internal;
mod job;
mod live;
mod outcome;
mod outcomes;
mod output;
mod sender;
mod source;
mod spool;
mod task;
mod worker;

pub use blob::{Blob, Blobs};
pub use client::Client;
pub use command::Command;
pub use error::Error;
pub use fleet::Fleet;
pub use job::Job;
pub use outcome::{Outcome, Status};
pub use outcomes::{Canceller, Outcomes};
pub use output::Output;
pub use sender::Sender;
pub use task::Task;
pub use worker::{Worker, WorkerBuilder};
