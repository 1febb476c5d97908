//! A pool: waiting tasks, and the reservations that any of them can use.

use std::collections::VecDeque;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use spadger_protocol::{
    Claim, Class, Lead, Message, Needs, Outbox, Peer, PoolId, ProbeRatio, Task, Time,
};

use super::leanings::Leanings;
use super::{End, Turn};
use crate::attachments::TableKey;
use crate::books::{Batch, weed};
use crate::workers::Workers;

/// Up to this many preferred workers are all probed, whatever the probe ratio.
const PREFERRED_PROBES: usize = 4;
/// How often the oldest task may be passed over for one that prefers the worker that asks, for each
/// worker of the fleet. More keeps more tasks where they prefer; fewer keeps them closer to in order.
const PASSES_PER_WORKER: usize = 8;

#[derive(Debug)]
pub(super) struct Pool {
    pub(super) id: PoolId,
    pub(super) class: Class,
    pub(super) claim: Claim,
    pub(super) ratio: ProbeRatio,
    queue: VecDeque<Run>,
    leanings: Leanings,
    waiting: usize,
    /// By worker. An ask that crosses a withdrawal makes a count too
    /// low, which costs a spare probe. None is ever too high, which could strand a task.
    reservations: IndexMap<Peer, u32, FxBuildHasher>,
    reserved: usize,
}

/// Tasks that arrived together.
#[derive(Debug)]
struct Run {
    /// It rises along the queue.
    place: i64,
    table: TableKey,
    arrived: Time,
    handed_back: bool,
    /// The preference that they have stopped waiting for.
    leaning: Option<Arc<Needs>>,
    passed_over: usize,
    tasks: VecDeque<Task>,
}

