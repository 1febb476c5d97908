//! A fleet in which nothing fails.
//!
//! The world itself wires the nodes together and tells clients of cells, and there are no heartbeats.
//! So the cost of a run follows its tasks, however much virtual time passes.

mod wiring;

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use spadger_client::Client;
use spadger_core::{Rng, Span, Time, earliest, seeded};
use spadger_loadgen::{Plan, Shard};
use spadger_machine::{Action, Input, Machine, Outbox, Peer};
use spadger_scheduler::Scheduler;
use spadger_wire::{CellName, Message};
use spadger_worker::{Timed, Worker};

use crate::agenda::Agenda;
use crate::intake::{DecisionQueue, Intake};
use crate::links::Links;
use crate::meter::{Decision, Meter};
use crate::turns::Turns;
use crate::{
    HORIZON, NETWORK_STREAM, ProgressWatcher, STEPS_PER_LOOK, Simulated, SimulatedFleet,
    merge_shards, new_client, new_worker,
};

/// The CPU time of a real scheduler for each message to or from a worker, when few share a packet.
/// It only decides when a scheduler says that it is busy, and delays nothing.
const MESSAGE_COST: Span = Span(6_400);
/// How much time each figure of a scheduler's utilization covers.
const UTILIZATION_PERIOD: Span = Span::millis(100);

/// Nodes are numbered schedulers first, then the clients, then the workers. A client is beside every
/// scheduler.
pub(crate) struct SteadyWorld<'a> {
    fleet: &'a SimulatedFleet,
    plans: &'a [Plan],
    /// What each client sends.
    shards: Vec<(&'a Plan, Shard)>,
    now: Time,
    schedulers: Vec<Scheduler>,
    clients: Vec<Client<Intake>>,
    workers: Vec<Worker<Timed>>,
    links: Links,
    /// When each scheduler was last told its utilization, and its count of messages then.
    metered: Vec<(Time, u64)>,
    /// The cells that each scheduler and each client has named.
    named_cells: Vec<BTreeSet<CellName>>,
    /// Those whose links may not be those that they have asked for.
    to_rewire: BTreeSet<u32>,
    list_cells_at: Time,
    remote: Agenda<Letter>,
    local: VecDeque<Letter>,
    turns: Turns,
    out: Outbox,
    rng: Rng,
}

struct Letter {
    to: u32,
    from: Peer,
    /// `None` ends the link.
    message: Option<Message>,
}

/// Evaluates `$body` with the machine of a node, whose type depends on the node's number.
macro_rules! on_machine {
    ($world:ident, $node:ident, $machine:ident => $body:expr) => {{
        let index = $node as usize;
        let first_client = $world.schedulers.len();
        let first_worker = first_client + $world.clients.len();
        if index >= first_worker {
            let $machine = &mut $world.workers[index - first_worker];
            $body
        } else if index >= first_client {
            let $machine = &mut $world.clients[index - first_client];
            $body
        } else {
            let $machine = &mut $world.schedulers[index];
            $body
        }
    }};
}

impl<'a> SteadyWorld<'a> {
    pub(crate) fn new(fleet: &'a SimulatedFleet, plans: &'a [Plan]) -> Self {
        let mut streams = (NETWORK_STREAM..).map(|stream| seeded(plans[0].seed, stream));
        let mut rng = || streams.next().expect("the range is endless");
        let config = spadger_scheduler::SchedulerConfig {
            worker_timeout: Span::FOREVER,
            lost_after: Span::FOREVER,
        };
        let shards = fleet.shards(plans);
        let nodes = fleet.schedulers as usize + shards.len() + fleet.workers.len();
        Self {
            fleet,
            plans,
            now: Time::ZERO,
            schedulers: (0..fleet.schedulers)
                .map(|_| Scheduler::new(Time::ZERO, config, rng()))
                .collect(),
            clients: shards.iter().map(|(plan, _)| new_client(plan, rng())).collect(),
            workers: fleet.workers.iter().map(|plan| new_worker(plan, rng())).collect(),
            links: Links::new(nodes),
            metered: vec![(Time::ZERO, 0); fleet.schedulers as usize],
            named_cells: vec![BTreeSet::new(); fleet.schedulers as usize + shards.len()],
            to_rewire: BTreeSet::new(),
            list_cells_at: Time::NEVER,
            shards,
            remote: Agenda::default(),
            local: VecDeque::new(),
            turns: Turns::new(nodes),
            out: Outbox::default(),
            rng: rng(),
        }
    }

    fn first_worker(&self) -> u32 {
        self.fleet.schedulers + self.clients.len() as u32
    }

