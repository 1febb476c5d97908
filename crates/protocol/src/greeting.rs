//! How nodes introduce themselves, and each other.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Capabilities, NodeId, Profile, limits};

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
    Client(Arc<ClientProfile>),
}

/// A client, as it describes itself. Nothing proves any of it. On protocol 1, all of it is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClientProfile {
    /// What people call its work.
    pub name: String,
    /// Who started it.
    pub user: String,
    /// Where it runs.
    pub host: String,
    /// What its build can do.
    pub capabilities: Capabilities,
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

    /// A client of this build, which gives only a name.
    pub fn client(name: impl Into<String>) -> Self {
        let capabilities = Capabilities::of_this_build();
        Self::Client(Arc::new(ClientProfile {
            name: name.into(),
            capabilities,
            ..Default::default()
        }))
    }

    /// What the node's build can do.
    pub fn capabilities(&self) -> &Capabilities {
        match self {
            Self::Scheduler(scheduler) => &scheduler.capabilities,
            Self::Worker(worker) => &worker.capabilities,
            Self::Client(client) => &client.capabilities,
        }
    }

    /// Whether it is a client.
    pub fn is_client(&self) -> bool {
        matches!(self, Self::Client(_))
    }

    /// Whether it is a scheduler.
    pub fn is_scheduler(&self) -> bool {
        matches!(self, Self::Scheduler(_))
    }
}

impl ClientProfile {
    /// Checks it against the limits.
    pub fn check(&self) -> Result<(), String> {
        if [&self.name, &self.user, &self.host].iter().any(|text| text.len() > limits::NAME) {
            return Err(format!("a name is longer than {} bytes", limits::NAME));
        }
        self.capabilities.check()
    }
}
