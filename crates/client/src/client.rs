//! The client: it spreads a source's jobs over the schedulers, and brings back one outcome a task.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rand::RngExt;
use spadger_protocol::{
    Attachment, Input, Machine, Message, NodeId, Outbox, Peer, PeerMap, Profile, Rng, Source, Span,
    Spec, Status, Task, TenantId, Time, Traffic, Violation, earliest, seeded,
};

use crate::backlog::Backlog;
use crate::failover::{Failover, send_cancels};
use crate::route::Route;
use crate::table::{Pending, Table};

/// Tasks sent to one scheduler before the next gets its turn. More saves packets under a heavy
/// load; fewer spreads a burst more evenly.
const TASKS_PER_ROUTE: usize = 1024;
/// Tasks sent in one turn, which bounds how long outcomes and heartbeats wait.
const TASKS_PER_TURN: usize = 4096;

/// How long a client that has lost every scheduler waits for one. By then, workers with the default
/// grace period have cancelled its tasks.
const OUTAGE: Span = Span::secs(60);

/// A client's settings.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The tenant that its key names.
    pub tenant: TenantId,
    /// Whether every worker lives in the client's own process.
    pub local: bool,
}

/// The client's state machine.
#[derive(Debug)]
pub struct Client<S> {
    tenant: TenantId,
    backlog: Backlog<S>,
    routes: PeerMap<Route>,
    /// The routes in the order of their turns.
    rota: VecDeque<Peer>,
    failovers: Vec<Failover>,
    ack_at: Option<Time>,
    /// When it stops waiting for a scheduler, while it has none.
    give_up_at: Option<Time>,
    scratch: Vec<Task>,
    failover_count: u64,
    /// False only while every route is usable.
    has_unusable: bool,
    wants_traffic: bool,
    closed: bool,
    rng: Rng,
}

/// The fleet as one client sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct View {
    /// Schedulers that the client is connected to, and has the roster of.
    pub schedulers: usize,
    /// Workers that any of them has.
    pub workers: usize,
    /// Those workers' slots.
    pub slots: u64,
    /// Whether every scheduler has every one of the workers.
    pub uniform: bool,
}

impl<S: Source> Client<S> {
    /// A client that has met no scheduler yet.
    pub fn new(config: Config, source: S, mut rng: Rng) -> Self {
        Self {
            tenant: config.tenant,
            backlog: Backlog::new(source, config.local, seeded(rng.random(), 0)),
            routes: PeerMap::default(),
            rota: Default::default(),
            failovers: Vec::new(),
            ack_at: None,
            give_up_at: None,
            scratch: Vec::new(),
            failover_count: 0,
            has_unusable: false,
            wants_traffic: false,
            closed: false,
            rng,
        }
    }

    /// The source of the client's jobs.
    pub fn source(&mut self) -> &mut S {
        &mut self.backlog.source
    }

    /// What the client knows of the fleet.
    pub fn view(&self) -> View {
        let workers = self.workers();
        View {
            schedulers: self.routes.values().filter(|route| route.has_roster()).count(),
            workers: workers.len(),
            slots: workers.iter().map(|worker| u64::from(worker.slots)).sum(),
            uniform: self.routes.values().all(|route| route.roster.len() == workers.len()),
        }
    }

    /// The workers that any of its schedulers has, by name.
    pub fn workers(&self) -> Vec<Arc<Profile>> {
        let by_id: BTreeMap<_, _> = self.routes.values().flat_map(|route| &route.roster).collect();
        let mut workers: Vec<_> = by_id.into_values().cloned().collect();
        workers.sort_by(|a, b| (a.name.len(), &a.name).cmp(&(b.name.len(), &b.name)));
        workers
    }

    /// How often it has moved outstanding tasks away from a scheduler.
    pub fn failovers(&self) -> u64 {
        self.failover_count
    }

    /// Asks every scheduler for its traffic, which [`Client::traffic`] then returns.
    pub fn count_traffic(&mut self) {
        self.wants_traffic = true;
        self.routes.iter_mut().for_each(|(_, route)| route.traffic = None);
    }

    /// Each scheduler's traffic, once all have answered.
    pub fn traffic(&self) -> Option<BTreeMap<NodeId, Traffic>> {
        self.routes.values().map(|route| Some((route.scheduler, route.traffic?))).collect()
    }

    /// Whether every task that it took from its source has had its outcome.
    pub fn is_idle(&self) -> bool {
        let outstanding = self.routes.values().any(|route| route.table.len() > 0);
        !outstanding && self.failovers.is_empty() && self.backlog.is_empty()
    }

