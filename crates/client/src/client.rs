//! The client: it spreads a source's jobs over the schedulers, and brings back one outcome a task.

mod ending;
mod moving;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rand::RngExt;
use spadger_core::{Attachment, NodeId, Rng, Span, TenantId, Time, earliest, seeded};
use spadger_machine::{Input, Machine, Outbox, Peer, PeerMap, Violation};
use spadger_wire::{FromClient, Hello, Outcome, Profile, Status, Task, ToClient, Traffic};

use crate::Source;
use crate::backlog::Backlog;
use crate::cancels::{TagRanges, send_cancels};
use crate::failover::Failover;
use crate::route::{Route, RouteCredit};
use crate::suspects::Site;

/// Tasks sent in one turn, before the next scheduler gets its own. More saves packets under a heavy
/// load; fewer spreads a burst more evenly, and keeps outcomes and heartbeats waiting less.
const TASKS_PER_TURN: usize = 4096;

/// How often a source that is backed up is asked again.
const BACKED_UP_FOR: Span = Span::millis(5);

/// A client's settings.
#[derive(Clone, Copy, Debug)]
pub struct ClientConfig {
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
    rotation: VecDeque<Peer>,
    failovers: Vec<Failover>,
    ack_at: Option<Time>,
    /// When it stops waiting for a scheduler, while it has none.
    give_up_at: Option<Time>,
    /// When it began to wait.
    cut_off_at: Time,
    scratch: Vec<Task>,
    failover_count: u64,
    /// False only while every route is usable.
    has_unusable: bool,
    wants_traffic: bool,
    /// When it first reached a scheduler.
    began: Option<Time>,
    dismissal: Option<Dismissal>,
    closed: bool,
    rng: Rng,
}

