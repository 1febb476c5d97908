//! What the machines say to each other. Each direction has a type of its own.
//!
//! A scheduler is at one end of every connection. Messages arrive in the order sent, except that a
//! [control](Message::channel) message may overtake the others. None is ever overtaken by a later
//! work message, and control messages keep their order among themselves. Chunks and calls to keepers
//! keep no order with the rest.
//!
//! The fields that `serde` skips have encodings of their own, in [`crate::codec`].

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use spadger_core::{Attachment, NodeId, PoolId, Span, TaskId, TenantId};

use crate::bounded::at_most;
use crate::channel::Channel;
use crate::limits::{BATCH, CLIENTS, KEEPERS, PAGE, RESOURCES, WORKERS};
use crate::{
    AccountEntry, Amount, Ballot, Band, Bid, BlobId, Census, Chunk, ChunkRequest, Class, Go, Grant,
    Holding, JobPart, KeeperCall, KeeperEntry, KeeperId, Lending, Listing, Load, Outcome, Priority,
    Probe, Profile, Progress, Promise, Runner, Slowness, Task, Traffic, Trouble, ValueOrder,
    Verdict, WorkKind,
};

/// From a client to a scheduler.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant's comment covers its fields")]
pub enum FromClient {
    /// Names the attachment that this connection's submissions belong to.
    Attach(Attachment),
    /// Tasks to place. The parts in `jobs` are in order, and a task that is in none is a job by
    /// itself. Under a policy that binds early, all are sampled together. `serial` counts the
    /// client's submissions, through all its schedulers. Tasks that come from another cell say how
    /// long they have `waited` there.
    Submit {
        serial: u64,
        waited: Span,
        #[serde(skip)]
        class: Class,
        #[serde(deserialize_with = "at_most::<BATCH, _, _>")]
        jobs: Vec<JobPart>,
        #[serde(skip)]
        tasks: Vec<Task>,
    },
    /// How many `Outcomes` messages the client has taken in, and the roster's version.
    Ack { outcomes: u64, roster: u64 },
    /// Take over an attachment from a scheduler that could grant to the workers in `roster`. They
    /// `are_moving` if they must first find their way here from another cell.
    Adopt {
        attachment: Attachment,
        epoch: u32,
        are_moving: bool,
        #[serde(deserialize_with = "at_most::<WORKERS, _, _>")]
        roster: Vec<NodeId>,
    },
    /// Stop these tasks. Each still gets one outcome.
    Cancel {
        attachment: Attachment,
        #[serde(deserialize_with = "at_most::<BATCH, _, _>")]
        ids: Vec<TaskId>,
    },
    /// The client wants nothing more of this attachment: stop its tasks and forget them.
    Close(Attachment),
    /// Asks for `Traffic`.
    CountTraffic,
    /// Asks for `Census`.
    TakeCensus,
    /// Answers the oldest unanswered `Notice`.
    Noted,
    /// Answers `SendChunk`.
    Chunk(Chunk),
    /// Asks for a `Census` that lists clients too. It is begun after all that was sent before.
    ListClients(Listing),
    /// Answers `ReportProgress`.
    Progress(Box<Progress>),
    /// Stop all the work of these clients, each of which is of the tenant beside it.
    CancelClients(#[serde(deserialize_with = "at_most::<CLIENTS, _, _>")] Vec<(TenantId, NodeId)>),
    /// Have these workers drain, and stop any task that is still running after `timeout`.
    DrainWorkers {
        #[serde(deserialize_with = "at_most::<WORKERS, _, _>")]
        workers: Vec<NodeId>,
        timeout: Option<Span>,
    },
    /// Says how far to use a worker, for the client's tasks that have this `runner`.
    Judge { worker: NodeId, runner: Runner, verdict: Verdict },
    /// The client uses other cells too, so it wants `OthersTasks` and `Overdue`.
    Compare,
    /// Look for room for `count` tasks that are overdue in another cell. It replaces any seek of
    /// this number, and a count of zero only ends that.
    Seek { seek: u64, class: Class, count: u32, waited: Span },
    /// Give back up to `count` waiting tasks: the oldest of this pool, or of any.
    Recall { pool: Option<PoolId>, count: u32 },
    /// The sender is this keeper, and takes calls. That needs the fleet's key.
    Keep { id: KeeperId, name: String },
    /// Asks for `Keepers`.
    ListKeepers,
    /// A request for a keeper. `Answer` repeats its `number`.
    Call { keeper: KeeperId, number: u64, request: Bytes },
    /// From a keeper: its answer to the `Call` of this number.
    Answer { number: u64, reply: Bytes },
    /// The sender gets these workers when tasks wait for them, for as long as it is connected. That
    /// needs the fleet's key.
    Promise(Promise),
    /// Asks the holder of a value for part of it.
    SendChunk(ChunkRequest),
    /// For a worker that has these values of the client's.
    Values {
        worker: NodeId,
        order: ValueOrder,
        #[serde(deserialize_with = "at_most::<BATCH, _, _>")]
        ids: Vec<BlobId>,
    },
    /// Says that a worker is slow at this `kind` of the client's tasks, or with `None` that it is not.
    Rate { worker: NodeId, kind: WorkKind, slowness: Option<Slowness> },
    /// For the worker that holds these members of a gang.
    Go { worker: NodeId, go: Box<Go> },
    /// A gang whose members are of this class lacks some, which something may be keeping out.
    Challenge { class: Class, has_holds: bool },
}

/// From a scheduler to a client.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant's comment covers its fields")]
pub enum ToClient {
    /// Changes to the workers that the scheduler may grant to. `left` applies first.
    /// A long change comes in pages, and only the last has the `version`.
    Roster {
        version: Option<u64>,
        #[serde(deserialize_with = "at_most::<PAGE, _, _>")]
        joined: Vec<(NodeId, Arc<Profile>)>,
        #[serde(deserialize_with = "at_most::<WORKERS, _, _>")]
        left: Vec<NodeId>,
    },
    /// How many tasks, and bytes of payloads and [large classes](crate::ClassCharges), the client
    /// may have outstanding here.
    Credit { tasks: u32, bytes: u64 },
    /// Attempts that have ended, at `worker` if they reached one.
    Outcomes {
        attachment: Attachment,
        worker: Option<NodeId>,
        #[serde(skip)]
        outcomes: Vec<Outcome>,
    },
    /// Tasks of an adopted attachment that are running or have run.
    Started {
        attachment: Attachment,
        epoch: u32,
        #[serde(deserialize_with = "at_most::<BATCH, _, _>")]
        ids: Vec<TaskId>,
    },
    /// Every worker has been fenced or given up on. If `certain`, no task started but those named
    /// in `Started`.
    Adopted { attachment: Attachment, epoch: u32, certain: bool },
    /// Answers `CountTraffic`.
    Traffic(Traffic),
    /// Answers `TakeCensus`.
    Census(Box<Census>),
    /// The scheduler is draining: send it no more work.
    Leaving,
    /// Which [tracked](crate::AttemptTerms::tracked) tasks may be granted from now on, once this is `Noted`:
    /// those that were submitted before the one numbered `frontier`, and those with these `ids`.
    Notice {
        frontier: u64,
        #[serde(deserialize_with = "at_most::<BATCH, _, _>")]
        ids: Vec<TaskId>,
    },
    /// A worker of the roster has stopped answering. `tasks` of this client's wait for it.
    Silent { worker: NodeId, tasks: u32 },
    /// A silent worker is back.
    Answering { worker: NodeId },
    /// In an adoption, all but these workers have named every task that started there. The `silent`
    /// have not answered, and the `forgetful` had stopped keeping some tasks for the client.
    Unanswered {
        attachment: Attachment,
        epoch: u32,
        #[serde(deserialize_with = "at_most::<WORKERS, _, _>")]
        silent: Vec<NodeId>,
        #[serde(deserialize_with = "at_most::<WORKERS, _, _>")]
        forgetful: Vec<NodeId>,
    },
    /// A worker lacks a blob that some of this client's tasks need.
    SendChunk(ChunkRequest),
    /// Asks for `Progress`.
    ReportProgress,
    /// The fleet takes no more of this client's work, for this reason. Cancel all of it, and leave.
    Dismissed(String),
    /// Whether the scheduler is short of CPU, so that its clients had better use more schedulers.
    Busy(bool),
    /// About how many tasks other clients have outstanding at the scheduler.
    OthersTasks(u32),
    /// A pool of about `count` of the client's tasks has waited long, and the oldest is of this
    /// `class`. A count of zero takes that back.
    Overdue { pool: PoolId, class: Class, count: u32, waited: Span },
    /// Workers have had room for `count` tasks of a `Seek`.
    Room { seek: u64, count: u32 },
    /// Answers `Recall`, in pages: these tasks are the client's again, and have not started.
    Recalled {
        is_last: bool,
        #[serde(deserialize_with = "at_most::<BATCH, _, _>")]
        ids: Vec<TaskId>,
    },
    /// Answers `ListKeepers`.
    Keepers(#[serde(deserialize_with = "at_most::<KEEPERS, _, _>")] Vec<KeeperEntry>),
    /// To a keeper: a user's call.
    Call(Box<KeeperCall>),
    /// Answers `Call`. Without a `reply`, the keeper is away or busy, and may have acted on the call.
    Answer { number: u64, reply: Option<Bytes> },
    /// Comes before `ReportProgress`, for a client that runs stored jobs: these tasks are at workers.
    Granted {
        attachment: Attachment,
        #[serde(deserialize_with = "at_most::<BATCH, _, _>")]
        ids: Vec<TaskId>,
    },
    /// All that has been promised, from now on. A task that such a worker could run waits for it.
    Promised(Promise),
    /// Answers `SendChunk`.
    Chunk(Chunk),
    /// The holder of these values is leaving, or needs their room. Fetch them, and free them there.
    Evacuate(#[serde(deserialize_with = "at_most::<BATCH, _, _>")] Vec<BlobId>),
    /// The client's key has a quota, so it had better use one scheduler of each cell.
    Capped,
}

/// From a scheduler to a worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant's comment covers its fields")]
pub enum ToWorker {
    /// Puts reservations in the worker's queue.
    Probe(Probe),
    /// Takes back up to `count` of the pool's reservations, the oldest first.
    Withdraw { pool: PoolId, count: u32 },
    /// Binds tasks to the worker.
    Grant(Grant),
    /// Settles `count` asks with "nothing left".
    Refuse { count: u32 },
    /// Asks for `Load`, which repeats the number of the `query`.
    Gauge { query: u64 },
    /// Stop these tasks. Each still gets one outcome.
    Cancel {
        attachment: Attachment,
        #[serde(deserialize_with = "at_most::<BATCH, _, _>")]
        ids: Vec<TaskId>,
    },
    /// The client wants nothing more of this attachment: stop its tasks and forget them.
    Close(Attachment),
    /// The client has the oldest `count` outcomes that the worker kept for it.
    Release { attachment: Attachment, count: u32 },
    /// The sender no longer has the attachment's client. Its running tasks go on, for it to find.
    Orphan(Attachment),
    /// The attachment lives on at the sender, which the worker has only now reached again.
    Reclaim(Attachment),
    /// Refuse the attachment's grants from now on, and report its tasks to the sender.
    Fence { attachment: Attachment, epoch: u32 },
    /// Answers `Cleared`, once all that the worker was granted has come back.
    Farewell,
    /// Answers `Auction`: a bid for each band of the first client whose tasks the worker could run.
    Bids {
        auction: u32,
        #[serde(deserialize_with = "at_most::<{ Band::COUNT }, _, _>")]
        bids: Vec<Bid>,
    },
    /// A `Withdraw` of all the reservations of each pool.
    Withdrawals(#[serde(deserialize_with = "at_most::<BATCH, _, _>")] Vec<PoolId>),
    /// Answers `SendChunk`.
    Chunk(Chunk),
    /// Asks for `Occupants`.
    ListOccupants,
    /// Drain, on the order of the person who is described. Stop any task that outlasts `timeout`.
    Drain { by: String, timeout: Option<Span> },
    /// What the attachment's client has decided about the worker.
    Judged { attachment: Attachment, verdict: Verdict },
    /// As `Close`, but on an operator's order. The client may not know, and may ask for the tasks.
    Dismiss(Attachment),
    /// Asks for part of one of a tenant's values.
    SendChunk { tenant: TenantId, request: ChunkRequest },
    /// What the attachment's client wants done with these values.
    Values {
        attachment: Attachment,
        order: ValueOrder,
        #[serde(deserialize_with = "at_most::<BATCH, _, _>")]
        ids: Vec<BlobId>,
    },
    /// Start these members of a gang.
    Go(Box<Go>),
    /// A gang lacks members of this class. End any wait here that is in its way, and waits for it in turn.
    /// Unless it `has_holds`, that can only be for its tenant's quota.
    Challenge { tenant: TenantId, class: Class, has_holds: bool },
    /// Keep to the sender as the tenant's steward, unless another has a higher ballot. `Holding` answers it.
    Audit { tenant: TenantId, ballot: Ballot },
    /// The sender is draining, so its clients go to another scheduler whether or not that has every worker.
    Leaving,
    /// A `Grant` that the end of its attachment has overtaken. The worker's own link layer makes it.
    /// Its tasks do not run, but it still settles asks and counts as received.
    #[serde(skip)]
    VoidGrant(Grant),
}

/// From a worker to a scheduler.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant's comment covers its fields")]
pub enum FromWorker {
    /// `count` reservations have reached the front, and the worker has room for their tasks.
    Ask { pool: PoolId, count: u32 },
    /// The worker has `slots` free and nothing queued: a good place for the next task.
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
        #[serde(skip)]
        class: Class,
        #[serde(skip)]
        tasks: Vec<Task>,
    },
    /// Answers `Gauge`.
    Load { query: u64, load: Load },
    /// Answers `Fence`: tasks that are running or have run.
    Started {
        attachment: Attachment,
        epoch: u32,
        #[serde(deserialize_with = "at_most::<BATCH, _, _>")]
        ids: Vec<TaskId>,
    },
    /// Ends the answer to `Fence`. It is not `certain` if the worker has forgotten some tasks.
    Fenced { attachment: Attachment, epoch: u32, certain: bool },
    /// The worker is draining, or going back to its own cell: send it no more work.
    Leaving,
    /// Follows `Leaving`, once every outcome is with its client. If `certain`, it answers all fences to come.
    Cleared { certain: bool },
    /// The worker has a slot free for this lane, and will ask whoever has the first job for it.
    Auction { auction: u32, tenant: TenantId, priority: Priority },
    /// An `Ask` for one task of each pool.
    Asks(#[serde(deserialize_with = "at_most::<BATCH, _, _>")] Vec<PoolId>),
    /// Asks for part of a blob of the attachment's client.
    SendChunk { attachment: Attachment, request: ChunkRequest },
    /// Answers `Chunk`, which makes room for another.
    ChunkReceived,
    /// Comes before `Load`, if any resource is in use: how much of each of its profile's.
    InUse(#[serde(deserialize_with = "at_most::<RESOURCES, _, _>")] Vec<Amount>),
    /// Answers `ListOccupants`: the running tasks whose outcomes will go to this scheduler, and all
    /// orphans. It also comes unasked, in case the scheduler knows that an orphan is not wanted.
    Occupants(#[serde(deserialize_with = "at_most::<BATCH, _, _>")] Vec<AccountEntry>),
    /// The worker drains after this long, and until then takes no task whose timeout would pass that.
    Deadline { time_left: Span },
    /// Comes before `Load`, if anything has lately gone wrong with the worker.
    Trouble(Trouble),
    /// Takes back a `Leaving` that no `Cleared` has followed.
    Staying,
    /// Answers `SendChunk`.
    Chunk(Chunk),
    /// Answers a renewal, if the worker would be rid of any of its values.
    Evacuate {
        attachment: Attachment,
        #[serde(deserialize_with = "at_most::<BATCH, _, _>")]
        ids: Vec<BlobId>,
    },
    /// Answers `Audit`, and follows any change.
    Holding(Box<Holding>),
    /// The steward of this tenant has stopped answering, and may have had a loan.
    Stewardless { tenant: TenantId, ballot: Ballot },
}

/// A message in any direction, as drivers and codecs carry it.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Message {
    FromClient(FromClient),
    ToClient(ToClient),
    ToWorker(ToWorker),
    FromWorker(FromWorker),
    Lending(Lending),
}

/// What a scheduler hears.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum ToScheduler {
    Client(FromClient),
    Worker(FromWorker),
    Scheduler(Lending),
}

impl Message {
    /// The stream that it travels on.
    ///
    /// Fencing relies on three orders, so these stay on the work channel although they are small:
    ///
    /// - A worker's answer to a fence follows the outcomes that it sent before, which the adopter
    ///   drops because they will come again.
    /// - A worker leaves the roster only after its tasks' outcomes, lost ones included. Otherwise
    ///   the client could fail over in between, and take those tasks for unstarted.
    /// - `Cleared` follows the tasks that the worker handed back.
    #[inline]
    pub fn channel(&self) -> Channel {
        let is_control = match self {
            Self::FromClient(
                FromClient::Chunk(_) | FromClient::Call { .. } | FromClient::Answer { .. },
            )
            | Self::ToClient(ToClient::Call(_) | ToClient::Answer { .. } | ToClient::Chunk(_))
            | Self::FromWorker(FromWorker::Chunk(_))
            | Self::ToWorker(ToWorker::Chunk(_)) => {
                return Channel::Data;
            }
            Self::FromClient(message) => !matches!(message, FromClient::Submit { .. }),
            Self::ToClient(message) => matches!(
                message,
                ToClient::Started { .. }
                    | ToClient::Adopted { .. }
                    | ToClient::Unanswered { .. }
                    | ToClient::Notice { .. }
                    | ToClient::Leaving
                    | ToClient::SendChunk(_)
                    | ToClient::Granted { .. }
                    | ToClient::ReportProgress
                    | ToClient::Dismissed(_)
                    | ToClient::Evacuate(_)
            ),
            Self::ToWorker(message) => matches!(
                message,
                ToWorker::Cancel { .. }
                    | ToWorker::Close(_)
                    | ToWorker::Dismiss(_)
                    | ToWorker::Release { .. }
                    | ToWorker::Orphan(_)
                    | ToWorker::Reclaim(_)
                    | ToWorker::Fence { .. }
                    | ToWorker::Drain { .. }
                    | ToWorker::Judged { .. }
                    | ToWorker::SendChunk { .. }
                    | ToWorker::Values { .. }
                    | ToWorker::Go(_)
            ),
            Self::Lending(_) => true,
            Self::FromWorker(message) => {
                matches!(
                    message,
                    FromWorker::Leaving
                        | FromWorker::Staying
                        | FromWorker::SendChunk { .. }
                        | FromWorker::ChunkReceived
                        | FromWorker::Evacuate { .. }
                )
            }
        };
        if is_control { Channel::Control } else { Channel::Work }
    }
}

/// Lets each direction's type be put into a [`Message`], and taken out again.
macro_rules! directions {
    ($($direction:ident),*) => {$(
        impl From<$direction> for Message {
            #[inline]
            fn from(message: $direction) -> Self {
                Self::$direction(message)
            }
        }

        impl TryFrom<Message> for $direction {
            type Error = Message;

            #[inline]
            fn try_from(message: Message) -> Result<Self, Message> {
                match message {
                    Message::$direction(message) => Ok(message),
                    other => Err(other),
                }
            }
        }
    )*};
}

directions!(FromClient, ToClient, ToWorker, FromWorker, Lending);

impl TryFrom<Message> for ToScheduler {
    type Error = Message;

    #[inline]
    fn try_from(message: Message) -> Result<Self, Message> {
        match message {
            Message::FromClient(message) => Ok(Self::Client(message)),
            Message::FromWorker(message) => Ok(Self::Worker(message)),
            Message::Lending(message) => Ok(Self::Scheduler(message)),
            other => Err(other),
        }
    }
}
