//! The client: it spreads a source's jobs over the schedulers, and brings back one outcome a task.

mod ending;
mod fetching;
mod messages;
mod moving;
mod mustering;
mod routing;
mod saving;
mod seeking;
mod view;

use std::collections::BTreeMap;

use rand::RngExt;
use spadger_core::{Attachment, NodeId, Rng, Span, TenantId, Time, earliest, seeded};
use spadger_machine::{Input, Machine, Outbox, Peer, PeerMap, Violation};
use spadger_wire::{
    CellName, Chunk, FromClient, Hello, Role, Runner, Task, ToClient, Traffic, Verdict,
};

use self::seeking::Seeks;
pub use self::view::View;
use crate::Source;
use crate::backlog::Backlog;
use crate::cancels::{TagRanges, send_cancels};
use crate::cell::Cell;
use crate::failover::Failover;
use crate::route::Route;
use crate::selection::Selection;
use crate::workers::ListedWorkers;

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
    /// Whether its key has a quota.
    is_capped: bool,
    backlog: Backlog<S>,
    routes: PeerMap<Route>,
    /// The cells that it has routes to, in the order of their names.
    cells: Vec<Cell>,
    workers: ListedWorkers,
    /// Whether the fleet has turned out to have several cells. Only then do the next four matter.
    has_cells: bool,
    selection: Selection,
    /// The cells that the link layer was last told to use.
    named_cells: Vec<CellName>,
    seeks: Seeks,
    /// The shunned workers that are due a task, each with its route.
    trials: Vec<(Peer, NodeId)>,
    /// Whether the next task waits, though some route has credit.
    is_blocked: bool,
    failovers: Vec<Failover>,
    ack_at: Option<Time>,
    /// When it next looks at the values that it is fetching.
    look_at: Option<Time>,
    /// When it stops waiting for a scheduler, while it has none.
    give_up_at: Option<Time>,
    /// When it began to wait.
    cut_off_at: Time,
    scratch: Vec<Task>,
    failover_count: u64,
    /// False only while every route is usable.
    has_unusable: bool,
    /// Whether failovers are to look for better adopters.
    have_routes_changed: bool,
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

impl<S: Source> Client<S> {
    /// A client that has met no scheduler yet.
    pub fn new(config: ClientConfig, source: S, mut rng: Rng) -> Self {
        Self {
            tenant: config.tenant,
            is_capped: false,
            backlog: Backlog::new(source, config.local, seeded(rng.random(), 0)),
            routes: PeerMap::default(),
            cells: Vec::new(),
            workers: ListedWorkers::default(),
            has_cells: false,
            selection: Selection::new(Selection::LEAST),
            named_cells: Vec::new(),
            seeks: Seeks::default(),
            trials: Vec::new(),
            is_blocked: false,
            failovers: Vec::new(),
            ack_at: None,
            look_at: None,
            give_up_at: None,
            cut_off_at: Time::ZERO,
            scratch: Vec::new(),
            failover_count: 0,
            has_unusable: false,
            have_routes_changed: false,
            wants_traffic: false,
            began: None,
            dismissal: None,
            closed: false,
            rng,
        }
    }

    /// The same client, which always uses this many of the fleet's cells, or all if it has fewer.
    #[must_use]
    pub fn using_cells(self, least: usize) -> Self {
        Self { selection: Selection::new(least), ..self }
    }

    /// Lets short commands wait at their worker even with no retry left. That suits a fleet on one host,
    /// whose hops take the commands' own cores, and whose worker seldom dies but with the host.
    pub fn prefetch_commands(&mut self) {
        self.backlog.prefetches_commands = true;
    }

    /// Says that it is this long after 1970, at `now`. That only decides which of two clients' gangs is
    /// the older.
    pub fn set_date(&mut self, now: Time, date: Span) {
        self.backlog.gangs.calendar = date - (now - Time::ZERO);
    }

    /// The source of the client's jobs.
    pub fn source(&mut self) -> &mut S {
        &mut self.backlog.source
    }

