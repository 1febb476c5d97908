//! How tasks ask to be placed.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use spadger_core::Span;

use crate::resource::MEMORY;
use crate::{Amount, Data, DataOwner, Gang, Need, Needs, Order, Priority, Runner, limits};

/// All that the fleet is told of a task, but its payload. Tasks of one class are interchangeable.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Class {
    /// Where and when its tasks run.
    pub placement: PlacementTerms,
    /// What may become of this attempt at them.
    pub attempt: AttemptTerms,
    /// The inputs that a worker must first get from the client.
    pub data: Option<Arc<Data>>,
}

/// Which workers a task may run on, and whose turn comes first.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PlacementTerms {
    /// How a worker is chosen.
    pub policy: Policy,
    /// Probes per task.
    pub probe_ratio: ProbeRatio,
    /// Which job goes first.
    pub order: Order,
    /// Higher runs first.
    pub priority: Priority,
    /// What a worker must have, unless any will do.
    pub needs: Option<Arc<Needs>>,
}

/// How one attempt may be risked, and when it is stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AttemptTerms {
    /// Whether the task may wait at a worker, whose death would then cost it an attempt.
    pub prefetch: bool,
    /// Whether another attempt can follow this one, so that giving up on it loses nothing for good.
    pub has_retry: bool,
    /// Whether the client must know that the task may start, before it is granted.
    pub tracked: bool,
    /// How long the attempt may run.
    pub timeout: Option<Span>,
    /// Whether the attempt may be stopped for a task of a higher priority.
    pub preemptible: bool,
}

impl Class {
    /// The slots that each task takes.
    #[inline]
    pub fn slots(&self) -> u32 {
        self.placement.needs.as_ref().map_or(1, |needs| needs.slots)
    }

    /// The same, with all the members of a gang.
    #[inline]
    pub fn all_slots(&self) -> u32 {
        self.placement.needs.as_ref().map_or(1, |needs| needs.all_slots())
    }

    /// Set if each task is a gang, or is a member of one.
    #[inline]
    pub fn gang(&self) -> Option<Gang> {
        self.placement.needs.as_ref()?.gang
    }

    /// The same class, with its needs changed so.
    #[must_use]
    pub fn with_needs(&self, change: impl FnOnce(&mut Needs)) -> Self {
        let mut needs = self.placement.needs.as_deref().cloned().unwrap_or_default();
        change(&mut needs);
        let placement = PlacementTerms { needs: needs.shared(), ..self.placement.clone() };
        Self { placement, ..self.clone() }
    }

    /// Whether its tasks may use memory that others have asked for, and are not using. A handler's
    /// process would keep that after its call was stopped.
    #[inline]
    pub fn may_borrow_memory(&self) -> bool {
        self.attempt.preemptible
            && self.resources().iter().any(|need| need.name == MEMORY)
            && matches!(self.runner(), Runner::Command | Runner::Synthetic)
    }

    /// What else each task takes.
    #[inline]
    pub fn resources(&self) -> &[Need] {
        self.placement.needs.as_ref().map_or(&[], |needs| &needs.resources)
    }

    /// The bytes that each task's payload may have. A command's may hold its standard input too.
    #[inline]
    pub fn max_payload(&self) -> usize {
        match self.runner() {
            Runner::Command => limits::PAYLOAD + limits::STDIN,
            _ => limits::PAYLOAD,
        }
    }

    /// About how much memory its needs and its data take, beyond their fixed parts.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.placement.needs.as_deref().map_or(0, Needs::bytes)
            + self.data.as_deref().map_or(0, Data::bytes)
    }

    /// Whether it is within the limits, and its resources are as [`Needs::shared`] leaves them. A
    /// worker would take any others for its scheduler's fault.
    pub fn is_valid(&self) -> bool {
        self.placement.needs.as_ref().is_none_or(|needs| needs.check().is_ok())
            && self.data.as_ref().is_none_or(|data| data.check().is_ok())
            && self.resources().is_sorted()
            && self.resources().iter().all(|need| need.amount > Amount::ZERO)
    }

    /// The client that has its data, if it has any.
    #[inline]
    pub fn data_owner(&self) -> Option<DataOwner> {
        self.data.as_ref().map(|data| data.owner)
    }

    /// Its needs, if it prefers some workers.
    #[inline]
    pub fn preference(&self) -> Option<&Arc<Needs>> {
        self.placement.needs.as_ref().filter(|needs| !needs.preferred.is_empty())
    }

    /// The same class without its data or the workers that it avoids, which may be long.
    #[must_use]
    pub fn in_brief(&self) -> Self {
        Self { data: None, ..self.avoiding(Vec::new()) }
    }

    /// The workers that its tasks avoid, by name.
    pub fn avoided(&self) -> &[String] {
        self.placement.needs.as_ref().map_or(&[], |needs| &needs.avoided)
    }

    /// The same class, which avoids these workers and no others.
    #[must_use]
    pub fn avoiding(&self, avoided: Vec<String>) -> Self {
        self.with_needs(|needs| needs.avoided = avoided)
    }

    /// What runs its tasks.
    #[inline]
    pub fn runner(&self) -> &Runner {
        static SYNTHETIC: Runner = Runner::Synthetic;
        self.placement.needs.as_ref().map_or(&SYNTHETIC, |needs| &needs.runner)
    }

    /// The same class, content with any worker that meets its needs.
    #[must_use]
    pub fn without_preference(&self) -> Self {
        self.with_needs(|needs| {
            (needs.preferred, needs.prefer_wait) = (Vec::new(), Needs::PREFER_WAIT)
        })
    }
}