/// A scheduler's word that the fleet takes no more of the client's work.
#[derive(Debug)]
struct Dismissal {
    reason: String,
    wind_up_by: Time,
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
    pub fn new(config: ClientConfig, source: S, mut rng: Rng) -> Self {
        Self {
            tenant: config.tenant,
            backlog: Backlog::new(source, config.local, seeded(rng.random(), 0)),
            routes: PeerMap::default(),
            rotation: VecDeque::new(),
            failovers: Vec::new(),
            ack_at: None,
            give_up_at: None,
            cut_off_at: Time::ZERO,
            scratch: Vec::new(),
            failover_count: 0,
            has_unusable: false,
            wants_traffic: false,
            began: None,
            dismissal: None,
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

    /// Why the fleet takes no more of its work, if it does not. The client then ends by itself.
    pub fn dismissal(&self) -> Option<&str> {
        self.dismissal.as_ref().map(|dismissal| dismissal.reason.as_str())
    }

    /// Whether every task that it took from its source has had its outcome.
    pub fn is_idle(&self) -> bool {
        self.outstanding() == 0 && self.failovers.is_empty() && self.backlog.is_empty()
    }

    fn outstanding(&self) -> usize {
        let adopted = self.failovers.iter().map(|failover| failover.table.len());
        self.routes.values().map(|route| route.table.len()).chain(adopted).sum()
    }

    fn attach(&mut self, peer: Peer, hello: &Hello, out: &mut Outbox) -> Result<(), Violation> {
        if !hello.role.is_scheduler() {
            return Err(Violation::UNEXPECTED);
        }
        let attachment = Attachment { tenant: self.tenant, id: self.rng.random() };
        tracing::debug!(scheduler = ?hello.id, ?attachment, "attaching");
        let route = Route::new(peer, hello.id, attachment);
        self.routes.insert(peer, route);
        self.give_up_at = None;
        self.rotation.insert(self.rng.random_range(0..=self.rotation.len()), peer);
        out.send(peer, FromClient::Attach(attachment));
        self.backlog.suspects.verdicts().for_each(|verdict| out.send(peer, verdict));
        Ok(())
    }

    fn receive(
        &mut self,
        now: Time,
        from: Peer,
        message: ToClient,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        let Some(route) = self.routes.get_mut(from) else { return Ok(()) };
        match message {
            ToClient::Outcomes { attachment, worker, outcomes } => {
                self.take_outcomes(now, from, attachment, worker, outcomes);
            }
            ToClient::Roster { version, joined, left } => {
                if joined.iter().any(|(_, profile)| profile.check().is_err()) {
                    return Err(Violation("a worker that is over the limits"));
                }
                self.backlog.source.roster_changed(&joined, &left);
                route.revise_roster(version, joined, &left, out);
                for worker in left {
                    if !self.routes.values().any(|route| route.roster.contains_key(&worker)) {
                        self.backlog.suspects.forget(worker);
                    }
                }
                self.has_unusable = true;
            }
            ToClient::Credit { tasks, bytes } => {
                route.credit = RouteCredit { tasks: tasks as usize, bytes };
            }
            ToClient::Started { attachment, ids, .. } => {
                if let Some(failover) = adopted_by(&mut self.failovers, from, attachment) {
                    failover.started(from, ids, out);
                }
            }
            ToClient::Adopted { attachment, certain } => {
                if let Some(failover) = adopted_by(&mut self.failovers, from, attachment) {
                    failover.adopted(now, certain, &mut self.backlog);
                }
            }
            ToClient::Unanswered { attachment, silent, forgetful } => {
                if let Some(failover) = adopted_by(&mut self.failovers, from, attachment) {
                    failover.unanswered(now, &silent, &forgetful, &mut self.backlog);
                }
            }
            ToClient::Notice { frontier, ids } => route.note(frontier, &ids, out),
            ToClient::Silent { worker, tasks } => {
                if let Some(profile) = route.roster.get(&worker) {
                    route.silent.insert(worker);
                    self.has_unusable = true;
                    if tasks > 0 {
                        self.backlog.source.waiting_for(profile, tasks as usize);
                    }
                }
            }
            ToClient::Answering { worker } => {
                route.silent.remove(&worker);
            }
            ToClient::SendChunk(request) => {
                self.backlog.source.read_chunk(route.attachment, request)
            }
            ToClient::Traffic(traffic) => route.traffic = Some(traffic),
            ToClient::Leaving => {
                route.leaving = true;
                self.has_unusable = true;
            }
            ToClient::ReportProgress => {
                let age = now - self.began.unwrap_or(now);
                let progress = self.backlog.progress(age, self.outstanding());
                out.send(from, FromClient::Progress(Box::new(progress)));
            }
            ToClient::Dismissed(reason) => self.take_dismissal(now, &reason, out),
            ToClient::Census(_) => return Err(Violation::UNEXPECTED),
        }
        Ok(())
    }

    fn take_outcomes(
        &mut self,
        now: Time,
        from: Peer,
        attachment: Attachment,
        worker: Option<NodeId>,
        outcomes: Vec<Outcome>,
    ) {
        let route = &mut self.routes[from];
        route.count_outcomes(now, outcomes.iter().map(|outcome| outcome.output.len()).sum());
        self.ack_at = earliest(self.ack_at, route.ack_at);
        let roster = &route.roster;
        let site = worker.and_then(|id| Some(Site { id, profile: roster.get(&id)?, roster }));
        let table = match adopted_by(&mut self.failovers, from, attachment) {
            Some(failover) => &mut failover.table,
            None if attachment == route.attachment => &mut route.table,
            None => return,
        };
        if are_scattered(&outcomes) {
            // Each task is then a cache miss away. In a loop this short, the misses overlap.
            for task in outcomes.iter().filter_map(|outcome| table.get(outcome.id)) {
                self.backlog.source.warm(task.spec.tag);
            }
        }
        for outcome in outcomes {
            if outcome.status == Status::Running {
                if let Some(task) = table.get_mut(outcome.id) {
                    self.backlog.source.output(task.spec.tag, outcome.output);
                }
            } else if let Some(task) = table.remove(outcome.id) {
                self.backlog.conclude(now, task, outcome, site);
            }
        }
    }

    fn cancel(&mut self, now: Time, tags: &TagRanges, out: &mut Outbox) {
        if tags.is_empty() {
            return;
        }
        for (peer, route) in self.routes.iter_mut() {
            send_cancels(peer, route.attachment, &route.table.cancel(tags), out);
        }
        for failover in &mut self.failovers {
            let ids = failover.table.cancel(tags);
            if let Some(adopter) = failover.adopter {
                send_cancels(adopter, failover.attachment, &ids, out);
            }
        }
        self.backlog.cancel(now, tags);
    }

    /// Sends jobs to the schedulers by turns, for as long as one has credit.
    fn submit(&mut self, now: Time, out: &mut Outbox) {
        let mut sent = 0;
        while sent < TASKS_PER_TURN
            && let Some(next) =
                self.rotation.iter().position(|&peer| self.routes[peer].has_credit())
            && self.backlog.peek(now).is_some()
        {
            let route = &mut self.routes[self.rotation[next]];
            sent +=
                route.submit(now, TASKS_PER_TURN - sent, &mut self.backlog, &mut self.scratch, out);
            self.rotation.rotate_left(next + 1);
        }
    }

    /// Tells the schedulers which workers to stop using, or to use again.
    fn judge_workers(&mut self, now: Time, out: &mut Outbox) {
        let Backlog { suspects, source, .. } = &mut self.backlog;
        if suspects.is_empty() {
            return;
        }
        for verdict in suspects.review(source) {
            self.rotation.iter().for_each(|&peer| out.send(peer, verdict.clone()));
        }
        // The busiest scheduler is the likeliest to have a task to try a worker with.
        if let Some(route) = self
            .routes
            .values()
            .filter(|route| route.table.len() > 0)
            .max_by_key(|route| route.table.len())
        {
            suspects.trials(now).into_iter().for_each(|trial| out.send(route.peer, trial));
        }
    }

    /// A worker keeps each outcome until it is acknowledged, and its tasks wait once it keeps too
    /// much. So holding acknowledgements back is all that a source that is backed up needs.
    fn acknowledge(&mut self, now: Time, out: &mut Outbox) {
        if self.ack_at.take_if(|at| *at <= now).is_none() {
            return;
        }
        let is_backed_up = self.backlog.source.is_backed_up();
        for (_, route) in self.routes.iter_mut() {
            match route.ack_at {
                Some(at) if at <= now && is_backed_up => route.ack_at = Some(now + BACKED_UP_FOR),
                Some(at) if at <= now => route.acknowledge(out),
                _ => {}
            }
            self.ack_at = earliest(self.ack_at, route.ack_at);
        }
    }

    /// A chunk goes to the scheduler that asked for it, or else nowhere.
    fn send_chunks(&mut self, out: &mut Outbox) {
        while let Some((attachment, chunk)) = self.backlog.source.next_chunk() {
            if let Some(route) = self.routes.values().find(|route| route.attachment == attachment) {
                out.send(route.peer, FromClient::Chunk(chunk));
            }
        }
    }
}

/// Whether the tasks seem to be from all over the table, as those of differing lengths are.
fn are_scattered(outcomes: &[Outcome]) -> bool {
    let follows = |pair: &[Outcome]| pair[1].id.index == pair[0].id.index.wrapping_add(1);
    !outcomes.windows(2).take(4).any(follows)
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
    type Incoming = ToClient;

    fn handle(
        &mut self,
        now: Time,
        input: Input<ToClient>,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        match input {
            Input::Down(peer) if self.closed => drop(self.routes.remove(peer)),
            _ if self.closed => {}
            Input::Message(from, message) => return self.receive(now, from, message, out),
            Input::Up(peer, info) => {
                self.began.get_or_insert(now);
                return self.attach(peer, &info.hello, out);
            }
            Input::Down(peer) => self.detach(now, peer),
            Input::Drain => self.close(out),
            // It gives up on a scheduler as soon as that is silent.
            Input::Silent(_) | Input::Answering(_) => {}
            // It has not been looking for a scheduler while it was frozen.
            Input::Thawed if self.give_up_at.is_some() => self.await_scheduler(now),
            Input::Key(..) | Input::RoundTrip(..) | Input::Packets(_) | Input::Thawed => {}
        }
        Ok(())
    }

    fn advance(&mut self, now: Time, out: &mut Outbox) {
        if self.closed {
            return;
        }
        self.backlog.advance(now);
        let tags = std::iter::from_fn(|| self.backlog.source.next_cancel()).collect();
        self.cancel(now, &tags, out);
        self.acknowledge(now, out);
        // A failover with no adopter keeps the client at a draining scheduler, and leaving one makes a failover.
        self.tend_failovers(out);
        self.leave_unusable(now, out);
        self.tend_failovers(out);
        if let Some(Dismissal { wind_up_by, .. }) = self.dismissal {
            return self.wind_up(now, wind_up_by, out);
        }
        self.judge_workers(now, out);
        self.submit(now, out);
        self.send_chunks(out);
        self.cope_without_workers(now);
        if std::mem::take(&mut self.wants_traffic) {
            self.rotation.iter().for_each(|&peer| out.send(peer, FromClient::CountTraffic));
        }
    }

    fn deadline(&self) -> Option<Time> {
        if self.closed {
            return None;
        }
        if let Some(dismissal) = &self.dismissal {
            return earliest(self.ack_at, Some(dismissal.wind_up_by));
        }
        let has_credit = self.routes.values().any(Route::has_credit);
        let has_tasks = |_: &Time| self.routes.values().any(|route| route.table.len() > 0);
        let trial = self.backlog.suspects.next_trial().filter(has_tasks);
        earliest(
            earliest(self.backlog.deadline(has_credit), trial),
            earliest(self.ack_at, self.give_up_at),
        )
    }

    fn depends_on(&self, peer: Peer) -> bool {
        self.routes.get(peer).is_some_and(|route| route.table.len() > 0)
            || self.failovers.iter().any(|failover| failover.adopter == Some(peer))
    }

    fn is_drained(&self) -> bool {
        self.closed && self.routes.is_empty()
    }

    fn check_invariants(&self) {
        if self.closed {
            return;
        }
        assert_eq!(self.rotation.len(), self.routes.len(), "each route has one place in turn");
        assert!(self.give_up_at.is_none() || self.routes.is_empty());
        for &peer in &self.rotation {
            let route = &self.routes[peer];
            route.table.check_invariants();
            assert!(route.silent.iter().all(|worker| route.roster.contains_key(worker)));
            let is_timed = route.ack_at.is_none() || self.ack_at <= route.ack_at;
            assert!(is_timed, "an acknowledgement is owed, and no timer will send it");
        }
        for failover in &self.failovers {
            failover.table.check_invariants();
            assert!(failover.adopter.is_none_or(|adopter| self.routes.get(adopter).is_some()));
        }
    }
}
