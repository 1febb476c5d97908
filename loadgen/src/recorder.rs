//! Turning each task's outcome into a run's figures, as cheaply as can be.

use std::ops::Range;

use spadger_client::Trail;
use spadger_core::{Span, Time};
use spadger_wire::{Outcome, Status};

use crate::measurement::record;
use crate::usage::WorkerUsage;
use crate::{Measurement, Size, Used};

/// Turns outcomes into a [`Measurement`].
///
/// Under a heavy load, tasks travel in batches and end alike. So a run of equal samples is only
/// counted, and goes into the histograms once.
#[derive(Debug)]
pub struct Recorder {
    /// The measured time.
    pub(crate) window: Range<Time>,
    pub(crate) measurement: Measurement,
    usage: WorkerUsage,
    lags: (Span, u64),
    endings: Option<(RecordedEnding, u64)>,
}

/// What the recorder needs to know of a task's job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobTimes {
    /// When it was due.
    pub due: Time,
    /// How late it was sent.
    pub lag: Span,
    /// How long its longest task ran, if this task was its last and all succeeded.
    pub longest: Option<Span>,
    /// How much work it asked for.
    pub size: Size,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct RecordedEnding {
    at: Time,
    length: Span,
    ran: Span,
    job: JobTimes,
    worker: Option<usize>,
    slots: u32,
    status: Status,
    retries: u8,
    misplaced: bool,
    preferred: Option<bool>,
}

impl Recorder {
    /// A recorder for a run with this measured time.
    pub fn new(window: Range<Time>) -> Self {
        Self {
            window,
            measurement: Default::default(),
            usage: Default::default(),
            lags: Default::default(),
            endings: Default::default(),
        }
    }

    /// Records a measured job that was sent `lag` late.
    #[inline]
    pub fn sent(&mut self, lag: Span) {
        if self.lags.0 != lag {
            self.flush_lags();
        }
        self.lags = (lag, self.lags.1 + 1);
    }

    /// Records the outcome of a task that asked for `length`.
    #[inline(always)]
    pub fn ended(
        &mut self,
        at: Time,
        job: JobTimes,
        length: Span,
        outcome: &Outcome,
        trail: Trail<'_>,
    ) {
        let (&Outcome { ran, status, .. }, class) = (outcome, &trail.terms.class);
        let misplaced = class
            .placement
            .needs
            .as_ref()
            .zip(trail.worker)
            .is_some_and(|(needs, worker)| !worker.meets(needs));
        // A gang's outcome names only one of its workers.
        let worker =
            trail.worker.filter(|_| class.gang().is_none()).map(|worker| self.usage.place(worker));
        let (slots, retries, preferred) = (class.all_slots(), trail.retries, trail.was_preferred());
        let ending = RecordedEnding {
            at,
            length,
            ran,
            job,
            worker,
            slots,
            status,
            retries,
            misplaced,
            preferred,
        };
        match &mut self.endings {
            Some((same, count)) if *same == ending => *count += 1,
            _ => {
                self.flush_endings();
                self.endings = Some((ending, 1));
            }
        }
    }

    /// All that has been recorded.
    pub fn finish(mut self) -> Measurement {
        self.flush_lags();
        self.flush_endings();
        self.measurement.job_response.close();
        Measurement { workers: self.usage.by_name(), ..self.measurement }
    }

    fn flush_lags(&mut self) {
        if let (lag, count @ 1..) = std::mem::take(&mut self.lags) {
            record(&mut self.measurement.generator_lag, lag, count);
        }
    }

    fn flush_endings(&mut self) {
        let Some((ending, count)) = self.endings.take() else { return };
        let (RecordedEnding { at, ran, job, status, .. }, Self { window, measurement, .. }) =
            (ending, &mut *self);
        let slot_seconds = |time: Span| time.as_secs_f64() * f64::from(ending.slots) * count as f64;
        let used = Used {
            tasks: if window.contains(&at) { count } else { 0 },
            slot_seconds: slot_seconds(at.min(window.end) - (at - ran).max(window.start)),
        };
        measurement.slot_seconds += used.slot_seconds;
        if status == Status::Succeeded && at >= window.start {
            measurement.successes_in_window += used.tasks;
            if ending.length > Span::ZERO && ran > Span::ZERO {
                // A task that crosses an edge of the measured time counts in proportion.
                let useful_share = ending.length.0 as f64 / ran.0 as f64;
                measurement.useful_slot_seconds += used.slot_seconds * useful_share;
            }
            measurement
                .job_response
                .count(at - window.start, Used { tasks: count, slot_seconds: slot_seconds(ran) });
        }
        if status == Status::Succeeded {
            // The warm-up counts here, since under overload every later task has also queued.
            let least = &mut measurement.spent.least_in_fleet;
            *least = (at - job.due - ran - job.lag).min(*least);
        }
        if job.due >= window.start {
            count_measured(measurement, window.start, ending, count);
        }
        if let Some(place) = ending.worker {
            self.usage.add(place, used);
        }
    }
}

/// Counts tasks that were due in the measured time, which began at `start`.
fn count_measured(measurement: &mut Measurement, start: Time, ending: RecordedEnding, count: u64) {
    let (RecordedEnding { at, ran, job, .. }, tasks) = (ending, &mut measurement.tasks);
    tasks.retries += count * u64::from(ending.retries);
    tasks.misplaced += count * u64::from(ending.misplaced);
    tasks.preferring += count * u64::from(ending.preferred.is_some());
    tasks.preferred += count * u64::from(ending.preferred == Some(true));
    match ending.status {
        Status::Succeeded => tasks.succeeded += count,
        Status::Lost => return tasks.lost += count,
        _ => return tasks.failed += count,
    }

    let (response, spent) = (at - job.due, &mut measurement.spent);
    let (in_fleet, sum) =
        (response - ran - job.lag, |time: Span| u128::from(time.0) * u128::from(count));
    spent.generator += sum(job.lag);
    spent.fleet += sum(in_fleet);
    spent.running += sum(ran);
    spent.asked += sum(ending.length);
    record(&mut measurement.task_delay, response - ran, count);
    if let Some(longest) = job.longest {
        measurement.job_response.record(response, count);
        measurement.cohorts.record(job.due - start, response, count);
        measurement.by_size.record(job.size, response, count);
        record(&mut measurement.job_delay, response - longest, count);
    }
}
