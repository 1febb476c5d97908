//! The allowance: how far grants of last attempts may run ahead of what their client knows.
//!
//! If this scheduler dies together with a worker, nobody can say what that worker was granted. A
//! task with no retry left must then be reported lost if it *could* have been granted. So such tasks
//! are numbered as they are submitted, and the client is told of a *frontier*:
//!
//! - A task is granted only if it is below a frontier that the client has noted, or the client has
//!   noted its id. Any other task has certainly not started, so the client can submit it again.
//! - The frontier is kept a few tasks ahead of the oldest that waits: about two round trips' worth.
//!   So what is in doubt follows the rate, and not the length of the queue.
//! - A grant beyond the frontier, in a burst or out of order, is *held* for one round trip to the
//!   client, while a notice names its tasks.
//! - The frontier draws back when the rate falls, but never past a task that relied on it.
//!
//! For example, a client submits tasks 0 to 999, and the frontier starts at 4. Tasks 0 and 1 are
//! granted at once, and a notice moves it to 6. If the scheduler and a worker now die, at most tasks
//! 0 to 5 are lost, less those that other workers name. The other 994 start afresh.

use std::collections::VecDeque;

use spadger_core::{Span, TaskId, Time};
use spadger_machine::{Outbox, Peer};
use spadger_wire::{Grant, Order, Task, ToClient, limits};

use crate::batch::Age;
use crate::table::{TaskState, TaskTable};

/// How long a grant is held, beyond three round trips to its client, and at most. Longer keeps a
/// distant client's place in the order; shorter idles a slot less for one that has stopped.
const HOLD_FOR: Span = Span::millis(10);
const LONGEST_HOLD: Span = Span::millis(250);
/// The shortest time over which the rate is measured, however near the client is.
const SHORTEST_PERIOD: Span = Span::millis(1);
/// With this many notices unanswered, only held grants cause more.
const MOST_UNNOTED: usize = 16;

/// One attachment's allowance.
#[derive(Debug)]
pub(crate) struct Allowance {
    /// Each task's number, by its index. It is zero once the client has noted the task's id.
    numbers: Vec<u64>,
    next_number: u64,
    /// Tasks in the order of their numbers. It has all that wait, and some that no longer do.
    queue: VecDeque<(TaskId, u64)>,
    /// The frontier that the client last noted.
    noted: u64,
    /// Tasks below this have been granted on the strength of the frontier, so it never falls lower.
    floor: u64,
    /// How many waiting tasks the latest notice reached ahead.
    reach: usize,
    unnoted: VecDeque<Notice>,
    /// Grants that have been held during this turn, and have no notice yet.
    newly_held: Vec<HeldGrant>,
    rate: Rate,
    is_overdue: bool,
}

/// A grant that is in the books, and has not been sent.
#[derive(Debug)]
pub(crate) struct HeldGrant {
    pub(crate) worker: Peer,
    pub(crate) grant: Grant,
    pub(crate) until: Time,
    /// That of its tasks.
    pub(crate) age: Age,
}

#[derive(Debug)]
struct Notice {
    frontier: u64,
    ids: Vec<TaskId>,
    /// They go out once it is noted.
    held: Vec<HeldGrant>,
    /// The floor that those need.
    floor: u64,
}

/// Tasks granted in the current period and the one before.
#[derive(Debug, Default)]
struct Rate {
    period_ends: Time,
    current: usize,
    previous: usize,
}

/// How long a grant is held for a client that is so far away. One that has asked for order of
/// arrival is waited for longest, since younger jobs pass it once the hold is over.
pub(crate) fn hold_time(round_trip: Span, order: Order) -> Span {
    match order {
        Order::Oldest => LONGEST_HOLD,
        Order::LeastServed => (HOLD_FOR + round_trip * 3).min(LONGEST_HOLD),
    }
}

