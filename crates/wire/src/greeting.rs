//! How nodes introduce themselves, and each other.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use spadger_core::NodeId;

use crate::{CellName, Profile, limits};

/// Who is at the other end of a connection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    /// The sender's id, which is new each time that it starts.
    pub id: NodeId,
    /// What it does.
    pub role: Role,
}

/// A node's part in the fleet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// Places tasks.
    Scheduler {
        /// Where others can dial it. An unspecified IP stands for the one that it is seen at.
        address: String,
        /// Its cell.
        cell: CellName,
        /// Whether it has heard of any other.
        has_other_cells: bool,
    },
    /// Runs tasks.
    Worker(Arc<Profile>),
    /// Submits tasks, or looks on.
    Client(Arc<ClientProfile>),
}

/// A client, as it describes itself. Nothing proves any of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClientProfile {
    /// What people call its work.
    pub name: String,
    /// Who started it.
    pub user: String,
    /// Where it runs.
    pub host: String,
    /// Whether it is a keeper's, and runs stored jobs.
    pub runs_stored_jobs: bool,
}

/// A scheduler, and where to dial it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// The scheduler's id, which is new each time that it starts.
    pub id: NodeId,
    /// Its `host:port`.
    pub address: String,
}

impl Role {
    /// A scheduler of the default cell, that others can dial at `address`.
    pub fn scheduler(address: String) -> Self {
        Self::scheduler_in(CellName::default(), address)
    }

    /// A scheduler of `cell`, that others can dial at `address`.
    pub fn scheduler_in(cell: CellName, address: String) -> Self {
        Self::Scheduler { address, cell, has_other_cells: false }
    }

    /// A scheduler's cell, or a worker's home once it has one.
    pub fn cell(&self) -> Option<&CellName> {
        match self {
            Self::Scheduler { cell, .. } => Some(cell),
            Self::Worker(profile) => profile.cell.as_ref(),
            Self::Client(_) => None,
        }
    }

    /// A client that gives only a name.
    pub fn client(name: impl Into<String>) -> Self {
        Self::Client(Arc::new(ClientProfile { name: name.into(), ..Default::default() }))
    }

    /// Whether it is a client.
    pub fn is_client(&self) -> bool {
        matches!(self, Self::Client(_))
    }

    /// Whether it is a scheduler.
    pub fn is_scheduler(&self) -> bool {
        matches!(self, Self::Scheduler { .. })
    }
}

impl ClientProfile {
    /// Checks it against the limits.
    pub fn check(&self) -> Result<(), String> {
        if [&self.name, &self.user, &self.host].iter().any(|text| text.len() > limits::NAME) {
            return Err(format!("a name is longer than {} bytes", limits::NAME));
        }
        Ok(())
    }
}
