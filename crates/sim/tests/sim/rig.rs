//! A small fleet with link layers and checkers, for tests to submit to and to break.

use std::cell::Ref;
use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;

use spadger_client::{Client, Spec, Terms};
use spadger_core::{Span, TenantId, Time};
use spadger_link::Timeouts;
use spadger_machine::{Input, Machine, Outbox, Peer, Violation};
use spadger_scheduler::Scheduler;
use spadger_sim::{Actor, Cluster, Latency};
use spadger_wire::{
    AttemptTerms, Band, CellName, CellSummary, Class, Data, DataOwner, FromWorker, Message,
    Profile, Quota, Role, Tenant, ToClient, ToWorker, Work,
};
use spadger_worker::Worker;

use crate::audit::{Audit, PART, Record, Shared, Sickness};
use crate::blobs::{CACHE_SIZE, CheckedStore, Disk};
use crate::graphs::Vertex;
use crate::progress::{IdleRoom, LOOK_EVERY};
use crate::source::Script;
use crate::witness::Witness;

/// The schedulers' and workers' `--drain`.
const DRAIN: Span = Span::secs(30);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    /// Schedulers and workers are dealt out to them in turn, and each client begins with just one.
    pub(crate) cells: u32,
    /// Whether the workers name no cell, and are given one.
    pub(crate) are_homes_given: bool,
    pub(crate) schedulers: u32,
    pub(crate) workers: u32,
    pub(crate) clients: u32,
    /// Whether the clients are all one tenant.
    pub(crate) one_key: bool,
    pub(crate) slots: u32,
    pub(crate) latency: Latency,
    pub(crate) grace: Span,
    pub(crate) keep_for: Span,
    pub(crate) joining: Joining,
    pub(crate) flaw: Flaw,
    pub(crate) seed: u64,
}

/// The seeds that every node is given.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Joining {
    ByName,
    EveryAddress,
    FirstAddress,
}

/// Deliberate faults in the product, to show that the checkers would notice them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Flaw {
    None,
    /// A worker answers a fence without naming the tasks that started.
    ForgetfulFence,
    /// An idle worker answers truthfully, and then accepts the old scheduler's grants.
    LeakyFence,
    /// A worker is given up on as soon as it is silent.
    Haste,
    /// A client takes it that any waiting task may have been granted.
    NoAllowance,
}

impl Default for Layout {
    fn default() -> Self {
        Self {
            cells: 1,
            are_homes_given: false,
            schedulers: 2,
            workers: 4,
            clients: 1,
            one_key: false,
            slots: 2,
            latency: Latency { round_trip: Span::millis(1), jitter: Span::ZERO },
            grace: spadger_worker::WorkerConfig::GRACE,
            keep_for: spadger_worker::WorkerConfig::KEEP_FOR,
            joining: Joining::EveryAddress,
            flaw: Flaw::None,
            seed: 1,
        }
    }
}

impl Layout {
    fn timeouts(self) -> Timeouts {
        match self.flaw {
            Flaw::Haste => Timeouts { lost_after: Span::ZERO, ..Timeouts::DEFAULT },
            _ => Timeouts::DEFAULT,
        }
    }
}

pub(crate) struct Subject {
    pub(crate) actor: Actor<Script, Witness>,
    flaw: Flaw,
}

/// Hosts are numbered schedulers first, then workers, then clients.
pub(crate) struct Rig {
    pub(crate) layout: Layout,
    pub(crate) cluster: Cluster<Subject>,
    audit: Shared,
    /// Those of the workers' latest lives, by host.
    disks: BTreeMap<u32, Disk>,
    /// Schedulers and workers that are draining, and when each stops whatever is left.
    drain_deadlines: Vec<(Time, u32)>,
    /// If it is being watched for.
    idle_room: Option<IdleRoom>,
    /// Every tenant's.
    quota: Option<Arc<Quota>>,
}

pub(crate) fn terms(retries: u8) -> Terms {
    Terms {
        class: Class {
            attempt: AttemptTerms { prefetch: true, ..AttemptTerms::default() },
            ..Class::default()
        },
        retries,
        ..Terms::default()
    }
}

