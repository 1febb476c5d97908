//! A pool: waiting tasks, and the reservations that any of them can use.
//!
//! A reservation names a pool, not a task. Whichever worker asks first gets the oldest task, so a
//! task waits only for the first of all the pool's reservations to reach a free slot.
//!
//! - Tasks wait in order of arrival. Those that a worker handed back stand in front.
//! - The pool counts its reservations at each worker. An ask that crosses a withdrawal makes a count
//!   too low, which costs a spare probe. None is ever too high, which could strand a task.
//! - A pool that runs empty withdraws all its reservations, and is dropped in the same turn.
//!
//! For example, two tasks arrive, and the pool probes A, B, C and D. C asks first and gets task 0,
//! and then A gets task 1. The pool is empty, so it withdraws from B and D. If B had already asked,
//! it is refused.

use std::collections::VecDeque;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use spadger_protocol::{
    Claim, Class, Flow, Lead, Needs, Outbox, Peer, PoolId, Probe, ProbeRatio, Rank, Task, Time,
    ToWorker,
};

use super::preferences::{Preferences, probe_ratio};
use super::{End, Turn};
use crate::batch::{AttachmentKey, Batch, discard};
use crate::books::{Binding, Books};
use crate::jobs::JobKey;
use crate::workers::Workers;

/// How often the oldest task may be passed over for one that prefers the worker that asks, for each
/// worker of the fleet. More keeps more tasks where they prefer; fewer keeps them closer to in order.
const PASSES_PER_WORKER: usize = 8;

#[derive(Debug)]
pub(super) struct Pool {
    pub(super) id: PoolId,
    pub(super) class: Class,
    pub(super) claim: Claim,
    pub(super) ratio: ProbeRatio,
    flow: Flow,
    /// What its probes say. It is true while its tasks wait long, if they have a rank.
    contended: bool,
    queue: VecDeque<Arrival>,
    preferences: Preferences,
    waiting: usize,
    /// By worker.
    reservations: IndexMap<Peer, u32, FxBuildHasher>,
    reserved: usize,
}

/// Tasks that arrived together.
#[derive(Debug)]
pub(super) struct Arrival {
    /// It rises along the queue.
    place: i64,
    key: AttachmentKey,
    arrived: Time,
    handed_back: bool,
    /// The preference that they have stopped waiting for.
    preference: Option<Arc<Needs>>,
    passed_over: usize,
    tasks: VecDeque<Task>,
}

/// How many tasks to take from the queue.
#[derive(Clone, Copy, Debug)]
enum HowMany {
    UpTo(u32),
    WholeArrival,
}

