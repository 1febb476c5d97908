//! What limited a run, and how to say so. The first rule that applies decides.

use spadger_wire::Policy;

use crate::figures::{percent, time};
use crate::raw_results::RawResults;
use crate::verdict::HELD;
use crate::{Cpu, Record, RunSettings};

/// The use at which slots, cores or places in flight count as the limit.
const SATURATED: f64 = 0.85;
/// A run that uses less than this share of the cores is not kept waiting for one, however busy
/// other programs are: the system favours whoever has had the least.
const LEAST_CONTENDING: f64 = 0.1;
/// Other programs are named once they use this share of the cores.
const OTHERS_NAMED: f64 = 0.1;
/// On a real machine, a round trip may take this long from waking threads alone.
const REAL_ROUND_TRIP_SECS: f64 = 1e-3;

/// What a run ran into first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limit {
    Slots,
    Resource,
    Cpu,
    Scheduler,
    Generator,
    Placement,
    InFlight,
    Failures,
    Fleet,
}

impl Limit {
    const ALL: [Self; 9] = [
        Self::Slots,
        Self::Resource,
        Self::Cpu,
        Self::Scheduler,
        Self::Generator,
        Self::Placement,
        Self::InFlight,
        Self::Failures,
        Self::Fleet,
    ];

    /// Its value in `limited_by`.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Slots => "slots",
            Self::Resource => "resource",
            Self::Cpu => "cpu",
            Self::Scheduler => "scheduler",
            Self::Generator => "generator",
            Self::Placement => "placement",
            Self::InFlight => "in-flight",
            Self::Failures => "failures",
            Self::Fleet => "fleet",
        }
    }
}

/// What the run ran into first, if anything.
pub(crate) fn of(raw: &RawResults<'_>, rate_held: Option<bool>) -> Option<Limit> {
    let is_closed_loop = raw.offered.is_none() && raw.settings.trace.is_none();
    let fell_behind = rate_held == Some(false);
    let lacks_cpu = raw.seen.cpu.is_some_and(is_saturated);
    let lacks_scheduling =
        raw.seen.waste.is_some_and(|waste| waste.scheduler_utilization >= SATURATED || fell_behind);

    let limit = if raw.spun_share() >= SATURATED {
        Limit::Cpu
    } else if raw.slot_utilization() >= SATURATED {
        // Slots also look full when tasks sit in them, waiting for a core.
        let is_wasteful = raw.efficiency().is_none_or(|efficiency| efficiency < SATURATED);
        if lacks_cpu && is_wasteful { Limit::Cpu } else { Limit::Slots }
    } else if raw.resource_utilization() >= SATURATED {
        Limit::Resource
    } else if lacks_scheduling {
        Limit::Scheduler
    } else if runs_all_in_flight(raw) {
        Limit::InFlight
    } else if generator_lags(raw) {
        Limit::Generator
    } else if lacks_cpu {
        Limit::Cpu
    } else if raw.measurement.outstanding >= raw.settings.total_slots {
        // Tasks that never ended are missing from the slots' use.
        Limit::Slots
    } else if !is_closed_loop && !fell_behind {
        return None;
    } else if many_failed(raw) {
        Limit::Failures
    } else if is_placed_unevenly(raw) {
        Limit::Placement
    } else if is_closed_loop {
        Limit::InFlight
    } else {
        Limit::Fleet
    };
    Some(limit)
}

fn is_saturated(cpu: Cpu) -> bool {
    let machine = cpu.machine.unwrap_or(0.0);
    let own = machine - cpu.others.unwrap_or(0.0);
    cpu.busiest_loop >= SATURATED || (machine >= SATURATED && own >= LEAST_CONTENDING)
}

