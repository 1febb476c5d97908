//! A small fleet with a keeper and two users. Each of the keeper's turns takes as long as a sync, and what
//! it decides is acted on only after that.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rand::RngExt;
use spadger_core::{KeyId, Rng, Span, TenantId, Time, earliest, seeded};
use spadger_keeper::calls::{self, Reply};
use spadger_keeper::{
    Account, AccountId, Bounds, Caller, Desk, Effect, Event, Keeper, Moment, Store, Usage,
};
use spadger_link::Timeouts;
use spadger_machine::{Input, Machine, Outbox, Peer, Violation};
use spadger_scheduler::{Scheduler, SchedulerConfig};
use spadger_sim::{Cluster, Latency};
use spadger_wire::{FromWorker, Hello, KeeperId, Message, Profile, Role, Tenant, ToWorker};
use spadger_worker::{Worker, WorkerConfig};

use crate::audit::Shared;
use crate::user::User;
use crate::witness::Witness;

const KEEPER: KeeperId = KeeperId(1);
const USERS: u32 = 2;
/// The hosts for accounts. One that is closing may overlap with its successor.
const ACCOUNTS: u32 = 8;
const BOUNDS: Bounds = Bounds { store: u64::MAX, tenant: u64::MAX };

#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub(crate) schedulers: u32,
    pub(crate) workers: u32,
    pub(crate) slots: u32,
    pub(crate) round_trip: Span,
    pub(crate) sync: Span,
    /// A deliberate flaw: workers answer a fence without naming the tasks that started.
    pub(crate) has_forgetful_fence: bool,
    pub(crate) seed: u64,
}

enum Host {
    Scheduler(Box<Scheduler>),
    Worker(Box<Worker<Witness>>, bool),
    Desk(Desk),
    Account(Box<Account>),
    Caller(Caller),
}

/// Hosts are numbered schedulers first, then workers, users, the desk and accounts.
pub(crate) struct Fleet {
    layout: Layout,
    cluster: Cluster<Host>,
    pub(crate) audit: Shared,
    /// Each with whether it waits for an answer.
    users: Vec<(User, bool)>,
    /// The keeper, or the store that it has left.
    keeper: Option<Keeper>,
    store: Option<Store>,
    events: Vec<Event>,
    /// What the turn that is being synced has decided, and when that is over.
    syncing: Option<(Time, Vec<Effect>)>,
    accounts: BTreeMap<AccountId, u32>,
    pub(crate) has_no_room: bool,
    rng: Rng,
}

impl Fleet {
    /// A fleet that has just started, whose users submit jobs over about this `length` of time.
    pub(crate) fn new(layout: Layout, length: Span) -> Self {
        let Layout { schedulers, workers, round_trip, seed, .. } = layout;
        let latency = Latency { round_trip, jitter: round_trip / 4 };
        let mut cluster = Cluster::new(schedulers + workers + USERS + 1 + ACCOUNTS, latency, seed);
        cluster.check_invariants();
        (0..schedulers).for_each(|host| cluster.readdress(host));
        let audit = Shared::default();
        let user = |_| (User::new(audit.clone(), cluster.fork_rng(), length), false);
        let mut fleet = Self {
            users: (0..USERS).map(user).collect(),
            layout,
            cluster,
            audit,
            keeper: None,
            store: Some(Store::in_memory(KEEPER).unwrap()),
            events: Vec::new(),
            syncing: None,
            accounts: BTreeMap::new(),
            has_no_room: false,
            rng: seeded(seed, 1),
        };
        (0..fleet.workers().end).for_each(|host| fleet.start_node(host));
        for host in fleet.workers().end..fleet.desk() {
            let (id, key) = (TenantId(host.into()), Some(KeyId(host.into())));
            fleet.cluster.give_key(host, Tenant { id, key, ..Tenant::fleet() });
            fleet.start(host, Role::client("user"), Host::Caller(Caller::default()));
        }
        fleet.start_keeper();
        fleet
    }

    pub(crate) fn schedulers(&self) -> Range<u32> {
        0..self.layout.schedulers
    }

    pub(crate) fn workers(&self) -> Range<u32> {
        self.layout.schedulers..self.layout.schedulers + self.layout.workers
    }