pub(crate) fn sleeps(tasks: usize, millis: u64) -> Vec<Work> {
    vec![Work::Sleep(Span::millis(millis)); tasks]
}

impl Rig {
    /// A fleet whose hosts are all stopped.
    pub(crate) fn stopped(layout: Layout) -> Self {
        let mut cluster = Cluster::new(
            layout.schedulers + layout.workers + layout.clients,
            layout.latency,
            layout.seed,
        );
        cluster.check_invariants();
        cluster.set_timeouts(layout.timeouts());
        (0..layout.schedulers).for_each(|host| cluster.readdress(host));
        Self {
            layout,
            cluster,
            audit: Shared::default(),
            disks: BTreeMap::new(),
            drain_deadlines: Vec::new(),
            idle_room: None,
            quota: None,
        }
    }

    /// A fleet that is connected.
    pub(crate) fn running(layout: Layout) -> Self {
        let mut rig = Self::stopped(layout);
        rig.hosts().for_each(|host| rig.start(host));
        rig.run_for(Span::millis(100) + layout.latency.round_trip * 40);
        rig
    }

    pub(crate) fn hosts(&self) -> Range<u32> {
        0..self.clients().end
    }

    pub(crate) fn schedulers(&self) -> Range<u32> {
        0..self.layout.schedulers
    }

    pub(crate) fn workers(&self) -> Range<u32> {
        self.layout.schedulers..self.layout.schedulers + self.layout.workers
    }

    pub(crate) fn clients(&self) -> Range<u32> {
        self.workers().end..self.workers().end + self.layout.clients
    }

