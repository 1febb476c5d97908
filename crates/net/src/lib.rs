//! Internal to Spadger: event loops, QUIC and keys.
//!
//! One driver runs any machine. Every hop is QUIC with mutual TLS, also within a process.

#![allow(clippy::disallowed_methods, reason = "only the state machines go without a clock")]

mod driver;
mod key;
mod loops;
mod timer;
mod transport;
mod utilization;

pub use driver::{Handle, Host, NodeOptions};
pub use key::{Key, KeyError, RevokedKeys};
pub use loops::EventLoops;
pub use transport::{Listener, Network, socket_buffer_bytes};

#[cfg(test)]
mod tests;
