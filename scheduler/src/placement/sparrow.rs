//! `sparrow`, as published: each job has reservations of its own, d for each task.
//!
//! - The first workers to ask get the tasks, and the job then withdraws its other reservations.
//! - A job probes again only if it has fewer reservations than tasks, as when a worker has left.
//! - A job that prefers some workers probes those alone, until its wait for them is over.
//!
//! Many jobs share each grant, probe and withdrawal, and a job of one task allocates nothing.
//!
//! For example, a job of one task probes A and B. A asks, and gets the task. B's reservation is
//! withdrawn, or else its ask is refused.

use std::collections::BTreeSet;

use smallvec::SmallVec;
use spadger_core::{Arena, PoolId, Time};
use spadger_machine::Peer;
use spadger_wire::{Class, JobPart, Probe, Task, ToWorker, limits};

use super::preferences::{preference_wait, probe_ratio};
use super::probe_batches::ProbeBatches;
use super::{Ask, PlacementContext};
use crate::batch::{Age, AttachmentKey, UnboundBatch, discard};
use crate::books::{Binding, Books};

#[derive(Debug, Default)]
pub(super) struct Sparrow {
    jobs: Arena<SparrowJob>,
    batches: ProbeBatches,
    /// The jobs to look at when the turn ends. Some may be gone by then.
    changed: Vec<PoolId>,
    /// When jobs stop waiting for a preferred worker.
    timers: BTreeSet<(Time, PoolId)>,
}

#[derive(Debug)]
struct SparrowJob {
    id: PoolId,
    key: AttachmentKey,
    class: Class,
    arrived: Time,
    timer: Option<Time>,
    /// In reverse, so that the next to be granted is popped from the end.
    tasks: SmallVec<[Task; 1]>,
    /// Counts by worker, in order. As in a [pool](super::pool), none is ever too high.
    reservations: SmallVec<[(Peer, u32); 2]>,
    reserved: usize,
}

/// The tasks that are gathering for one grant.
#[derive(Debug)]
struct GrantInProgress {
    batch: UnboundBatch,
    binding: Binding,
    bytes: usize,
}

impl Sparrow {
    /// Its pools have the even ids, and `adaptive`'s the odd ones.
    pub(super) fn owns(pool: PoolId) -> bool {
        pool.0.is_multiple_of(2)
    }

    /// A task that is in none of `jobs` is a job by itself.
    pub(super) fn enqueue(&mut self, batch: UnboundBatch, mut jobs: &[JobPart]) {
        let UnboundBatch { key, class, age, tasks } = batch;
        let (all, mut rest) = (tasks.len(), tasks.into_iter());
        while rest.len() > 0 {
            let mut count = 1;
            if jobs.first().is_some_and(|job| job.tasks.start as usize == all - rest.len()) {
                (count, jobs) = (jobs[0].tasks.len(), &jobs[1..]);
            }
            let mut tasks: SmallVec<_> = rest.by_ref().take(count).collect();
            tasks.reverse();
            self.add(age.since, key, class.clone(), tasks);
        }
    }

    #[inline]
    fn add(&mut self, now: Time, key: AttachmentKey, class: Class, tasks: SmallVec<[Task; 1]>) {
        let index = self.jobs.next_index() as u64;
        let id = PoolId(u64::from(self.jobs.lap()) << 32 | index << 1);
        let reservations = SmallVec::new();
        self.jobs.insert_with(|| SparrowJob {
            id,
            key,
            class,
            arrived: now,
            timer: None,
            tasks,
            reservations,
            reserved: 0,
        });
        self.changed.push(id);
    }

    pub(super) fn forget(&mut self, worker: Peer) {
        for (_, job) in self.jobs.iter_mut() {
            job.consume(worker, u32::MAX);
        }
        self.review_all();
    }

    pub(super) fn remove(&mut self, unwanted: &impl Fn(AttachmentKey, &Task) -> bool) {
        for (_, job) in self.jobs.iter_mut() {
            if job.tasks.iter().any(|task| unwanted(job.key, task)) {
                let mut tasks = std::mem::take(&mut job.tasks).into_vec();
                discard(&mut tasks, |task| unwanted(job.key, task));
                job.tasks = tasks.into();
                self.changed.push(job.id);
            }
        }
    }

