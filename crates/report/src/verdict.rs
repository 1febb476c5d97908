//! Whether a run is valid, and how far its figures can be trusted.

use spadger_core::{count, counted, printable};
use spadger_loadgen::Latencies;

use crate::Record;
use crate::figures::{micros, percent, rate, time};
use crate::raw_results::RawResults;
use crate::record::TaskTime;

/// The share of the ideal's throughput that counts as holding the rate.
pub(crate) const HELD: f64 = 0.95;
/// Tasks have overrun when they run for this many times their length.
const OVERRUN: f64 = 1.1;

/// Response counts as growing when it rises by this share of itself,
const LEAST_RISE: f64 = 0.2;
/// by this share of the measured time, which a busy machine's hiccups do not reach,
const LEAST_SLOPE: f64 = 0.005;
/// and by this many standard errors, which a few long tasks do not,
const STANDARD_ERRORS: f64 = 3.0;
/// with at least so many jobs in each third of the run.
const FEWEST_JOBS: u64 = 30;

pub(crate) fn interruption(raw: &RawResults<'_>) -> Option<String> {
    let measured = time(raw.measurement.window.0 as f64);
    raw.seen.interrupted.then(|| format!("interrupted after {measured} of measured time"))
}

pub(crate) fn problems(raw: &RawResults<'_>) -> Vec<String> {
    let tasks = raw.measurement.tasks;
    let mut problems = Vec::from_iter(interruption(raw));
    let must_keep_up = !raw.settings.best_effort;
    if must_keep_up && holds_rate(raw) == Some(false) {
        let overload = raw.offered_load.filter(|&load| load > 1.0);
        problems.push(format!(
            "the rate was not held: {} tasks were due, {} sent, and {} a second finished{}",
            count(tasks.submitted),
            count(tasks.sent),
            rate(raw.tasks_per_sec()),
            overload.map_or(String::new(), |load| format!(
                "; it needs {} of the slots' time",
                percent(load)
            )),
        ));
    }
    if raw.settings.in_flight.is_some() && tasks.submitted == 0 && !raw.seen.interrupted {
        problems.push(
            "no task ended in the measured time, so none was due: give a longer --duration".into(),
        );
    }
    let stuck_since_warmup = raw.measurement.outstanding.saturating_sub(tasks.unfinished);
    let shed = [
        (tasks.rejected, "rejected, because the backlog was older than --max-wait"),
        (tasks.unfinished, "unfinished at the end, so the tail is a lower bound"),
        (stuck_since_warmup, "from the warm-up still unfinished at the end"),
    ];
    let failed = [
        (tasks.lost, "lost with a worker, with no retry left"),
        (tasks.failed, "failed or timed out"),
        (tasks.misplaced, "placed on a worker without what is required"),
    ];
    for (number, fate) in shed.into_iter().filter(|_| must_keep_up).chain(failed) {
        problems.extend((number > 0).then(|| format!("{} {fate}", counted(number, "task"))));
    }
    problems
}

/// Whether throughput came near the ideal's, which allows for long tasks, wide jobs and a start from
/// empty. The ideal's is capped at what was due, since it may include a backlog from the warm-up.
pub(crate) fn holds_rate(raw: &RawResults<'_>) -> Option<bool> {
    let load = raw.offered_load?;
    let measurement = &raw.measurement;
    let leeway = 2.0 * f64::from(raw.widest_job);
    let due = measurement.tasks.submitted;
    let possible = raw.ideal.ended_in_window.map_or(due, |ended| ended.min(due)) as f64;
    let kept_up =
        raw.seen.interrupted || measurement.successes_in_window as f64 + leeway >= HELD * possible;
    Some(measurement.tasks.rejected == 0 && load <= 1.0 + 1e-9 && kept_up)
}

/// Whether response had stopped growing, judged by the jobs due in each third of the measured time.
///
/// It is `None` if the load itself changes, or if there are too few jobs or intervals to tell.
pub(crate) fn has_settled(raw: &RawResults<'_>) -> Option<bool> {
    let cohorts = raw.measurement.cohorts.responses();
    let third = cohorts.len() / 3;
    if !raw.is_constant_open_loop || third == 0 {
        return None;
    }
    let last_start = cohorts.len() - third;
    let first = Mean::of(&cohorts[..third])?;
    let middle = Mean::of(&cohorts[third..last_start])?;
    let last = Mean::of(&cohorts[last_start..])?;

    let rise = last.nanos - first.nanos;
    let is_growing = (first.nanos..last.nanos).contains(&middle.nanos)
        && rise > LEAST_RISE * first.nanos
        && rise > LEAST_SLOPE * raw.measurement.window.0 as f64
        && rise > STANDARD_ERRORS * first.standard_error.hypot(last.standard_error);
    Some(!is_growing)
}

/// The mean response of some jobs.
struct Mean {
    nanos: f64,
    standard_error: f64,
}

impl Mean {
    fn of(cohorts: &[Latencies]) -> Option<Self> {
        let all: Latencies = cohorts.iter().cloned().sum();
        (all.len() >= FEWEST_JOBS).then(|| Self {
            nanos: all.mean(),
            standard_error: all.stdev() / (all.len() as f64).sqrt(),
        })
    }
}

/// What a reader should know before trusting a run's figures, even if it is valid.
pub(crate) fn warnings(run: &Record) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Some(trace) = &run.settings.trace {
        let named = trace.warnings.iter().map(|warning| format!("{}: {warning}", trace.file));
        warnings.extend(named.map(|warning| printable(&warning)));
    }
    if let Some(ratio) = run.run_time_ratio.filter(|&ratio| ratio >= OVERRUN)
        && let Some(TaskTime { running, .. }) = run.task_time_us
    {
        warnings.push(format!(
            "tasks overran their length: they asked for {} on average, and held a slot for {}",
            micros(Some(running / ratio)),
            micros(Some(running)),
        ));
    }
    if run.settled == Some(false) {
        let advice = if run.rate_held == Some(false) { "" } else { ": give a longer --warmup" };
        warnings.push(format!(
            "the run has not settled, so its latencies are too low. Response was still growing at the end{advice}"
        ));
    }
    warnings
}