/// Whether a closed loop's tasks spend nearly all their time on the work that they asked for.
fn runs_all_in_flight(raw: &RawResults<'_>) -> bool {
    let Some(in_flight) = raw.settings.in_flight else { return false };
    let members = raw.settings.gang.or(raw.settings.nodes).unwrap_or(1);
    let slots = in_flight as f64 * f64::from(raw.settings.slots_per_task.unwrap_or(1) * members);
    let possible = slots * raw.measurement.window.as_secs_f64();
    raw.measurement.useful_slot_seconds > SATURATED * possible
}

/// Whether jobs were sent late, although the fleet had room for them.
fn generator_lags(raw: &RawResults<'_>) -> bool {
    let measurement = &raw.measurement;
    let lag = measurement.generator_lag.mean();
    lag > 1e6
        && 2.0 * lag > measurement.task_delay.mean()
        && measurement.pushed_back < measurement.window / 2
}

fn many_failed(raw: &RawResults<'_>) -> bool {
    let tasks = raw.measurement.tasks;
    (tasks.failed + tasks.lost) as f64 > (1.0 - HELD) * tasks.submitted as f64
}

/// Whether tasks queued at busy workers while slots stood idle, both for longer than messages explain.
fn is_placed_unevenly(raw: &RawResults<'_>) -> bool {
    let Some(task) = raw.task_time() else { return false };
    let settings = &raw.settings;
    let round_trip = match settings.rtt_secs {
        Some(rtt) => rtt + 2.0 * settings.jitter_secs.unwrap_or(0.0),
        None => (task.network / 1e6).max(REAL_ROUND_TRIP_SECS),
    };
    // A slot may ask once for each of a task's probes, and the outcome has its own trip.
    let messaging = round_trip * (settings.probe_ratio + 1.0);
    let idle_slots = settings.total_slots as f64 * (1.0 - raw.slot_utilization());
    let idle_per_task = idle_slots / raw.tasks_per_sec();

    let window = raw.measurement.window.as_secs_f64();
    let has_busy_worker = raw.seen.workers.iter().any(|worker| {
        let used = raw.measurement.workers.get(&worker.name);
        used.is_some_and(|used| used.slot_seconds > f64::from(worker.slots) * window / 2.0)
    });
    has_busy_worker
        && task.waiting > (1.0 - SATURATED) * task.running
        && task.waiting / 1e6 > messaging
        && idle_per_task > messaging
}

/// The limit in a word or two, and the rest of the sentence.
pub(crate) fn explain(run: &Record) -> (&str, String) {
    let Some(name) = run.limited_by.as_deref() else {
        return ("nothing", " but the offered load".into());
    };
    let Some(limit) = Limit::ALL.into_iter().find(|limit| limit.name() == name) else {
        // A later version wrote the report.
        return (name, String::new());
    };
    let settings = &run.settings;
    let mostly_runs =
        run.task_time_us.is_some_and(|task| task.running > task.waiting + task.network);
    let (cause, detail) = match limit {
        Limit::Generator => {
            let lag = time(1e3 * run.generator_lag_us.mean.unwrap_or(0.0));
            return ("the generator", format!(", which ran {lag} late"));
        }
        Limit::Slots => ("slots", ""),
        Limit::Resource => ("a resource", " that the tasks need"),
        Limit::Cpu => ("CPU", ""),
        Limit::Scheduler => ("scheduling", ": slots stood idle while tasks waited"),
        Limit::Placement => {
            ("uneven placement", ": tasks queued at some workers while others idled")
        }
        Limit::Failures => ("failures", ": tasks failed, timed out or were lost"),
        Limit::InFlight if has_deep_queue(settings) => {
            ("round trips", ", which slots wait out: add slots")
        }
        Limit::InFlight if mostly_runs => ("tasks in flight", ": raise --in-flight"),
        Limit::InFlight => ("round trips", ": raise --in-flight, or add slots"),
        Limit::Fleet if !run.faults.is_empty() => {
            ("the fleet", ": its round trips, or the nodes that were down")
        }
        Limit::Fleet if settings.connect.is_some() => {
            ("the fleet", ": its round trips, or another host's CPU")
        }
        Limit::Fleet => ("the fleet", ": its round trips, which slots wait out"),
    };
    (cause, detail.into())
}

