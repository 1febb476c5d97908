//! Internal to Spadger: event loops, the QUIC transport, keys and task execution.
//!
//! One driver runs any machine. Every hop is QUIC with mutual TLS, also within a process.

#![allow(clippy::disallowed_methods, reason = "this is the crate that reads the clock")]

mod async_fd;
pub mod clock;
mod digest;
mod discovery;
mod driver;
mod entropy;
pub mod environment;
mod executor;
pub mod file_limit;
pub mod files;
pub mod fleet_wait;
pub mod invocation;
mod key;
mod local;
mod loops;
mod nodes;
pub mod overwrite;
mod python;
mod signals;
mod suspend;
mod system;
mod timer;
mod transport;
mod worker_spec;

pub use digest::Digest;
pub use discovery::{keep_share_of_gpus, with_discovered};
pub use driver::{Handle, Host};
pub use entropy::seed as random_seed;
pub use executor::{
    Blobs, Function, Handler, Live, Reply, SharedStdin, StdinPiece, SurplusAnswers,
    finish_handlers, keep_open_until_tasks_end,
};
pub use key::{Key, KeyError, RevokedKeys};
pub use local::{Hosting, LISTENING, LocalFleet, NodeIndex, Spawner};
pub use loops::EventLoops;
pub use nodes::{Nodes, describe, node_ended};
pub use python::Python;
pub use signals::ignores_hangup;
pub use suspend::suspend;
pub use system::{cores, default_worker_name, give_way, hostname};
pub use transport::{Listener, Network, socket_buffer_bytes};
pub use worker_spec::WorkerSpec;

#[cfg(test)]
mod tests;
