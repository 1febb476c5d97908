//! A pool: waiting tasks, and the reservations that any of them can use.

use std::collections::VecDeque;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use spadger_protocol::{Class, Lead, Message, Outbox, Peer, PoolId, Task, Time};

use super::{End, Turn};
use crate::attachments::TableKey;
use crate::books::{Batch, weed};

#[derive(Debug)]
pub(super) struct Pool {
    pub(super) id: PoolId,
    pub(super) class: Class,
    queue: VecDeque<Run>,
    waiting: usize,
    /// By worker. An ask that crosses a withdrawal makes a count too
    /// low, which costs a spare probe. None is ever too high, which could strand a task.
    reservations: IndexMap<Peer, u32, FxBuildHasher>,
    reserved: usize,
}

/// Tasks that arrived together.
#[derive(Debug)]
struct Run {
    table: TableKey,
    arrived: Time,
    handed_back: bool,
    tasks: VecDeque<Task>,
}

impl Pool {
    pub(super) fn new(id: PoolId, class: Class) -> Self {
        Self {
            id,
            class,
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

    pub(super) fn push(&mut self, now: Time, batch: Batch, end: End) {
        self.waiting += batch.tasks.len();
        let run = Run {
            table: batch.table,
            arrived: now,
            handed_back: end == End::Front,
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
            }
            !run.tasks.is_empty()
        });
    }

    /// Grants the worker up to `count` of the oldest tasks, and returns how many it got.
    pub(super) fn grant(&mut self, to: Peer, count: u32, asked: bool, turn: &mut Turn<'_>) -> u32 {
        let mut granted = 0;
        while granted < count
            && let Some(batch) = self.take((count - granted) as usize)
        {
            let size = batch.tasks.len() as u32;
            if turn.books.grant(turn.now, to, batch, if asked { size } else { 0 }, turn.out) {
                granted += size;
            }
        }
        granted
    }

    /// Returns every task to its client, if no worker has what they need.
    pub(super) fn turn_away_if_hopeless(&mut self, turn: &mut Turn<'_>) {
        if self.class.needs.is_some() && turn.books.workers.group(&self.class).is_empty() {
            while let Some(batch) = self.take(usize::MAX) {
                turn.books.turn_away(batch, turn.out);
            }
        }
    }

    fn take(&mut self, most: usize) -> Option<Batch> {
        let run = self.queue.front_mut()?;
        let table = run.table;
        let tasks: Vec<_> = if run.tasks.len() > most {
            run.tasks.drain(..most).collect()
        } else {
            self.queue.pop_front()?.tasks.into()
        };
        self.waiting -= tasks.len();
        Some(Batch { table, class: self.class.clone(), tasks })
    }

    pub(super) fn probe(&mut self, worker: Peer, count: u32, lead: Lead, out: &mut Outbox) {
        *self.reservations.entry(worker).or_default() += count;
        self.reserved += count as usize;
        out.send(worker, Message::Probe { pool: self.id, count, lead });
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
