//! What each worker did, and whether it was slow.

use std::cmp::Reverse;

use spadger_core::Span;
use spadger_jobs::{Attempt, AttemptLog};

use super::{Times, quantile};

/// A smaller difference between tasks is put down to noise.
pub(super) const NOTICEABLE: Span = Span::millis(1);
/// How often some worker of a job may be called slow only because it drew the long tasks.
const FALSE_ALARMS: f64 = 0.01;

#[derive(Debug)]
pub(super) struct WorkerTimes {
    pub(super) worker: u32,
    pub(super) attempts: u64,
    pub(super) failed: u64,
    /// How long all its attempts took.
    pub(super) seconds: f64,
    /// How long its successes took.
    pub(super) took: Times,
    pub(super) files: Times,
    /// The other workers' median, if it is much slower than they are.
    pub(super) slow_against: Option<Span>,
}

impl WorkerTimes {
    /// `all` is how long each success took, in order.
    pub(super) fn of_all(log: &AttemptLog, all: &[Span]) -> Vec<Self> {
        let mut by_worker = vec![Vec::new(); log.workers.count()];
        for attempt in &log.attempts {
            if let Some(worker) = attempt.worker {
                by_worker[worker as usize].push(attempt);
            }
        }
        let limit = FALSE_ALARMS / by_worker.len() as f64;
        let of_one = |(worker, attempts): (u32, Vec<&Attempt>)| {
            let successes = || attempts.iter().filter(|attempt| attempt.cause.is_none());
            let mut own: Vec<_> = successes().map(|attempt| attempt.took()).collect();
            own.sort_unstable();
            Self {
                worker,
                attempts: attempts.len() as u64,
                failed: (attempts.len() - own.len()) as u64,
                seconds: attempts.iter().map(|attempt| attempt.took().as_secs_f64()).sum(),
                files: Times::of(successes().map(|attempt| attempt.files())),
                slow_against: slow_against(&own, all, limit),
                took: Times::of(own.into_iter()),
            }
        };
        let mut workers: Vec<_> = (0..).zip(by_worker).map(of_one).collect();
        workers.sort_by_key(|it| {
            let name = log.workers.text(it.worker);
            (Reverse(it.slow_against.map(|_| it.took.median)), name.len(), name)
        });
        workers
    }
}

/// The others' median, if a worker's `own` is twice that, and the chance of it is under `limit`.
fn slow_against(own: &[Span], all: &[Span], limit: f64) -> Option<Span> {
    let others = all.len() - own.len();
    if own.is_empty() || others == 0 {
        return None;
    }
    let within = |sorted: &[Span], time: Span| sorted.partition_point(|&it| it <= time);
    let usual =
        all[all.partition_point(|&time| 2 * (within(all, time) - within(own, time)) < others)];
    let median = quantile(own, 0.5);

    // Chernoff's bound on so many of its tasks taking this long, if it were like the others.
    let chance = |time: Span| {
        let at_least = |sorted: &[Span]| sorted.len() - sorted.partition_point(|&it| it < time);
        let seen = at_least(own) as f64 / own.len() as f64;
        let expected = (at_least(all) - at_least(own) + 1) as f64 / (others + 1) as f64;
        let term = |p: f64, q: f64| if p > 0.0 { p * (p / q).ln() } else { 0.0 };
        let divergence = term(seen, expected) + term(1.0 - seen, 1.0 - expected);
        if seen > expected { (-(own.len() as f64) * divergence).exp() } else { 1.0 }
    };
    let is_slower = median >= (usual * 2).max(usual + NOTICEABLE);
    (is_slower && chance(median).min(chance(own[0])) < limit).then_some(usual)
}
