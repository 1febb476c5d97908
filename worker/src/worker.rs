//! The worker: it turns reservations into asks, grants into running tasks, and those into outcomes.

use spadger_protocol::{
    Attachment, Class, Input, Lead, Load, Machine, Message, Outbox, Outcome, Peer, Rng, Span,
    Status, Task, TaskId, Time, Violation, earliest, limits,
};

use crate::Executor;
use crate::held::{Held, Parcel};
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
    /// How many tasks run at once.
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

/// The worker's state machine.
#[derive(Debug)]
pub struct Worker<E> {
    config: Config,
    slots: Slots<E>,
    held: Held,
    queue: Queue,
    schedulers: Schedulers,
    ledger: Ledger,
    pace: Pace,
    rng: Rng,
    /// Idle slots that some scheduler has been told of.
    offered: u32,
    /// How many outcomes are lingering, and until when.
    lingering: Option<(usize, Time)>,
    draining: bool,
}

impl<E: Executor> Worker<E> {
    /// A worker that has met no scheduler yet.
    pub fn new(config: Config, executor: E, rng: Rng) -> Self {
        Self {
            config,
            slots: Slots::new(config.slots, executor),
            held: Held::default(),
            queue: Queue::default(),
            schedulers: Schedulers::default(),
            ledger: Ledger::default(),
            pace: Pace::new(config.slots),
            rng,
            offered: config.slots,
            lingering: None,
            draining: false,
        }
    }

    /// How busy the worker is.
    pub fn load(&self) -> Load {
        let queued =
            self.queue.len().saturating_add(self.held.len() as u32 + self.schedulers.asked());
        Load { running: self.slots.running(), queued }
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
            Message::Probe { pool, count, lead } => {
                self.queue.push(Reservations { scheduler: from, pool, count, lead })?;
            }
            Message::Knock { pool, count, lead } => {
                let count = count.min(self.room(lead).saturating_sub(self.queue.len()));
                if count > 0 {
                    self.queue.push(Reservations { scheduler: from, pool, count, lead })?;
                }
            }
            Message::Withdraw { pool, count } => self.queue.withdraw(from, pool, count),
            Message::Grant { attachment, class, answers, tasks } => {
                self.schedulers.answer(now, from, answers);
                self.accept(now, from, attachment, class, tasks);
            }
            Message::Refuse { count } => self.schedulers.answer(now, from, count),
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
            Message::Close(attachment) => {
                if let Some(account) = self.ledger.owned(attachment, from) {
                    self.abandon(now, account);
                }
            }
            _ => return Err(Violation::UNEXPECTED),
        }
        Ok(())
    }

    fn accept(
        &mut self,
        now: Time,
        from: Peer,
        attachment: Attachment,
        class: Class,
        tasks: Vec<Task>,
    ) {
        // Past a fence, the client has been told that these never started, and placed them again.
        if tasks.is_empty() || self.ledger.scar(attachment).epoch.is_some() {
            return;
        }
        let account = self.ledger.open(attachment);
        if self.ledger.book(account).owner != Some(from) {
            self.ledger.assign(account, from);
        }
        self.ledger.book(account).active += tasks.len();
        self.held.push(Parcel { account, class, arrived: now, tasks: tasks.into() });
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
        for task in self.held.remove(account, |task| doomed(task.id)) {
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
        self.ledger.book(account).active -= self.held.remove(account, |_| true).len();
    }

    /// Collects the tasks that have ended, and fills their slots. Returns how many ended.
    fn turn_over(&mut self, now: Time) -> u32 {
        let mut ended = self.slots.collect(now, &mut self.ledger);
        while self.slots.free() > 0
            && !self.draining
            && let Some(mut parcel) = self.held.pop()
        {
            let book = self.ledger.book(parcel.account);
            while self.slots.free() > 0
                && let Some(task) = parcel.tasks.pop_front()
            {
                let over = self.slots.start(now, (parcel.account, book), task, &parcel.class);
                ended += u32::from(over);
            }
            self.held.put_back(parcel);
        }
        ended
    }

    fn report(&mut self, now: Time, ended: u32, out: &mut Outbox) {
        let (earlier, until) = self.lingering.take().unwrap_or((0, now + self.config.linger));
        let outcomes = earlier + ended as usize;
        if now < until && (1..self.held.len()).contains(&outcomes) {
            self.lingering = Some((outcomes, until));
        } else {
            self.ledger.flush(|| self.pace.window(self.schedulers.len()), out);
        }
    }

    /// Returns the tasks that have waited too long, or all of them when draining.
    fn hand_back(&mut self, now: Time, out: &mut Outbox) {
        while let Some(Parcel { account, class, tasks, .. }) = if self.draining {
            self.held.pop()
        } else {
            self.hand_back_deadline()
                .filter(|&at| at <= now)
                .and_then(|_| self.held.pop_returnable())
        } {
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

    fn hand_back_deadline(&self) -> Option<Time> {
        self.held.oldest_returnable().map(|arrived| arrived + self.pace.patience())
    }

    /// Slots that are in use or spoken for.
    fn committed(&self) -> u32 {
        self.slots.running() + self.held.len() as u32 + self.schedulers.asked()
    }

    /// How many more tasks the worker would ask for.
    fn room(&self, lead: Lead) -> u32 {
        (self.config.slots + self.pace.depth(lead)).saturating_sub(self.committed())
    }

    fn ask(&mut self, now: Time, out: &mut Outbox) {
        while let Some(lead) = self.queue.front_lead()
            && let Some(Reservations { scheduler, pool, count, .. }) =
                self.queue.pop(self.room(lead))
        {
            self.schedulers.ask(now, scheduler, count);
            out.send(scheduler, Message::Ask { pool, count });
        }
    }

    /// Tells a random scheduler of slots that have fallen idle.
    fn offer(&mut self, out: &mut Outbox) {
        let idle = if self.queue.len() > 0 { 0 } else { self.room(Lead::None) };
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
                self.schedulers.remove(peer);
                self.queue.remove_scheduler(peer);
                for account in self.ledger.owned_by(peer) {
                    self.orphan(now, account);
                }
            }
            Input::RoundTrip(peer, round_trip) => self.schedulers.set_round_trip(peer, round_trip),
            Input::Drain => {
                self.draining = true;
                self.queue = Queue::default();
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
        self.schedulers.expire(now);

        self.pace.elapse(now, self.slots.running());
        let ended = self.turn_over(now);
        self.pace.count_ended(ended);
        self.hand_back(now, out);

        self.report(now, ended, out);
        self.ask(now, out);
        self.offer(out);
        if self.draining && self.ledger.is_empty() {
            self.schedulers.announce_cleared(!self.ledger.has_forgotten(), out);
        }
    }

    fn deadline(&self) -> Option<Time> {
        let expiry = self.ledger.next_expiry().map(|(at, _)| at);
        let expiry = earliest(expiry, self.lingering.map(|(_, until)| until));
        let waits = earliest(self.hand_back_deadline(), self.schedulers.deadline());
        earliest(earliest(self.slots.deadline(), expiry), waits)
    }

    fn depends_on(&self, peer: Peer) -> bool {
        self.schedulers.is_awaited(peer)
    }

    fn is_drained(&self) -> bool {
        self.draining && self.ledger.is_empty() && self.schedulers.all_said_farewell()
    }
}
