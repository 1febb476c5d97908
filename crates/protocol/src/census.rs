//! What a scheduler tells clients that look on: `status`, `top` and `bench`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Amount, NodeId, Profile, Span, TenantEntry, Waits};

/// One scheduler's view of the fleet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Census {
    /// Clients with an attachment.
    pub clients: u32,
    /// Tasks that wait at the scheduler.
    pub waiting: u64,
    /// How long the tasks that it has granted waited there.
    pub waits: Waits,
    /// Every tenant that it has served or, for a submit-only key, that key's own.
    pub tenants: Vec<TenantEntry>,
    /// Its workers, or some of them if `more` follow.
    pub workers: Vec<WorkerEntry>,
    /// Whether another `Census` continues this one.
    pub more: bool,
}

/// One worker in a [`Census`].
#[derive(Clone, Debug, PartialEq)]
pub struct WorkerEntry {
    /// This life of it.
    pub id: NodeId,
    /// How it describes itself.
    pub profile: Arc<Profile>,
    /// How busy it is, unless it did not answer in time.
    pub load: Option<Load>,
    /// How much is in use of each of its profile's resources. It is empty if none is.
    pub in_use: Vec<Amount>,
    /// The round trip from the scheduler.
    pub round_trip: Span,
    /// Whether it is draining.
    pub leaving: bool,
}

/// How busy a worker is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    /// Slots in use.
    pub running: u32,
    /// Tasks and reservations that wait for a slot.
    pub queued: u32,
}

/// What a scheduler has sent and received since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    /// Messages to and from workers.
    pub messages: u64,
    /// UDP datagrams to and from anyone.
    pub packets: u64,
}
