//! A fleet in which nothing fails.
//!
//! Every node is wired to its peers from the start, and there are no heartbeats. So the cost of a
//! run follows its tasks, however much virtual time passes.

use std::collections::VecDeque;
use std::rc::Rc;

use spadger_client::Client;
use spadger_loadgen::{Generator, Plan, Shard};
use spadger_protocol::{
    Action, Hello, Input, Machine, Message, NodeId, Outbox, Peer, PeerInfo, Profile, Rng, Role,
    Span, TenantId, Time, earliest, seeded,
};
use spadger_scheduler::Scheduler;
use spadger_worker::{Timed, Worker};

use crate::agenda::{Agenda, Turns};
use crate::{Fleet, NETWORK_STREAM, STEPS_PER_LOOK, Simulated, Watch};

/// A run ends after a century, well within the clock, and what is left counts as unfinished.
const HORIZON: Time = Time(10 * Span::LONGEST.0);

/// Nodes are numbered schedulers first, then the client, then the workers. A node's number is
/// also its [`Peer`] everywhere. One client stands for all, with no delay to any scheduler.
pub(crate) struct World {
    fleet: Fleet,
    now: Time,
    schedulers: Vec<Scheduler>,
    client: Client<Generator>,
    workers: Vec<Worker<Timed>>,
    remote: Agenda<Letter>,
    local: VecDeque<Letter>,
    /// Under jitter: the last arrival in each direction of each link, which keeps links in order.
    last_arrivals: Vec<Time>,
    turns: Turns,
    out: Outbox,
    rng: Rng,
}

struct Letter {
    from: u32,
    to: u32,
    message: Message,
}

impl World {
    pub(crate) fn new(fleet: Fleet, seed: u64) -> Self {
        let mut streams = (NETWORK_STREAM..).map(|stream| seeded(seed, stream));
        let mut rng = || streams.next().expect("the range is endless");
        let scheduler = spadger_scheduler::Config { worker_timeout: Span::FOREVER };
        let client = spadger_client::Config { tenant: TenantId::FLEET, local: false };
        let worker = spadger_worker::Config::new(fleet.slots);
        let links = fleet.schedulers as usize * fleet.workers as usize;
        let mut world = Self {
            fleet,
            now: Time::ZERO,
            schedulers: (0..fleet.schedulers)
                .map(|_| Scheduler::new(Time::ZERO, scheduler, rng()))
                .collect(),
            client: Client::new(client, Generator::default(), rng()),
            workers: (0..fleet.workers)
                .map(|_| Worker::new(worker, Timed::default(), rng()))
                .collect(),
            remote: Agenda::default(),
            local: VecDeque::new(),
            last_arrivals: vec![
                Time::ZERO;
                if fleet.latency.jitter > Span::ZERO { 2 * links } else { 0 }
            ],
            turns: Turns::new((fleet.schedulers + 1 + fleet.workers) as usize),
            out: Outbox::default(),
            rng: rng(),
        };
        world.connect();
        world
    }

    fn connect(&mut self) {
        let Fleet { schedulers, workers, slots, .. } = self.fleet;
        let hello = |node: u32| {
            let role = match node.cmp(&schedulers) {
                std::cmp::Ordering::Less => Role::Scheduler { address: String::new() },
                std::cmp::Ordering::Equal => Role::Client,
                std::cmp::Ordering::Greater => Role::Worker(Profile::plain("", slots).into()),
            };
            Rc::new(Hello { id: NodeId(node.into()), role })
        };
        let hellos: Vec<_> = (0..=schedulers + workers).map(hello).collect();
        let round_trip = self.fleet.latency.mean_round_trip();
        for scheduler in 0..schedulers {
            for other in schedulers..=schedulers + workers {
                for (node, peer) in [(scheduler, other), (other, scheduler)] {
                    let info = PeerInfo {
                        hello: Rc::clone(&hellos[peer as usize]),
                        tenant: TenantId::FLEET,
                        round_trip,
                    };
                    self.deliver(node, Input::Up(Peer(peer), info));
                }
            }
        }
        while self.step() {}
    }

    pub(crate) fn run(mut self, plan: &Plan, watch: Watch<'_>) -> Simulated {
        let origin = self.now;
        self.client.source().start(plan, Shard::WHOLE, self.fleet.total_slots(), origin);
        self.turns.wake(self.fleet.schedulers);
        while (0..STEPS_PER_LOOK).all(|_| self.step()) {
            let generator = self.client.source();
            if !watch(self.now - origin, generator.progress(self.now)) {
                generator.interrupt(self.now, Span::ZERO);
                return self.results();
            }
        }
        assert!(
            self.now >= HORIZON
                || self.schedulers.iter().all(Scheduler::is_idle)
                    && self.workers.iter().all(Worker::is_idle)
                    && self.client.is_idle(),
            "the fleet fell silent with work or state left over"
        );
        self.results()
    }

    fn results(mut self) -> Simulated {
        let messages = self.schedulers.iter().map(|scheduler| scheduler.traffic().messages).sum();
        Simulated { measurement: self.client.source().finish(), messages, failovers: 0 }
    }

    /// Delivers what is due at the next instant, and gives the nodes concerned a turn.
    fn step(&mut self) -> bool {
        if self.local.is_empty() {
            let Some(next) = earliest(self.remote.next_time(), self.turns.next_time()) else {
                return false;
            };
            self.now = self.now.max(next);
            if self.now >= HORIZON {
                return false;
            }
        }
        while let Some(Letter { from, to, message }) =
            self.local.pop_front().or_else(|| self.remote.pop(self.now))
        {
            self.deliver(to, Input::Message(Peer(from), message));
        }
        self.turns.fire(self.now);
        while let Some(node) = self.turns.pop_ready() {
            let (now, (machine, out)) = (self.now, self.machine(node));
            machine.advance(now, out);
            let deadline = machine.deadline();
            self.turns.arm(node, deadline);
            self.post(node);
        }
        true
    }

    fn deliver(&mut self, node: u32, input: Input) {
        let (now, (machine, out)) = (self.now, self.machine(node));
        machine.handle(now, input, out).expect("the machines keep to their own protocol");
        self.turns.wake(node);
        self.post(node);
    }

    fn machine(&mut self, node: u32) -> (&mut dyn Machine, &mut Outbox) {
        let machine: &mut dyn Machine = match node.checked_sub(self.fleet.schedulers) {
            None => &mut self.schedulers[node as usize],
            Some(0) => &mut self.client,
            Some(after_client) => &mut self.workers[after_client as usize - 1],
        };
        (machine, &mut self.out)
    }

    fn post(&mut self, from: u32) {
        if self.out.actions().is_empty() {
            return;
        }
        let client = self.fleet.schedulers;
        for action in self.out.drain() {
            let Action::Send(Peer(to), message) = action else {
                unreachable!("nothing fails, so no one hangs up")
            };
            let letter = Letter { from, to, message };
            if from == client || to == client {
                self.local.push_back(letter);
                continue;
            }
            let mut at = self.now + self.fleet.latency.trip(&mut self.rng);
            let link =
                (from.max(to) - client - 1) as usize * client as usize + from.min(to) as usize;
            if let Some(last) = self.last_arrivals.get_mut(2 * link + usize::from(from < to)) {
                at = at.max(*last);
                *last = at;
            }
            self.remote.push(at, letter);
        }
    }
}
