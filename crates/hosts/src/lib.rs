//! Internal to Spadger: a fleet on hosts that have only sshd.
//!
//! Each host has one ssh connection. A script there finds this program, or is sent it, and starts it
//! as the host's [`agent`]. The same connection then carries orders to the agent, which runs a worker,
//! and a scheduler if it is told to. The agent stops when the connection ends.

#![allow(clippy::disallowed_methods, reason = "only the state machines go without a clock")]

pub mod agent;
mod fleet;
mod folder;
mod host;
mod login;
mod program;
mod protocol;
mod schedulers;
mod session;
mod ssh;
mod tunnel;

pub use fleet::{HostFleet, HostsConfig, NoHost, ReadyHost};
pub use login::Login;
pub use program::{Program, PythonVersion};
pub use schedulers::SchedulerPlan;
