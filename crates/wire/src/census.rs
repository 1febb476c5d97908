//! What a scheduler tells clients that look on: `status`, `jobs`, `top` and `bench`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use spadger_core::{Attachment, KeyId, NodeId, Span, TenantId};

use crate::bounded::at_most;
use crate::limits::{
    ACTIVE_JOBS, AWAITED_BYTES, AWAITED_CLASSES, BATCH, CLIENT_PAGE, COUNTED_TENANTS, KEEPERS,
    PAGE, RESOURCES,
};
use crate::{
    Amount, Class, ClientProfile, KeeperEntry, Needs, Priority, Profile, Quota, TenantEntry,
    Trouble, Waits,
};

/// Which clients a census lists. A submit-only key is shown only its own tenant's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Listing {
    /// All that have an attachment, and those that are absent and have left something at a worker.
    All,
    /// This one. Those with running tasks are listed too, but are not asked for their progress.
    One(NodeId),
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
    /// The clients of a [`Listing`], or likewise some of them.
    #[serde(deserialize_with = "at_most::<CLIENT_PAGE, _, _>")]
    pub listed: Vec<ClientEntry>,
    /// With a listing, what its clients are running at each worker, or likewise some of that.
    #[serde(deserialize_with = "at_most::<BATCH, _, _>")]
    pub occupants: Vec<Occupant>,
    /// The fleet's keepers.
    #[serde(deserialize_with = "at_most::<KEEPERS, _, _>")]
    pub keepers: Vec<KeeperEntry>,
    /// Whether another `Census` continues this one.
    pub more: bool,
}

/// One worker in a [`Census`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerEntry {
    /// Its id, which is new each time that it starts.
    pub id: NodeId,
    /// How it describes itself.
    pub profile: Arc<Profile>,
    /// How busy it is, unless it did not answer in time.
    pub load: Option<Load>,
    /// How much is in use of each of its profile's resources. It is empty if none is.
    #[serde(deserialize_with = "at_most::<RESOURCES, _, _>")]
    pub in_use: Vec<Amount>,
    /// The round trip from the scheduler.
    pub round_trip: Span,
    /// Whether it is draining.
    pub leaving: bool,
    /// How long it has until its deadline, if it has one.
    pub time_left: Option<Span>,
    /// The clients of this scheduler that have stopped using it, because it is sick.
    pub shunned_by: u32,
    /// Those that have found it slow.
    pub slow_for: u32,
    /// The attempts that it has ended for this scheduler.
    pub ended: u64,
    /// What has lately gone wrong with it, if anything.
    pub trouble: Option<Trouble>,
}

/// One client in a [`Census`]. `spadger jobs` shows all its work as one job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClientEntry {
    /// Its id, which is new each time that it starts.
    pub id: NodeId,
    /// How it describes itself.
    pub profile: Arc<ClientProfile>,
    /// Whose key it holds.
    pub tenant: TenantId,
    /// That tenant's name.
    pub tenant_name: String,
    /// Which key, if it is a submit-only key.
    pub key: Option<KeyId>,
    /// How long ago it connected to this scheduler.
    pub connected_for: Span,
    /// Whether it has stopped answering.
    pub is_silent: bool,
    /// Whether its connection has closed. A scheduler that it never met then knows only its ids.
    pub is_absent: bool,
    /// Its tasks that wait at this scheduler, or that this scheduler has granted.
    pub outstanding: u64,
    /// The class of some that wait, without its data.
    pub waiting_class: Option<Class>,
    /// Its key's quota, if some of its tasks wait for room under that.
    pub full_quota: Option<Arc<Quota>>,
    /// What it says itself, if it was asked and has answered.
    pub progress: Option<Progress>,
}

/// How far a client has got, through all of its schedulers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// How long ago it first reached a scheduler.
    pub age: Span,
    /// Tasks that it has been given, and that have no outcome yet.
    pub unfinished: u64,
    /// Tasks that have succeeded.
    pub succeeded: u64,
    /// Tasks that have ended otherwise, and were not cancelled.
    pub failed: u64,
    /// The slot time of the attempts that have ended.
    pub slot_seconds: f64,
    /// The class of a task that no worker could run, or else of its latest. It is without its data.
    pub class: Class,
    /// Its tasks that no worker could run.
    pub stranded: u64,
    /// The classes of those that a [prospect](crate::Prospect) could run, each with how many there are.
    /// The last stands for any further classes too.
    #[serde(deserialize_with = "at_most::<AWAITED_CLASSES, _, _>")]
    pub awaiting: Vec<(Class, u64)>,
    /// Its stored jobs, by their keeper's numbers for them, each with how many of its tasks this
    /// scheduler has at workers.
    #[serde(deserialize_with = "at_most::<ACTIVE_JOBS, _, _>")]
    pub granted: Vec<(u32, u32)>,
}

impl Progress {
    /// Whether `awaiting` has room for `class` too.
    pub fn has_room_for(awaiting: &[(Class, u64)], class: &Class) -> bool {
        let classes = awaiting.iter().map(|(class, _)| class).chain([class]);
        let bytes: usize =
            classes.filter_map(|it| it.placement.needs.as_deref()).map(Needs::bytes).sum();
        awaiting.len() < AWAITED_CLASSES && bytes <= AWAITED_BYTES
    }

    /// Whether its classes are within the limits, which a page of a census relies on.
    pub(crate) fn is_valid(&self) -> bool {
        let mut classes = self.awaiting.iter().map(|(class, _)| class).chain([&self.class]);
        let fit = |((last, _), rest): (&(Class, u64), _)| Self::has_room_for(rest, last);
        classes.all(|class| class.is_valid() && *class == class.in_brief())
            && self.awaiting.split_last().is_none_or(fit)
    }
}

/// Running tasks of one client at one worker.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Occupant {
    /// The worker.
    pub worker: NodeId,
    /// The client, unless it is of a tenant that the asker may not see.
    pub client: Option<NodeId>,
    /// What they take.
    pub occupancy: Occupancy,
    /// Whether they are in no scheduler's custody, so that every scheduler lists them.
    pub is_orphan: bool,
}

/// What a worker has of one attachment, at one priority.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AccountEntry {
    /// The attachment.
    pub attachment: Attachment,
    /// Its client.
    pub client: NodeId,
    /// What its tasks take.
    pub occupancy: Occupancy,
    /// Whether it is in the custody of no scheduler that answers.
    pub is_orphan: bool,
}

/// What some running tasks take of a worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Occupancy {
    /// Their priority.
    pub priority: Priority,
    /// How many there are.
    pub tasks: u32,
    /// Their slots.
    pub slots: u32,
    /// Their slot time so far.
    pub slot_seconds: f64,
    /// A bit for each resource that they hold some of, by its place in the worker's profile.
    pub resources: u32,
    /// Further tasks, which wait there for their blobs.
    pub loading: u32,
    /// Tasks that have ended, and whose outcomes are kept for a client that is away.
    pub kept: u32,
}

/// How busy a worker is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    /// Slots in use.
    pub running: u32,
    /// The slots that waiting tasks and reservations would take.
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