impl Arrival {
    /// `preference` is one that the tasks have stopped waiting for.
    pub(super) fn new(now: Time, batch: Batch, preference: Option<Arc<Needs>>, end: End) -> Self {
        Self {
            place: 0,
            key: batch.key,
            arrived: now,
            handed_back: end == End::Front,
            preference,
            passed_over: 0,
            tasks: batch.tasks.into(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.tasks.len()
    }
}

impl Pool {
    pub(super) fn new(id: PoolId, class: Class, claim: Claim, flow: Flow) -> Self {
        Self {
            id,
            ratio: probe_ratio(&class),
            flow,
            contended: false,
            class,
            claim,
            preferences: Preferences::default(),
            queue: VecDeque::new(),
            waiting: 0,
            reservations: IndexMap::default(),
            reserved: 0,
        }
    }

    pub(super) fn waiting(&self) -> usize {
        self.waiting
    }

    pub(super) fn reserved(&self) -> usize {
        self.reserved
    }

    pub(super) fn is_reserved_at(&self, worker: Peer) -> bool {
        self.reservations.contains_key(&worker)
    }

    /// The attachment of each arrival.
    pub(super) fn attachments(&self) -> impl Iterator<Item = AttachmentKey> {
        self.queue.iter().map(|arrival| arrival.key)
    }

    /// When the task at the front arrived.
    pub(super) fn oldest(&self) -> Option<Time> {
        self.queue.front().map(|arrival| arrival.arrived)
    }

    /// Whether every waiting task has been handed back. Those stand in front of the others.
    pub(super) fn is_all_handed_back(&self) -> bool {
        self.queue.back().is_some_and(|arrival| arrival.handed_back)
    }

    /// How many tasks have waited since `time` or longer.
    pub(super) fn waiting_since(&self, time: Time) -> usize {
        let newer = self.queue.iter().rev().take_while(|arrival| arrival.arrived > time);
        self.waiting - newer.map(|arrival| arrival.tasks.len()).sum::<usize>()
    }

    /// The rank of the task at the front, if its tasks have ranks.
    pub(super) fn rank(&self, turn: &Turn<'_>) -> Option<Rank> {
        let front = self.queue.front().filter(|_| self.flow != Flow::UNRANKED)?;
        Some(turn.books.rank(turn.now, front.key, front.tasks[0].id, front.arrived))
    }

    pub(super) fn set_contended(&mut self, contended: bool) {
        self.contended = contended && self.flow != Flow::UNRANKED;
    }

    pub(super) fn push(&mut self, mut arrival: Arrival) {
        self.waiting += arrival.tasks.len();
        if let Some(first) = self.queue.front().filter(|_| arrival.handed_back) {
            arrival.place = first.place - 1;
            arrival.arrived = arrival.arrived.min(first.arrived);
        } else {
            arrival.place = self.queue.back().map_or(0, |last| last.place + 1);
        }
        if let Some(needs) = &arrival.preference {
            self.preferences.add(arrival.place, needs);
        }
        if arrival.handed_back {
            self.queue.push_front(arrival);
        } else {
            self.queue.push_back(arrival);
        }
    }

    /// The job of the task at the front, if that has dropped a level.
    pub(super) fn dropped_job(&self, turn: &Turn<'_>) -> Option<JobKey> {
        let front = self.queue.front()?;
        let job = turn.books.job_of(front.key, front.tasks[0].id)?;
        turn.books.has_dropped(turn.now, front.key, job).then_some(job)
    }

    /// Takes the tasks at the front that arrived together and belong to `job`.
    pub(super) fn take_job(&mut self, job: JobKey, books: &Books) -> Arrival {
        let front = &self.queue[0];
        let is_its_own = |task: &&Task| books.job_of(front.key, task.id) == Some(job);
        let count = front.tasks.iter().take_while(is_its_own).count();
        let empty =
            Arrival { preference: front.preference.clone(), tasks: VecDeque::new(), ..*front };
        Arrival { tasks: self.take(0, HowMany::UpTo(count as u32)).tasks.into(), ..empty }
    }

    pub(super) fn remove(&mut self, unwanted: &impl Fn(AttachmentKey, &Task) -> bool) {
        for arrival in &mut self.queue {
            let before = arrival.tasks.len();
            let mut tasks = std::mem::take(&mut arrival.tasks).into();
            discard(&mut tasks, |task| unwanted(arrival.key, task));
            arrival.tasks = tasks.into();
            self.waiting -= before - arrival.tasks.len();
            if arrival.tasks.is_empty()
                && let Some(needs) = arrival.preference.take()
            {
                self.preferences.remove(arrival.place, &needs);
            }
        }
        self.queue.retain(|arrival| !arrival.tasks.is_empty());
    }

    /// Grants up to `count` tasks to a worker that has asked, and returns how many it got.
    pub(super) fn answer_ask(&mut self, worker: Peer, count: u32, turn: &mut Turn<'_>) -> u32 {
        self.grant(worker, count, true, turn)
    }

    /// Grants up to `count` tasks to a worker that has opened a window, or offered slots.
    pub(super) fn grant_unasked(&mut self, worker: Peer, count: u32, turn: &mut Turn<'_>) {
        self.grant(worker, count, false, turn);
    }

    fn grant(&mut self, worker: Peer, count: u32, asked: bool, turn: &mut Turn<'_>) -> u32 {
        let mut granted = 0;
        while granted < count && self.waiting > 0 {
            let index = self.choose(worker, turn.books.workers());
            let Arrival { key, arrived: since, .. } = self.queue[index];
            if turn.books.may_grant(key, worker) {
                let batch = self.take(index, HowMany::UpTo(count - granted));
                let binding = Binding { worker, asked, since };
                granted += turn.books.grant(turn.now, batch, binding, turn.out);
            } else {
                // It goes whole, so that it comes back as it was.
                turn.books.park(self.take(index, HowMany::WholeArrival));
            }
        }
        granted
    }

    /// Returns every task to its client, if no worker has what they need.
    pub(super) fn turn_away_if_hopeless(&mut self, turn: &mut Turn<'_>) {
        if turn.books.is_hopeless(&self.class) {
            while let Some(batch) = self.take_oldest() {
                turn.books.turn_away(batch, turn.out);
            }
        }
    }

    /// Takes the tasks that arrived first.
    pub(super) fn take_oldest(&mut self) -> Option<Batch> {
        (self.waiting > 0).then(|| self.take(0, HowMany::WholeArrival))
    }

    /// The index of the arrival that a worker is served from.
    ///
    /// That is the oldest, unless the oldest would rather be elsewhere and a later one prefers this
    /// worker. The oldest can be passed over only so often.
    #[inline]
    fn choose(&mut self, worker: Peer, workers: &Workers) -> usize {
        let front = &mut self.queue[0];
        if front.preference.is_none() || front.passed_over >= PASSES_PER_WORKER * workers.len() {
            return 0;
        }
        let Some(place) = self.preferences.first(&workers[worker].profile) else { return 0 };
        if place != front.place {
            front.passed_over += 1;
        }
        self.queue.partition_point(|arrival| arrival.place < place)
    }

    fn take(&mut self, index: usize, amount: HowMany) -> Batch {
        let arrival = &mut self.queue[index];
        let key = arrival.key;
        let tasks: Vec<_> = match amount {
            HowMany::UpTo(most) if arrival.tasks.len() > most as usize => {
                arrival.tasks.drain(..most as usize).collect()
            }
            HowMany::UpTo(_) | HowMany::WholeArrival => {
                if let Some(needs) = arrival.preference.take() {
                    self.preferences.remove(arrival.place, &needs);
                }
                std::mem::take(&mut arrival.tasks).into()
            }
        };
        // An empty arrival in the middle stays for now, since closing the gap would move the rest.
        while self.queue.pop_front_if(|arrival| arrival.tasks.is_empty()).is_some() {}
        while self.queue.pop_back_if(|arrival| arrival.tasks.is_empty()).is_some() {}
        self.waiting -= tasks.len();
        Batch { key, class: self.class.clone(), tasks }
    }

    pub(super) fn probe(&mut self, worker: Peer, count: u32, lead: Lead, out: &mut Outbox) {
        *self.reservations.entry(worker).or_default() += count;
        self.reserved += count as usize;
        out.send(
            worker,
            ToWorker::probe_for(&self.class, self.reservations_for(count, lead), false),
        );
    }

    /// A knock is not counted, because the worker may ignore it.
    pub(super) fn knock(&self, worker: Peer, count: u32, lead: Lead, out: &mut Outbox) {
        out.send(
            worker,
            ToWorker::probe_for(&self.class, self.reservations_for(count, lead), true),
        );
    }

    fn reservations_for(&self, count: u32, lead: Lead) -> Probe {
        let Self { id: pool, claim, flow, contended, .. } = *self;
        Probe { pool, claim, count, lead, flow, contended, data_owner: self.class.data_owner() }
    }

    /// Sends `count` probes to distinct random workers, or spreads them evenly over all.
    pub(super) fn probe_at_random(&mut self, count: usize, lead: Lead, turn: &mut Turn<'_>) {
        let shares = turn.books.spread(&self.class, count, turn.rng);
        self.reservations.reserve(shares.len());
        for (worker, share) in shares {
            self.probe(worker, share, lead, turn.out);
        }
    }

    /// Notes that up to `count` reservations at a worker are used up or gone.
    pub(super) fn consume(&mut self, worker: Peer, count: u32) {
        let Some(left) = self.reservations.get_mut(&worker) else { return };
        let used = count.min(*left);
        *left -= used;
        self.reserved -= used as usize;
        if *left == 0 {
            self.reservations.swap_remove(&worker);
        }
    }

    /// Withdraws all but the newest `keep` reservations at each worker.
    pub(super) fn trim(&mut self, keep: u32, out: &mut Outbox) {
        for (&worker, count) in self.reservations.iter_mut().filter(|(_, count)| **count > keep) {
            let surplus = *count - keep;
            *count = keep;
            self.reserved -= surplus as usize;
            out.send(worker, ToWorker::Withdraw { pool: self.id, count: surplus });
        }
    }

    /// Withdraws every reservation, also any that the counts have missed.
    pub(super) fn withdraw_all(&mut self, out: &mut Outbox) {
        self.reserved = 0;
        for (worker, _) in self.reservations.drain(..) {
            out.send(worker, ToWorker::Withdraw { pool: self.id, count: u32::MAX });
        }
    }

    pub(super) fn check_invariants(&self, books: &Books) {
        assert!(self.waiting > 0, "an empty pool is dropped");
        assert_eq!(self.waiting, self.queue.iter().map(|arrival| arrival.tasks.len()).sum());
        assert!(self.queue.iter().is_sorted_by_key(|arrival| arrival.place));
        assert_eq!(self.reserved, self.reservations.values().map(|&count| count as usize).sum());
        assert!(self.reservations.keys().all(|&worker| books.workers().is_eligible(worker)));
    }
}
