//! The bodies of the messages that place tasks: probes, bids and grants.

use std::fmt;

use serde::{Deserialize, Serialize};
use spadger_core::{Attachment, NodeId, PoolId, Span};

use crate::bounded::at_most;
use crate::limits::{BATCH, RESOURCES};
use crate::{Claim, Class, DataOwner, Flow, Need, Rank, Task};

/// Reservations for some of a pool's tasks.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe {
    /// The pool that the worker is to ask.
    pub pool: PoolId,
    /// Further pools, which each get the same. It saves messages under `sparrow`, which has a pool
    /// for each job.
    #[serde(deserialize_with = "at_most::<BATCH, _, _>")]
    pub others: Vec<PoolId>,
    /// Which of the worker's lanes they join.
    pub claim: Claim,
    /// The resources that each task takes.
    #[serde(deserialize_with = "at_most::<RESOURCES, _, _>")]
    pub needs: Vec<Need>,
    /// How many tasks they are for.
    pub count: u32,
    /// How early the worker may ask.
    pub lead: Lead,
    /// Which of the lane's flows they join.
    pub flow: Flow,
    /// They go ahead of that flow's reservations which have waited less than this.
    pub waited: Span,
    /// When they count.
    pub kind: ProbeKind,
    /// The client that has their data, if they need any.
    pub data_owner: Option<DataOwner>,
    /// Whether their tasks [may borrow memory](Class::may_borrow_memory).
    pub may_borrow: bool,
}

/// When a probe's reservations count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProbeKind {
    /// The reservations join the queue, and room is gathered for them when their turn comes.
    Reserve,
    /// The reservations count only as far as the worker has room now, or runs a lower priority.
    Knock,
    /// As a knock, at the first moment when that would count. Until then, nothing is kept free for them.
    Standby,
}

impl Probe {
    /// Reservations that are served in order of arrival, and only for a free slot.
    #[inline]
    pub fn plain(pool: PoolId, claim: Claim, count: u32) -> Self {
        Self {
            pool,
            others: Vec::new(),
            claim,
            needs: Vec::new(),
            count,
            lead: Lead::None,
            flow: Flow::UNRANKED,
            waited: Span::ZERO,
            kind: ProbeKind::Reserve,
            data_owner: None,
            may_borrow: false,
        }
    }
}

/// Leaves out the rare fields that have their defaults.
impl fmt::Debug for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            pool,
            others,
            claim,
            needs,
            count,
            lead,
            flow,
            waited,
            kind,
            data_owner,
            may_borrow,
        } = self;
        let mut probe = f.debug_struct(&format!("{kind:?}"));
        probe.field("pool", pool).field("claim", claim).field("count", count);
        probe.field("lead", lead).field("flow", flow);
        if !others.is_empty() {
            probe.field("others", others);
        }
        if !needs.is_empty() {
            probe.field("needs", needs);
        }
        if *waited > Span::ZERO {
            probe.field("waited", waited);
        }
        if let Some(owner) = data_owner {
            probe.field("data_owner", &owner.0);
        }
        if *may_borrow {
            probe.field("may_borrow", may_borrow);
        }
        probe.finish()
    }
}

/// A scheduler's claim to the slots that a worker has put up for auction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bid {
    /// The pool that the worker is to ask.
    pub pool: PoolId,
    /// How many one-slot tasks wait there.
    pub count: u32,
    /// The rank of the job at its front.
    pub rank: Rank,
}

/// Tasks of one attachment and one class, for one worker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// Whose they are.
    pub attachment: Attachment,
    /// The attachment's client, by which operators know its tasks once it is away.
    pub client: NodeId,
    /// How they are to be run.
    #[serde(skip)]
    pub class: Class,
    /// Their tenant's weight.
    pub weight: u32,
    /// Whether they count against its quota, so that only its steward may grant them.
    pub is_capped: bool,
    /// How many of the worker's asks this settles.
    pub answers: u32,
    /// The tasks.
    #[serde(skip)]
    pub tasks: Vec<Task>,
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
    /// As `Early`, if the worker finds its tasks short, and otherwise as `None`. It is for last
    /// attempts, which a worker's death would lose.
    EarlyIfShort,
}
