//! Giving free slots to what waits: starting tasks, asking for more, and handing back the rest.
//!
//! Nothing overtakes the task whose turn it is. So a wide one gathers its slots as they come free,
//! however many narrow ones are behind it.

use spadger_protocol::{Lead, Message, Outbox, Priority, Time};

use crate::held::{Held, Parcel};
use crate::lanes::{Lane, LaneKey};
use crate::{Executor, Worker};

/// While lanes compete, one takes no more than this share of the room before they are compared
/// again. Finer is fairer from moment to moment, and costs more asks.
const TURNS_PER_ROOM: u64 = 8;

impl<E: Executor> Worker<E> {
    /// Starts fetched tasks. Returns how many ended at once.
    pub(crate) fn start_fetched(&mut self, now: Time) -> u32 {
        let mut ended = 0;
        while let Some(key) = self.lanes.next_fetched().filter(|_| !self.draining) {
            let kept =
                self.lanes.sum(|other| other > key.priority(), |lane| lane.queued() + lane.asked);
            let (over, blocked) =
                self.start(now, key, |lane| &mut lane.fetched, (usize::MAX, kept));
            ended += over;
            if blocked {
                break;
            }
        }
        ended
    }

    /// Gives the lanes their turns, for as long as there is room. Returns how many tasks ended.
    pub(crate) fn serve(&mut self, now: Time, out: &mut Outbox) -> u32 {
        let mut ended = 0;
        while let Some((key, contested)) = self.lanes.next(|| self.pace.horizon()) {
            let blocked = if self.lanes[key].pinned.slots() > 0 {
                let kept = self.lanes.sum(|other| other >= key.priority(), Lane::admitted);
                let (over, blocked) = self.start(
                    now,
                    key,
                    |lane| &mut lane.pinned,
                    (if contested { 1 } else { usize::MAX }, kept),
                );
                ended += over;
                blocked
            } else {
                !self.ask(now, key, contested, out)
            };
            if blocked {
                break;
            }
        }
        ended
    }

    /// Starts from the oldest parcel of a line, and makes way for the rest of it if it can.
    /// Returns how many tasks ended at once, and whether the slots ran out.
    fn start(
        &mut self,
        now: Time,
        key: LaneKey,
        line: fn(&mut Lane) -> &mut Held,
        (most, kept): (usize, u64),
    ) -> (u32, bool) {
        let lane = &mut self.lanes[key];
        let Some(mut parcel) = line(lane).pop() else { return (0, true) };
        let (tasks, task_slots, book) =
            (parcel.tasks.len(), u64::from(parcel.class.slots()), self.ledger.book(parcel.account));
        let ended = self.slots.start(now, &mut parcel, (most, kept), lane, book);
        let blocked = tasks - parcel.tasks.len() < tasks.min(most);
        line(lane).put_back(parcel);

        let waiting = line(lane).slots();
        let preemptible = self.lanes.sum(|other| other < key.priority(), |lane| lane.preemptible);
        if blocked && preemptible > 0 {
            let within_reach =
                (self.slots.free() + self.slots.yielding() + preemptible).saturating_sub(kept);
            let wanted = waiting.min(within_reach) / task_slots * task_slots;
            if wanted > 0 {
                self.slots.preempt(now, key.priority(), kept + wanted, &mut self.lanes);
            }
        }
        (ended, blocked)
    }

    /// Asks for the tasks of the lane's oldest reservations, if there is room for any.
    fn ask(&mut self, now: Time, key: LaneKey, contested: bool, out: &mut Outbox) -> bool {
        let Some(front) = self.lanes[key].reservations.front() else { return false };
        let room = self.room(key.priority(), front.lead) / u64::from(front.task_slots);
        let most = if contested { room.div_ceil(TURNS_PER_ROOM) } else { room };
        let lane = &mut self.lanes[key];
        let Some(ask) = lane.reservations.pop(most as u32) else { return false };
        self.schedulers.ask(now, ask, lane);
        out.send(ask.scheduler, Message::Ask { pool: ask.pool, count: ask.count });
        true
    }

    /// How many more slots' worth of tasks the worker would ask for at this priority.
    pub(crate) fn room(&self, priority: Priority, lead: Lead) -> u64 {
        let preemptible = self.lanes.sum(|other| other < priority, |lane| lane.preemptible);
        let admitted = self.lanes.sum(|other| other >= priority, Lane::admitted);
        (self.slots.free() + preemptible + u64::from(self.pace.depth(lead)))
            .saturating_sub(admitted)
    }

    /// Returns the tasks that have waited too long, or all of them when draining.
    pub(crate) fn hand_back(&mut self, now: Time, out: &mut Outbox) {
        while let Some(Parcel { account, class, tasks, .. }) = self.next_to_hand_back(now) {
            self.pace.reset();
            let book = self.ledger.book(account);
            book.active -= tasks.len();
            let owner = book.owner.expect("an account without an owner holds no tasks");
            out.send(
                owner,
                Message::HandBack { attachment: book.attachment, class, tasks: tasks.into() },
            );
        }
    }

    fn next_to_hand_back(&mut self, now: Time) -> Option<Parcel> {
        if self.draining {
            return self
                .lanes
                .iter_mut()
                .find_map(|lane| lane.pinned.pop().or_else(|| lane.fetched.pop()));
        }
        let (_, key) = self.hand_back_deadline().filter(|&(at, _)| at <= now)?;
        self.lanes[key].fetched.pop()
    }

    /// The tasks that others have been preempted for stay, however long those take to stop.
    pub(crate) fn hand_back_deadline(&self) -> Option<(Time, LaneKey)> {
        let awaited = (self.slots.yielding() > 0).then(|| self.lanes.next_fetched()).flatten();
        let lanes = self.lanes.iter().filter(|lane| Some(lane.key) != awaited);
        lanes
            .filter_map(|lane| Some((lane.fetched.oldest()? + self.pace.patience(), lane.key)))
            .min()
    }

    /// How many tasks each scheduler may keep here unasked. Those take no turn, so there are none
    /// while lanes compete, or while a wide task gathers its slots.
    pub(crate) fn window(&self) -> u32 {
        let gathering =
            |lane: &Lane| lane.reservations.front().is_some_and(|front| front.task_slots > 1);
        match self.pace.window(self.schedulers.len()) {
            0 => 0,
            _ if self.lanes.are_shared() || self.lanes.iter().any(gathering) => 0,
            window => window,
        }
    }
}