    fn receive(
        &mut self,
        now: Time,
        from: Peer,
        message: Message,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        let Some(route) = self.routes.get_mut(from) else { return Ok(()) };
        self.has_unusable |= matches!(message, Message::Roster { .. } | Message::Leaving);
        match message {
            Message::Outcomes { attachment, worker, outcomes } => {
                route
                    .count_outcomes(now, outcomes.iter().map(|outcome| outcome.output.len()).sum());
                self.ack_at = earliest(self.ack_at, route.ack_at);
                let worker = worker.and_then(|id| route.roster.get(&id));
                let table = match adopted_by(&mut self.failovers, from, attachment) {
                    Some(failover) => &mut failover.table,
                    None if attachment == route.attachment => &mut route.table,
                    None => return Ok(()),
                };
                for outcome in outcomes {
                    if outcome.status == Status::Running {
                        if let Some(task) = table.get_mut(outcome.id) {
                            self.backlog.source.output(task.spec.tag, outcome.output);
                        }
                    } else if let Some(task) = table.remove(outcome.id) {
                        self.backlog.conclude(now, task, outcome, worker);
                    }
                }
            }
            Message::Roster { version, joined, left } => {
                route.revise_roster(version, joined, &left, out)
            }
            Message::Room { tasks, bytes } => {
                (route.room_tasks, route.room_bytes) = (tasks as usize, bytes)
            }
            Message::Started { attachment, ids, .. } => {
                if let Some(failover) = adopted_by(&mut self.failovers, from, attachment) {
                    failover.started(from, ids, out);
                }
            }
            Message::Adopted { attachment, certain } => {
                if let Some(failover) = adopted_by(&mut self.failovers, from, attachment) {
                    failover.adopted(now, certain, &mut self.backlog);
                }
            }
            Message::Traffic(traffic) => route.traffic = Some(traffic),
            Message::Leaving => route.leaving = true,
            _ => return Err(Violation::UNEXPECTED),
        }
        Ok(())
    }

    /// Stops using a scheduler. What was outstanding there needs adopting.
    fn detach(&mut self, now: Time, peer: Peer) {
        let Some(route) = self.routes.remove(peer) else { return };
        self.rota.retain(|&other| other != peer);
        self.give_up_at = self.routes.is_empty().then_some(now + OUTAGE);
        for failover in &mut self.failovers {
            failover.adopter.take_if(|adopter| *adopter == peer);
        }
        self.failover_count += u64::from(route.table.len() > 0);
        // Even with nothing outstanding, workers may be keeping outcomes that only a close frees.
        if route.table.len() > 0 || (route.has_had_outcomes() && !route.leaving) {
            self.failovers.push(Failover::new(route));
        }
    }

    /// Leaves a scheduler that is draining or has no workers, if that holds anything up.
    fn leave_unusable(&mut self, now: Time, out: &mut Outbox) {
        self.has_unusable = self.has_unusable && !self.routes.values().all(Route::is_usable);
        while self.has_unusable
            && let Some(peer) = self.rota.iter().copied().find(|&peer| self.should_leave(peer))
        {
            out.hang_up(peer);
            self.detach(now, peer);
        }
    }

    fn should_leave(&self, peer: Peer) -> bool {
        match &self.routes[peer] {
            route if route.is_usable() => false,
            // A successor that lacked one of the workers would have to report tasks lost.
            route if self.depends_on(peer) => self.routes.values().any(|other| {
                other.is_usable() && other.reaches(route.roster.keys()) == route.roster.len()
            }),
            route => route.leaving && route.ack_at.is_none(),
        }
    }

    fn tend_failovers(&mut self, out: &mut Outbox) {
        for failover in self
            .failovers
            .extract_if(.., |failover| failover.table.len() == 0 && failover.adopter.is_some())
        {
            if let Some(adopter) = failover.adopter {
                out.send(adopter, Message::Close(failover.attachment));
            }
        }
        for failover in self.failovers.iter_mut().filter(|failover| failover.adopter.is_none()) {
            let usable = self
                .rota
                .iter()
                .filter(|&&peer| !self.routes[peer].leaving && self.routes[peer].has_roster());
            if let Some(&adopter) =
                usable.max_by_key(|&&peer| self.routes[peer].reaches(&failover.roster))
            {
                failover.entrust(adopter, out);
            }
        }
    }

    fn cancel(&mut self, now: Time, out: &mut Outbox) {
        let mut tags: Vec<_> = std::iter::from_fn(|| self.backlog.source.next_cancel()).collect();
        if tags.is_empty() {
            return;
        }
        tags.sort_unstable_by_key(|range| range.start);
        (1..tags.len()).for_each(|i| tags[i].end = tags[i].end.max(tags[i - 1].end));
        let doomed = |spec: &Spec| {
            let begun = tags.partition_point(|range| range.start <= spec.tag);
            tags[..begun].last().is_some_and(|range| spec.tag < range.end)
        };
        let doom = |task: &mut Pending| {
            doomed(&task.spec) && !std::mem::replace(&mut task.cancelled, true)
        };
        let mut cancel_in = |table: &mut Table, scheduler: Option<Peer>, attachment| {
            let ids = table.select(doom);
            if let Some(scheduler) = scheduler {
                send_cancels(scheduler, attachment, &ids, out);
            }
        };
        self.routes
            .iter_mut()
            .for_each(|(peer, route)| cancel_in(&mut route.table, Some(peer), route.attachment));
        self.failovers.iter_mut().for_each(|failover| {
            cancel_in(&mut failover.table, failover.adopter, failover.attachment)
        });
        self.backlog.cancel(now, doomed);
    }

