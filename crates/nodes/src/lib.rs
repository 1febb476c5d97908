//! Internal to Spadger: starting schedulers, workers and clients, singly or as a local fleet.

#![allow(clippy::disallowed_methods, reason = "only the state machines go without a clock")]

pub mod fleet_wait;
mod local;
mod nodes;

pub use local::{Hosting, KEEPING, LISTENING, LocalFleet, NodeIndex, Spawner};
pub use nodes::{Nodes, Starting, client_profile, describe, node_ended};
