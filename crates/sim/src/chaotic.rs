//! A run in which nodes are killed and restarted, with the real failure detection.

use std::collections::BTreeMap;
use std::ops::Range;

use spadger_client::Client;
use spadger_core::{Span, Time};
use spadger_link::Timeouts;
use spadger_loadgen::{Fault, Generator, Plan, Shard, Victim};
use spadger_scheduler::Scheduler;
use spadger_wire::{CellName, Role};
use spadger_worker::Timed;

use crate::{
    Actor, Cluster, ProgressWatcher, STEPS_PER_LOOK, Simulated, SimulatedFleet, merge_shards,
    new_client, new_worker, watch_connecting,
};

/// Hosts are numbered schedulers first, then the clients, then the workers.
pub(crate) struct ChaoticWorld<'a> {
    fleet: &'a SimulatedFleet,
    plans: &'a [Plan],
    /// What each client sends.
    shards: Vec<(&'a Plan, Shard)>,
    clients: Range<u32>,
    cluster: Cluster<Actor<Generator, Timed>>,
    /// The addresses of each cell's schedulers.
    seeds: BTreeMap<CellName, Vec<String>>,
    /// The messages of schedulers that have been killed.
    past_messages: u64,
}

impl<'a> ChaoticWorld<'a> {
    pub(crate) fn new(fleet: &'a SimulatedFleet, plans: &'a [Plan]) -> Self {
        let shards = fleet.shards(plans);
        let (clients, workers) =
            (fleet.schedulers..fleet.schedulers + shards.len() as u32, fleet.workers.len() as u32);
        let mut cluster = Cluster::new(clients.end + workers, fleet.latency, plans[0].seed);
        let mut seeds = BTreeMap::<_, Vec<_>>::new();
        for host in 0..fleet.schedulers {
            cluster.readdress(host);
            seeds.entry(fleet.cell_of(host)).or_default().push(cluster.address(host));
        }

        let mut world = Self {
            fleet,
            plans,
            shards: shards.clone(),
            clients,
            cluster,
            seeds,
            past_messages: 0,
        };
        (0..fleet.schedulers)
            .map(Victim::Scheduler)
            .chain((0..workers).map(Victim::Worker))
            .for_each(|node| world.start(node));
        for (host, (plan, _)) in world.clients.clone().zip(shards) {
            let client = Actor::Client(new_client(plan, world.cluster.fork_rng()).into());
            world.cluster.colocate(host);
            world.cluster.give_key(host, plan.stream.tenant.clone());
            world.cluster.start(
                host,
                Role::client("sim"),
                world.seeds(&fleet.cell_of(host)),
                client,
            );
        }
        world
    }

    /// Lets the nodes greet each other. Returns false if `watch` ends the run first.
    fn connect(&mut self, watch: ProgressWatcher<'_>) -> bool {
        // Long enough for every handshake, and for the clients to acknowledge the rosters.
        let round_trip = self.fleet.latency.mean_round_trip();
        let for_directory =
            if self.fleet.cells > 1 { Span::secs(3) + round_trip * 40 } else { Span::ZERO };
        let connected = Time::ZERO + Span::millis(100) + round_trip * 20 + for_directory;
        // Nearly all of the work is in the first few round trips, so progress counts those.
        let busy = round_trip * 5 + Span(1);
        loop {
            let elapsed = (self.cluster.now() - Time::ZERO).min(busy);
            if !watch_connecting(watch, elapsed.as_secs_f64() / busy.as_secs_f64()) {
                return false;
            }
            if !self.cluster.step(connected) {
                return true;
            }
        }
    }

    pub(crate) fn run(mut self, faults: &[Fault], watch: ProgressWatcher<'_>) -> Simulated {
        if !self.connect(watch) {
            return Simulated::unstarted(self.plans);
        }
        let (origin, slots, clients) =
            (self.cluster.now(), self.fleet.total_slots(), self.clients.clone());
        for (host, (plan, shard)) in clients.clone().zip(self.shards.clone()) {
            self.client(host).source().start(plan, shard, slots, origin);
            self.cluster.wake(host);
        }

        let mut changes = faults
            .iter()
            .flat_map(|fault| [(fault.at, fault.victim), (fault.until, fault.victim)])
            .peekable();
        for step in 1u64.. {
            if !self.cluster.step(origin + changes.peek().map_or(Span::FOREVER, |&(at, _)| at))
                && let Some((_, victim)) = changes.next()
            {
                self.kill_or_restart(victim);
            }
            let now = self.cluster.now();
            if step.is_multiple_of(STEPS_PER_LOOK)
                && !watch(
                    now - origin,
                    clients.clone().map(|host| self.client(host).source().progress(now)).sum(),
                )
            {
                clients
                    .clone()
                    .for_each(|host| self.client(host).source().interrupt(now, Span::ZERO));
            }
            if clients.clone().all(|host| self.client(host).source().is_finished(now)) {
                break;
            }
        }

        for host in 0..self.fleet.schedulers {
            self.kill(host);
        }
        let shards = std::mem::take(&mut self.shards);
        Simulated {
            failovers: clients.clone().map(|host| self.client(host).failovers()).sum(),
            measurements: merge_shards(
                &shards,
                clients.map(|host| self.client(host).source().finish()),
            ),
            messages: self.past_messages,
            waste: None,
        }
    }

    fn client(&mut self, host: u32) -> &mut Client<Generator> {
        match self.cluster.peek(host).map(|node| node.machine()) {
            Some(Actor::Client(client)) => client,
            _ => unreachable!("clients are never killed"),
        }
    }

    fn seeds(&self, cell: &CellName) -> Vec<String> {
        self.seeds.get(cell).cloned().unwrap_or_default()
    }

    fn host(&self, node: Victim) -> u32 {
        match node {
            Victim::Scheduler(index) => index,
            Victim::Worker(index) => self.clients.end + index,
        }
    }

    fn kill_or_restart(&mut self, victim: Victim) {
        if self.kill(self.host(victim)).is_none() {
            self.start(victim);
        }
    }

    fn kill(&mut self, host: u32) -> Option<()> {
        if let Actor::Scheduler(scheduler) = self.cluster.crash(host)?.machine() {
            self.past_messages += scheduler.traffic().messages;
        }
        Some(())
    }

    fn start(&mut self, node: Victim) {
        let (host, rng) = (self.host(node), self.cluster.fork_rng());
        let (role, actor) = match node {
            Victim::Scheduler(_) => {
                let Timeouts { worker: worker_timeout, lost_after, .. } = Timeouts::DEFAULT;
                let config = spadger_scheduler::SchedulerConfig { worker_timeout, lost_after };
                let scheduler = Scheduler::new(self.cluster.now(), config, rng);
                (
                    self.fleet.scheduler_role(host, self.cluster.address(host)),
                    Actor::Scheduler(scheduler.into()),
                )
            }
            Victim::Worker(index) => {
                let plan = &self.fleet.workers[index as usize];
                (Role::Worker(plan.profile.clone()), Actor::Worker(new_worker(plan, rng).into()))
            }
        };
        let mut seeds = self.seeds(&role.cell().cloned().unwrap_or_default());
        if role.is_scheduler() && self.fleet.cells > 1 {
            seeds.push(self.cluster.address(host / 2));
        }
        self.cluster.start(host, role, seeds, actor);
    }
}
