//! Everything that one node says to another.
//!
//! The encoding is positional, and a variant that the reader does not know closes the connection.
//! So never reorder variants or change a field. Append a variant, raise [`Hello::NEWEST`], and send
//! it only to a peer whose `Versions` reach that far. That includes what a scheduler passes on.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::codec::at_most;
use crate::limits::{BATCH, COUNTED_TENANTS, PAGE, SCHEDULERS, WORKERS};
use crate::{
    Attachment, Claim, Class, NodeId, Outcome, PoolId, Profile, Span, Task, TaskId, TenantEntry,
    Waits,
};

/// One message. Schedulers are at one end of every connection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Message {
    // ---- Between links.
    /// Opens a connection: the protocol versions that the sender speaks. This never changes.
    Versions { oldest: u16, newest: u16 },
    /// Follows `Versions`. The listener speaks first.
    Hello(Box<Hello>),
    /// The schedulers that the sender can reach, and how often to ping it while idle.
    Members {
        #[serde(deserialize_with = "at_most::<SCHEDULERS, _, _>")]
        schedulers: Vec<Member>,
        keep_alive: Span,
    },

    // ---- Client to scheduler.
    /// Names the attachment that this connection's submissions belong to.
    Attach(Attachment),
    /// Tasks to place. Under a policy that samples per job, they are one job or a piece of one.
    Submit {
        class: Class,
        #[serde(skip)]
        tasks: Vec<Task>,
    },
    /// How many `Outcomes` messages the client has taken in, and the roster's version.
    Ack { outcomes: u64, roster: u64 },
    /// Take over an attachment from a scheduler that could grant to the workers in `roster`.
    Adopt {
        attachment: Attachment,
        epoch: u32,
        #[serde(deserialize_with = "at_most::<WORKERS, _, _>")]
        roster: Vec<NodeId>,
    },
    /// Asks for `Traffic`.
    CountTraffic,
    /// Asks for `Census`.
    TakeCensus,

    // ---- Client to scheduler, and on to workers.
    /// Stop these tasks. Each still gets one outcome.
    Cancel {
        attachment: Attachment,
        #[serde(deserialize_with = "at_most::<BATCH, _, _>")]
        ids: Vec<TaskId>,
    },
    /// The client wants nothing more of this attachment: stop its tasks and forget them.
    Close(Attachment),

    // ---- Scheduler to client.
    /// Changes to the workers that the scheduler may grant to. `left` applies first.
    /// A long change comes in pages, and only the last has the `version`.
    Roster {
        version: Option<u64>,
        #[serde(deserialize_with = "at_most::<PAGE, _, _>")]
        joined: Vec<(NodeId, Arc<Profile>)>,
        #[serde(deserialize_with = "at_most::<WORKERS, _, _>")]
        left: Vec<NodeId>,
    },
    /// How many tasks, and bytes of payload, the client may have outstanding here.
    Room { tasks: u32, bytes: u64 },
    /// Attempts that have ended, at `worker` if they reached one.
    Outcomes {
        attachment: Attachment,
        worker: Option<NodeId>,
        #[serde(skip)]
        outcomes: Vec<Outcome>,
    },
    /// Every worker has been fenced or given up on. If `certain`, no task started but those named
    /// in `Started`.
    Adopted { attachment: Attachment, certain: bool },
    /// Answers `CountTraffic`.
    Traffic(Traffic),
    /// Answers `TakeCensus`.
    Census(Box<Census>),

    // ---- Scheduler to worker.
    /// Puts `count` reservations at the back of the worker's queue for this claim.
    Probe { pool: PoolId, claim: Claim, count: u32, lead: Lead },
    /// A probe that counts only as far as the worker has room now, or runs a lower priority.
    Knock { pool: PoolId, claim: Claim, count: u32, lead: Lead },
    /// Takes back up to `count` of the pool's reservations, the oldest first.
    Withdraw { pool: PoolId, count: u32 },
    /// Binds tasks to the worker, and settles `answers` of its asks. `weight` is their tenant's.
    Grant {
        attachment: Attachment,
        class: Class,
        weight: u32,
        answers: u32,
        #[serde(skip)]
        tasks: Vec<Task>,
    },
    /// Settles `count` asks with "nothing left".
    Refuse { count: u32 },
    /// Asks for `Load`.
    Gauge { round: u64 },
    /// The client has the oldest `count` outcomes that the worker kept for it.
    Release { attachment: Attachment, count: u32 },
    /// The client has gone silent. Its tasks run on, for a grace period.
    Orphan(Attachment),
    /// The attachment lives on at the sender, which the worker has only now reached again.
    Reclaim(Attachment),
    /// Refuse the attachment's grants from now on, and report its tasks to the sender.
    Fence { attachment: Attachment, epoch: u32 },
    /// Answers `Cleared`, once all that the worker was granted has come back.
    Farewell,

    // ---- Worker to scheduler.
    /// `count` reservations have reached the front, and the worker has room for their tasks.
    Ask { pool: PoolId, count: u32 },
    /// The worker has `slots` free and nothing queued: a good place for the next probe.
    Offer { slots: u32 },
    /// Attempts that have ended. The scheduler may keep `window` tasks here without being asked.
    Done {
        attachment: Attachment,
        window: u32,
        #[serde(skip)]
        outcomes: Vec<Outcome>,
    },
    /// Tasks that the worker did not start, and never will.
    HandBack {
        attachment: Attachment,
        class: Class,
        #[serde(skip)]
        tasks: Vec<Task>,
    },
    /// Answers `Gauge`.
    Load { round: u64, load: Load },
    /// Answers `Fence`, and is passed on to the client: tasks that are running or have run.
    Started {
        attachment: Attachment,
        epoch: u32,
        #[serde(deserialize_with = "at_most::<BATCH, _, _>")]
        ids: Vec<TaskId>,
    },
    /// Ends the answer to `Fence`. It is not `certain` if the worker has forgotten some tasks.
    Fenced { attachment: Attachment, epoch: u32, certain: bool },
    /// Follows `Leaving`, once every outcome is with its client. It answers all fences to come.
    Cleared { certain: bool },

    // ---- Worker to scheduler, or scheduler to client.
    /// The sender is draining: send it no more work.
    Leaving,
}

