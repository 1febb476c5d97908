//! A fleet in which nothing fails.
//!
//! Every node is wired to its peers from the start, and there are no heartbeats. So the cost of a
//! run follows its tasks, however much virtual time passes.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use spadger_client::Client;
use spadger_core::{NodeId, Rng, Span, Time, earliest, seeded};
use spadger_loadgen::{Plan, Shard};
use spadger_machine::{Action, Input, Machine, Outbox, Peer, PeerInfo};
use spadger_scheduler::Scheduler;
use spadger_wire::{Hello, Message, Role, Tenant};
use spadger_worker::{Timed, Worker};

use crate::agenda::Agenda;
use crate::intake::{DecisionQueue, Intake};
use crate::meter::{Decision, Meter};
use crate::turns::Turns;
use crate::{
    HORIZON, NETWORK_STREAM, ProgressWatcher, STEPS_PER_LOOK, Simulated, SimulatedFleet,
    new_client, new_worker, watch_connecting,
};

/// Nodes are numbered schedulers first, then the clients, then the workers. A node's number is
/// also its [`Peer`] everywhere. One client stands for all of a stream's, and is beside every scheduler.
pub(crate) struct SteadyWorld<'a> {
    fleet: &'a SimulatedFleet,
    plans: &'a [Plan],
    now: Time,
    schedulers: Vec<Scheduler>,
    clients: Vec<Client<Intake>>,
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
        let links = fleet.schedulers as usize * fleet.workers.len();
        Self {
            fleet,
            plans,
            now: Time::ZERO,
            schedulers: (0..fleet.schedulers)
                .map(|_| Scheduler::new(Time::ZERO, config, rng()))
                .collect(),
            clients: plans.iter().map(|plan| new_client(plan, rng())).collect(),
            workers: fleet.workers.iter().map(|plan| new_worker(plan, rng())).collect(),
            remote: Agenda::default(),
            local: VecDeque::new(),
            last_arrivals: vec![
                Time::ZERO;
                if fleet.latency.jitter > Span::ZERO { 2 * links } else { 0 }
            ],
            turns: Turns::new(fleet.schedulers as usize + plans.len() + fleet.workers.len()),
            out: Outbox::default(),
            rng: rng(),
        }
    }

    /// Wires every node to its peers. Returns false if `watch` ends the run first.
    fn connect(&mut self, watch: ProgressWatcher<'_>) -> bool {
        let Self { fleet, plans, .. } = *self;
        let schedulers =
            (0..fleet.schedulers).map(|_| (Role::scheduler(String::new()), Tenant::fleet()));
        let clients = plans.iter().map(|plan| (Role::client("sim"), plan.stream.tenant.clone()));
        let workers =
            fleet.workers.iter().map(|plan| (Role::Worker(plan.profile.clone()), Tenant::fleet()));
        let round_trip = fleet.latency.mean_round_trip();
        let info = |(id, (role, tenant))| PeerInfo {
            hello: Rc::new(Hello { id: NodeId(id), role }),
            tenant,
            round_trip,
        };
        let infos: Vec<_> = (0..).zip(schedulers.chain(clients).chain(workers)).map(info).collect();
        for scheduler in 0..fleet.schedulers {
            if !watch_connecting(watch, f64::from(scheduler) / f64::from(fleet.schedulers)) {
                return false;
            }
            for other in fleet.schedulers..infos.len() as u32 {
                for (node, peer) in [(scheduler, other), (other, scheduler)] {
                    self.deliver(node, Input::Up(Peer(peer), infos[peer as usize].clone()));
                }
            }
        }
        while self.step() {}
        true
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
        for (client, &decision) in self.clients.iter_mut().zip(decisions.unwrap_or_default()) {
            client.source().decisions =
                Some(DecisionQueue::new(Rc::clone(&meter), decision, self.fleet));
        }
        self.play(watch);

        let messages = self.schedulers.iter().map(|scheduler| scheduler.traffic().messages).sum();
        let measurements: Vec<_> =
            self.clients.iter_mut().map(|client| client.source().generator.finish()).collect();
        let waste = decisions.map(|_| meter.borrow_mut().finish(self.now, &measurements));
        Simulated { measurements, messages, failovers: 0, waste }
    }

    fn play(&mut self, watch: ProgressWatcher<'_>) {
        let origin = self.now;
        for (node, (client, plan)) in
            (self.fleet.schedulers..).zip(self.clients.iter_mut().zip(self.plans))
        {
            client.source().generator.start(plan, Shard::WHOLE, self.fleet.total_slots(), origin);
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
        while let Some(Letter { from, to, message }) =
            self.local.pop_front().or_else(|| self.remote.pop(self.now))
        {
            self.deliver(to, Input::Message(Peer(from), message));
        }
        self.turns.fire(self.now);
        while let Some(node) = self.turns.pop_ready() {
            let deadline = on_machine!(self, node, machine => {
                machine.advance(self.now, &mut self.out);
                machine.deadline()
            });
            self.turns.arm(node, deadline);
            self.post(node);
        }
        true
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
        let (schedulers, first_worker) =
            (self.fleet.schedulers, self.fleet.schedulers + self.clients.len() as u32);
        for action in self.out.drain() {
            let Action::Send(Peer(to), message) = action else {
                unreachable!("nothing fails, so no one hangs up")
            };
            let letter = Letter { from, to, message };
            let Some(worker) = from.max(to).checked_sub(first_worker) else {
                self.local.push_back(letter);
                continue;
            };
            let mut at = self.now + self.fleet.latency.trip(&mut self.rng);
            let link = worker as usize * schedulers as usize + from.min(to) as usize;
            if let Some(last) = self.last_arrivals.get_mut(2 * link + usize::from(from < to)) {
                at = at.max(*last);
                *last = at;
            }
            self.remote.push(at, letter);
        }
    }
}
