//! What nodes count as they work. They count by the batch, so it costs next to nothing.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use spadger_core::Span;

use crate::bounded::at_most;
use crate::{Quota, Status};

/// The bounds within each decade, in tenths.
const STEPS: [u64; 6] = [10, 15, 20, 30, 50, 70];
const BUCKETS: usize = Waits::BOUNDS.len() + 1;

/// A histogram of how long tasks have waited.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Waits {
    /// Tasks up to each bound and above the one before, and then the rest. Trailing zeros are left out.
    #[serde(deserialize_with = "at_most::<BUCKETS, _, _>")]
    pub counts: Vec<u64>,
    /// The sum of the waits.
    pub seconds: f64,
}

/// Attempts that have ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Endings {
    by_status: [u64; Status::ALL.len()],
    /// The slot time that they used.
    pub slot_seconds: f64,
}

/// What one tenant has done through one scheduler.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TenantEntry {
    /// What people call it.
    pub name: String,
    /// The weight in its latest key.
    pub weight: u32,
    /// Attempts that it has submitted.
    pub submitted: u64,
    /// Its tasks that wait or run now.
    pub outstanding: u64,
    /// Its tasks that have ended.
    pub ended: Endings,
    /// How long those that succeeded took, from their arrival to their outcome. In a large batch, a
    /// few stand for the rest.
    pub latencies: Waits,
    /// The quota in its latest key.
    pub quota: Option<Arc<Quota>>,
}

impl Waits {
    /// From 10 µs to 100 s.
    pub const BOUNDS: [Span; 43] = {
        let (mut bounds, mut index) = ([Span::ZERO; 43], 0);
        while index < bounds.len() {
            bounds[index] =
                Span::micros(STEPS[index % STEPS.len()] * 10u64.pow((index / STEPS.len()) as u32));
            index += 1;
        }
        bounds
    };

    /// Counts `tasks` tasks that each waited so long.
    #[inline]
    pub fn record(&mut self, wait: Span, tasks: u64) {
        let bucket = Self::BOUNDS.partition_point(|&bound| bound < wait);
        self.counts.resize(self.counts.len().max(bucket + 1), 0);
        self.counts[bucket] += tasks;
        self.seconds += wait.as_secs_f64() * tasks as f64;
    }

    /// The count of every bucket.
    pub fn buckets(&self) -> [u64; BUCKETS] {
        std::array::from_fn(|bucket| self.counts.get(bucket).copied().unwrap_or(0))
    }
}

impl Endings {
    /// Counts one attempt.
    #[inline]
    pub fn count(&mut self, status: Status, slot_time: Span) {
        let status = match status {
            Status::Kept => Status::Succeeded,
            Status::NoRoom => Status::Unstarted,
            _ => status,
        };
        self.by_status[status as usize] += 1;
        if slot_time > Span::ZERO {
            self.slot_seconds += slot_time.as_secs_f64();
        }
    }

    /// Counts attempts that have succeeded, and the slot time of them all.
    pub fn count_successes(&mut self, attempts: u64, slot_time: Span) {
        self.by_status[Status::Succeeded as usize] += attempts;
        self.slot_seconds += slot_time.as_secs_f64();
    }

    /// How many ended so.
    pub fn of(&self, status: Status) -> u64 {
        self.by_status[status as usize]
    }

    /// Each way to end, by its name in metrics, and how many did.
    pub fn by_name(&self) -> [(&'static str, u64); 8] {
        use Status::*;
        [
            (Succeeded, "succeeded"),
            (Failed, "failed"),
            (TimedOut, "timed_out"),
            (Cancelled, "cancelled"),
            (Lost, "lost"),
            (Unplaced, "unplaced"),
            (Preempted, "preempted"),
            (Unstarted, "unstarted"),
        ]
        .map(|(status, name)| (name, self.of(status)))
    }
}