    /// With `decisions`, each stream's jobs pay for theirs, and waste is measured.
    pub(crate) fn run(
        mut self,
        decisions: Option<&[Decision]>,
        watch: ProgressWatcher<'_>,
    ) -> Simulated {
        if !self.connect(watch) {
            return Simulated::unstarted(self.plans);
        }
        let (origin, slots) = (self.now, self.fleet.total_slots());
        let meter = Rc::new(RefCell::new(Meter::new(&self.plans[0], slots, origin)));
        for (client, (plan, _)) in self.clients.iter_mut().zip(&self.shards) {
            let queue = |all: &[Decision]| {
                DecisionQueue::new(Rc::clone(&meter), all[plan.stream.index as usize], self.fleet)
            };
            client.source().decisions = decisions.map(queue);
        }
        self.play(watch);

        let messages = self.schedulers.iter().map(|scheduler| scheduler.traffic().messages).sum();
        // A large fleet's figures need the memory.
        drop((self.workers, self.schedulers));
        let each = self.clients.into_iter().map(|mut client| client.source().generator.finish());
        let measurements = merge_shards(&self.shards, each);
        let waste = decisions.map(|_| meter.borrow_mut().finish(self.now, &measurements));
        Simulated { measurements, messages, failovers: 0, waste }
    }

    fn play(&mut self, watch: ProgressWatcher<'_>) {
        let (origin, slots) = (self.now, self.fleet.total_slots());
        for (node, (client, &(plan, shard))) in
            (self.fleet.schedulers..).zip(self.clients.iter_mut().zip(&self.shards))
        {
            client.source().generator.start(plan, shard, slots, origin);
            self.turns.wake(node);
        }
        while (0..STEPS_PER_LOOK).all(|_| self.step()) {
            let now = self.now;
            if !watch(
                now - origin,
                self.clients.iter_mut().map(|client| client.source().generator.progress(now)).sum(),
            ) {
                self.clients
                    .iter_mut()
                    .for_each(|client| client.source().generator.interrupt(now, Span::ZERO));
                return;
            }
        }
        assert!(
            self.now >= HORIZON
                || self.schedulers.iter().all(Scheduler::is_idle)
                    && self.workers.iter().all(Worker::is_idle)
                    && self.clients.iter().all(Client::is_idle),
            "the fleet fell silent with work or state left over"
        );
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
        if self.now >= self.list_cells_at {
            self.list_cells();
        }
        while let Some(Letter { to, from, message }) =
            self.local.pop_front().or_else(|| self.remote.pop(self.now))
        {
            // Only the links of clients ever end.
            if to >= self.first_worker() || self.links.get(to, from).is_open {
                match message {
                    Some(message) => self.deliver(to, Input::Message(from, message)),
                    None => self.end_link(to, from),
                }
            }
        }
        self.turns.fire(self.now);
        while let Some(node) = self.turns.pop_ready() {
            if node < self.fleet.schedulers {
                self.tell_utilization(node);
            }
            let deadline = on_machine!(self, node, machine => {
                machine.advance(self.now, &mut self.out);
                machine.deadline()
            });
            self.turns.arm(node, deadline);
            self.post(node);
        }
        while let Some(client) = self.to_rewire.pop_first() {
            self.rewire(client);
        }
        true
    }

    fn tell_utilization(&mut self, node: u32) {
        let (scheduler, metered) =
            (&mut self.schedulers[node as usize], &mut self.metered[node as usize]);
        let (since, before) = *metered;
        if self.now - since >= UTILIZATION_PERIOD {
            *metered = (self.now, scheduler.traffic().messages);
            let share = (MESSAGE_COST * (metered.1 - before)).as_secs_f64()
                / (self.now - since).as_secs_f64();
            let told = scheduler.handle(self.now, Input::Utilization(share), &mut self.out);
            told.expect("only a greeting or a message can break the protocol");
        }
    }

    fn deliver(&mut self, node: u32, input: Input<Message>) {
        let handled = on_machine!(self, node, machine => {
            input.narrow().and_then(|input| machine.handle(self.now, input, &mut self.out))
        });
        handled.expect("the machines keep to their own protocol");
        self.turns.wake(node);
        self.post(node);
    }

    fn post(&mut self, from: u32) {
        if self.out.actions().is_empty() {
            return;
        }
        let first_worker = self.first_worker();
        for action in self.out.drain() {
            let (peer, message) = match action {
                Action::Send(peer, message) => (peer, Some(message)),
                Action::HangUp(peer, _) => {
                    self.local.push_back(Letter { to: from, from: peer, message: None });
                    (peer, None)
                }
                Action::UseCells(cells) => {
                    self.named_cells[from as usize] = cells.into_iter().collect();
                    self.to_rewire.insert(from);
                    continue;
                }
            };
            let link = self.links.get(from, peer);
            let letter = Letter { to: link.node, from: link.its_peer, message };
            let schedulers = self.fleet.schedulers;
            if (schedulers..first_worker).contains(&from.max(link.node)) {
                self.local.push_back(letter);
            } else {
                link.last_arrival =
                    link.last_arrival.max(self.now + self.fleet.latency.trip(&mut self.rng));
                self.remote.push(link.last_arrival, letter);
            }
        }
    }
}