    pub(crate) fn audit(&self) -> Ref<'_, Audit> {
        self.audit.borrow()
    }

    /// A worker is named by its host's number, and is in the zone `0` or `1`. Those in the second have GPUs.
    pub(crate) fn profile(&self, host: u32) -> Arc<Profile> {
        let labels = vec![("zone".into(), (host % 2).to_string())];
        let resources = ["mem=8B", "gpus=[a,b]"][..1 + host as usize % 2].iter();
        let resources = resources.map(|text| text.parse().unwrap()).collect();
        Profile {
            cell: (!self.layout.are_homes_given).then(|| self.cell_of(host)),
            host: host.to_string(),
            labels,
            resources,
            keeps_for: self.layout.keep_for,
            ..Profile::plain(host.to_string(), self.layout.slots)
        }
        .into()
    }

    /// The cell that a host is dealt to. A client is only near it, for partitions.
    pub(crate) fn cell_of(&self, host: u32) -> CellName {
        CellName::dealt(host as usize, self.layout.cells as usize)
    }

    /// Unless they have one key, each client is a tenant of its own, and their weights are 1, 3, 5...
    pub(crate) fn tenant(&self, host: u32) -> Tenant {
        let host = if self.layout.one_key { self.clients().start } else { host };
        Tenant {
            key: None,
            id: TenantId(host.into()),
            weight: 1 + 2 * (host - self.clients().start),
            quota: self.quota.clone(),
            ..Tenant::fleet()
        }
    }

    /// Gives this quota to the clients that start from now on. It `is_checked` only where the faults
    /// leave every worker within its steward's reach.
    pub(crate) fn set_quota(&mut self, quota: Quota, is_checked: bool) {
        self.audit.borrow_mut().holdings.quota = is_checked.then(|| quota.clone());
        self.quota = Some(quota.into());
    }

    pub(crate) fn could_run(&self, class: &Class) -> bool {
        let workers: Vec<_> = self.workers().map(|host| self.profile(host)).collect();
        class
            .placement
            .needs
            .as_ref()
            .is_none_or(|needs| needs.are_met_by(workers.iter().map(Arc::as_ref)))
    }

    /// Starts the host, unless it is running.
    pub(crate) fn start(&mut self, host: u32) {
        if self.cluster.peek(host).is_some() {
            return;
        }
        self.drain_deadlines.retain(|&(_, draining)| draining != host);
        let (Layout { slots, grace, keep_for, flaw, .. }, rng, audit) =
            (self.layout, self.cluster.fork_rng(), self.audit.clone());
        let (role, actor) = if self.schedulers().contains(&host) {
            let Timeouts { worker: worker_timeout, lost_after, .. } = self.layout.timeouts();
            let config = spadger_scheduler::SchedulerConfig { worker_timeout, lost_after };
            let scheduler = Scheduler::new(self.cluster.now(), config, rng);
            (
                Role::scheduler_in(self.cell_of(host), self.cluster.address(host)),
                Actor::Scheduler(scheduler.into()),
            )
        } else if self.workers().contains(&host) {
            let profile = self.profile(host);
            let disk = Disk::default();
            self.disks.insert(host, disk.clone());
            let store = CheckedStore { audit: audit.clone(), disk: disk.clone() };
            let worker = Worker::new(
                spadger_worker::WorkerConfig {
                    grace,
                    keep_for,
                    most_output: 8 * PART,
                    ..spadger_worker::WorkerConfig::new(slots)
                },
                Witness::new(audit, host, profile.clone(), disk),
                rng,
            )
            .with_resources(profile.resources.clone())
            .with_store(Box::new(store), CACHE_SIZE);
            (Role::Worker(profile), Actor::Worker(worker.into()))
        } else {
            self.abandon_tasks_of(host);
            let script = Script { audit, ..Script::default() };
            let tenant = self.tenant(host);
            self.cluster.give_key(host, tenant.clone());
            let client = Client::new(
                spadger_client::ClientConfig { tenant: tenant.id, local: false },
                script,
                rng,
            )
            .using_cells(1);
            (Role::client("test"), Actor::Client(client.into()))
        };
        let seeds = match self.layout.joining {
            Joining::ByName => vec![Cluster::<Subject>::NAME.into()],
            Joining::EveryAddress => {
                self.schedulers().map(|host| self.cluster.address(host)).collect()
            }
            Joining::FirstAddress => vec![self.cluster.address(0)],
        };
        let id = self.cluster.start(host, role, seeds, Subject { actor, flaw });
        self.disks.get(&host).into_iter().for_each(|disk| disk.set_holder(id));
    }

    pub(crate) fn crash(&mut self, host: u32) {
        self.cluster.crash(host);
        self.note_departure(host);
    }

    /// As SIGTERM. The host stops by itself once it has drained, or at its deadline.
    pub(crate) fn drain(&mut self, host: u32) {
        let now = self.cluster.now();
        self.cluster.node(host).into_iter().for_each(|node| node.drain(now));
        if !self.clients().contains(&host) {
            self.drain_deadlines.push((now + DRAIN, host));
        }
        self.note_departure(host);
    }

    fn note_departure(&mut self, host: u32) {
        if self.workers().contains(&host) {
            self.audit.borrow_mut().gone_workers.push(self.profile(host));
        }
        self.abandon_tasks_of(host);
    }

    fn abandon_tasks_of(&mut self, host: u32) {
        if self.clients().contains(&host) {
            self.audit
                .borrow_mut()
                .tasks
                .iter_mut()
                .for_each(|task| task.abandoned |= task.client == host);
        }
    }

    pub(crate) fn client(&mut self, host: u32) -> Option<&mut Client<Script>> {
        match &mut self.cluster.node(host)?.machine().actor {
            Actor::Client(client) => Some(client),
            _ => panic!("host {host} is no client"),
        }
    }

    /// Submits a job from the first client, and returns its tags.
    pub(crate) fn submit(&mut self, terms: Terms, works: Vec<Work>) -> Range<usize> {
        self.submit_from(self.clients().start, terms, works)
    }

    pub(crate) fn submit_from(
        &mut self,
        host: u32,
        mut terms: Terms,
        works: Vec<Work>,
    ) -> Range<usize> {
        let tenant = self.tenant(host);
        if tenant.check_rights(&terms.class).is_err() {
            terms.class = terms.class.with_needs(|needs| needs.gang = None);
            terms.class.attempt.preemptible = true;
            terms.patience =
                if self.could_run(&terms.class) { Span::FOREVER } else { Span::secs(1) };
        }
        let first = self.audit().tasks.len();
        let tags = first..first + works.len();
        let spec = |(tag, work)| Spec { tag, work, payload: tag.to_le_bytes().to_vec().into() };
        let job = (terms.clone(), (first as u64..).zip(works).map(spec).collect());
        let hopeless = !self.could_run(&terms.class);
        let abandoned =
            self.client(host).map(|client| client.source().jobs.push_back(job)).is_none();
        let band = Band::of_size(tags.len() as u32);
        self.audit.borrow_mut().tasks.resize(
            tags.end,
            Record {
                terms,
                band,
                hopeless,
                client: host,
                tenant: Some(tenant.id),
                abandoned,
                ..Record::default()
            },
        );
        tags
    }

    /// Submits tasks whose answers may be kept, each once those that it takes have ended.
    pub(crate) fn submit_graph(
        &mut self,
        host: u32,
        mut terms: Terms,
        graph: Vec<(Vertex, Work)>,
    ) -> Range<usize> {
        terms.class.data = Some(Data { keeps_answer: true, ..self.no_data(host) }.into());
        let (vertices, works): (Vec<_>, _) = graph.into_iter().unzip();
        let tags = self.submit_from(host, terms, works);
        for (tag, mut vertex) in tags.clone().zip(vertices) {
            vertex.inputs.iter_mut().for_each(|input| *input += tags.start);
            self.audit.borrow_mut().tasks[tag].vertex = Some(vertex);
        }
        if let Some(source) = self.client(host).map(Client::source) {
            let (terms, specs) = source.jobs.pop_back().unwrap();
            source.graphs.waiting.extend(specs.into_iter().map(|spec| (terms.clone(), spec)));
        }
        tags
    }

    /// The data of a client's task that lists nothing.
    pub(crate) fn no_data(&self, client: u32) -> Data {
        Data::of(self.tenant(client).id, DataOwner(NonZeroU32::new(client).unwrap()))
    }

    pub(crate) fn disk(&self, worker: u32) -> &Disk {
        &self.disks[&worker]
    }

    pub(crate) fn make_chatty(&mut self) {
        self.audit.borrow_mut().chatty = true;
    }

    /// It does not go with [`Rig::make_chatty`].
    pub(crate) fn send_ahead(&mut self) {
        self.audit.borrow_mut().sends_ahead = true;
    }

    /// A worker may fall sick only before it has a task, since a staged task cannot end at once.
    pub(crate) fn set_sickness(&mut self, host: u32, sickness: Option<Sickness>) {
        let sick = &mut self.audit.borrow_mut().sick;
        sick.remove(&host);
        sick.extend(sickness.map(|sickness| (host, sickness)));
    }

    pub(crate) fn poison(&mut self, tag: usize) {
        self.audit.borrow_mut().tasks[tag].poisonous = true;
    }

    pub(crate) fn cancel(&mut self, tag: usize) {
        let host = self.audit.borrow_mut().tasks.get_mut(tag).map(|task| {
            task.cancelled = true;
            task.client
        });
        if let Some(client) = self.client(host.unwrap_or(self.clients().start)) {
            client.source().cancels.push(tag as u64);
        }
    }

    /// A worker that starts a poisonous task dies, and is restarted at once.
    pub(crate) fn run_for(&mut self, span: Span) {
        let until = self.cluster.now() + span;
        while let Some(&(at, host)) = self.drain_deadlines.first().filter(|&&(at, _)| at <= until) {
            self.run_to(at);
            self.drain_deadlines.retain(|&(_, draining)| draining != host);
            self.cluster.stop(host);
        }
        self.run_to(until);
    }

    /// Has it checked from now on that no task waits beside a worker with room. That holds only while
    /// no link is cut and no node has crashed.
    pub(crate) fn watch_for_idle_room(&mut self) {
        self.idle_room = Some(IdleRoom::default());
    }

    fn run_to(&mut self, until: Time) {
        while self.idle_room.is_some() && self.cluster.now() + LOOK_EVERY <= until {
            self.step_to(self.cluster.now() + LOOK_EVERY);
            self.look_for_idle_room();
        }
        self.step_to(until);
    }

    fn look_for_idle_room(&mut self) {
        let mut workers = Vec::new();
        // Any waiting task may have been granted to a worker that is paused.
        let is_any_paused = self.hosts().any(|host| self.cluster.is_paused(host));
        for host in self.workers().filter(|_| !is_any_paused) {
            let is_draining = self.drain_deadlines.iter().any(|&(_, other)| other == host);
            let met = self.cluster.peek(host).map_or(0, |node| node.schedulers().len());
            if !is_draining && met as u32 >= self.layout.schedulers / self.layout.cells {
                workers.push((host, self.profile(host)));
            }
        }
        if let Some(idle_room) = &mut self.idle_room {
            idle_room.look(self.cluster.now(), &mut self.audit.borrow_mut(), &workers);
        }
    }

    fn step_to(&mut self, until: Time) {
        while self.cluster.step(until) {
            let poisoned = std::mem::take(&mut self.audit.borrow_mut().poisoned);
            for host in poisoned {
                self.crash(host);
                self.start(host);
            }
        }
    }

    /// Runs until `done`, and returns how long that took, to the nearest `step`.
    pub(crate) fn run_until(
        &mut self,
        limit: Span,
        step: Span,
        mut done: impl FnMut(&mut Self) -> bool,
    ) -> Option<Span> {
        let began = self.cluster.now();
        while !done(self) {
            if self.cluster.now() - began > limit {
                return None;
            }
            self.run_for(step);
        }
        Some(self.cluster.now() - began)
    }

    /// Demands that every task ends and that nothing is left anywhere, and then runs the checkers.
    pub(crate) fn finish(&mut self, lossless: bool) -> Result<(), String> {
        let busy = |rig: &mut Self| {
            rig.hosts().find(|&host| {
                rig.cluster.peek(host).is_some_and(|node| !node.machine().actor.is_idle())
            })
        };
        self.run_until(Span::secs(900), Span::millis(250), |rig| {
            rig.audit().is_settled() && busy(rig).is_none()
        });
        self.audit().check(lossless)?;
        for host in self.workers() {
            if self.cluster.peek(host).is_some()
                && self.disk(host).values().iter().any(|&(_, is_own)| is_own)
            {
                return Err(format!("host {host} still holds a value"));
            }
        }
        match (self.cluster.violations().first().cloned(), busy(self)) {
            (Some(violation), _) => Err(violation),
            (None, Some(host)) => {
                Err(format!("host {host} has something left in a table or a timer"))
            }
            (None, None) => Ok(()),
        }
    }
}

