//! The worker: it turns reservations into asks, grants into running tasks, and those into outcomes.

use spadger_protocol::{
    Attachment, Claim, Class, Endings, Input, Lead, Load, Machine, Message, Outbox, Outcome, Peer,
    Priority, Rng, Span, Status, Task, TaskId, Time, Violation, Waits, earliest, limits,
};

use crate::Executor;
use crate::held::Parcel;
use crate::lanes::{Lane, Lanes};
use crate::ledger::{Account, Ledger};
use crate::pace::Pace;
use crate::queue::{Queue, Reservations};
use crate::schedulers::Schedulers;
use crate::slots::Slots;

/// A worker with this many idle slots offers no more. Random probes find it easily enough.
const MOST_OFFERED: u32 = 4;

/// A worker's settings.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// How many one-slot tasks run at once.
    pub slots: u32,
    /// How long a silent client's tasks and outcomes are kept.
    pub grace: Span,
    /// How long outcomes may wait to share a message, while more tasks than those wait here.
    pub linger: Span,
}

impl Config {
    /// The default for [`Config::grace`].
    pub const GRACE: Span = Span::secs(60);

    /// The defaults for a worker with `slots` slots.
    pub fn new(slots: u32) -> Self {
        Self { slots, grace: Self::GRACE, linger: Span::ZERO }
    }
}

/// What a worker has done, for metrics.
#[derive(Clone, Debug, Default)]
pub struct Counts {
    /// The attempts that it has run.
    pub ended: Endings,
    /// How long they waited here for a slot.
    pub waits: Waits,
}

/// The worker's state machine.
#[derive(Debug)]
pub struct Worker<E> {
    config: Config,
    pub(crate) slots: Slots<E>,
    pub(crate) lanes: Lanes,
    pub(crate) schedulers: Schedulers,
    pub(crate) ledger: Ledger,
    pub(crate) pace: Pace,
    rng: Rng,
    /// Idle slots that some scheduler has been told of.
    offered: u32,
    /// How many outcomes are lingering, and until when.
    lingering: Option<(u64, Time)>,
    pub(crate) draining: bool,
}

impl<E: Executor> Worker<E> {
    /// A worker that has met no scheduler yet.
    pub fn new(config: Config, executor: E, rng: Rng) -> Self {
        Self {
            config,
            slots: Slots::new(config.slots, executor),
            lanes: Lanes::default(),
            schedulers: Schedulers::default(),
            ledger: Ledger::default(),
            pace: Pace::new(config.slots),
            rng,
            offered: config.slots,
            lingering: None,
            draining: false,
        }
    }

    /// How many slots it has.
    pub fn slots(&self) -> u32 {
        self.config.slots
    }

    /// How busy the worker is.
    pub fn load(&self) -> Load {
        let queued = self.lanes.sum(|_| true, |lane| lane.queued() + lane.admitted());
        Load { running: self.slots.used() as u32, queued: queued.try_into().unwrap_or(u32::MAX) }
    }

    /// What it has done since this was first called. Until then, it counts nothing.
    pub fn counts(&mut self) -> &Counts {
        self.slots.counts.get_or_insert_default()
    }

    /// Whether it takes no new work.
    pub fn is_draining(&self) -> bool {
        self.draining
    }

    /// Whether no task, reservation, outcome or timer is left.
    pub fn is_idle(&self) -> bool {
        self.load() == Load::default() && self.ledger.is_empty() && self.deadline().is_none()
    }

