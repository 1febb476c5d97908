//! The order of jobs: what tells them apart, and which of two goes first.

use std::cmp::Reverse;
use std::fmt;
use std::hash::BuildHasher;
use std::ops::Range;
use std::str::FromStr;

use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

use crate::{NodeId, Span};

/// Which of the waiting jobs `adaptive` gives a free slot to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Order {
    /// The first by [`Rank`]: clients share the slots, and small jobs pass large ones.
    #[default]
    LeastServed,
    /// The one that arrived first.
    Oldest,
}

impl Order {
    /// The name in flags and reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::LeastServed => "least-served",
            Self::Oldest => "oldest",
        }
    }
}

impl FromStr for Order {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named = [Self::LeastServed, Self::Oldest].into_iter().find(|own| own.name() == text);
        named.ok_or_else(|| format!("unknown order `{text}`: choose least-served or oldest"))
    }
}

/// Tells one of a client's jobs from the others that have outstanding tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JobId(pub u64);

/// The tasks of a submission that belong to one job.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobPart {
    /// The job.
    pub job: JobId,
    /// Their places in the submission.
    pub tasks: Range<u32>,
}

impl fmt::Debug for JobPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} of job {}", self.tasks, self.job.0)
    }
}

/// Reservations that a worker serves in order of arrival. The flows of one lane take turns.
///
/// It is a hash, which every scheduler computes alike. Two flows that collide only share a turn.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Flow(pub u16);

impl Flow {
    /// The flow of all tasks that have no [`Rank`].
    pub const UNRANKED: Self = Self(0);

    /// The flow of a client's tasks, or of one job that has been set apart from them.
    pub fn of(client: NodeId, job: Option<JobId>) -> Self {
        Self((FxBuildHasher.hash_one((client.0, job)) as u16).max(1))
    }
}

impl fmt::Debug for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

/// A waiting job's claim to the next free slot, as one scheduler sees it. The least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank {
    /// It decides between two clients' jobs.
    pub client: ClientRank,
    /// It decides between two jobs of one client.
    pub job: JobRank,
}

/// The client with the fewest slots goes first, and then the one that has gone longest without a grant.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClientRank {
    /// The slots that its tasks have been granted.
    pub slots: u32,
    /// The time since its last grant.
    pub passed_over: Reverse<Span>,
    /// Which client it is.
    pub id: NodeId,
}

/// The job at the highest level goes first. At the top it is then the oldest, and further down the
/// one with the fewest running tasks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobRank {
    /// Zero is the top.
    pub level: u8,
    /// Its running tasks, or zero at the top level.
    pub running: u32,
    /// How long it has waited for a slot.
    pub waited: Reverse<Span>,
}

impl fmt::Debug for ClientRank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({:?} has {} slots)", self.id, self.slots)
    }
}

impl fmt::Debug for JobRank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "(level {}, {} running, waited {})", self.level, self.running, self.waited.0)
    }
}
