//! Any of the three machines, so that one simulated host can run whichever it is given.

use spadger_client::{Client, Source};
use spadger_core::Time;
use spadger_machine::{Input, Machine, Outbox, Peer, Violation};
use spadger_scheduler::Scheduler;
use spadger_wire::{CellSummary, Message};
use spadger_worker::{Executor, Worker};

/// A production machine.
#[derive(Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Actor<S, E> {
    Scheduler(Box<Scheduler>),
    Worker(Box<Worker<E>>),
    Client(Box<Client<S>>),
}

macro_rules! each {
    ($actor:expr, $machine:ident => $body:expr) => {
        match $actor {
            Actor::Scheduler($machine) => $body,
            Actor::Worker($machine) => $body,
            Actor::Client($machine) => $body,
        }
    };
}

impl<S: Source, E: Executor> Actor<S, E> {
    /// Whether no task, reservation, outcome or timer is left.
    pub fn is_idle(&self) -> bool {
        each!(self, machine => machine.is_idle())
    }
}

impl<S: Source, E: Executor> Machine for Actor<S, E> {
    type Incoming = Message;

    fn handle(
        &mut self,
        now: Time,
        input: Input<Message>,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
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

    fn summary(&mut self) -> CellSummary {
        each!(self, machine => machine.summary())
    }

    fn check_invariants(&self) {
        each!(self, machine => machine.check_invariants());
    }
}
