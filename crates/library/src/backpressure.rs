//! Having workers wait while the client cannot keep more output.
//!
//! A worker keeps each outcome until the client acknowledges it, and past 8 MiB its tasks wait in
//! their slots. So holding acknowledgements back is all that it takes.

use spadger_client::Client;
use spadger_protocol::{
    Action, FromClient, Input, Machine, Message, Outbox, Peer, Span, Time, ToClient, Violation,
    earliest,
};

use crate::jobs::Jobs;

/// How often to look whether the held acknowledgements may go.
const LOOK_EVERY: Span = Span::millis(5);

/// A client whose acknowledgements wait while its jobs are backed up.
#[derive(Debug)]
pub(crate) struct Backpressure {
    pub(crate) client: Client<Jobs>,
    /// What the client wants done, on its way through.
    actions: Outbox,
    /// Each scheduler's latest acknowledgement, which covers those before it.
    held: Vec<(Peer, Message)>,
    look_at: Option<Time>,
}

impl Backpressure {
    pub(crate) fn new(client: Client<Jobs>) -> Self {
        Self { client, actions: Outbox::default(), held: Vec::new(), look_at: None }
    }

    fn pass_on(&mut self, now: Time, out: &mut Outbox) {
        let is_backed_up = self.client.source().is_backed_up();
        // The last acknowledgement must come before a farewell.
        let is_leaving = |action: &Action| {
            matches!(
                action,
                Action::HangUp(_) | Action::Send(_, Message::FromClient(FromClient::Close(_)))
            )
        };
        let hold = is_backed_up && !self.actions.actions().iter().any(is_leaving);
        if !hold {
            for (peer, ack) in self.held.drain(..) {
                out.send(peer, ack);
            }
        }
        for action in self.actions.drain() {
            match action {
                Action::Send(peer, ack @ Message::FromClient(FromClient::Ack { .. })) if hold => {
                    self.held.retain(|&(other, _)| other != peer);
                    self.held.push((peer, ack));
                }
                Action::Send(peer, message) => out.send(peer, message),
                Action::HangUp(peer) => out.hang_up(peer),
            }
        }
        self.look_at = (!self.held.is_empty()).then(|| now + LOOK_EVERY);
    }
}

impl Machine for Backpressure {
    type Incoming = ToClient;

    fn handle(
        &mut self,
        now: Time,
        input: Input<ToClient>,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        if let Input::Down(peer) = input {
            self.held.retain(|&(other, _)| other != peer);
        }
        let handled = self.client.handle(now, input, &mut self.actions);
        self.pass_on(now, out);
        handled
    }

    fn advance(&mut self, now: Time, out: &mut Outbox) {
        self.client.advance(now, &mut self.actions);
        self.pass_on(now, out);
    }

    fn deadline(&self) -> Option<Time> {
        earliest(self.client.deadline(), self.look_at)
    }

    fn depends_on(&self, peer: Peer) -> bool {
        self.client.depends_on(peer)
    }

    fn is_drained(&self) -> bool {
        self.client.is_drained()
    }

    fn check_invariants(&self) {
        self.client.check_invariants();
    }
}