    /// Starts a scheduler or a worker, unless it is running.
    pub(crate) fn start_node(&mut self, host: u32) {
        let (Layout { slots, has_forgetful_fence, .. }, rng) =
            (self.layout, self.cluster.fork_rng());
        if self.cluster.peek(host).is_some() {
            return;
        }
        if self.schedulers().contains(&host) {
            let Timeouts { worker: worker_timeout, lost_after, .. } = Timeouts::DEFAULT;
            let config = SchedulerConfig { worker_timeout, lost_after };
            let scheduler = Scheduler::new(self.cluster.now(), config, rng);
            self.start(
                host,
                Role::scheduler(self.cluster.address(host)),
                Host::Scheduler(scheduler.into()),
            );
        } else {
            let keep_for = Span::secs(120);
            let config = WorkerConfig { most_output: 512, keep_for, ..WorkerConfig::new(slots) };
            let worker = Worker::new(config, Witness::new(self.audit.clone()), rng);
            let profile = Profile {
                commands: true,
                keeps_for: keep_for,
                ..Profile::plain(host.to_string(), slots)
            };
            self.start(
                host,
                Role::Worker(Arc::new(profile)),
                Host::Worker(worker.into(), has_forgetful_fence),
            );
        }
    }

    pub(crate) fn crash_node(&mut self, host: u32) {
        self.cluster.crash(host);
    }

    pub(crate) fn start_keeper(&mut self) {
        if let Some(store) = self.store.take() {
            self.keeper =
                Some(Keeper::new(store, BOUNDS, self.cluster.fork_rng(), self.moment()).unwrap());
            self.start(
                self.desk(),
                Role::client("keeper"),
                Host::Desk(Desk::new(KEEPER, "keeper".into())),
            );
        }
    }

    /// Loses what has not been synced, and what has been and was not yet acted on.
    pub(crate) fn crash_keeper(&mut self) {
        let Some(keeper) = self.keeper.take() else { return };
        keeper.store().set_full(false).unwrap();
        let events = std::mem::take(&mut self.events);
        self.store = Some(keeper.crash_in_turn(self.moment(), events).unwrap());
        self.syncing = None;
        self.accounts.clear();
        (self.desk()..=self.desk() + ACCOUNTS).for_each(|host| self.crash_node(host));
    }

    pub(crate) fn set_failing_writes(&mut self, are_failing: bool) {
        if let Some(keeper) = &self.keeper {
            keeper.store().set_full(are_failing).unwrap();
        }
    }

    pub(crate) fn run_to(&mut self, until: Time) {
        while self.cluster.now() < until {
            let keeper = self.keeper.as_ref().and_then(Keeper::deadline);
            let keeper = self.syncing.as_ref().map(|&(at, _)| at).or(keeper);
            let calling = self.users.iter().filter(|(user, waits)| !waits && user.has_more());
            let next = earliest(keeper, calling.map(|(user, _)| user.due).min());
            self.cluster.step(next.map_or(until, |next| next.min(until)));
            self.tend_keeper();
            (0..USERS).for_each(|user| self.tend_user(user));
        }
    }

    /// Demands that the users get to their ends, and that nothing is left anywhere.
    pub(crate) fn finish(&mut self) -> Result<(), String> {
        let give_up_at = self.cluster.now() + Span::secs(900);
        while let Some(left) = self.what_is_left() {
            if self.cluster.now() > give_up_at {
                return Err(left);
            }
            self.run_to(self.cluster.now() + Span::secs(1));
        }
        self.cluster.violations().first().cloned().map_or(Ok(()), Err)
    }

    fn what_is_left(&mut self) -> Option<String> {
        if let Some(request) = self.users.iter().find_map(|(user, _)| user.next_request()) {
            return Some(format!("a user still waits for {request:?}"));
        }
        let keeper = self.keeper.as_ref().unwrap();
        if !keeper.is_idle() || keeper.usage() != Usage::default() {
            return Some(format!("the keeper is not idle, and has {:?}", keeper.usage()));
        }
        let is_busy = |&host: &u32| match self.cluster.peek(host).unwrap().machine() {
            Host::Scheduler(scheduler) => !scheduler.is_idle(),
            Host::Worker(worker, _) => !worker.is_idle(),
            _ => unreachable!(),
        };
        let busy = (0..self.layout.schedulers + self.layout.workers).find(is_busy);
        busy.map(|host| format!("host {host} has something left"))
    }

    fn desk(&self) -> u32 {
        self.workers().end + USERS
    }

    fn seeds(&self) -> Vec<String> {
        self.schedulers().map(|host| self.cluster.address(host)).collect()
    }

    fn start(&mut self, host: u32, role: Role, machine: Host) {
        self.cluster.start(host, role, self.seeds(), machine);
    }

    fn moment(&self) -> Moment {
        let now = self.cluster.now();
        Moment {
            now,
            wall: (now - Time::ZERO).into(),
            disk_room: if self.has_no_room { 0 } else { u64::MAX },
        }
    }

