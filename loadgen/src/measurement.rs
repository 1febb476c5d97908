//! What a generator saw in one run.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;
use spadger_core::Span;

use crate::{BySize, Cohorts, Series, Used};

/// Times in nanoseconds, to three significant figures. It grows to hold any that occurs.
pub type Latencies = Histogram<u64>;

pub(crate) fn latencies() -> Latencies {
    Histogram::new(3).expect("three figures are supported")
}

#[inline]
pub(crate) fn record(latencies: &mut Latencies, time: Span, count: u64) {
    // The encoding is signed, and a bucket's upper edge must fit it too. That allows 146 years.
    latencies.record_n(time.0.min(1 << 62), count).expect("the histogram resizes itself");
}

/// The figures of one run, for the jobs that were due in its measured time.
#[derive(Clone, Debug)]
pub struct Measurement {
    /// How long the measured time was.
    pub window: Span,
    /// What became of each task.
    pub tasks: Tally,
    /// Successes that arrived during the measured time, whenever they were due.
    pub successes_in_window: u64,
    /// Tasks sent in the whole run, warm-up included.
    pub sent_in_all: u64,
    /// Tasks that were sent and had no outcome at the end, warm-up included.
    pub outstanding: u64,
    /// Slot time used during the measured time, by attempts that gave an outcome, in seconds.
    pub slot_seconds: f64,
    /// The part of that which successful tasks asked for.
    pub useful_slot_seconds: f64,
    /// Slot time that gangs' members held while they waited for each other.
    pub held_slot_seconds: f64,
    /// How long the fleet had no room for a job that was due.
    pub pushed_back: Span,
    /// From due to the last outcome, for successful jobs.
    pub job_response: Series,
    /// The same, by when the jobs were due.
    pub cohorts: Cohorts,
    /// The same, by the work that the jobs asked for.
    pub by_size: BySize,
    /// The response, less the longest task's run time.
    pub job_delay: Latencies,
    /// From due to a successful task's outcome, less its run time.
    pub task_delay: Latencies,
    /// From due to sent.
    pub generator_lag: Latencies,
    /// Where the successful tasks' time went.
    pub spent: Spent,
    /// What each worker did, by name.
    pub workers: BTreeMap<String, Used>,
    /// For each generator: how many jobs it took before the measured time, and by its end.
    pub(crate) jobs: Vec<std::ops::Range<u64>>,
}

/// What became of each task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// All that were due: the sum of the next five.
    pub submitted: u64,
    /// Those that ran to their end.
    pub succeeded: u64,
    /// Those that failed, timed out or were cancelled.
    pub failed: u64,
    /// Those whose last attempt was on a worker that went away.
    pub lost: u64,
    /// Those turned away because of the backlog.
    pub rejected: u64,
    /// Those with no outcome when the run ended.
    pub unfinished: u64,
    /// Attempts beyond each task's first.
    pub retries: u64,
    /// Those that were handed to a scheduler.
    pub sent: u64,
    /// Attempts that were stopped for a higher priority.
    pub preemptions: u64,
    /// Those that ended on a worker without what they needed.
    pub misplaced: u64,
    /// Those that ended on some worker, and had a preference.
    pub preferring: u64,
    /// Those of them that ended on a preferred one.
    pub preferred: u64,
}

/// Sums over the successful tasks, in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Spent {
    /// From due to sent.
    pub generator: u128,
    /// From sent to the outcome, less the run time.
    pub fleet: u128,
    /// The least of that for any one task, which stands for the hops alone.
    pub least_in_fleet: Span,
    /// In a slot.
    pub running: u128,
    /// The lengths that they asked for.
    pub asked: u128,
}

impl Default for Measurement {
    fn default() -> Self {
        Self {
            window: Span::ZERO,
            tasks: Tally::default(),
            successes_in_window: 0,
            sent_in_all: 0,
            outstanding: 0,
            slot_seconds: 0.0,
            useful_slot_seconds: 0.0,
            held_slot_seconds: 0.0,
            pushed_back: Span::ZERO,
            job_response: Series::default(),
            cohorts: Cohorts::default(),
            by_size: BySize::default(),
            job_delay: latencies(),
            task_delay: latencies(),
            generator_lag: latencies(),
            spent: Spent {
                generator: 0,
                fleet: 0,
                least_in_fleet: Span::FOREVER,
                running: 0,
                asked: 0,
            },
            workers: BTreeMap::new(),
            jobs: Vec::new(),
        }
    }
}

impl Measurement {
    /// Adds the next generator's figures.
    pub fn merge(mut self, other: Self) -> Self {
        let (ours, theirs) = (&mut self.tasks, other.tasks);
        ours.submitted += theirs.submitted;
        ours.succeeded += theirs.succeeded;
        ours.failed += theirs.failed;
        ours.lost += theirs.lost;
        ours.rejected += theirs.rejected;
        ours.unfinished += theirs.unfinished;
        ours.retries += theirs.retries;
        ours.sent += theirs.sent;
        ours.preemptions += theirs.preemptions;
        ours.misplaced += theirs.misplaced;
        ours.preferring += theirs.preferring;
        ours.preferred += theirs.preferred;
        self.spent.generator += other.spent.generator;
        self.spent.fleet += other.spent.fleet;
        self.spent.least_in_fleet = self.spent.least_in_fleet.min(other.spent.least_in_fleet);
        self.spent.running += other.spent.running;
        self.spent.asked += other.spent.asked;
        for (name, used) in other.workers {
            self.workers.entry(name).or_default().add(used);
        }
        self.window = self.window.max(other.window);
        self.successes_in_window += other.successes_in_window;
        self.sent_in_all += other.sent_in_all;
        self.outstanding += other.outstanding;
        self.slot_seconds += other.slot_seconds;
        self.useful_slot_seconds += other.useful_slot_seconds;
        self.held_slot_seconds += other.held_slot_seconds;
        self.pushed_back = self.pushed_back.max(other.pushed_back);
        self.job_response.merge(&other.job_response);
        self.cohorts.merge(other.cohorts);
        self.by_size.merge(other.by_size);
        self.job_delay += other.job_delay;
        self.task_delay += other.task_delay;
        self.generator_lag += other.generator_lag;
        self.jobs.extend(other.jobs);
        self
    }
}
