//! What synthetic jobs look like, and how flags spell that.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use spadger_core::Span;
use spadger_wire::{Payload, limits};

use crate::Distribution;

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
    /// The percentage of the memory that it asks for, that each task pretends not to use.
    pub unused_memory: u8,
    /// Each task also prefers this many of these workers, drawn at random.
    pub prefer_random: Option<(u32, Arc<[String]>)>,
}

impl Shape {
    /// What each task carries. Its executor reads only the first byte.
    pub(crate) fn to_payload(&self) -> Payload {
        let mut payload = vec![0; self.payload.max(usize::from(self.unused_memory > 0))];
        if let Some(first) = payload.first_mut() {
            *first = self.unused_memory;
        }
        payload.into()
    }

    /// Whether the tasks of one job may differ in length.
    pub(crate) fn lengths_vary(&self) -> bool {
        match &self.task {
            TaskKind::Noop => false,
            TaskKind::Sleep(lengths) | TaskKind::Spin(lengths) => {
                !self.same_duration && !matches!(lengths, Distribution::Fixed(_))
            }
        }
    }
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
