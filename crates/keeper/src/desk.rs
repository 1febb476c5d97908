//! Where a keeper takes users' calls: a client of every scheduler, which submits nothing.

use bytes::Bytes;
use spadger_core::Time;
use spadger_machine::{Input, Machine, Outbox, Peer, PeerMap, Violation};
use spadger_wire::{FromClient, KeeperCall, KeeperId, ToClient};

use crate::Usage;

/// Where the answer to a call is to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId {
    /// Counts the desk's connections, so that no answer goes down a later one.
    link: u64,
    number: u64,
}

/// The desk's state machine.
#[derive(Debug)]
pub struct Desk {
    id: KeeperId,
    name: String,
    links: PeerMap<u64>,
    next_link: u64,
    calls: Vec<(CallId, KeeperCall)>,
    answers: Vec<(CallId, Bytes)>,
    is_draining: bool,
    /// What its keeper has stored, for metrics.
    pub usage: Usage,
}

impl Desk {
    /// The desk of the keeper that has this store, and that people know by `name`.
    pub fn new(id: KeeperId, name: String) -> Self {
        Self {
            id,
            name,
            links: PeerMap::default(),
            next_link: 0,
            calls: Vec::new(),
            answers: Vec::new(),
            is_draining: false,
            usage: Usage::default(),
        }
    }

    /// The calls that have come since this was last called.
    pub fn take_calls(&mut self) -> Vec<(CallId, KeeperCall)> {
        std::mem::take(&mut self.calls)
    }

    /// Answers a call, in its next turn.
    pub fn answer(&mut self, call: CallId, reply: Bytes) {
        self.answers.push((call, reply));
    }
}

impl Machine for Desk {
    type Incoming = ToClient;

    fn handle(
        &mut self,
        _now: Time,
        input: Input<ToClient>,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        match input {
            Input::Up(peer, _) => {
                self.next_link += 1;
                self.links.insert(peer, self.next_link);
                out.send(peer, FromClient::Keep { id: self.id, name: self.name.clone() });
            }
            Input::Down(peer) => drop(self.links.remove(peer)),
            Input::Message(peer, ToClient::Call(call)) => {
                self.calls.push((CallId { link: self.links[peer], number: call.number }, *call));
            }
            Input::Message(_, ToClient::Leaving | ToClient::Dismissed(_)) => {}
            Input::Message(..) => return Err(Violation::UNEXPECTED),
            // A user may come through any cell.
            Input::Cells(cells) => out.use_cells(cells.iter().map(|it| it.name.clone()).collect()),
            Input::Drain => self.is_draining = true,
            _ => {}
        }
        Ok(())
    }

    fn advance(&mut self, _now: Time, out: &mut Outbox) {
        for (CallId { link, number }, reply) in self.answers.drain(..) {
            if let Some((peer, _)) = self.links.iter().find(|(_, other)| **other == link) {
                out.send(peer, FromClient::Answer { number, reply });
            }
        }
    }

    fn deadline(&self) -> Option<Time> {
        None
    }

    fn depends_on(&self, _peer: Peer) -> bool {
        false
    }

    fn is_drained(&self) -> bool {
        self.is_draining
    }

    /// It keeps no two tables that could disagree.
    fn check_invariants(&self) {}
}
