//! How much slot time each of an attachment's jobs has had, and so where it stands in the order.
//!
//! - A job is counted while it has outstanding tasks. A job of one task is not counted at all.
//! - A task has its slots from its grant until it ends or comes back. Its length is never read.
//! - A job is at the top *level* until it has had twice the slot time of a typical job: the median of
//!   those that ended lately. It then drops, and drops again at each fourfold.
//! - Until a job has ended, what is typical is a guess. It starts at zero, and each job that drops
//!   raises it fourfold. So small jobs pass a huge first one, and few equal ones take turns.
//! - A job with nothing running is back at the top, as if it had just arrived. So none starves.
//!
//! For example, typical jobs have had 1 s. A job with ten running tasks drops after 200 ms. At 20 s of
//! slot time it is at least a level below one that has had 5 s, which is served first.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::num::NonZeroU32;

use slab::Slab;
use spadger_protocol::{JobId, JobRank, Time};

/// How many typical jobs' slot time a job has before it drops. Less lets small jobs pass sooner;
/// more keeps jobs of much the same size from taking turns, which only delays them all.
const TYPICAL_JOBS: u128 = 2;
/// The ended jobs that the median is taken over.
const REMEMBERED: usize = 63;
/// With that many, it is taken afresh only after this many more.
const REFRESH_EVERY: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct Jobs {
    jobs: Slab<Job>,
    // Clients choose the ids, so this has the hash that they cannot flood.
    keys: HashMap<JobId, JobKey>,
    /// The time of the latest grant or outcome.
    now: Time,
    typical: Median,
}

/// Names a job that is being counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct JobKey(NonZeroU32);

/// Tasks of one job that follow each other, and so are counted at once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Streak {
    pub(crate) job: JobKey,
    pub(crate) tasks: u32,
}

#[derive(Debug)]
struct Job {
    id: JobId,
    task_slots: u32,
    outstanding: u32,
    running: u32,
    /// The sum of the times at which tasks stopped, less the sum of those at which tasks started.
    stops_less_starts: i128,
    last_stop: Time,
    has_raised_guess: bool,
}

/// The median of the latest samples, or a guess before the first.
#[derive(Debug, Default)]
struct Median {
    samples: Vec<u128>,
    count: usize,
    value: u128,
}

impl Jobs {
    /// Sets the time at which tasks start and stop from now on.
    pub(crate) fn set_time(&mut self, now: Time) {
        self.now = now;
    }

    /// Adds waiting tasks to a job.
    pub(crate) fn add(&mut self, id: JobId, tasks: u32, task_slots: u32) -> JobKey {
        let key = *self.keys.entry(id).or_insert_with(|| {
            JobKey::new(self.jobs.insert(Job {
                id,
                task_slots,
                outstanding: 0,
                running: 0,
                stops_less_starts: 0,
                last_stop: Time::ZERO,
                has_raised_guess: false,
            }))
        });
        self.jobs[key.index()].outstanding += tasks;
        key
    }

    pub(crate) fn id(&self, key: JobKey) -> JobId {
        self.jobs[key.index()].id
    }

    pub(crate) fn start(&mut self, Streak { job: key, tasks }: Streak) {
        let job = &mut self.jobs[key.index()];
        job.running += tasks;
        job.stops_less_starts -= i128::from(self.now.0) * i128::from(tasks);
    }

    /// Notes that tasks have left their worker.
    pub(crate) fn stop(&mut self, Streak { job: key, tasks }: Streak) {
        let job = &mut self.jobs[key.index()];
        job.running -= tasks;
        job.stops_less_starts += i128::from(self.now.0) * i128::from(tasks);
        job.last_stop = self.now;
    }

    /// Forgets tasks that are not running.
    pub(crate) fn remove(&mut self, Streak { job: key, tasks }: Streak) {
        let job = &mut self.jobs[key.index()];
        job.outstanding -= tasks;
        if job.outstanding == 0 {
            self.end(key);
        }
    }

    fn end(&mut self, key: JobKey) {
        let job = self.jobs.remove(key.index());
        self.keys.remove(&job.id);
        // One that was cancelled before it ran says nothing of how large jobs are.
        if let slot_time @ 1.. = job.slot_time(self.now) {
            self.typical.add(slot_time);
        }
    }

    /// Whether the job has had more than the top level allows.
    pub(crate) fn has_dropped(&self, now: Time, key: JobKey) -> bool {
        self.jobs[key.index()].slot_time(now) > TYPICAL_JOBS * self.typical.value
    }

    /// Raises the guess at a typical job, if that is all there is, the first time that a job drops.
    pub(crate) fn note_drop(&mut self, now: Time, key: JobKey) {
        let job = &mut self.jobs[key.index()];
        if self.typical.count == 0 && !job.has_raised_guess {
            job.has_raised_guess = true;
            self.typical.value = 2 * job.slot_time(now);
        }
    }

    /// The rank of a job, or of a lone task, whose next task arrived at `arrived`.
    pub(crate) fn rank(&self, now: Time, key: Option<JobKey>, arrived: Time) -> JobRank {
        let top = |since: Time| JobRank { level: 0, running: 0, waited: Reverse(now - since) };
        let Some(key) = key.filter(|&key| self.has_dropped(now, key)) else { return top(arrived) };
        let job = &self.jobs[key.index()];
        if job.running == 0 {
            return top(arrived.max(job.last_stop));
        }
        // The bands do not depend on the typical job, so that every scheduler has the same ones.
        let level = 1 + job.slot_time(now).ilog(4) as u8;
        JobRank { level, running: job.running, ..top(arrived) }
    }

    /// Checks the counts against `tasks`: the job of each task that has one, and whether it runs.
    pub(crate) fn check_invariants(&self, tasks: impl Iterator<Item = (JobKey, bool)>) {
        let mut counts = vec![(0, 0); self.jobs.capacity()];
        for (key, is_running) in tasks {
            counts[key.index()].0 += 1;
            counts[key.index()].1 += u32::from(is_running);
        }
        for (index, job) in &self.jobs {
            assert_eq!((job.outstanding, job.running), counts[index]);
            assert!(job.outstanding > 0 && self.keys[&job.id] == JobKey::new(index));
        }
        assert_eq!(self.keys.len(), self.jobs.len());
    }
}

impl Streak {
    /// Adds a task to the streak. If it is of another job, that begins a new one, and the old is returned.
    #[inline]
    pub(crate) fn extend(streak: &mut Option<Self>, job: Option<JobKey>) -> Option<Self> {
        let job = job?;
        match streak {
            Some(same) if same.job == job => {
                same.tasks += 1;
                None
            }
            _ => streak.replace(Self { job, tasks: 1 }),
        }
    }
}

impl JobKey {
    fn new(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }

    #[inline]
    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

impl Job {
    /// In nanoseconds, which overflow a `u64` within days on a large fleet.
    fn slot_time(&self, now: Time) -> u128 {
        let if_all_stopped = self.stops_less_starts + i128::from(now.0) * i128::from(self.running);
        if_all_stopped.max(0) as u128 * u128::from(self.task_slots)
    }
}

impl Median {
    fn add(&mut self, sample: u128) {
        match self.samples.get_mut(self.count % REMEMBERED) {
            Some(oldest) => *oldest = sample,
            None => self.samples.push(sample),
        }
        self.count += 1;
        if self.count < REMEMBERED || self.count.is_multiple_of(REFRESH_EVERY) {
            let middle = (self.samples.len() - 1) / 2;
            self.value = *self.samples.clone().select_nth_unstable(middle).1;
        }
    }
}
