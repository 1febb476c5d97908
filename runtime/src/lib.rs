//! Internal to Spadger: event loops, the QUIC transport, keys and task execution.
//!
//! One driver runs any machine. Every hop is QUIC with mutual TLS, also within a process.

#![allow(clippy::disallowed_methods, reason = "this is the crate that reads the clock")]

pub mod clock;
mod driver;
mod executor;
mod key;
mod key_file;
mod loops;
mod nodes;
mod readable;
mod timer;
mod transport;

pub use driver::{Handle, Host, NodeOptions};
pub use executor::{Function, Handler, Live, Reply};
pub use key::{Key, KeyError};
pub use loops::EventLoops;
pub use nodes::{Nodes, WorkerSpec, cores, default_worker_name, describe, hostname};
pub use transport::{Listener, Network, socket_buffer_bytes};

/// A seed from the operating system.
pub fn entropy() -> u64 {
    let mut bytes = [0; 8];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    u64::from_le_bytes(bytes)
}

#[cfg(test)]
mod tests;
