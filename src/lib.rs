//! Run very short tasks on a fleet of workers, through schedulers that have no coordinator.
//!
//! A [`Fleet`] is either running elsewhere or started in this process. A [`Client`] submits a
//! [`Job`]'s tasks to it, and gets one [`Outcome`] for each. A task is a [`Command`], or a call of
//! a handler that some [`Worker`] has. Large data that tasks share is a [`Blob`].
//!
//! ```
//! use spadger::{Bytes, Fleet, Job, Worker};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), spadger::Error> {
//! let worker = Worker::builder().handler("shout", async |input: Bytes| {
//!     str::from_utf8(&input).map(str::to_uppercase)
//! });
//! let client = Fleet::local([worker]).await?.connect().await?;
//!
//! let mut outcomes = client.submit(Job::handler("shout").in_order(), ["hello", "world"]);
//! let mut shouts = Vec::new();
//! while let Some(outcome) = outcomes.next().await {
//!     shouts.push(outcome.into_result()?);
//! }
//! assert_eq!(shouts, ["HELLO", "WORLD"]);
//! # Ok(())
//! # }
//! ```
//!
//! Networking runs on threads of Spadger's own, so a busy runtime does not look like a dead node.
//! Handlers, and waits that have a time limit, need a Tokio runtime. Warnings go to `tracing`.
//!
//! Depend on this crate with `default-features = false` to leave the command line out.

// The binary and the Python package both run this. It is no part of the API.
#[cfg(feature = "cli")]
#[doc(hidden)]
#[allow(clippy::disallowed_methods, reason = "only the state machines go without a clock")]
pub mod cli;

#[doc(no_inline)]
pub use bytes::Bytes;
#[doc(inline)]
pub use spadger_library::*;
