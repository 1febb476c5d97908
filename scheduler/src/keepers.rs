//! The fleet's keepers, and users' calls on their way to them.
//!
//! A call gets exactly one answer. If its keeper falls silent, leaves or has too much waiting, that
//! answer is empty, and the caller may try again. A keeper that has left stays listed for a while, so
//! that nobody takes its jobs for unknown.

use std::collections::BTreeMap;

use bytes::Bytes;
use spadger_core::{Span, Time};
use spadger_machine::{Outbox, Peer, Violation};
use spadger_wire::{KeeperCall, KeeperEntry, KeeperId, Purpose, ToClient, limits};

use crate::clients::{Clients, KnownClient};

/// How long a keeper that has left is still listed. Longer covers a slower restart; shorter has
/// commands wait less for one that is gone for good.
const LISTED_FOR: Span = Span::secs(600);
/// The bytes of unanswered calls that one keeper may have, and what each call counts beyond its own.
const MOST_BYTES: usize = 64 << 20;
const EACH_CALL: usize = 4 << 10;

#[derive(Debug, Default)]
pub(crate) struct Keepers {
    keepers: BTreeMap<KeeperId, KnownKeeper>,
    /// By the number that the keeper was given.
    calls: BTreeMap<u64, OpenCall>,
    next_number: u64,
}

#[derive(Debug)]
struct KnownKeeper {
    name: String,
    presence: Presence,
    /// What its unanswered calls count.
    bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Presence {
    Connected(Peer),
    LeftAt(Time),
}

#[derive(Debug)]
struct OpenCall {
    keeper: KeeperId,
    bytes: usize,
    /// The caller and its own number for the call, unless it has left or had an empty answer.
    caller: Option<(Peer, u64)>,
}

impl Keepers {
    /// Whether no caller waits for an answer.
    pub(crate) fn is_idle(&self) -> bool {
        self.calls.values().all(|call| call.caller.is_none())
    }

    /// Takes `client` for the keeper `id`, in place of any earlier life of it.
    pub(crate) fn register(
        &mut self,
        now: Time,
        (peer, client): (Peer, &KnownClient),
        id: KeeperId,
        name: String,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        if client.tenant.check_purpose(Purpose::Manage).is_err() {
            return Err(Violation("only the fleet's key can keep jobs"));
        } else if name.len() > limits::NAME || self.id_at(peer).is_some() {
            return Err(Violation::UNEXPECTED);
        }
        self.end_calls_to(id, out);
        self.keepers.retain(|&other, keeper| other != id && keeper.is_listed(now));
        if self.keepers.len() >= limits::KEEPERS {
            return Err(Violation("the scheduler has its limit of keepers"));
        }
        self.keepers
            .insert(id, KnownKeeper { name, presence: Presence::Connected(peer), bytes: 0 });
        Ok(())
    }

    pub(crate) fn list(&self, now: Time, clients: &Clients) -> Vec<KeeperEntry> {
        let listed = self.keepers.iter().filter(|(_, keeper)| keeper.is_listed(now));
        let entry = |(&id, keeper): (_, &KnownKeeper)| KeeperEntry {
            id,
            name: keeper.name.clone(),
            is_away: keeper.answering_peer(clients).is_none(),
        };
        listed.map(entry).collect()
    }

    /// Passes on the call that `from` has given this `number`.
    pub(crate) fn call(
        &mut self,
        (from, number): (Peer, u64),
        id: KeeperId,
        request: Bytes,
        clients: &Clients,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        let own = self.calls.values().filter(|call| call.caller.is_some_and(|it| it.0 == from));
        if request.len() > limits::CALL || own.count() >= limits::CALLS {
            return Err(Violation("calls that are over the limits"));
        }
        let bytes = EACH_CALL + request.len();
        let keeper = self.keepers.get_mut(&id).filter(|it| it.bytes + bytes <= MOST_BYTES);
        let Some((peer, keeper)) = keeper.and_then(|it| Some((it.answering_peer(clients)?, it)))
        else {
            out.send(from, ToClient::Answer { number, reply: None });
            return Ok(());
        };
        keeper.bytes += bytes;
        let caller = Some((from, number));
        self.calls.insert(self.next_number, OpenCall { keeper: id, bytes, caller });
        let (tenant, profile) = (clients[from].tenant.clone(), clients[from].profile.clone());
        let call = KeeperCall { number: self.next_number, tenant, profile, request };
        self.next_number += 1;
        out.send(peer, ToClient::Call(Box::new(call)));
        Ok(())
    }

    /// Passes an answer back. One from a keeper that has since been replaced is dropped.
    pub(crate) fn answer(
        &mut self,
        from: Peer,
        number: u64,
        reply: Bytes,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        if reply.len() > limits::CALL {
            return Err(Violation("an answer that is too large"));
        }
        let Some(id) = self.id_at(from) else { return Ok(()) };
        let mut answered = self.calls.extract_if(number..=number, |_, call| call.keeper == id);
        let (_, call) = answered.next().ok_or(Violation("an answer to no call"))?;
        self.keepers.entry(id).and_modify(|keeper| keeper.bytes -= call.bytes);
        if let Some((caller, number)) = call.caller {
            out.send(caller, ToClient::Answer { number, reply: Some(reply) });
        }
        Ok(())
    }

    /// Whether a caller waits for an answer from `peer`.
    pub(crate) fn is_awaited(&self, peer: Peer) -> bool {
        let is_awaited = |id| self.calls.values().any(|it| it.keeper == id && it.caller.is_some());
        self.id_at(peer).is_some_and(is_awaited)
    }

    /// Lets the callers of a keeper that has fallen silent go. It may still answer.
    pub(crate) fn suspect(&mut self, peer: Peer, out: &mut Outbox) {
        if let Some(id) = self.id_at(peer) {
            self.release_callers_of(id, out);
        }
    }

    /// Forgets a keeper or a caller that has gone.
    pub(crate) fn forget(&mut self, now: Time, peer: Peer, out: &mut Outbox) {
        for call in self.calls.values_mut() {
            call.caller.take_if(|(caller, _)| *caller == peer);
        }
        if let Some(id) = self.id_at(peer) {
            self.end_calls_to(id, out);
            self.keepers.entry(id).and_modify(|it| it.presence = Presence::LeftAt(now));
        }
    }

    fn id_at(&self, peer: Peer) -> Option<KeeperId> {
        let mut keepers = self.keepers.iter();
        keepers.find(|(_, it)| it.presence == Presence::Connected(peer)).map(|(&id, _)| id)
    }

    fn release_callers_of(&mut self, id: KeeperId, out: &mut Outbox) {
        let calls = self.calls.values_mut().filter(|call| call.keeper == id);
        for (caller, number) in calls.filter_map(|call| call.caller.take()) {
            out.send(caller, ToClient::Answer { number, reply: None });
        }
    }

    fn end_calls_to(&mut self, id: KeeperId, out: &mut Outbox) {
        self.release_callers_of(id, out);
        self.calls.retain(|_, call| call.keeper != id);
    }
}

impl KnownKeeper {
    fn is_listed(&self, now: Time) -> bool {
        !matches!(self.presence, Presence::LeftAt(at) if now - at >= LISTED_FOR)
    }

    fn answering_peer(&self, clients: &Clients) -> Option<Peer> {
        match self.presence {
            Presence::Connected(peer) if !clients[peer].is_silent => Some(peer),
            _ => None,
        }
    }
}
