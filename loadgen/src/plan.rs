//! What one run sends, and for how long.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use spadger_protocol::{Profile, Span, Tenant, Terms, limits};

use crate::Distribution;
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
    /// Its name, slots and labels.
    pub profile: Arc<Profile>,
    /// How much faster than they say it runs tasks.
    pub speed: f64,
}

impl WorkerPlan {
    /// `count` workers that are all alike.
    pub fn alike(count: u32, slots: u32) -> Vec<Self> {
        let plain = |number| Profile::plain(format!("worker-{number}"), slots).into();
        (1..=count).map(|number| Self { profile: plain(number), speed: 1.0 }).collect()
    }
}

impl Plan {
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
    /// [`Arrivals::BURST`] jobs at once, with Poisson arrivals of the bursts.
    Bursts,
}

impl Arrivals {
    /// Jobs in a burst.
    pub const BURST: u64 = 32;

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

/// What synthetic jobs look like.
#[derive(Clone, Debug, Default)]
pub struct Shape {
    /// Tasks in a job.
    pub width: Width,
    /// What each does.
    pub task: TaskKind,
    /// Whether one draw of the length serves the whole job.
    pub same_duration: bool,
    /// Bytes that each task carries.
    pub payload: usize,
    /// Each task also prefers this many of these workers, drawn at random.
    pub prefer_random: Option<(u32, Arc<[String]>)>,
}

/// Tasks in a job: any number from `min` to `max`, equally likely.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Width {
    /// The narrowest.
    pub min: u32,
    /// The widest.
    pub max: u32,
}

impl Width {
    /// Always `tasks`.
    pub const fn exactly(tasks: u32) -> Self {
        Self { min: tasks, max: tasks }
    }

    /// The mean number of tasks.
    pub fn mean(self) -> f64 {
        f64::from(self.min + self.max) / 2.0
    }
}

impl Default for Width {
    fn default() -> Self {
        Self::exactly(1)
    }
}

impl FromStr for Width {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (min, max) = text.split_once("..").unwrap_or((text, text));
        match (min.parse(), max.parse()) {
            (Ok(min), Ok(max)) if 1 <= min && min <= max && max as usize <= limits::JOB => {
                Ok(Self { min, max })
            }
            _ => Err(format!(
                "a job has from 1 to {} tasks: give a number, or a range such as 1..40",
                limits::JOB
            )),
        }
    }
}

impl fmt::Display for Width {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.min == self.max { self.min.fmt(f) } else { write!(f, "{}..{}", self.min, self.max) }
    }
}

/// What a synthetic task does.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum TaskKind {
    /// Nothing.
    #[default]
    Noop,
    /// Holds its slot.
    Sleep(Distribution),
    /// Holds its slot and a core.
    Spin(Distribution),
}

impl TaskKind {
    /// The mean time in a slot.
    pub fn mean(&self) -> Span {
        match self {
            Self::Noop => Span::ZERO,
            Self::Sleep(lengths) | Self::Spin(lengths) => lengths.mean(),
        }
    }
}

impl FromStr for TaskKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':') {
            None if text == "noop" => Ok(Self::Noop),
            Some(("sleep", lengths)) => lengths.parse().map(Self::Sleep),
            Some(("spin", lengths)) => lengths.parse().map(Self::Spin),
            _ => Err("a task is noop, sleep:LENGTH or spin:LENGTH, such as sleep:exp:10ms".into()),
        }
    }
}

impl fmt::Display for TaskKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Noop => f.write_str("noop"),
            Self::Sleep(lengths) => write!(f, "sleep:{lengths}"),
            Self::Spin(lengths) => write!(f, "spin:{lengths}"),
        }
    }
}
