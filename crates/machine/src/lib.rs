//! Internal to Spadger: what a state machine hears from its driver, and how it answers.

mod machine;
mod peers;

pub use machine::{Action, Input, KeyChange, Machine, Outbox, PeerInfo, Ring, Violation};
pub use peers::{Peer, PeerMap};
