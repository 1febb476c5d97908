//! Internal to Spadger: the client's state machine, which submits, retries and fails over.
//!
//! The client alone owns its tasks and their attempt counts. That is why a scheduler can be
//! replaced by any other.

mod affinity;
mod backlog;
mod cancels;
mod cell;
mod client;
mod failover;
mod gangs;
mod observer;
mod prospects;
mod route;
mod saved;
mod selection;
mod source;
mod speeds;
mod suspects;
mod table;
mod values;
mod workers;

pub use client::{Client, ClientConfig, View};
pub use gangs::Roll;
pub use observer::{Observer, Sighting};
pub use saved::{SavedAttachment, SavedClient, SavedMuster, SavedState, TaskRun};
pub use source::{Source, Spec, Terms, Trail, ValueWish, stand_in_for};
