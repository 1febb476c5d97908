//! Internal to Spadger: event loops, QUIC and keys.
//!
//! One driver runs any machine. Every hop is QUIC with mutual TLS, unless the whole fleet is in memory.

#![allow(clippy::disallowed_methods, reason = "only the state machines go without a clock")]

mod driver;
mod key;
mod loops;
mod medium;
mod memory;
mod polling;
mod quic;
mod timer;
mod transport;
mod utilization;

pub use driver::{Handle, Host, NodeOptions};
pub use key::{Key, KeyError, REVOKED, RevokedKeys};
pub use loops::{EventLoops, LoopTime};
pub use medium::Medium;
pub use memory::Switchboard;
pub use quic::{Listener, Network, socket_buffer_bytes};

#[cfg(test)]
mod tests;
