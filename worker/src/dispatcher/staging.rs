//! Staging: letting a slot go straight on to its next task, without waiting for a turn.
//!
//! A task that runs on another thread would otherwise idle its slot while its ending reaches the
//! worker and the next task comes back, which takes longer than many tasks do. So while all slots
//! are busy, the executor is given *copies* of the tasks that are to start next.
//!
//! - The tasks themselves stay at the front of their queue. When the executor reports that a slot
//!   has gone on to the next copy, the worker moves that task into the slot, as if it had started it.
//! - Anything that could take a task from the queue, stop one, or change whose turn it is, first
//!   *unstages*: it takes the copies back and collects the reports. So a task starts, or is
//!   cancelled, fenced or handed back, and never both.
//!
//! For example, task 0 runs in the only slot, and 1 to 9 are staged. A fence arrives. Unstaging shows
//! that the slot has got as far as task 3. So the worker names 0 to 3, and drops 4 to 9.
//!
//! A copy that has gone to another process cannot be taken back. Such a task is instead *sent ahead*:
//! it leaves its queue for the [pipeline of one slot](crate::slots), and counts as started.

use spadger_core::Time;
use spadger_wire::limits;

use super::Dispatcher;
use crate::Executor;
use crate::lanes::{LaneKey, WhichQueue};
use crate::ledger::Ledger;
use crate::slots::Staged;

impl<E: Executor> Dispatcher<E> {
    /// Gives the executor the tasks that are next in line, if they are only waiting for a slot.
    pub(super) fn stage(&mut self, now: Time, ledger: &mut Ledger) {
        let Some((lane, queue)) = self.next_in_line() else { return };
        if self.lanes[lane].demand.is_some() {
            return;
        }
        // Behind a long task it would wait for good, while other slots come free.
        if self.slots.staged().is_none() && self.pace.are_tasks_short() {
            self.send_ahead(now, lane, queue, ledger);
        }
        // Another lane's grant may be due before this one's second.
        let most_grants = if self.lanes.are_shared() { 1 } else { usize::MAX };
        let mut skip = self.slots.staged().map_or(0, |staged| staged.count);
        let mut room = limits::BATCH.saturating_sub(skip);
        for grant in self.lanes[lane].grants(queue).iter().take(most_grants) {
            if skip >= grant.tasks.len() {
                skip -= grant.tasks.len();
                continue;
            }
            if grant.class.slots() > 1
                || grant.class.gang().is_some()
                || ledger.is_full(grant.account)
            {
                return;
            }
            let tasks = grant.tasks.range(skip..).take(room);
            let offered = tasks.len();
            let taken = self.slots.stage(lane, queue, tasks, &grant.class);
            room -= taken;
            skip = 0;
            if taken < offered || room == 0 {
                return;
            }
        }
    }

    #[inline]
    fn send_ahead(&mut self, now: Time, key: LaneKey, queue: WhichQueue, ledger: &mut Ledger) {
        self.review_gpu_loan();
        let is_shared = self.lanes.are_shared();
        let lane = &mut self.lanes[key];
        while let Some(mut grant) = lane.grants(queue).pop() {
            let class = &grant.class;
            if class.attempt.prefetch
                && !class.attempt.preemptible
                && class.slots() == 1
                && class.gang().is_none()
                && !ledger.is_full(grant.account)
            {
                self.slots.send_ahead(now, &mut grant, lane);
            }
            let is_over = is_shared || !grant.tasks.is_empty();
            lane.grants(queue).put_back(grant);
            if is_over {
                return;
            }
        }
    }

    /// Takes the copies back unless the tasks are still next in line, and still to be started here.
    #[inline]
    pub(super) fn review_staged(&mut self, now: Time, ledger: &mut Ledger) {
        let Some(Staged { lane, queue, .. }) = self.slots.staged() else { return };
        let front = self.lanes[lane].grants(queue).iter().next();
        let is_backed_up = front.is_some_and(|grant| ledger.is_full(grant.account));
        let is_due_back = self.next_hand_back().is_some_and(|(at, ..)| at <= now);
        if is_backed_up || is_due_back || self.next_in_line() != Some((lane, queue)) {
            self.unstage(now, ledger);
        }
    }

    pub(super) fn unstage(&mut self, now: Time, ledger: &mut Ledger) {
        self.slots.unstage(now, ledger, &mut self.lanes);
    }

    /// The queue that the next free slot goes to, if none is free and nothing else has a claim.
    #[inline]
    fn next_in_line(&self) -> Option<(LaneKey, WhichQueue)> {
        if self.slots.free() > 0 || self.is_draining {
            return None;
        }
        if let Some(lane) = self.lanes.next_prefetched() {
            let is_first = self.lanes.claimed_above(lane.priority()) == 0;
            return is_first.then_some((lane, WhichQueue::Prefetched));
        }
        let lane = self.lanes.iter().next().filter(|_| !self.lanes.are_shared())?;
        (lane.pinned.slots() > 0 && lane.asked == 0).then_some((lane.key, WhichQueue::Pinned))
    }
}
