//! What one run sends, and for how long.

use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use spadger_client::Terms;
use spadger_core::Span;
use spadger_wire::{Profile, Resource, Tenant};

use crate::Shape;
use crate::trace::Trace;

/// Everything that decides the jobs of a run, or of one of its streams.
#[derive(Clone, Debug)]
pub struct Plan {
    /// Its part in the run.
    pub stream: Stream,
    /// When jobs are due.
    pub pacing: Pacing,
    /// What they look like. A trace brings its own widths and lengths.
    pub shape: Shape,
    /// How they are placed and retried.
    pub terms: Terms,
    /// The time that is discarded.
    pub warmup: Span,
    /// The time that is measured, or [`Span::FOREVER`] for all of a trace.
    pub duration: Span,
    /// How long outcomes are then awaited.
    pub drain: Span,
    /// The backlog at which new jobs are rejected, if they ever are.
    pub max_wait: Option<Span>,
    /// Fixes the jobs.
    pub seed: u64,
}

/// One of the streams of jobs that share a run.
#[derive(Clone, Debug)]
pub struct Stream {
    /// Which it is, from 0.
    pub index: u32,
    /// Whose jobs they are.
    pub tenant: Tenant,
    /// When they are due, from the start of the run.
    pub active: Range<Span>,
}

impl Default for Stream {
    fn default() -> Self {
        Self { index: 0, tenant: Tenant::fleet(), active: Span::ZERO..Span::FOREVER }
    }
}

/// A worker that a run starts.
#[derive(Clone, Debug)]
pub struct WorkerPlan {
    /// Its name, slots, labels and resources.
    pub profile: Arc<Profile>,
    /// How much faster than they say it runs tasks.
    pub speed: f64,
}

impl WorkerPlan {
    /// `count` workers that are all alike.
    pub fn alike(count: u32, slots: u32, resources: &[Resource]) -> Vec<Self> {
        let plain = |number| {
            Profile {
                resources: resources.to_vec(),
                ..Profile::plain(format!("worker-{number}"), slots)
            }
            .into()
        };
        (1..=count).map(|number| Self { profile: plain(number), speed: 1.0 }).collect()
    }
}

impl Plan {
    /// How many generators can share it. In a closed loop, each needs room for its widest job.
    pub fn most_shards(&self) -> usize {
        match self.pacing {
            Pacing::Closed { in_flight } => (in_flight / u64::from(self.shape.width.max)) as usize,
            Pacing::Open { .. } | Pacing::Trace(_) => usize::MAX,
        }
    }

    /// From the start of the run until the last job can be due.
    pub fn sending_time(&self) -> Span {
        match &self.pacing {
            Pacing::Trace(trace) => trace.last_arrival().min(self.warmup + self.duration),
            Pacing::Open { .. } | Pacing::Closed { .. } => self.warmup + self.duration,
        }
    }
}

/// When jobs are due.
#[derive(Clone, Debug)]
pub enum Pacing {
    /// On a schedule, whatever becomes of earlier ones.
    Open {
        /// The mean rate.
        tasks_per_sec: f64,
        /// The pattern.
        arrivals: Arrivals,
    },
    /// Whenever fewer than `in_flight` tasks are outstanding.
    Closed {
        /// At least the widest job.
        in_flight: u64,
    },
    /// As recorded.
    Trace(Arc<Trace>),
}

/// One generator's part of a plan.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    /// Which generator this is, from 0.
    pub index: usize,
    /// How many there are.
    pub of: usize,
}

impl Shard {
    /// The whole plan.
    pub const WHOLE: Self = Self { index: 0, of: 1 };

    pub(crate) fn share(self, total: u64) -> u64 {
        (total + self.index as u64) / self.of as u64
    }
}

/// The pattern of an open loop's arrivals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Arrivals {
    /// Independent of each other.
    #[default]
    Poisson,
    /// Equally spaced.
    Even,
    /// Several jobs at once, with Poisson arrivals of the bursts.
    Bursts,
}

impl Arrivals {
    /// Jobs in a burst.
    pub(crate) const BURST: u64 = 32;

    /// The name in flags and reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Poisson => "poisson",
            Self::Even => "even",
            Self::Bursts => "bursts",
        }
    }
}

impl FromStr for Arrivals {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let known = [Self::Poisson, Self::Even, Self::Bursts]
            .into_iter()
            .find(|arrivals| arrivals.name() == text);
        known.ok_or("choose from poisson, even and bursts")
    }
}
