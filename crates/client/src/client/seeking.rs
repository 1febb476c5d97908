//! Moving tasks that wait in one cell to another that has room.
//!
//! ```text
//! cell A ──Overdue──▶ client ──Seek───▶ cell B      B reserves a place at each of its workers
//!                     client ◀─Room──── cell B      one of those has reached the front
//! cell A ◀─Recall──── client
//! cell A ──Recalled─▶ client ──Submit─▶ cell B      the tasks keep their age
//! ```
//!
//! A client seeks only in cells where it has no such tasks overdue, so a long backlog costs nothing.

use std::collections::{BTreeMap, BTreeSet};

use spadger_core::{PoolId, Span, TaskId, Time};
use spadger_machine::{Outbox, Peer, Violation};
use spadger_wire::{Class, FromClient, limits};

use super::Client;
use super::routing::{requirements, usable_by};
use crate::Source;
use crate::route::{Quota, Transfer};

/// For overdue tasks, a client uses this many cells whatever the directory says of their load, which
/// is too coarse to show one free slot. Past that, it adds only cells that are listed as having room.
const SEARCHED_REGARDLESS: usize = 32;

/// The classes that have tasks overdue.
#[derive(Debug, Default)]
pub(super) struct Seeks {
    by_class: BTreeMap<Class, Seek>,
    classes: BTreeMap<(Peer, PoolId), Class>,
    opened: u64,
    has_changed: bool,
}

#[derive(Debug)]
struct Seek {
    number: u64,
    overdue: BTreeMap<(Peer, PoolId), OverduePool>,
    /// The schedulers that look for room, each with the count that it was given.
    seekers: BTreeMap<Peer, u32>,
}

#[derive(Clone, Copy, Debug)]
struct OverduePool {
    count: u32,
    since: Time,
}

impl Seeks {
    pub(super) fn is_empty(&self) -> bool {
        self.by_class.is_empty()
    }

    pub(super) fn note_change(&mut self) {
        self.has_changed = true;
    }

    pub(super) fn note_overdue(
        &mut self,
        from: Peer,
        pool: PoolId,
        class: Class,
        count: u32,
        since: Time,
    ) {
        self.has_changed = true;
        if let Some(seek) =
            self.classes.remove(&(from, pool)).and_then(|it| self.by_class.get_mut(&it))
        {
            seek.overdue.remove(&(from, pool));
        }
        if count > 0 {
            self.classes.insert((from, pool), class.clone());
            let seek = self.by_class.entry(class).or_insert_with(|| {
                self.opened += 1;
                Seek { number: self.opened, overdue: BTreeMap::new(), seekers: BTreeMap::new() }
            });
            seek.overdue.insert((from, pool), OverduePool { count, since });
        }
    }

    pub(super) fn forget(&mut self, scheduler: Peer) {
        self.has_changed = true;
        self.classes.retain(|&(peer, _), _| peer != scheduler);
        for seek in self.by_class.values_mut() {
            seek.overdue.retain(|&(peer, _), _| peer != scheduler);
            seek.seekers.remove(&scheduler);
        }
    }
}

impl Seek {
    fn count(&self) -> u32 {
        self.overdue.values().fold(0, |sum, pool| sum.saturating_add(pool.count))
    }

    fn since(&self) -> Option<Time> {
        self.overdue.values().map(|pool| pool.since).min()
    }
}

