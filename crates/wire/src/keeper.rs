//! Keepers, as schedulers know them. A scheduler passes users' calls on, and looks inside none.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{ClientProfile, Tenant};

/// Names a keeper's store, and so stays the same when the keeper restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KeeperId(pub u64);

/// A keeper that a scheduler has, or has lately had.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeeperEntry {
    /// Its store.
    pub id: KeeperId,
    /// What people call it.
    pub name: String,
    /// Whether it has stopped answering, or has left.
    pub is_away: bool,
}

/// A user's call, as its keeper gets it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeeperCall {
    /// What the answer is to repeat.
    pub number: u64,
    /// Whose key the user has shown the scheduler.
    pub tenant: Tenant,
    /// How the user describes itself.
    pub profile: Arc<ClientProfile>,
    /// What it asks.
    pub request: Bytes,
}
