//! The library. `lib.rs` names all that is public.
//!
//! A [`sender::Sender`] puts tasks in the client's [`exchange::Exchange`]. On the client's event
//! loop, [`jobs::Jobs`] feeds them to the state machine, and puts their outcomes in the job's
//! [`exchange::Channel`], where [`outcomes::Outcomes`] finds them. Each crossing moves a batch.

pub(crate) mod client;
pub(crate) mod command;
pub(crate) mod error;
mod exchange;
pub(crate) mod fleet;
pub(crate) mod job;
mod jobs;
pub(crate) mod outcome;
pub(crate) mod outcomes;
pub(crate) mod output;
pub(crate) mod sender;
mod spool;
pub(crate) mod worker;