    /// The same, to look at.
    pub fn peek_source(&self) -> &S {
        &self.backlog.source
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

    /// Its routes, cell by cell, in the order of their turns.
    fn peers(&self) -> impl Iterator<Item = Peer> {
        self.cells.iter().flat_map(|cell| &cell.rotation).copied()
    }

    /// Notes that a cell's routes, or what they reach, have changed.
    fn note_change(&mut self, cell: &CellName) {
        self.have_routes_changed = true;
        self.backlog.values.holders.is_stale = true;
        self.seeks.note_change();
        if let Ok(index) = self.find_cell(cell) {
            self.cells[index].note_change();
        }
    }

    fn attach(
        &mut self,
        now: Time,
        peer: Peer,
        hello: &Hello,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        let Role::Scheduler { cell, has_other_cells, .. } = &hello.role else {
            return Err(Violation::UNEXPECTED);
        };
        let index = self.find_cell(cell).unwrap_or_else(|index| {
            self.cells.insert(index, Cell::new(cell.clone()));
            index
        });
        if *has_other_cells || self.cells.len() > 1 {
            self.notice_cells(now, out);
        }
        let attachment = Attachment { tenant: self.tenant, id: self.rng.random() };
        tracing::debug!(scheduler = ?hello.id, ?attachment, "attaching");
        let route = Route::new(peer, hello.id, cell.clone(), attachment);
        self.routes.insert(peer, route);
        self.give_up_at = None;
        let rotation = &mut self.cells[index].rotation;
        rotation.insert(self.rng.random_range(0..=rotation.len()), peer);
        out.send(peer, FromClient::Attach(attachment));
        if self.has_cells {
            out.send(peer, FromClient::Compare);
        }
        self.backlog.suspects.verdicts().for_each(|verdict| out.send(peer, verdict));
        self.backlog.speeds.ratings().for_each(|rating| out.send(peer, rating));
        Ok(())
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
            for adopter in failover.adopters() {
                send_cancels(adopter, failover.attachment, &ids, out);
            }
        }
        self.backlog.cancel(now, tags);
    }

    /// Tells the schedulers which workers to stop using, or to use again.
    fn judge_workers(&mut self, now: Time, out: &mut Outbox) {
        let Backlog { suspects, source, .. } = &mut self.backlog;
        if suspects.is_empty() {
            return;
        }
        for verdict in suspects.review(source) {
            self.peers().for_each(|peer| out.send(peer, verdict.clone()));
            if let FromClient::Judge { worker, runner, verdict } = verdict
                && self.has_cells
            {
                self.reconsider_cells_of(worker, &runner, verdict != Verdict::Cleared, out);
            }
        }
        if self.routes.values().all(|route| route.table.len() == 0) {
            return;
        }
        for (worker, trial) in self.backlog.suspects.trials(now) {
            // The busiest scheduler is the likeliest to have a task to try a worker with.
            let routes = self.routes.values().filter(|route| route.roster.contains_key(&worker));
            if let Some(route) = routes.max_by_key(|route| route.table.len()) {
                out.send(route.peer, trial);
                if self.has_cells
                    && route.table.len() == 0
                    && !self.trials.contains(&(route.peer, worker))
                {
                    self.trials.push((route.peer, worker));
                }
            }
        }
    }

    /// Tells the schedulers which workers are slow, and has one tried now and then.
    fn rate_workers(&mut self, out: &mut Outbox) {
        for rating in std::mem::take(&mut self.backlog.speeds.news) {
            self.peers().for_each(|peer| out.send(peer, rating.clone()));
        }
        if let Some((worker, trial)) = self.backlog.speeds.next_trial() {
            let routes = self.routes.values().filter(|route| route.hears(&worker));
            if let Some(route) = routes.max_by_key(|route| (route.table.len(), route.is_favoured)) {
                out.send(route.peer, trial);
            }
        }
    }