/// Whether more tasks in flight would only wait, since no slot asks for one ahead of time.
fn has_deep_queue(settings: &RunSettings) -> bool {
    settings.policy == Policy::Sparrow.name() && settings.in_flight > Some(2 * settings.total_slots)
}

/// The use of slots and CPU, in words.
pub(crate) fn used(run: &Record) -> String {
    let others = run.other_cpu_utilization.filter(|&others| others >= OTHERS_NAMED);
    let shares = [
        ("slots", Some(run.slot_utilization)),
        ("CPU", run.cpu_utilization.map(|machine| machine - others.unwrap_or(0.0))),
        ("other programs' CPU", others),
        ("busiest loop", run.busiest_loop_utilization),
    ];
    let used =
        shares.into_iter().filter_map(|(what, share)| Some(format!("{what} {}", percent(share?))));
    used.collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use spadger_core::Span;
    use spadger_loadgen::{Ideal, Measurement, Pacing, Plan, Shape};

    use super::*;
    use crate::{Observations, StreamResults};

    /// One second of a closed loop on 1,024 slots.
    struct Loop {
        in_flight: u64,
        slots_held: f64,
        slots_asked_for: f64,
        cpu: Cpu,
    }

    fn limit(seen: &Loop) -> Option<Limit> {
        let mut measurement = Measurement::default();
        measurement.window = Span::secs(1);
        measurement.slot_seconds = seen.slots_held;
        measurement.useful_slot_seconds = seen.slots_asked_for;
        let plan = Plan {
            stream: Default::default(),
            pacing: Pacing::Closed { in_flight: seen.in_flight },
            shape: Shape { task: "sleep:1ms".parse().unwrap(), ..Shape::default() },
            terms: Default::default(),
            warmup: Span::ZERO,
            duration: Span::secs(1),
            drain: Span::ZERO,
            max_wait: None,
            seed: 1,
        };
        let settings = RunSettings {
            total_slots: 1024,
            in_flight: Some(seen.in_flight),
            ..RunSettings::default()
        };
        let ideal = Ideal::replay(&[(&plan, &measurement)], 1024).remove(0);
        let seen =
            Observations { capacity: 1024.0, cpu: Some(seen.cpu), ..Observations::default() };
        of(&RawResults::new(StreamResults { settings, plan, measurement }, ideal, &seen), None)
    }

    fn busy(others: f64) -> Cpu {
        Cpu { machine: Some(1.0), others: Some(others), busiest_loop: 0.9 * (1.0 - others) }
    }

    #[test]
    fn slots_that_are_full_of_late_tasks_are_short_of_cpu() {
        let late =
            Loop { in_flight: 32_768, slots_held: 1000.0, slots_asked_for: 276.0, cpu: busy(0.0) };
        assert_eq!(limit(&late), Some(Limit::Cpu));
        assert_eq!(limit(&Loop { slots_asked_for: 980.0, ..late }), Some(Limit::Slots));
    }

    #[test]
    fn other_programs_limit_only_a_run_that_competes_with_them() {
        let idle = Loop { in_flight: 4, slots_held: 3.9, slots_asked_for: 3.9, cpu: busy(0.99) };
        assert_eq!(limit(&idle), Some(Limit::InFlight));
        let waiting = Loop { slots_held: 1.0, slots_asked_for: 1.0, ..idle };
        assert_eq!(limit(&waiting), Some(Limit::InFlight));
        assert_eq!(limit(&Loop { cpu: busy(0.5), ..waiting }), Some(Limit::Cpu));
    }

    #[test]
    fn the_cpu_use_of_other_programs_is_named_as_theirs() {
        let run = Record {
            cpu_utilization: Some(1.0),
            other_cpu_utilization: Some(0.98),
            ..Record::default()
        };
        assert_eq!(used(&run), "slots 0%, CPU 2%, other programs' CPU 98%");
    }
}
