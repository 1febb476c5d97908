//! How nodes introduce themselves, and each other.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Capabilities, NodeId, Profile};

/// Who is at the other end of a connection.
#[derive(Clone, Debug, PartialEq)]
pub struct Hello {
    /// This life of the sender.
    pub id: NodeId,
    /// What it does.
    pub role: Role,
}

/// A node's part in the fleet.
#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// Places tasks.
    Scheduler(SchedulerProfile),
    /// Runs tasks.
    Worker(Arc<Profile>),
    /// Submits tasks, or looks on.
    Client,
}

/// A scheduler, as it describes itself.
#[derive(Clone, Debug, PartialEq)]
pub struct SchedulerProfile {
    /// Where others can dial it. An unspecified IP stands for the one that it is seen at.
    pub address: String,
    /// What its build can do.
    pub capabilities: Capabilities,
}

/// A scheduler, and where to dial it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// This life of the scheduler.
    pub id: NodeId,
    /// Its `host:port`.
    pub address: String,
}

impl Role {
    /// A scheduler of this build, which others can dial at `address`.
    pub fn scheduler(address: String) -> Self {
        Self::Scheduler(SchedulerProfile { address, capabilities: Capabilities::of_this_build() })
    }

    /// Whether it is a scheduler.
    pub fn is_scheduler(&self) -> bool {
        matches!(self, Self::Scheduler(_))
    }
}