    fn receive(
        &mut self,
        now: Time,
        from: Peer,
        message: Message,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        match message {
            Message::Probe { .. } | Message::Knock { .. } if self.draining => {}
            Message::Probe { pool, claim, count, lead } => {
                let entry =
                    Reservations { scheduler: from, pool, count, task_slots: claim.slots, lead };
                self.lane(now, claim)?.reservations.push(entry)?;
            }
            Message::Knock { pool, claim, count, lead } => {
                let ahead = self.lanes.sum(|other| other >= claim.priority, Lane::queued);
                // A slot that a lower priority has is the next to be had.
                let below = self
                    .lanes
                    .sum(|other| other < claim.priority, |lane| lane.running - lane.preemptible);
                let room = (self.room(claim.priority, lead) + below).saturating_sub(ahead);
                if let Some(most @ 1..) = room.checked_div(claim.slots.into()) {
                    return self.receive(
                        now,
                        from,
                        Message::Probe { pool, claim, count: count.min(most as u32), lead },
                        out,
                    );
                }
            }
            Message::Withdraw { pool, count } => {
                self.lanes
                    .iter_mut()
                    .for_each(|lane| lane.reservations.withdraw(from, pool, count));
            }
            Message::Grant { attachment, class, weight, answers, tasks } => {
                self.schedulers.answer(now, from, answers, &mut self.lanes);
                self.accept(now, from, (attachment, weight), class, tasks)?;
            }
            Message::Refuse { count } => self.schedulers.answer(now, from, count, &mut self.lanes),
            Message::Farewell => self.schedulers.farewell(from),
            Message::Gauge { round } => out.send(from, Message::Load { round, load: self.load() }),
            Message::Fence { attachment, epoch } => self.fence(from, attachment, epoch, out),
            Message::Release { attachment, count } => {
                if let Some(account) = self.ledger.owned(attachment, from) {
                    self.ledger.release(account, count as usize);
                }
            }
            Message::Cancel { attachment, ids } => {
                if let Some(account) = self.ledger.owned(attachment, from) {
                    self.cancel(now, account, ids);
                }
            }
            Message::Orphan(attachment) => {
                if let Some(account) = self.ledger.owned(attachment, from) {
                    self.orphan(now, account);
                }
            }
            Message::Reclaim(attachment) => {
                if let Some(account) = self.ledger.find(attachment)
                    && self.ledger.scar(attachment).epoch.is_none()
                {
                    self.ledger.assign(account, from);
                }
            }
            Message::Close(attachment) => {
                if let Some(account) = self.ledger.owned(attachment, from) {
                    self.abandon(now, account);
                }
            }
            _ => return Err(Violation::UNEXPECTED),
        }
        Ok(())
    }

    fn lane(&mut self, now: Time, claim: Claim) -> Result<&mut Lane, Violation> {
        if !(1..=self.config.slots).contains(&claim.slots) {
            return Err(Violation("a task that does not fit the worker's slots"));
        }
        Ok(self.lanes.open(now, claim))
    }

    fn accept(
        &mut self,
        now: Time,
        from: Peer,
        (attachment, weight): (Attachment, u32),
        class: Class,
        tasks: Vec<Task>,
    ) -> Result<(), Violation> {
        // Past a fence, the client has been told that these never started, and placed them again.
        if tasks.is_empty() || self.ledger.scar(attachment).epoch.is_some() {
            return Ok(());
        }
        let claim = Claim {
            tenant: attachment.tenant,
            weight,
            priority: class.priority,
            slots: class.slots(),
        };
        let key = self.lane(now, claim)?.key;
        let account = self.ledger.open(attachment);
        if self.ledger.book(account).owner != Some(from) {
            self.ledger.assign(account, from);
        }
        self.ledger.book(account).active += tasks.len();
        let lane = &mut self.lanes[key];
        let line = if class.policy.binds_early() { &mut lane.pinned } else { &mut lane.fetched };
        line.push(Parcel { account, class, arrived: now, tasks: tasks.into() });
        Ok(())
    }

    /// Hands an attachment to its new scheduler, and names every task of it that started here.
    fn fence(&mut self, from: Peer, attachment: Attachment, epoch: u32, out: &mut Outbox) {
        let scar = self.ledger.scar_mut(attachment);
        if scar.epoch > Some(epoch) {
            return;
        }
        scar.epoch = Some(epoch);
        let certain = !scar.forgot;
        if let Some(account) = self.ledger.find(attachment) {
            self.drop_held(account);
            self.ledger.assign(account, from);
            let started: Vec<_> =
                self.slots.ids(account).chain(self.ledger.ended_ids(account)).collect();
            for ids in started.chunks(limits::BATCH) {
                out.send(from, Message::Started { attachment, epoch, ids: ids.to_vec() });
            }
        }
        out.send(from, Message::Fenced { attachment, epoch, certain });
    }

    fn cancel(&mut self, now: Time, account: Account, mut ids: Vec<TaskId>) {
        ids.sort_unstable();
        let doomed = |id| ids.binary_search(&id).is_ok();
        self.slots.cancel(now, account, doomed);
        for task in self.take_held(account, |task| doomed(task.id)) {
            self.ledger.book(account).record(Outcome::bare(task.id, Status::Cancelled));
        }
    }

    /// Lets the account's running tasks go on, but starts no more: someone else will place those.
    fn orphan(&mut self, now: Time, account: Account) {
        self.drop_held(account);
        self.ledger.orphan(account, now + self.config.grace);
    }

    fn abandon(&mut self, now: Time, account: Account) {
        self.drop_held(account);
        self.slots.cancel(now, account, |_| true);
        self.ledger.abandon(account);
    }