/// Who is at the other end of a connection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    /// This life of the sender.
    pub id: NodeId,
    /// What it does.
    pub role: Role,
}

impl Hello {
    /// The oldest protocol version that this build speaks.
    pub const OLDEST: u16 = 1;
    /// The newest protocol version that this build speaks.
    pub const NEWEST: u16 = 1;
}

/// A node's part in the fleet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// Places tasks.
    Scheduler {
        /// Where others can dial it. An unspecified IP stands for the one that it is seen at.
        address: String,
    },
    /// Runs tasks.
    Worker(Arc<Profile>),
    /// Submits tasks, or looks on.
    Client,
}

/// A scheduler, and where to dial it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// This life of the scheduler.
    pub id: NodeId,
    /// Its `host:port`.
    pub address: String,
}

/// How far ahead of a free slot a reservation may be served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lead {
    /// Only for a slot that is free now.
    None,
    /// Also for a slot that should be free by the time the task arrives.
    InTime,
    /// Also a little earlier: the scheduler has a backlog, so an idle slot costs more than a wait.
    Early,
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

/// One scheduler's view of the fleet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Census {
    /// Clients with an attachment.
    pub clients: u32,
    /// Tasks that wait at the scheduler.
    pub waiting: u64,
    /// How long the tasks that it has granted waited there.
    pub waits: Waits,
    /// Every tenant that it has served or, for a submit-only key, that key's own.
    #[serde(deserialize_with = "at_most::<COUNTED_TENANTS, _, _>")]
    pub tenants: Vec<TenantEntry>,
    /// Its workers, or some of them if `more` follow.
    #[serde(deserialize_with = "at_most::<PAGE, _, _>")]
    pub workers: Vec<WorkerEntry>,
    /// Whether another `Census` continues this one.
    pub more: bool,
}

/// One worker in a [`Census`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerEntry {
    /// This life of it.
    pub id: NodeId,
    /// How it describes itself.
    pub profile: Arc<Profile>,
    /// How busy it is, unless it did not answer in time.
    pub load: Option<Load>,
    /// The round trip from the scheduler.
    pub round_trip: Span,
    /// Whether it is draining.
    pub leaving: bool,
}