    /// Acts on a new verdict on a worker. A scheduler whose workers are all shunned would go on using
    /// them, so the tasks that wait there are recalled.
    fn reconsider_cells_of(
        &mut self,
        worker: NodeId,
        runner: &Runner,
        is_shunned: bool,
        out: &mut Outbox,
    ) {
        let routes = self.routes.values().filter(|route| route.roster.contains_key(&worker));
        for peer in routes.map(|route| route.peer).collect::<Vec<_>>() {
            self.note_change(&self.routes[peer].cell.clone());
            let route = &mut self.routes[peer];
            let has_other =
                route.heard_workers().any(|(&id, _)| !self.backlog.suspects.shuns(runner, id));
            if is_shunned && !has_other && route.table.len() > 0 {
                route.recalls.push_back(None);
                out.send(peer, FromClient::Recall { pool: None, count: u32::MAX });
            }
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

    fn send_chunks(&mut self, out: &mut Outbox) {
        while let Some((attachment, chunk)) = self.backlog.source.next_chunk() {
            self.send_chunk(attachment, chunk, out);
        }
    }

    /// A chunk goes to the scheduler that asked for it, or else nowhere.
    fn send_chunk(&self, asked_under: Attachment, chunk: Chunk, out: &mut Outbox) {
        if let Some(route) = self.routes.values().find(|route| route.attachment == asked_under) {
            out.send(route.peer, FromClient::Chunk(chunk));
        }
    }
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
            Input::Down(peer) if self.closed => {
                self.routes.remove(peer);
                self.cells.iter_mut().for_each(|cell| cell.rotation.retain(|&other| other != peer));
            }
            _ if self.closed => {}
            Input::Message(from, message) => return self.receive(now, from, message, out),
            Input::Up(peer, info) => {
                self.began.get_or_insert(now);
                return self.attach(now, peer, &info.hello, out);
            }
            Input::Down(peer) => {
                self.backlog.prospects.forget(peer);
                self.detach(now, peer, out);
            }
            Input::Cells(listed) => {
                self.notice_cells(now, out);
                self.selection.revise(now, listed, &mut self.rng);
                self.seeks.note_change();
            }
            Input::Spare(peer, is_spare) => {
                if let Some(route) = self.routes.get_mut(peer) {
                    (route.is_spare, self.has_unusable) = (is_spare, true);
                    self.note_change(&self.routes[peer].cell.clone());
                }
            }
            Input::Drain => self.close(now, out),
            // It gives up on a scheduler as soon as that is silent.
            Input::Silent(_) | Input::Answering(_) => {}
            // It has not been looking for a scheduler while it was frozen.
            Input::Thawed if self.give_up_at.is_some() => self.await_scheduler(now),
            Input::Key(..)
            | Input::Ring(_)
            | Input::RoundTrip(..)
            | Input::Packets(_)
            | Input::Utilization(_)
            | Input::Thawed => {}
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
        self.review_values(now);
        // A failover with no adopter keeps the client at a draining scheduler, and leaving one makes a failover.
        self.tend_failovers(now, out);
        self.leave_unusable(now, out);
        self.tend_failovers(now, out);
        if let Some(Dismissal { wind_up_by, .. }) = self.dismissal {
            return self.wind_up(now, wind_up_by, out);
        }
        self.judge_workers(now, out);
        self.rate_workers(out);
        self.finish_connecting(now);
        // Leaving a scheduler may have changed the way to a holder.
        self.review_values(now);
        self.fetch_values(now, out);
        self.backlog.tend_room(now);
        self.tend_gangs(now, out);
        self.submit(now, out);
        self.send_chunks(out);
        self.cope_without_workers(now);
        self.backlog.values.holders.advance(now, &self.routes, out);
        if self.has_cells {
            self.look_for_workers(now);
            self.tend_seeks(now, out);
            self.tend_selection(now, out);
        }
        if std::mem::take(&mut self.wants_traffic) {
            self.peers().for_each(|peer| out.send(peer, FromClient::CountTraffic));
        }
    }

    fn deadline(&self) -> Option<Time> {
        if self.closed {
            return None;
        }
        if let Some(dismissal) = &self.dismissal {
            return earliest(self.ack_at, Some(dismissal.wind_up_by));
        }
        let has_credit = !self.is_blocked && self.routes.values().any(Route::has_credit);
        let has_tasks = |_: &Time| self.routes.values().any(|route| route.table.len() > 0);
        let trial = self.backlog.suspects.next_trial().filter(has_tasks);
        let for_values = earliest(self.look_at, self.backlog.values.holders.deadline());
        earliest(
            earliest(earliest(self.backlog.deadline(has_credit), trial), self.selection.deadline()),
            earliest(
                earliest(self.ack_at, self.give_up_at),
                earliest(for_values, self.gang_deadline()),
            ),
        )
    }

    fn depends_on(&self, peer: Peer) -> bool {
        self.routes.get(peer).is_some_and(|route| route.table.len() > 0)
            || self.failovers.iter().any(|failover| failover.is_adopted_by(peer))
            || self.backlog.values.fetches.awaits(peer)
    }

    fn is_drained(&self) -> bool {
        self.closed && self.routes.is_empty()
    }

    fn check_invariants(&self) {
        if self.closed {
            return;
        }
        assert_eq!(self.peers().count(), self.routes.len(), "each route has one place in turn");
        self.backlog.values.check_invariants();
        assert!(self.give_up_at.is_none() || self.routes.is_empty());
        for peer in self.peers() {
            let route = &self.routes[peer];
            route.table.check_invariants();
            assert!(route.silent.iter().all(|worker| route.roster.contains_key(worker)));
            assert!(route.roster.keys().all(|&worker| self.workers.get(worker).is_some()));
            let is_timed = route.ack_at.is_none() || self.ack_at <= route.ack_at;
            assert!(is_timed, "an acknowledgement is owed, and no timer will send it");
        }
        for failover in &self.failovers {
            failover.table.check_invariants();
            assert!(failover.adopters().all(|adopter| self.routes.get(adopter).is_some()));
        }
    }
}
