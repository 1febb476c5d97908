//! The order of jobs: what tells them apart, and which of two goes first.

use std::cmp::Reverse;
use std::fmt;
use std::hash::BuildHasher;
use std::ops::Range;
use std::str::FromStr;

use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};
use spadger_core::{NodeId, Span};

/// Which of the waiting jobs `adaptive` gives a free slot to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Order {
    /// The first by [`Rank`]: clients share the slots, and small jobs pass large ones.
    #[default]
    LeastServed,
    /// The job that arrived first.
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

/// A client's jobs that wait in one queue, oldest first. Its bands share its slots equally.
///
/// Jobs are banded by their number of tasks, so small ones never queue behind large ones. That
/// number is known when a job arrives, and every scheduler is told the same.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "u8")]
pub struct Band(u8);

impl TryFrom<u8> for Band {
    type Error = &'static str;

    fn try_from(number: u8) -> Result<Self, Self::Error> {
        (usize::from(number) < Self::COUNT).then_some(Self(number)).ok_or("there is no such band")
    }
}

impl Band {
    /// How many there are. The first half are for sizes, and the rest for streams.
    pub const COUNT: usize = 64;

    /// The band of jobs that have so many tasks, to within a factor of two.
    #[inline]
    pub fn of_size(tasks: u32) -> Self {
        Self(tasks.max(1).ilog2() as u8)
    }

    /// A band of its own, for a job whose length is not known. Streams that are numbered far
    /// apart may share one.
    pub fn of_stream(number: usize) -> Self {
        Self((Self::COUNT / 2 + number % (Self::COUNT / 2)) as u8)
    }

    /// Its place, below [`Band::COUNT`].
    #[inline]
    pub fn index(self) -> usize {
        usize::from(self.0) % Self::COUNT
    }
}

impl fmt::Debug for Band {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "band {}", self.0)
    }
}

/// The tasks of a submission that belong to one job.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobPart {
    /// The job's band.
    pub band: Band,
    /// Their places in the submission.
    pub tasks: Range<u32>,
}

impl fmt::Debug for JobPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} in {:?}", self.tasks, self.band)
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

    /// The flow of one of a client's bands.
    pub fn of(client: NodeId, band: Band) -> Self {
        Self((FxBuildHasher.hash_one((client.0, band)) as u16).max(1))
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
    /// What decides between two clients' jobs.
    pub client: ClientRank,
    /// What decides between two jobs of one client.
    pub band: BandRank,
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

/// Likewise, the band with the fewest slots goes first, and then the one that has gone longest
/// without a grant. Within a band, the job that was submitted first does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BandRank {
    /// The slots that its tasks have been granted.
    pub slots: u32,
    /// The time since its last grant.
    pub passed_over: Reverse<Span>,
    /// Which band it is.
    pub band: Band,
    /// The [serial](crate::FromClient::Submit) of the job's submission.
    pub serial: u64,
}

impl fmt::Debug for ClientRank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({:?} has {} slots)", self.id, self.slots)
    }
}

impl fmt::Debug for BandRank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({:?} has {} slots, submission {})", self.band, self.slots, self.serial)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_band_beyond_the_last_is_refused() {
        assert_eq!(postcard::from_bytes(&[63]), Ok(Band::of_stream(31)));
        assert!(postcard::from_bytes::<Band>(&[64]).is_err());
    }
}
