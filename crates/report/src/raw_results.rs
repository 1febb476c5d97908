//! What was measured and seen of a run, before it is judged or summed up.

use std::sync::Arc;

use spadger_loadgen::{Ideal, Measurement, Pacing, Plan, Waste};
use spadger_protocol::{Profile, Span};

use crate::Settings;

/// All that a verdict on a run, or on one of its streams, rests on.
#[derive(Clone, Debug)]
pub(crate) struct RawResults<'a> {
    pub(crate) settings: Settings,
    pub(crate) measurement: Measurement,
    pub(crate) ideal: Ideal,
    pub(crate) seen: &'a Observations,
    /// In tasks a second, unless the loop is closed.
    pub(crate) offered: Option<f64>,
    /// The share of the slots' time that an open loop asks for.
    pub(crate) offered_load: Option<f64>,
    pub(crate) widest_job: u32,
}

/// What one stream was to do, and what its generators saw.
#[derive(Debug)]
pub struct Part {
    /// As they are reported.
    pub settings: Settings,
    /// As it was carried out.
    pub plan: Plan,
    /// What came of it.
    pub measurement: Measurement,
}

/// What was seen of a run from outside its generators.
#[derive(Clone, Debug, Default)]
pub struct Observations {
    /// When the measured time began, from the Unix epoch, unless time was virtual.
    pub began: Option<Span>,
    /// The workers that it began with.
    pub workers: Vec<Arc<Profile>>,
    /// Their slots, each counted by its worker's speed.
    pub capacity: f64,
    /// Messages between schedulers and workers, in the whole run.
    pub messages: Option<u64>,
    /// Datagrams, in the whole run.
    pub packets: Option<u64>,
    /// How busy the CPU was in the measured time.
    pub cpu: Option<Cpu>,
    /// The closed-loop throughput that the rate was chosen from.
    pub peak_tasks_per_sec: Option<f64>,
    /// The faults that were injected.
    pub faults: Vec<spadger_loadgen::Fault>,
    /// How often a client moved its tasks away from a scheduler.
    pub failovers: u64,
    /// What was wasted, in a study of architectures.
    pub waste: Option<Waste>,
    /// Whether the user cut it short.
    pub interrupted: bool,
}

/// CPU use, as shares of one.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    /// Of all the machine's cores, where the system tells.
    pub machine: Option<f64>,
    /// Of this process's busiest event loop.
    pub busiest_loop: f64,
}

impl<'a> RawResults<'a> {
    pub(crate) fn new(
        Part { settings, plan, measurement }: Part,
        ideal: Ideal,
        seen: &'a Observations,
    ) -> Self {
        let (offered, offered_load) = match plan.pacing {
            Pacing::Open { tasks_per_sec, .. } => {
                let (active, end) = (&plan.stream.active, plan.warmup + plan.duration);
                let share = (active.end.min(end) - active.start.max(plan.warmup)).0 as f64
                    / plan.duration.0 as f64;
                let each =
                    plan.shape.task.mean().as_secs_f64() * f64::from(plan.terms.class.slots());
                (
                    Some(tasks_per_sec * share),
                    Some(settings.load.unwrap_or(tasks_per_sec * each / seen.capacity)),
                )
            }
            Pacing::Trace(_) => (
                per_second(measurement.tasks.submitted as f64, plan.sending_time() - plan.warmup),
                None,
            ),
            Pacing::Closed { .. } => (None, None),
        };
        Self {
            settings,
            measurement,
            ideal,
            seen,
            offered,
            offered_load,
            widest_job: plan.shape.width.max,
        }
    }

    pub(crate) fn merge(self, other: Self) -> Self {
        Self {
            measurement: self.measurement.merge(other.measurement),
            ideal: self.ideal.merge(other.ideal),
            offered: self.offered.zip(other.offered).map(|(a, b)| a + b),
            offered_load: self.offered_load.zip(other.offered_load).map(|(a, b)| a + b),
            widest_job: self.widest_job.max(other.widest_job),
            ..self
        }
    }

    pub(crate) fn tasks_per_sec(&self) -> f64 {
        per_second(self.measurement.successes_in_window as f64, self.measurement.window)
            .unwrap_or(0.0)
    }

    pub(crate) fn slot_utilization(&self) -> f64 {
        per_second(
            self.measurement.slot_seconds / self.settings.total_slots as f64,
            self.measurement.window,
        )
        .unwrap_or(0.0)
    }
}

pub(crate) fn per_second(amount: f64, over: Span) -> Option<f64> {
    (over > Span::ZERO).then(|| amount / over.as_secs_f64())
}