    /// Has every job look at whether it needs more reservations.
    pub(super) fn review_all(&mut self) {
        self.changed.clear();
        self.changed.extend(self.jobs.values().map(|job| job.id));
    }

    pub(super) fn advance(&mut self, turn: &mut PlacementContext<'_>) {
        let due = self.timers.iter().take_while(|&&(at, _)| at <= turn.now);
        self.changed.extend(due.map(|&(_, id)| id));
        // A job that gives up on its preference comes round again, under another id.
        let mut next = 0;
        while let Some(&id) = self.changed.get(next) {
            self.review(id, turn);
            next += 1;
        }
        self.changed.clear();
        self.batches.flush(turn.out);
    }

    /// Answers some asks of one worker.
    pub(super) fn answer(&mut self, worker: Peer, asks: &[Ask], turn: &mut PlacementContext<'_>) {
        let is_eligible = turn.books.workers().is_eligible(worker);
        // Each job is a cache miss away. In a loop this short, the misses overlap.
        for job in asks.iter().filter_map(|ask| self.jobs.get(index_of(ask.pool))) {
            std::hint::black_box((job.id, job.tasks.len(), job.reservations.len()));
        }
        let mut granted = 0;
        let mut answer: Option<GrantInProgress> = None;
        for ask in asks.iter().filter(|_| is_eligible) {
            let Some(job) = find(&mut self.jobs, ask.pool) else { continue };
            job.consume(worker, ask.count);
            self.changed.push(job.id);
            if !turn.books.workers().has_time_for(worker, &job.class) {
                continue;
            }
            if !job.tasks.is_empty() && !turn.books.may_grant(job.key, worker) {
                turn.books.park(job.take_all());
            }
            for _ in 0..ask.count {
                let Some(task) = job.tasks.pop() else { break };
                if let Some(full) = answer.take_if(|answer| !answer.has_room_for(job)) {
                    granted += full.send(turn);
                }
                answer.get_or_insert_with(|| GrantInProgress::new(worker, job)).push(task);
            }
        }
        granted += answer.map_or(0, |answer| answer.send(turn));
        let asked = asks.iter().fold(0, |sum, ask| ask.count.saturating_add(sum));
        if granted < asked {
            tracing::debug!(refused = asked - granted, "nothing left for an ask");
            turn.out.send(worker, ToWorker::Refuse { count: asked - granted });
        }
    }

    /// Ends a job that has no more tasks, and otherwise sees that it has enough reservations.
    fn review(&mut self, id: PoolId, turn: &mut PlacementContext<'_>) {
        let Some(job) = find(&mut self.jobs, id) else { return };
        if job.tasks.is_empty() {
            self.end(id);
            return;
        }
        if let Some(wait) = preference_wait(job.key, &job.class, turn.books) {
            let until = job.arrived + wait;
            if turn.now >= until {
                let job = self.end(id);
                tracing::debug!(pool = ?id, count = job.tasks.len(), "giving up on a preference");
                return self.add(turn.now, job.key, job.class.without_preference(), job.tasks);
            }
            if let Some(old) = job.timer.replace(until) {
                self.timers.remove(&(old, id));
            }
            self.timers.insert((until, id));
        }
        if turn.books.is_hopeless(&job.class) {
            turn.books.turn_away(job.take_all(), turn.out);
            self.end(id);
        } else if job.reserved < job.tasks.len() {
            job.probe(&mut self.batches, turn);
        }
    }

    #[inline]
    fn end(&mut self, id: PoolId) -> SparrowJob {
        let job = self.jobs.remove(index_of(id));
        if let Some(at) = job.timer {
            self.timers.remove(&(at, id));
        }
        for &(worker, _) in job.reservations.iter().filter(|&&(_, count)| count > 0) {
            self.batches.withdraw(worker, id);
        }
        job
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.timers.first().map(|&(at, _)| at)
    }