impl Machine for Subject {
    type Incoming = Message;

    fn handle(
        &mut self,
        now: Time,
        mut input: Input<Message>,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        if let Input::Message(_, Message::ToClient(ToClient::Notice { frontier, .. })) = &mut input
            && self.flaw == Flaw::NoAllowance
        {
            *frontier = u64::MAX;
        }
        if let Input::Message(from, Message::ToWorker(ToWorker::Fence { attachment, epoch })) =
            input
            && (self.flaw == Flaw::ForgetfulFence
                || (self.flaw == Flaw::LeakyFence && self.actor.is_idle()))
        {
            out.send(from, FromWorker::Fenced { attachment, epoch, certain: true });
            return Ok(());
        }
        self.actor.handle(now, input, out)
    }

    fn advance(&mut self, now: Time, out: &mut Outbox) {
        self.actor.advance(now, out);
    }

    fn deadline(&self) -> Option<Time> {
        self.actor.deadline()
    }

    fn depends_on(&self, peer: Peer) -> bool {
        self.actor.depends_on(peer)
    }

    fn is_drained(&self) -> bool {
        self.actor.is_drained()
    }

    fn summary(&mut self) -> CellSummary {
        self.actor.summary()
    }

    fn check_invariants(&self) {
        self.actor.check_invariants();
    }
}
