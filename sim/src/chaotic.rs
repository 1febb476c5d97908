//! A run in which nodes are killed and restarted, with the real failure detection.

use spadger_client::Client;
use spadger_link::Timeouts;
use spadger_loadgen::{Fault, Generator, Plan, Shard, Victim};
use spadger_protocol::{Profile, Role, Span, TenantId, Time};
use spadger_scheduler::Scheduler;
use spadger_worker::{Timed, Worker};

use crate::{Actor, Cluster, Fleet, STEPS_PER_LOOK, Simulated, Watch};

/// Hosts are numbered schedulers first, then the client, then the workers.
pub(crate) struct World {
    fleet: Fleet,
    cluster: Cluster<Actor<Generator, Timed>>,
    /// The messages of schedulers that have been killed.
    past_messages: u64,
}

impl World {
    pub(crate) fn new(fleet: Fleet, seed: u64) -> Self {
        let mut cluster = Cluster::new(fleet.schedulers + 1 + fleet.workers, fleet.latency, seed);
        (0..fleet.schedulers).for_each(|host| cluster.readdress(host));
        cluster.colocate(fleet.schedulers);

        let mut world = Self { fleet, cluster, past_messages: 0 };
        (0..fleet.schedulers)
            .map(Victim::Scheduler)
            .chain((0..fleet.workers).map(Victim::Worker))
            .for_each(|node| world.start(node));
        let config = spadger_client::Config { tenant: TenantId::FLEET, local: false };
        let client = Client::new(config, Generator::default(), world.cluster.fork_rng());
        world.cluster.start(
            fleet.schedulers,
            Role::Client,
            world.seeds(),
            Actor::Client(client.into()),
        );

        // Long enough for every handshake, and for the client to acknowledge the rosters.
        let connected = Time::ZERO + Span::millis(100) + fleet.latency.mean_round_trip() * 20;
        while world.cluster.step(connected) {}
        world
    }

    pub(crate) fn run(mut self, plan: &Plan, faults: &[Fault], watch: Watch<'_>) -> Simulated {
        let (origin, slots) = (self.cluster.now(), self.fleet.total_slots());
        self.client().source().start(plan, Shard::WHOLE, slots, origin);
        self.cluster.node(self.fleet.schedulers);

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
            let generator = self.client().source();
            if step.is_multiple_of(STEPS_PER_LOOK) && !watch(now - origin, generator.progress(now))
            {
                generator.interrupt(now, Span::ZERO);
            }
            if generator.is_finished(now) {
                break;
            }
        }

        for host in 0..self.fleet.schedulers {
            self.kill(host);
        }
        let (messages, client) = (self.past_messages, self.client());
        Simulated { measurement: client.source().finish(), messages, failovers: client.failovers() }
    }

    fn client(&mut self) -> &mut Client<Generator> {
        match self.cluster.peek(self.fleet.schedulers).map(|node| node.machine()) {
            Some(Actor::Client(client)) => client,
            _ => unreachable!("the client is never killed"),
        }
    }

    fn seeds(&self) -> Vec<String> {
        (0..self.fleet.schedulers).map(|host| self.cluster.address(host)).collect()
    }

    fn host(&self, node: Victim) -> u32 {
        match node {
            Victim::Scheduler(index) => index,
            Victim::Worker(index) => self.fleet.schedulers + 1 + index,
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
        let (host, slots, rng) = (self.host(node), self.fleet.slots, self.cluster.fork_rng());
        let (role, actor) = match node {
            Victim::Scheduler(_) => {
                let config = spadger_scheduler::Config { worker_timeout: Timeouts::DEFAULT.worker };
                let scheduler = Scheduler::new(self.cluster.now(), config, rng);
                (
                    Role::Scheduler { address: self.cluster.address(host) },
                    Actor::Scheduler(scheduler.into()),
                )
            }
            Victim::Worker(_) => {
                let worker = Worker::new(spadger_worker::Config::new(slots), Timed::default(), rng);
                (Role::Worker(Profile::plain("", slots).into()), Actor::Worker(worker.into()))
            }
        };
        self.cluster.start(host, role, self.seeds(), actor);
    }
}