    pub(super) fn waiting(&self) -> usize {
        self.jobs.values().map(|job| job.tasks.len()).sum()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    pub(super) fn check_invariants(&self, books: &Books) {
        assert!(self.changed.is_empty());
        for job in self.jobs.values() {
            assert!(!job.tasks.is_empty(), "a job without tasks is dropped");
            assert!(job.reservations.is_sorted_by(|a, b| a.0 < b.0));
            assert_eq!(
                job.reserved,
                job.reservations.iter().map(|&(_, count)| count as usize).sum()
            );
            let mut reserved_at = job.reservations.iter().filter(|&&(_, count)| count > 0);
            assert!(reserved_at.all(|&(worker, _)| books.workers().is_eligible(worker)));
        }
        let timed = self.jobs.values().filter_map(|job| Some((job.timer?, job.id)));
        assert_eq!(self.timers, timed.collect());
    }
}

#[inline]
fn index_of(id: PoolId) -> usize {
    (id.0 as u32 >> 1) as usize
}

#[inline]
fn find(jobs: &mut Arena<SparrowJob>, id: PoolId) -> Option<&mut SparrowJob> {
    jobs.get_mut(index_of(id)).filter(|job| job.id == id)
}

impl SparrowJob {
    /// Brings its reservations up to d for each task, at distinct workers or evenly over all.
    fn probe(&mut self, batches: &mut ProbeBatches, turn: &mut PlacementContext<'_>) {
        let count = probe_ratio(&self.class).draw(self.tasks.len(), turn.rng) - self.reserved;
        let claim = turn.books.claim(self.key, &self.class);
        for (worker, count) in turn.books.spread(self.key, &self.class, count, usize::MAX, turn.rng)
        {
            let (needs, data_owner) = (self.class.resources().to_vec(), self.class.data_owner());
            let may_borrow = self.class.may_borrow_memory();
            let probe =
                Probe { needs, data_owner, may_borrow, ..Probe::plain(self.id, claim, count) };
            batches.probe(worker, probe, turn.out);
            self.reservations.push((worker, count));
            self.reserved += count as usize;
        }
        self.reservations.sort_unstable();
        self.reservations.dedup_by(|later, earlier| {
            let is_same_worker = later.0 == earlier.0;
            if is_same_worker {
                earlier.1 += later.1;
            }
            is_same_worker
        });
    }

    /// Notes that up to `count` reservations at a worker are used up or gone.
    #[inline]
    fn consume(&mut self, worker: Peer, count: u32) {
        if let Ok(place) = self.reservations.binary_search_by_key(&worker, |&(worker, _)| worker) {
            let left = &mut self.reservations[place].1;
            let used = count.min(*left);
            *left -= used;
            self.reserved -= used as usize;
        }
    }

    fn take_all(&mut self) -> UnboundBatch {
        let tasks = self.tasks.drain(..).rev().collect();
        UnboundBatch {
            key: self.key,
            class: self.class.clone(),
            age: Age::since(self.arrived),
            tasks,
        }
    }
}

impl GrantInProgress {
    fn new(worker: Peer, job: &SparrowJob) -> Self {
        Self {
            batch: UnboundBatch {
                key: job.key,
                class: job.class.clone(),
                age: Age::since(job.arrived),
                tasks: Vec::new(),
            },
            binding: Binding { worker, asked: true },
            bytes: 0,
        }
    }

    #[inline]
    fn has_room_for(&self, job: &SparrowJob) -> bool {
        let Self { batch, bytes, .. } = self;
        let is_alike =
            batch.key == job.key && batch.age.since == job.arrived && batch.class == job.class;
        is_alike && batch.tasks.len() < limits::BATCH && *bytes < limits::BATCH_BYTES
    }

    #[inline]
    fn push(&mut self, task: Task) {
        self.bytes += task.payload.len();
        self.batch.tasks.push(task);
    }

    /// Returns how many tasks were granted.
    fn send(self, turn: &mut PlacementContext<'_>) -> u32 {
        turn.books.grant(turn.now, self.batch, self.binding, turn.out)
    }
}