    fn submit(&mut self, now: Time, out: &mut Outbox) {
        let mut sent = 0;
        while sent < TASKS_PER_TURN
            && let Some(next) = self.rota.iter().position(|&peer| self.routes[peer].has_room())
        {
            let route = &mut self.routes[self.rota[next]];
            match route.submit(now, TASKS_PER_ROUTE, &mut self.backlog, &mut self.scratch, out) {
                0 => break,
                tasks => sent += tasks,
            }
            self.rota.rotate_left(next + 1);
        }
    }

    /// Keeps tasks from waiting for ever, and unannounced, on a fleet that is empty or gone.
    fn cope_without_workers(&mut self, now: Time) {
        if self.give_up_at.take_if(|at| *at <= now).is_some() {
            self.failovers.drain(..).for_each(|failover| failover.abandon(now, &mut self.backlog));
        }
        // A draining scheduler's workers are still there for its successor.
        let hopeful = |route: &Route| !route.roster.is_empty() || !route.has_roster();
        if self.give_up_at.is_none() && !self.routes.values().any(hopeful) {
            self.backlog.strand_all(now);
        }
    }

    fn acknowledge(&mut self, now: Time, out: &mut Outbox) {
        if self.ack_at.take_if(|at| *at <= now).is_some() {
            for (_, route) in self.routes.iter_mut() {
                if route.ack_at.is_some_and(|at| at <= now) {
                    route.acknowledge(out);
                }
                self.ack_at = earliest(self.ack_at, route.ack_at);
            }
        }
    }

    /// Gives up every task. Each scheduler stops what it has of them, and then hangs up.
    fn close(&mut self, out: &mut Outbox) {
        self.closed = true;
        for failover in self.failovers.drain(..) {
            if let Some(adopter) = failover.adopter {
                out.send(adopter, Message::Close(failover.attachment));
            }
        }
        for (peer, route) in self.routes.iter_mut() {
            route.acknowledge(out);
            out.send(peer, Message::Close(route.attachment));
        }
    }
}

fn adopted_by(
    failovers: &mut [Failover],
    adopter: Peer,
    attachment: Attachment,
) -> Option<&mut Failover> {
    failovers
        .iter_mut()
        .find(|failover| failover.attachment == attachment && failover.adopter == Some(adopter))
}

impl<S: Source> Machine for Client<S> {
    fn handle(&mut self, now: Time, input: Input, out: &mut Outbox) -> Result<(), Violation> {
        match input {
            Input::Down(peer) if self.closed => drop(self.routes.remove(peer)),
            _ if self.closed => {}
            Input::Message(from, message) => return self.receive(now, from, message, out),
            Input::Up(peer, info) => {
                let attachment = Attachment { tenant: self.tenant, id: self.rng.random() };
                self.routes.insert(peer, Route::new(peer, info.hello.id, attachment));
                self.give_up_at = None;
                self.rota.insert(self.rng.random_range(0..=self.rota.len()), peer);
                out.send(peer, Message::Attach(attachment));
            }
            Input::Down(peer) => self.detach(now, peer),
            Input::Drain => self.close(out),
            Input::RoundTrip(..) | Input::Packets(_) | Input::Thawed => {}
        }
        Ok(())
    }

    fn advance(&mut self, now: Time, out: &mut Outbox) {
        if self.closed {
            return;
        }
        self.backlog.advance(now);
        self.cancel(now, out);
        self.acknowledge(now, out);
        self.tend_failovers(out);
        self.leave_unusable(now, out);
        self.tend_failovers(out);
        self.submit(now, out);
        self.cope_without_workers(now);
        if std::mem::take(&mut self.wants_traffic) {
            self.rota.iter().for_each(|&peer| out.send(peer, Message::CountTraffic));
        }
    }

    fn deadline(&self) -> Option<Time> {
        let has_room = self.routes.values().any(Route::has_room);
        earliest(self.backlog.deadline(has_room), earliest(self.ack_at, self.give_up_at))
            .filter(|_| !self.closed)
    }

    fn depends_on(&self, peer: Peer) -> bool {
        self.routes.get(peer).is_some_and(|route| route.table.len() > 0)
            || self.failovers.iter().any(|failover| failover.adopter == Some(peer))
    }

    fn is_drained(&self) -> bool {
        self.closed && self.routes.is_empty()
    }
}