    fn tend_keeper(&mut self) {
        let (moment, desk) = (self.moment(), self.desk());
        if let Some(Host::Desk(desk)) = self.cluster.peek(desk).map(|node| node.machine()) {
            self.events
                .extend(desk.take_calls().into_iter().map(|(id, call)| Event::Call(id, call)));
        }
        for (&id, &host) in &self.accounts {
            let Host::Account(account) = self.cluster.peek(host).unwrap().machine() else {
                panic!()
            };
            self.events.extend(account.take_batch().map(|batch| Event::Batch(id, batch)));
        }
        if let Some((_, effects)) = self.syncing.take_if(|(at, _)| *at <= moment.now) {
            effects.into_iter().for_each(|effect| self.carry_out(effect));
        }
        if let Some(keeper) = self.keeper.as_mut().filter(|_| self.syncing.is_none())
            && (!self.events.is_empty() || keeper.deadline().is_some_and(|at| at <= moment.now))
        {
            let effects = keeper.turn(moment, std::mem::take(&mut self.events)).unwrap();
            self.syncing = Some((moment.now + self.layout.sync.scale(self.rng.random()), effects));
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        let (now, desk) = (self.cluster.now(), self.desk());
        match effect {
            Effect::Answer(id, reply) => {
                let Host::Desk(desk) = self.cluster.node(desk).unwrap().machine() else { panic!() };
                desk.answer(id, reply);
            }
            Effect::Open(id, opening) => {
                let host = (desk + 1..).find(|&host| self.cluster.peek(host).is_none()).unwrap();
                self.cluster.give_key(host, opening.tenant.clone());
                let hello = Hello { id: opening.node, role: Role::client("account") };
                let account = Account::new(now, *opening, self.cluster.fork_rng());
                self.cluster.start_as(host, hello, self.seeds(), Host::Account(account.into()));
                self.accounts.insert(id, host);
            }
            Effect::Order(id, order) => {
                let node = self.cluster.node(self.accounts[&id]).unwrap();
                let Host::Account(account) = node.machine() else { panic!() };
                account.obey(order);
            }
            Effect::Close(id) => {
                self.cluster.node(self.accounts.remove(&id).unwrap()).unwrap().drain(now)
            }
            Effect::Abandon(id) => {
                self.accounts.remove(&id).into_iter().for_each(|it| self.cluster.stop(it))
            }
        }
    }

    fn tend_user(&mut self, index: u32) {
        let (now, host) = (self.cluster.now(), self.workers().end + index);
        let (user, waits) = &mut self.users[index as usize];
        let Host::Caller(caller) = self.cluster.peek(host).unwrap().machine() else { panic!() };
        if let Some(answer) = caller.take_answer() {
            *waits = false;
            match answer.map(|reply| calls::decode(&reply).unwrap()) {
                None | Some(Reply::Again) => user.due = now + Span::millis(20),
                Some(reply) => user.hear(now, reply),
            }
        }
        if !*waits
            && user.due <= now
            && let Some(request) = user.next_request()
        {
            *waits = true;
            let Host::Caller(caller) = self.cluster.node(host).unwrap().machine() else { panic!() };
            caller.refresh();
            caller.call(KEEPER, calls::encode(request));
        }
    }
}

macro_rules! each {
    ($host:expr, $machine:ident => $body:expr) => {
        match $host {
            Host::Scheduler($machine) => $body,
            Host::Worker($machine, _) => $body,
            Host::Desk($machine) => $body,
            Host::Account($machine) => $body,
            Host::Caller($machine) => $body,
        }
    };
}

impl Machine for Host {
    type Incoming = Message;

    fn handle(
        &mut self,
        now: Time,
        input: Input<Message>,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        if let Input::Message(from, Message::ToWorker(ToWorker::Fence { attachment, epoch })) =
            input
            && let Self::Worker(_, true) = self
        {
            out.send(from, FromWorker::Fenced { attachment, epoch, certain: true });
            return Ok(());
        }
        each!(self, machine => machine.handle(now, input.narrow()?, out))
    }

    fn advance(&mut self, now: Time, out: &mut Outbox) {
        each!(self, machine => machine.advance(now, out));
    }

    fn deadline(&self) -> Option<Time> {
        each!(self, machine => machine.deadline())
    }

    fn depends_on(&self, peer: Peer) -> bool {
        each!(self, machine => machine.depends_on(peer))
    }

    fn is_drained(&self) -> bool {
        each!(self, machine => machine.is_drained())
    }

    fn check_invariants(&self) {
        each!(self, machine => machine.check_invariants());
    }
}