impl<S: Source> Client<S> {
    /// Has each cell seek that could run some overdue tasks and has none of them, and no other cell.
    pub(super) fn tend_seeks(&mut self, now: Time, out: &mut Outbox) {
        if !std::mem::take(&mut self.seeks.has_changed) {
            return;
        }
        let mut by_class = std::mem::take(&mut self.seeks.by_class);
        let mut seeks: Vec<_> = by_class.iter_mut().collect();
        // Those that end come first, to make way. Past the limit, the oldest are sought.
        seeks.sort_by_key(|(_, seek)| seek.since());
        let first = seeks.iter().take_while(|(_, seek)| seek.overdue.is_empty()).count();
        let mut wanted: Vec<BTreeSet<Peer>> = vec![BTreeSet::new(); seeks.len()];
        for (wanted, (class, seek)) in wanted.iter_mut().zip(&seeks).skip(first).take(limits::SEEKS)
        {
            *wanted = self.seekers_for(now, class, seek);
        }
        for (wanted, (class, seek)) in wanted.iter().zip(&mut seeks) {
            for (peer, _) in seek.seekers.extract_if(.., |peer, _| !wanted.contains(peer)) {
                let class = (*class).clone();
                out.send(
                    peer,
                    FromClient::Seek { seek: seek.number, class, count: 0, waited: Span::ZERO },
                );
            }
        }
        for (wanted, (class, seek)) in wanted.into_iter().zip(seeks) {
            let (count, waited) = (seek.count(), now - seek.since().unwrap_or(now));
            for peer in wanted {
                let told = seek.seekers.entry(peer).or_default();
                if count / 2 >= *told {
                    *told = count;
                    out.send(
                        peer,
                        FromClient::Seek { seek: seek.number, class: class.clone(), count, waited },
                    );
                }
            }
        }
        by_class.retain(|_, seek| !seek.overdue.is_empty());
        self.seeks.by_class = by_class;
    }

    fn seekers_for(&mut self, now: Time, class: &Class, seek: &Seek) -> BTreeSet<Peer> {
        let needs = requirements(class);
        let below =
            if self.selection.chosen().len() < SEARCHED_REGARDLESS { f64::INFINITY } else { 1.0 };
        self.selection.grow(now, &needs, below, &mut self.rng);
        let waiting_in: BTreeSet<_> =
            seek.overdue.keys().map(|&(peer, _)| self.routes[peer].cell.clone()).collect();
        let mut seekers = BTreeSet::new();
        for index in 0..self.cells.len() {
            if !waiting_in.contains(&self.cells[index].name)
                && usable_by(class)(self.capacity(now, index, &needs)) > 0
            {
                seekers.extend(self.cells[index].widest());
            }
        }
        seekers
    }

    /// Recalls the oldest tasks of a seek, for a scheduler that has had `room` for so many.
    pub(super) fn take_room(&mut self, from: Peer, number: u64, room: u32, out: &mut Outbox) {
        let Some(seek) = self.seeks.by_class.values_mut().find(|seek| seek.number == number) else {
            return;
        };
        if !self.routes[from].has_credit() || !seek.seekers.contains_key(&from) {
            return;
        }
        // Of a long backlog it takes its share, or short tasks would move a few at a time.
        let mut left = room.max(seek.count() / self.cells.len() as u32 / 2);
        let mut pools: Vec<_> = seek.overdue.iter().collect();
        pools.sort_by_key(|(_, pool)| pool.since);
        for (&(peer, pool), &OverduePool { count, since }) in pools {
            // The pool may have up to twice what it last said.
            let count = left.min(count.saturating_mul(2) - 1);
            if count > 0 {
                left -= count;
                self.routes[peer].recalls.push_back(Some(Transfer { to: from, since }));
                out.send(peer, FromClient::Recall { pool: Some(pool), count });
            }
        }
    }

    pub(super) fn take_recalled(
        &mut self,
        now: Time,
        from: Peer,
        ids: &[TaskId],
        is_last: bool,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        let route = &mut self.routes[from];
        let transfer = *route.recalls.front().ok_or(Violation::UNEXPECTED)?;
        if is_last {
            route.recalls.pop_front();
        }
        let tasks = ids.iter().filter_map(|&id| route.table.remove(id)).collect();
        let mut left = self.backlog.restore_first(now, tasks);
        let Some(Transfer { to, since }) = transfer else { return Ok(()) };
        while let Some(route) =
            self.routes.get_mut(to).filter(|route| left > 0 && route.has_credit())
        {
            let quota = Quota { waited: now - since, ..Quota::at_most(left) };
            match route.submit(now, quota, &mut self.backlog, &mut self.scratch, out) {
                // The rest have to wait for values.
                0 => break,
                sent => left -= sent,
            }
        }
        Ok(())
    }
}