    fn drop_held(&mut self, account: Account) {
        self.ledger.book(account).active -= self.take_held(account, |_| true).len();
    }

    fn take_held(&mut self, account: Account, doomed: impl Fn(&Task) -> bool) -> Vec<Task> {
        let mut taken = Vec::new();
        for lane in self.lanes.iter_mut() {
            lane.pinned.remove(account, &doomed, &mut taken);
            lane.fetched.remove(account, &doomed, &mut taken);
        }
        taken
    }

    fn report(&mut self, now: Time, ended: u32, out: &mut Outbox) {
        let (earlier, until) = self.lingering.take().unwrap_or((0, now + self.config.linger));
        let outcomes = earlier + u64::from(ended);
        if now < until
            && (1..self.lanes.sum(|_| true, |lane| lane.pinned.slots())).contains(&outcomes)
        {
            self.lingering = Some((outcomes, until));
        } else if self.ledger.has_changed() {
            self.ledger.flush(self.window(), out);
        }
    }

    /// Tells a random scheduler of slots that have fallen idle.
    fn offer(&mut self, out: &mut Outbox) {
        let queued = self.lanes.iter().any(|lane| lane.queued() > 0);
        let idle = if queued { 0 } else { self.room(Priority::MIN, Lead::None) as u32 };
        self.offered = self.offered.min(idle);
        if idle > self.offered
            && self.offered < MOST_OFFERED
            && !self.draining
            && self.pace.window(self.schedulers.len()) == 0
            && let Some(scheduler) = self.schedulers.choose(&mut self.rng)
        {
            out.send(scheduler, Message::Offer { slots: idle - self.offered });
            self.offered = idle;
        }
    }
}

impl<E: Executor> Machine for Worker<E> {
    fn handle(&mut self, now: Time, input: Input, out: &mut Outbox) -> Result<(), Violation> {
        match input {
            Input::Message(from, message) => return self.receive(now, from, message, out),
            Input::Up(peer, info) => {
                self.schedulers.add(peer, info.round_trip);
                if self.draining {
                    out.send(peer, Message::Leaving);
                }
            }
            Input::Down(peer) => {
                self.schedulers.remove(peer, &mut self.lanes);
                self.lanes.iter_mut().for_each(|lane| lane.reservations.remove_scheduler(peer));
                for account in self.ledger.owned_by(peer) {
                    self.orphan(now, account);
                }
            }
            Input::RoundTrip(peer, round_trip) => self.schedulers.set_round_trip(peer, round_trip),
            Input::Drain => {
                self.draining = true;
                self.lanes.iter_mut().for_each(|lane| lane.reservations = Queue::default());
                self.schedulers.all().iter().for_each(|&peer| out.send(peer, Message::Leaving));
            }
            Input::Packets(_) | Input::Thawed => {}
        }
        self.pace.set_round_trip(self.schedulers.mean_round_trip());
        Ok(())
    }

    fn advance(&mut self, now: Time, out: &mut Outbox) {
        while let Some((at, account)) = self.ledger.next_expiry()
            && at <= now
        {
            let attachment = self.ledger.book(account).attachment;
            self.ledger.scar_mut(attachment).forgot = true;
            self.abandon(now, account);
        }
        self.schedulers.expire(now, &mut self.lanes);

        self.pace.elapse(now, self.slots.used() as u32);
        self.lanes.elapse(now, self.config.slots);
        if self.lanes.are_shared() {
            self.slots.least_cost = self.pace.least_cost();
        }
        let ended =
            self.slots.collect(now, &mut self.ledger, &mut self.lanes) + self.start_fetched(now);
        self.pace.count_ended(ended);
        self.hand_back(now, out);
        let more = self.start_fetched(now) + self.serve(now, out);
        self.pace.count_ended(more);

        self.report(now, ended + more, out);
        self.offer(out);
        if self.draining && self.ledger.is_empty() {
            self.schedulers.announce_cleared(!self.ledger.has_forgotten(), out);
        }
    }

    fn deadline(&self) -> Option<Time> {
        let expiry = self.ledger.next_expiry().map(|(at, _)| at);
        let expiry = earliest(expiry, self.lingering.map(|(_, until)| until));
        let waits =
            earliest(self.hand_back_deadline().map(|(at, _)| at), self.schedulers.deadline());
        earliest(earliest(self.slots.deadline(), expiry), waits)
    }

    fn depends_on(&self, peer: Peer) -> bool {
        self.schedulers.is_awaited(peer)
    }

    fn is_drained(&self) -> bool {
        self.draining && self.ledger.is_empty() && self.schedulers.all_said_farewell()
    }
}