impl Default for Allowance {
    fn default() -> Self {
        Self {
            numbers: Vec::new(),
            next_number: 0,
            queue: VecDeque::new(),
            noted: limits::LEAST_ALLOWANCE as u64,
            floor: 0,
            reach: limits::LEAST_ALLOWANCE,
            unnoted: VecDeque::new(),
            newly_held: Vec::new(),
            rate: Rate::default(),
            is_overdue: false,
        }
    }
}

impl Allowance {
    /// Numbers tasks that have just been admitted to `table`.
    pub(crate) fn number(&mut self, tasks: &[Task], table: &TaskTable) {
        if self.queue.len() > 2 * table.outstanding() + limits::BATCH {
            self.queue.retain(|&(id, _)| table.state(id) == Some(TaskState::Waiting));
        }
        self.numbers.resize(table.capacity(), 0);
        for task in tasks {
            self.numbers[task.id.index as usize] = self.next_number;
            self.queue.push_back((task.id, self.next_number));
            self.next_number += 1;
        }
    }

    /// Counts tasks that are being granted, and returns whether the client knows that they may be.
    pub(crate) fn covers(&mut self, now: Time, round_trip: Span, tasks: &[Task]) -> bool {
        self.rate.advance(now, round_trip);
        self.rate.current += tasks.len();
        let numbers = tasks.iter().map(|task| self.numbers[task.id.index as usize]);
        let needed = numbers.max().map_or(0, |highest| highest + 1);
        // The client may have any of the unanswered notices by now.
        let frontier = self.unnoted.iter().map(|notice| notice.frontier).fold(self.noted, u64::min);
        if needed <= frontier {
            self.floor = self.floor.max(needed);
        }
        needed <= frontier
    }

    pub(crate) fn hold(&mut self, held: HeldGrant) {
        self.newly_held.push(held);
    }

    /// Ends a turn: tells the client of held grants, and of a frontier that has moved far enough.
    pub(crate) fn give_notice(
        &mut self,
        now: Time,
        round_trip: Span,
        table: &TaskTable,
        client: Peer,
        out: &mut Outbox,
    ) {
        self.rate.advance(now, round_trip);
        let reach = (2 * self.rate.current.max(self.rate.previous)).max(limits::LEAST_ALLOWANCE);
        let frontier = self.frontier_at(reach, table).max(self.least_frontier());
        let announced = self.announced();
        let has_slowed = 2 * reach <= self.reach || reach == limits::LEAST_ALLOWANCE;
        let has_moved =
            frontier >= announced + reach as u64 / 2 || (has_slowed && frontier < announced);
        if has_slowed {
            self.reach = reach;
        }
        if self.newly_held.is_empty() && !(has_moved && self.unnoted.len() < MOST_UNNOTED) {
            return;
        }
        self.reach = reach;

        let held = std::mem::take(&mut self.newly_held);
        let mut floor = 0;
        let mut beyond = Vec::new();
        for task in held.iter().flat_map(|held| &held.grant.tasks) {
            match self.numbers[task.id.index as usize] {
                number if number < frontier => floor = floor.max(number + 1),
                _ => beyond.push(task.id),
            }
        }
        while beyond.len() > limits::BATCH {
            let ids = beyond.split_off(beyond.len() - limits::BATCH);
            self.send(Notice { frontier, ids, held: Vec::new(), floor: 0 }, client, out);
        }
        self.send(Notice { frontier, ids: beyond, held, floor }, client, out);
    }

    /// Draws the frontier back to what has been granted, for a client that has fallen silent. If it
    /// was only paused, it finds this when it wakes, and has no doubt about the rest.
    pub(crate) fn withdraw(&mut self, client: Peer, out: &mut Outbox) {
        // An id that has been noted counts as the number zero, which must stay below the frontier.
        let frontier = self.least_frontier().max(1);
        if self.next_number > 0 && frontier < self.announced() {
            self.send(
                Notice { frontier, ids: Vec::new(), held: Vec::new(), floor: 0 },
                client,
                out,
            );
        }
    }

