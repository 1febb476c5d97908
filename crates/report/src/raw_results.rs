//! What was measured and seen of a run, before it is judged or summed up.

use std::collections::BTreeMap;
use std::sync::Arc;

use spadger_core::Span;
use spadger_loadgen::{Ideal, Measurement, Pacing, Plan, TaskKind, Waste};
use spadger_wire::Profile;

use crate::RunSettings;
use crate::record::TaskTime;

/// All that a verdict on a run, or on one of its streams, rests on.
#[derive(Clone, Debug)]
pub(crate) struct RawResults<'a> {
    pub(crate) settings: RunSettings,
    pub(crate) measurement: Measurement,
    pub(crate) ideal: Ideal,
    pub(crate) seen: &'a Observations,
    /// In tasks a second, unless the loop is closed.
    pub(crate) offered: Option<f64>,
    /// The share of the slots' time that an open loop asks for.
    pub(crate) offered_load: Option<f64>,
    pub(crate) widest_job: u32,
    /// Whether any of its tasks ask for time.
    pub(crate) takes_time: bool,
    /// The CPU time that successful `spin` tasks asked for, in the measured time.
    pub(crate) spun_seconds: f64,
    /// The seconds that successful tasks had of each resource, times their amounts.
    pub(crate) resource_seconds: BTreeMap<String, f64>,
    /// Whether the same load is offered, to the same nodes, from start to end.
    pub(crate) is_constant_open_loop: bool,
}

/// What one stream was to do, and what its generators saw.
#[derive(Debug)]
pub struct StreamResults {
    /// As they are reported.
    pub settings: RunSettings,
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
    /// Whether any of them runs tasks faster or slower than they say.
    pub has_speeds: bool,
    /// The cores that they share, if they are real and on this machine.
    pub cores: Option<usize>,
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
    /// The part of that which other programs used.
    pub others: Option<f64>,
    /// Of this process's busiest event loop.
    pub busiest_loop: f64,
}

impl<'a> RawResults<'a> {
    pub(crate) fn new(
        StreamResults { settings, plan, measurement }: StreamResults,
        ideal: Ideal,
        seen: &'a Observations,
    ) -> Self {
        let (offered, offered_load) = match plan.pacing {
            Pacing::Open { tasks_per_sec, .. } => {
                let (active, end) = (&plan.stream.active, plan.warmup + plan.duration);
                let share = (active.end.min(end) - active.start.max(plan.warmup)).0 as f64
                    / plan.duration.0 as f64;
                let each =
                    plan.shape.task.mean().as_secs_f64() * f64::from(plan.terms.class.all_slots());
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
        let task_seconds = measurement.useful_slot_seconds / f64::from(plan.terms.class.slots());
        let spun_seconds = if let TaskKind::Spin(_) = plan.shape.task { task_seconds } else { 0.0 };
        let needs = plan.terms.class.resources().iter();
        let resource_seconds =
            needs.map(|need| (need.name.clone(), task_seconds * need.amount.as_f64())).collect();
        let is_always_active = settings.start_secs.is_none() && settings.stop_secs.is_none();
        Self {
            settings,
            measurement,
            ideal,
            seen,
            offered,
            offered_load,
            widest_job: plan.shape.width.max,
            takes_time: matches!(plan.pacing, Pacing::Trace(_))
                || plan.shape.task.mean() > Span::ZERO,
            spun_seconds,
            resource_seconds,
            is_constant_open_loop: offered_load.is_some()
                && is_always_active
                && seen.faults.is_empty(),
        }
    }

    pub(crate) fn merge(mut self, other: Self) -> Self {
        for (name, seconds) in other.resource_seconds {
            *self.resource_seconds.entry(name).or_default() += seconds;
        }
        Self {
            measurement: self.measurement.merge(other.measurement),
            ideal: self.ideal.merge(other.ideal),
            offered: self.offered.zip(other.offered).map(|(a, b)| a + b),
            offered_load: self.offered_load.zip(other.offered_load).map(|(a, b)| a + b),
            widest_job: self.widest_job.max(other.widest_job),
            takes_time: self.takes_time || other.takes_time,
            spun_seconds: self.spun_seconds + other.spun_seconds,
            is_constant_open_loop: self.is_constant_open_loop && other.is_constant_open_loop,
            ..self
        }
    }

    /// The share that was used of the resource that was used most.
    pub(crate) fn resource_utilization(&self) -> f64 {
        let share = |(name, seconds): (&String, &f64)| {
            let total: f64 = self.seen.workers.iter().map(|its| its.total_of(name).as_f64()).sum();
            seconds / (total * self.measurement.window.as_secs_f64())
        };
        self.resource_seconds.iter().map(share).fold(0.0, f64::max)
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

    /// The share of the slots' time for which gangs held them idle, if any did.
    pub(crate) fn held_slot_share(&self) -> Option<f64> {
        let Measurement { held_slot_seconds, window, .. } = self.measurement;
        per_second(held_slot_seconds / self.settings.total_slots as f64, window)
            .filter(|&it| it > 0.0)
    }

    /// The work that was asked for and done, as a share of the scarcer of slots and cores.
    pub(crate) fn efficiency(&self) -> Option<f64> {
        let Measurement { useful_slot_seconds, window, .. } = self.measurement;
        let of_slots = per_second(useful_slot_seconds / self.seen.capacity, window)?;
        self.takes_time.then(|| of_slots.max(self.spun_share()))
    }

    /// The share of a local fleet's cores that successful `spin` tasks asked for.
    pub(crate) fn spun_share(&self) -> f64 {
        let Some(cores) = self.seen.cores else { return 0.0 };
        per_second(self.spun_seconds / cores as f64, self.measurement.window).unwrap_or(0.0)
    }

    /// How long successful tasks held their slots, over how long they asked to.
    pub(crate) fn run_time_ratio(&self) -> Option<f64> {
        let spent = self.measurement.spent;
        (spent.asked > 0 && !self.seen.has_speeds)
            .then(|| spent.running as f64 / spent.asked as f64)
    }

    pub(crate) fn task_time(&self) -> Option<TaskTime> {
        let spent = self.measurement.spent;
        let tasks = self.measurement.tasks.succeeded;
        if tasks == 0 {
            return None;
        }
        let mean = |sum: u128| (sum / u128::from(tasks)) as f64 / 1e3;
        let network = u128::from(spent.least_in_fleet.0) * u128::from(tasks);
        Some(TaskTime {
            generator: mean(spent.generator),
            network: mean(network),
            waiting: mean(spent.fleet - network),
            running: mean(spent.running),
        })
    }
}

pub(crate) fn per_second(amount: f64, over: Span) -> Option<f64> {
    (over > Span::ZERO).then(|| amount / over.as_secs_f64())
}
