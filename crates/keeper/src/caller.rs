//! A client that submits nothing itself. It finds a fleet's keepers, and makes one call at a time.

use std::collections::BTreeMap;

use bytes::Bytes;
use spadger_core::Time;
use spadger_machine::{Input, Machine, Outbox, Peer, PeerMap, Violation};
use spadger_wire::{FromClient, KeeperEntry, KeeperId, ToClient};

/// The caller's state machine.
#[derive(Debug, Default)]
pub struct Caller {
    schedulers: PeerMap<Lister>,
    wants_lists: bool,
    call: CallStage,
    /// The number of the latest call.
    number: u64,
}

/// What one scheduler has said.
#[derive(Debug, Default)]
struct Lister {
    keepers: Option<Vec<KeeperEntry>>,
    is_asked: bool,
}

#[derive(Debug, Default)]
enum CallStage {
    #[default]
    None,
    Unsent(KeeperId, Bytes),
    Sent(Peer, KeeperId),
    Answered(Option<Bytes>),
}

impl Caller {
    /// The keepers that schedulers have listed, once any has. One is away only if none has it.
    pub fn keepers(&self) -> Option<Vec<KeeperEntry>> {
        let mut lists = self.schedulers.values().filter_map(|it| it.keepers.as_ref()).peekable();
        lists.peek()?;
        let mut keepers = BTreeMap::new();
        for entry in lists.flatten() {
            keepers.entry(entry.id).or_insert_with(|| entry.clone()).is_away &= entry.is_away;
        }
        Some(keepers.into_values().collect())
    }

    /// Asks the schedulers for their lists again.
    pub fn refresh(&mut self) {
        self.wants_lists = true;
    }

    /// Makes a call, in place of any that is unanswered.
    pub fn call(&mut self, keeper: KeeperId, request: Bytes) {
        self.number += 1;
        self.call = CallStage::Unsent(keeper, request);
    }

    /// The answer, once there is one. It is empty if the keeper was not reached, or may not have been.
    pub fn take_answer(&mut self) -> Option<Option<Bytes>> {
        let CallStage::Answered(reply) = &mut self.call else { return None };
        let reply = reply.take();
        self.call = CallStage::None;
        Some(reply)
    }
}

impl Lister {
    fn ask(&mut self, peer: Peer, out: &mut Outbox) {
        if !std::mem::replace(&mut self.is_asked, true) {
            out.send(peer, FromClient::ListKeepers);
        }
    }

    fn entry(&mut self, keeper: KeeperId) -> Option<&mut KeeperEntry> {
        self.keepers.as_mut()?.iter_mut().find(|entry| entry.id == keeper)
    }
}

impl Machine for Caller {
    type Incoming = ToClient;

    fn handle(
        &mut self,
        _now: Time,
        input: Input<ToClient>,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        match input {
            Input::Up(peer, _) => {
                self.schedulers.insert(peer, Lister::default());
                self.schedulers[peer].ask(peer, out);
            }
            Input::Down(peer) => {
                self.schedulers.remove(peer);
                if self.depends_on(peer) {
                    self.call = CallStage::Answered(None);
                }
            }
            Input::Message(peer, ToClient::Keepers(keepers)) => {
                self.schedulers[peer] = Lister { keepers: Some(keepers), is_asked: false };
            }
            Input::Message(from, ToClient::Answer { number, reply }) => {
                if let CallStage::Sent(peer, keeper) = self.call
                    && (peer, self.number) == (from, number)
                {
                    if let Some(entry) = self.schedulers[peer].entry(keeper) {
                        entry.is_away = reply.is_none();
                    }
                    self.call = CallStage::Answered(reply);
                }
            }
            // After a dismissal the scheduler hangs up, and gives the same reason.
            Input::Message(_, ToClient::Leaving | ToClient::Dismissed(_)) => {}
            Input::Message(..) => return Err(Violation::UNEXPECTED),
            _ => {}
        }
        Ok(())
    }

    fn advance(&mut self, _now: Time, out: &mut Outbox) {
        if std::mem::take(&mut self.wants_lists) {
            self.schedulers.iter_mut().for_each(|(peer, lister)| lister.ask(peer, out));
        }
        if let CallStage::Unsent(keeper, request) = &mut self.call {
            let (keeper, request, number) = (*keeper, std::mem::take(request), self.number);
            let has_it = |(peer, lister): (Peer, &mut Lister)| {
                lister.entry(keeper).is_some_and(|entry| !entry.is_away).then_some(peer)
            };
            self.call = match self.schedulers.iter_mut().find_map(has_it) {
                Some(peer) => {
                    out.send(peer, FromClient::Call { keeper, number, request });
                    CallStage::Sent(peer, keeper)
                }
                None => CallStage::Answered(None),
            };
        }
    }

    fn deadline(&self) -> Option<Time> {
        None
    }

    fn depends_on(&self, peer: Peer) -> bool {
        matches!(self.call, CallStage::Sent(other, _) if other == peer)
    }

    /// It is stopped, and never drained.
    fn is_drained(&self) -> bool {
        false
    }

    fn check_invariants(&self) {
        if let CallStage::Sent(peer, _) = self.call {
            assert!(self.schedulers.get(peer).is_some(), "a call waits on a live connection");
        }
    }
}