    /// Takes the client's answer to the oldest notice, and returns the grants that waited for it.
    pub(crate) fn note(&mut self, table: &TaskTable) -> Option<Vec<HeldGrant>> {
        let Notice { frontier, ids, held, floor } = self.unnoted.pop_front()?;
        if !held.is_empty() {
            self.floor = self.floor.max(floor);
        }
        self.noted = frontier;
        for id in ids.into_iter().filter(|&id| table.state(id).is_some()) {
            self.numbers[id.index as usize] = 0;
        }
        self.is_overdue &= !self.unnoted.is_empty();
        Some(held)
    }

    /// Takes out the held grants that `unwanted` picks, the oldest first.
    pub(crate) fn recall(&mut self, unwanted: impl Fn(&HeldGrant) -> bool) -> Vec<HeldGrant> {
        let lists = self.unnoted.iter_mut().map(|notice| &mut notice.held);
        let mut recalled = Vec::new();
        for list in lists.chain([&mut self.newly_held]) {
            recalled.extend(list.extract_if(.., |held| unwanted(held)));
        }
        recalled
    }

    /// Takes out all held grants if the oldest has waited too long. The client is then overdue.
    pub(crate) fn expire(&mut self, now: Time) -> Vec<HeldGrant> {
        if self.hold_deadline().is_none_or(|deadline| now < deadline) {
            return Vec::new();
        }
        self.is_overdue = true;
        self.recall(|_| true)
    }

    /// Whether nothing is to be granted until the client has answered every notice.
    #[inline]
    pub(crate) fn is_overdue(&self) -> bool {
        self.is_overdue
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        let draw_back = (self.reach > limits::LEAST_ALLOWANCE).then_some(self.rate.period_ends);
        spadger_core::earliest(self.hold_deadline(), draw_back)
    }

    pub(crate) fn check_invariants(&self, table: &TaskTable) {
        assert!(self.newly_held.is_empty(), "a held grant has no notice");
        assert!(!self.is_overdue || !self.unnoted.is_empty(), "nothing would end the wait");
        assert!(self.announced() >= self.least_frontier());
        for held in self.unnoted.iter().flat_map(|notice| &notice.held) {
            let there = Some(TaskState::Granted(held.worker));
            assert!(held.grant.tasks.iter().all(|task| table.state(task.id) == there));
        }
    }

    /// The frontier that has at most `reach` waiting tasks below it, counting those still to come.
    fn frontier_at(&mut self, reach: usize, table: &TaskTable) -> u64 {
        let has_left =
            |&mut (id, _): &mut (TaskId, u64)| table.state(id) != Some(TaskState::Waiting);
        while self.queue.pop_front_if(has_left).is_some() {}
        match self.queue.get(reach) {
            Some(&(_, number)) => number,
            None => self.next_number + (reach - self.queue.len()) as u64,
        }
    }

    /// The frontier in the latest notice.
    fn announced(&self) -> u64 {
        self.unnoted.back().map_or(self.noted, |notice| notice.frontier)
    }

    /// The floor, once the grants that are held have gone out.
    fn least_frontier(&self) -> u64 {
        let holding = self.unnoted.iter().filter(|notice| !notice.held.is_empty());
        holding.map(|notice| notice.floor).fold(self.floor, u64::max)
    }

    fn hold_deadline(&self) -> Option<Time> {
        let oldest = self.unnoted.iter().find_map(|notice| notice.held.first())?;
        Some(oldest.until)
    }

    fn send(&mut self, notice: Notice, client: Peer, out: &mut Outbox) {
        out.send(client, ToClient::Notice { frontier: notice.frontier, ids: notice.ids.clone() });
        self.unnoted.push_back(notice);
    }
}

impl Rate {
    fn advance(&mut self, now: Time, round_trip: Span) {
        if now < self.period_ends {
            return;
        }
        let period = round_trip.max(SHORTEST_PERIOD);
        self.previous = if now < self.period_ends + period { self.current } else { 0 };
        self.current = 0;
        self.period_ends = now + period;
    }
}