/// Shows the policy, and whatever else differs from the default.
impl fmt::Debug for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = vec![self.placement.policy.name().to_owned()];
        if self.placement.probe_ratio != ProbeRatio::default() {
            parts.push(format!("{} probes", self.placement.probe_ratio));
        }
        for (is_set, name) in [
            (self.placement.order == Order::Oldest, "oldest first"),
            (self.attempt.prefetch, "prefetch"),
            (self.attempt.has_retry, "has a retry"),
            (self.attempt.tracked, "tracked"),
            (self.attempt.preemptible, "preemptible"),
        ] {
            if is_set {
                parts.push(name.into());
            }
        }
        if let Some(timeout) = self.attempt.timeout {
            parts.push(format!("timeout {timeout}"));
        }
        if self.placement.priority != 0 {
            parts.push(format!("priority {}", self.placement.priority));
        }
        if let Some(needs) = &self.placement.needs {
            parts.extend(Some(needs.to_string()).filter(|text| !text.is_empty()));
            parts.extend(
                needs.preferred.iter().map(|(key, value)| format!("prefers {key}={value}")),
            );
        }
        if let Some(Gang { size, is_spread, .. }) = self.gang() {
            parts.push(format!("a {}gang of {size}", if is_spread { "spread " } else { "" }));
        }
        parts.extend(self.avoided().iter().map(|worker| format!("avoids {worker}")));
        if let Some(data) = &self.data {
            parts.extend(data.ids().map(|id| format!("{id:?}")));
            parts.extend(data.handler.iter().map(|handler| format!("brings `{}`", handler.name)));
        }
        write!(f, "({})", parts.join(", "))
    }
}

/// How a scheduler chooses workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Policy {
    /// `Sparrow` with pooled reservations, re-probing and prefetch.
    #[default]
    Adaptive,
    /// Batch sampling and late binding, as published.
    Sparrow,
    /// The m least loaded of d·m workers, bound at once.
    Batch,
    /// The least loaded of d workers for each task, bound at once.
    PerTask,
    /// Any worker, bound at once.
    Random,
}

impl Policy {
    /// Every policy, the default first.
    pub const ALL: [Self; 5] =
        [Self::Adaptive, Self::Sparrow, Self::Batch, Self::PerTask, Self::Random];

    /// The name in flags and reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Adaptive => "adaptive",
            Self::Sparrow => "sparrow",
            Self::Batch => "batch",
            Self::PerTask => "per-task",
            Self::Random => "random",
        }
    }

    /// Whether a task stays with its first worker, however long it waits there.
    pub fn binds_early(self) -> bool {
        matches!(self, Self::Batch | Self::PerTask | Self::Random)
    }

    /// Whether it asks workers for their loads, which it does once for all the tasks of a message.
    pub fn gauges_loads(self) -> bool {
        matches!(self, Self::Batch | Self::PerTask)
    }
}

impl FromStr for Policy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|policy| policy.name() == text).ok_or_else(|| {
            format!("unknown policy `{text}`: choose from {}", Self::ALL.map(Self::name).join(", "))
        })
    }
}

/// Probes per task, in hundredths, from 1 to 64.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "u16")]
pub struct ProbeRatio(u16);

impl ProbeRatio {
    /// The probes for `tasks` tasks, rounded up.
    #[inline]
    pub fn ceil(self, tasks: usize) -> usize {
        (tasks * usize::from(self.0)).div_ceil(100)
    }

    /// The probes for `tasks` tasks. A fraction is rounded at random, so that the mean is exact.
    pub fn draw(self, tasks: usize, rng: &mut spadger_core::Rng) -> usize {
        use rand::RngExt;
        (tasks * usize::from(self.0) + rng.random_range(0..100)) / 100
    }

    /// The same ratio, or `probes` if that is more.
    #[must_use]
    pub fn at_least(self, probes: u8) -> Self {
        Self(self.0.max(100 * u16::from(probes.min(64))))
    }

    /// The ratio as a number.
    pub fn as_f64(self) -> f64 {
        f64::from(self.0) / 100.0
    }
}

impl Default for ProbeRatio {
    fn default() -> Self {
        Self(200)
    }
}

impl TryFrom<u16> for ProbeRatio {
    type Error = &'static str;

    fn try_from(hundredths: u16) -> Result<Self, Self::Error> {
        match hundredths {
            100..=6400 => Ok(Self(hundredths)),
            _ => Err("a probe ratio is a number from 1 to 64"),
        }
    }
}

impl FromStr for ProbeRatio {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::try_from(text.parse().map_or(0, |ratio: f64| (ratio * 100.0).round() as u16))
    }
}

impl fmt::Display for ProbeRatio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_f64().fmt(f)
    }
}
