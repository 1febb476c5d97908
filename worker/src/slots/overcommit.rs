//! Lending preemptible tasks the memory that others have asked for, and are not using.
//!
//! A *borrower* takes none of the worker's `mem`, so it never keeps another task out. It takes from the
//! *headroom*: what is left of [`LEND_UP_TO`] of the memory, beside all that tasks are expected to use.
//! Once those are expected to pass [`RECALL_FROM`], borrowers are stopped, the youngest first. A task that
//! would be preempted for its memory becomes a borrower instead, if it is expected to fit.
//!
//! A task is expected to use the most that it has so far. One that is young, or about to start, may not
//! have grown yet. It is expected to use as large a part of what it asked for as any in its lane does.
//!
//! For example, four tasks each ask for 4 GB of 16, and use 2. That leaves 6.4 GB of headroom, so three
//! more such tasks can borrow. If one of the four then grows to 4 GB, the last borrower is stopped.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use spadger_core::{Span, Time};

use super::Slots;
use crate::lanes::{Lane, LaneKey, Lanes};
use crate::{Executor, Ticket};

/// Shares of the worker's memory. The rest is for what tasks touch between two looks.
const LEND_UP_TO: f64 = 0.9;
const RECALL_FROM: f64 = 0.94;
const LOOK_EVERY: Span = Span::millis(25);
const YOUNG_FOR: Span = Span::millis(500);
/// The least part of what it asks for that a young task is expected to use.
const LEAST_USE: f64 = 0.25;
/// How long nothing is lent after a recall, so that a task which keeps growing wastes little work.
const REST_FOR: Span = Span::secs(1);

#[derive(Debug, Default)]
pub(super) struct Overcommit {
    /// For each lane, the largest part of what they asked for that its grown tasks were last seen to use.
    usual_use: BTreeMap<LaneKey, f64>,
    rest_until: Time,
    /// Whether all the tasks are expected to fit, with those that are about to start.
    do_all_fit: bool,
    /// It is set while any task borrows, or waits and may.
    pub(super) look_at: Option<Time>,
}

impl<E: Executor> Slots<E> {
    #[inline]
    pub(crate) fn lends_memory(&self) -> bool {
        self.overcommit.look_at.is_some()
    }

    /// Works out the headroom, and stops borrowers if there is too little. `has_standby` says that some
    /// task which is in no lane yet may borrow.
    pub(crate) fn review_memory(&mut self, now: Time, lanes: &mut Lanes, has_standby: bool) {
        let may_borrow = |lane: &&Lane| lane.demand.as_ref().is_some_and(|it| it.may_borrow());
        let is_in_use = |lane: &Lane| lane.is_waiting() || lane.running > 0;
        if !has_standby && !lanes.iter().filter(may_borrow).any(is_in_use) {
            self.overcommit = Overcommit::default();
            return self.resources.set_headroom(0);
        }
        let look_at = self.overcommit.look_at.filter(|&at| now < at);
        self.overcommit.look_at = look_at.or(Some(now + LOOK_EVERY));
        let uses = self.expected_uses(now, lanes);
        let usual = |lane: &Lane| self.overcommit.usual_use.get(&lane.key).copied().unwrap_or(1.0);
        let about_to_start = |lane: &Lane| {
            let demand = lane.demand.as_ref().filter(|it| !it.may_borrow())?;
            let tasks = lane.admitted() / u64::from(demand.slots);
            Some(self.resources.memory_of(demand) as f64 * tasks as f64 * usual(lane))
        };
        let mut expected =
            uses.values().sum::<f64>() + lanes.iter().filter_map(about_to_start).sum::<f64>();
        let borrowers_use = lanes.iter().filter(may_borrow).map(usual).reduce(f64::max);

        let total = self.resources.total_memory() as f64;
        let is_borrower = |ticket: &Ticket| self.resources.is_borrowed(&self.holdings[ticket]);
        let mut borrowers: Vec<_> = uses.keys().copied().filter(is_borrower).collect();
        borrowers.sort_by_key(|&it| {
            (self.running[it].stopped_as.is_none(), Reverse(self.running[it].started))
        });
        let headroom = (LEND_UP_TO * total - expected) / borrowers_use.unwrap_or(1.0);
        for ticket in borrowers {
            if expected <= RECALL_FROM * total {
                break;
            }
            expected -= uses[&ticket];
            if self.running[ticket].stopped_as.is_none() {
                tracing::debug!(task = ?self.running[ticket].id, "recalling lent memory");
                self.make_way(now, ticket, lanes);
                self.overcommit.rest_until = now + REST_FOR;
            }
        }
        self.overcommit.do_all_fit = expected <= RECALL_FROM * total;
        self.resources.set_headroom(if now < self.overcommit.rest_until {
            0
        } else {
            headroom as u64
        });
    }

    /// Has a task give up its memory and run on as a borrower, if it may. Returns whether it has.
    pub(super) fn make_borrower(&mut self, now: Time, ticket: Ticket, lanes: &Lanes) -> bool {
        let demand = lanes[self.running[ticket].lane].demand.as_ref();
        let holding = self.holdings.get_mut(&ticket).filter(|_| self.overcommit.do_all_fit);
        let Some(holding) = holding.filter(|_| demand.is_some_and(|it| it.may_borrow())) else {
            return false;
        };
        self.resources.borrow_instead(holding);
        self.overcommit.look_at = Some(now);
        true
    }

    /// How much memory each task that has asked for some is expected to use.
    fn expected_uses(&mut self, now: Time, lanes: &Lanes) -> BTreeMap<Ticket, f64> {
        let (mut uses, mut young) = (BTreeMap::new(), Vec::new());
        let mut seen = BTreeMap::<LaneKey, f64>::new();
        for &ticket in self.holdings.keys() {
            let task = &self.running[ticket];
            let demand = lanes[task.lane].demand.as_deref();
            let asked @ 1.. = demand.map_or(0, |it| self.resources.memory_of(it)) else { continue };
            let (asked, used) =
                (asked as f64, self.executor.memory_in_use(ticket).map(|it| it.0 as f64));
            match used.filter(|_| !task.is_held) {
                Some(used) if now - task.started >= YOUNG_FOR => {
                    let part = seen.entry(task.lane).or_insert(LEAST_USE);
                    *part = part.max(used / asked);
                    uses.insert(ticket, used);
                }
                used => young.push((ticket, task.lane, asked, used.unwrap_or(0.0))),
            }
        }
        let usual_use = &mut self.overcommit.usual_use;
        usual_use.retain(|&key, _| lanes.iter().any(|lane| lane.key == key));
        usual_use.append(&mut seen);
        for (ticket, lane, asked, used) in young {
            uses.insert(ticket, used.max(asked * usual_use.get(&lane).unwrap_or(&1.0)));
        }
        uses
    }
}