impl Pool {
    pub(super) fn new(id: PoolId, class: Class, claim: Claim) -> Self {
        let preferred = class.preference().map_or(0, |needs| needs.preferred.len());
        Self {
            id,
            ratio: class.probe_ratio.at_least(preferred.min(PREFERRED_PROBES) as u8),
            class,
            claim,
            leanings: Leanings::default(),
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

    /// When the task at the front arrived.
    pub(super) fn oldest(&self) -> Option<Time> {
        self.queue.front().map(|run| run.arrived)
    }

    /// Whether every waiting task has been handed back. Those stand in front of the others.
    pub(super) fn is_all_handed_back(&self) -> bool {
        self.queue.back().is_some_and(|run| run.handed_back)
    }

    /// How many tasks have waited since `time` or longer.
    pub(super) fn waiting_since(&self, time: Time) -> usize {
        let newer = self.queue.iter().rev().take_while(|run| run.arrived > time);
        self.waiting - newer.map(|run| run.tasks.len()).sum::<usize>()
    }

    pub(super) fn push(&mut self, now: Time, batch: Batch, leaning: Option<Arc<Needs>>, end: End) {
        let place = match end {
            End::Back => self.queue.back().map_or(0, |last| last.place + 1),
            End::Front => self.queue.front().map_or(0, |first| first.place - 1),
        };
        leaning.as_ref().inspect(|needs| self.leanings.add(place, needs));
        self.waiting += batch.tasks.len();
        let run = Run {
            place,
            table: batch.table,
            arrived: now,
            handed_back: end == End::Front,
            leaning,
            passed_over: 0,
            tasks: batch.tasks.into(),
        };
        match end {
            End::Back => self.queue.push_back(run),
            End::Front => {
                self.queue.push_front(Run { arrived: self.oldest().unwrap_or(now), ..run })
            }
        }
    }

    pub(super) fn remove(&mut self, table: TableKey, doomed: &impl Fn(&Task) -> bool) {
        self.queue.retain_mut(|run| {
            if run.table == table {
                self.waiting -= run.tasks.len();
                let mut tasks = std::mem::take(&mut run.tasks).into();
                weed(&mut tasks, doomed);
                run.tasks = tasks.into();
                self.waiting += run.tasks.len();
                run.leaning
                    .take_if(|_| run.tasks.is_empty())
                    .inspect(|needs| self.leanings.remove(run.place, needs));
            }
            !run.tasks.is_empty()
        });
    }

    /// Grants the worker up to `count` of the oldest tasks, and returns how many it got.
    pub(super) fn grant(&mut self, to: Peer, count: u32, asked: bool, turn: &mut Turn<'_>) -> u32 {
        let mut granted = 0;
        while granted < count
            && let index = self.choose(to, &turn.books.workers)
            && let Some(&Run { table, arrived: since, .. }) = self.queue.get(index)
            // A run that will be parked goes whole, so that it comes back as it was.
            && let most = if turn.books.may_grant(table, to) { count - granted } else { u32::MAX }
            && let Some(batch) = self.take(index, most as usize)
        {
            let size = batch.tasks.len() as u32;
            if turn.books.grant(
                turn.now,
                to,
                (batch, since),
                if asked { size } else { 0 },
                turn.out,
            ) {
                granted += size;
            }
        }
        granted
    }

    /// Returns every task to its client, if no worker has what they need.
    pub(super) fn turn_away_if_hopeless(&mut self, turn: &mut Turn<'_>) {
        if self.class.needs.is_some() && turn.books.workers.group(&self.class).is_empty() {
            while let Some(batch) = self.take(0, usize::MAX) {
                turn.books.turn_away(batch, turn.out);
            }
        }
    }

    /// Takes the oldest tasks, if they arrived by `time`.
    pub(super) fn take_older(&mut self, time: Time) -> Option<Batch> {
        self.oldest().filter(|&oldest| oldest <= time).and_then(|_| self.take(0, usize::MAX))
    }

    /// The index of the run that a worker is served from.
    #[inline]
    fn choose(&mut self, worker: Peer, workers: &Workers) -> usize {
        let patient = |front: &&mut Run| {
            front.leaning.is_some() && front.passed_over < PASSES_PER_WORKER * workers.all.len()
        };
        let Some(front) = self.queue.front_mut().filter(patient) else { return 0 };
        let Some(place) = self.leanings.first(&workers.all[worker].profile) else { return 0 };
        front.passed_over += usize::from(place != front.place);
        self.queue.partition_point(|run| run.place < place)
    }

    fn take(&mut self, index: usize, most: usize) -> Option<Batch> {
        let run = self.queue.get_mut(index)?;
        let table = run.table;
        let tasks: Vec<_> = if run.tasks.len() > most {
            run.tasks.drain(..most).collect()
        } else {
            run.leaning.take().inspect(|needs| self.leanings.remove(run.place, needs));
            std::mem::take(&mut run.tasks).into()
        };
        // An empty run in the middle stays for now, since closing the gap would move the rest.
        while self.queue.pop_front_if(|run| run.tasks.is_empty()).is_some() {}
        while self.queue.pop_back_if(|run| run.tasks.is_empty()).is_some() {}
        self.waiting -= tasks.len();
        Some(Batch { table, class: self.class.clone(), tasks })
    }

    pub(super) fn probe(&mut self, worker: Peer, count: u32, lead: Lead, out: &mut Outbox) {
        *self.reservations.entry(worker).or_default() += count;
        self.reserved += count as usize;
        out.send(worker, Message::Probe { pool: self.id, claim: self.claim, count, lead });
    }

    /// Sends `count` probes to distinct random workers, or spreads them evenly over all.
    pub(super) fn probe_at_random(&mut self, count: usize, lead: Lead, turn: &mut Turn<'_>) {
        let workers = turn.books.workers.sample(&self.class, count, turn.rng);
        self.reservations.reserve(workers.len());
        for (i, &worker) in workers.iter().enumerate() {
            let share = count / workers.len() + usize::from(i < count % workers.len());
            self.probe(worker, share as u32, lead, turn.out);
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
        self.reservations.retain(|&worker, count| {
            if *count > keep {
                let surplus = std::mem::replace(count, keep) - keep;
                self.reserved -= surplus as usize;
                // The count may be too low, and an empty pool must leave nothing behind.
                out.send(
                    worker,
                    Message::Withdraw {
                        pool: self.id,
                        count: if keep == 0 { u32::MAX } else { surplus },
                    },
                );
            }
            keep > 0
        });
    }
}
