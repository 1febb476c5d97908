//! The one shape that schedulers, workers and clients share, so that any driver can run them.

use std::rc::Rc;

use spadger_core::{KeyId, NodeId, Span, Time};
use spadger_wire::{CellName, CellSummary, Hello, ListedCell, Message, Tenant};

use crate::Peer;

/// A state machine without IO, clocks or unseeded randomness.
///
/// A driver works in turns: it hands over every input that is ready, calls [`Machine::advance`]
/// once, and carries out the actions. Work put off to `advance` is thus batched for free, and the
/// batches grow with the load.
pub trait Machine {
    /// The messages that it hears.
    type Incoming: TryFrom<Message>;

    /// Takes one input. On an error, the driver closes the connection that the input came from.
    fn handle(
        &mut self,
        now: Time,
        input: Input<Self::Incoming>,
        out: &mut Outbox,
    ) -> Result<(), Violation>;

    /// Ends a turn: fires due timers, and acts on the turn's inputs as a whole.
    fn advance(&mut self, now: Time, out: &mut Outbox);

    /// When the next turn is due if no input arrives.
    fn deadline(&self) -> Option<Time>;

    /// Whether work hangs on `peer`, so that its death must be noticed quickly.
    fn depends_on(&self, peer: Peer) -> bool;

    /// Whether the machine has finished what it could since [`Input::Drain`].
    fn is_drained(&self) -> bool;

    /// What a scheduler tells other cells of its workers.
    fn summary(&mut self) -> CellSummary {
        CellSummary::default()
    }

    /// Panics if the machine's tables contradict each other. It holds after every turn.
    ///
    /// It looks at every task, so only transcripts and the fault simulation call it.
    fn check_invariants(&self);
}

/// Something that happened to a node that hears messages of the type `M`.
#[derive(Debug)]
pub enum Input<M> {
    /// A peer has proved who it is.
    Up(Peer, PeerInfo),
    /// A peer that was up is gone, or is taken to be. Nothing more comes from that connection.
    Down(Peer),
    /// A peer has stopped answering. Its connection is kept for now, and loses nothing.
    Silent(Peer),
    /// A silent peer is heard again. This comes before its next message.
    Answering(Peer),
    /// Whether a scheduler is of a cell that this node no longer needs. The machine winds up what
    /// it has there, and then ends the connection.
    Spare(Peer, bool),
    /// The fleet's cells, in the order of their names. Only a client is told, and only if there are several.
    Cells(Rc<[ListedCell]>),
    /// What a scheduler is told of those, when they may have changed.
    Ring(Box<Ring>),
    /// A peer's next message.
    Message(Peer, M),
    /// Something has become of a peer's key.
    Key(Peer, KeyChange),
    /// A new estimate of the round trip to a peer.
    RoundTrip(Peer, Span),
    /// How many datagrams the node has sent and received so far.
    Packets(u64),
    /// The share of a core that the node has lately used. Only a scheduler is told.
    Utilization(f64),
    /// The node was not running for so long that its peers may have given up on it.
    Thawed,
    /// The node is to finish its work and stop.
    Drain,
}

impl Input<Message> {
    /// The same input, for a machine that hears only some messages.
    #[inline]
    pub fn narrow<M: TryFrom<Message>>(self) -> Result<Input<M>, Violation> {
        Ok(match self {
            Self::Message(peer, message) => {
                Input::Message(peer, message.try_into().map_err(|_| Violation::UNEXPECTED)?)
            }
            Self::Up(peer, info) => Input::Up(peer, info),
            Self::Down(peer) => Input::Down(peer),
            Self::Silent(peer) => Input::Silent(peer),
            Self::Answering(peer) => Input::Answering(peer),
            Self::Spare(peer, is_spare) => Input::Spare(peer, is_spare),
            Self::Cells(cells) => Input::Cells(cells),
            Self::Ring(ring) => Input::Ring(ring),
            Self::Key(peer, change) => Input::Key(peer, change),
            Self::RoundTrip(peer, round_trip) => Input::RoundTrip(peer, round_trip),
            Self::Packets(packets) => Input::Packets(packets),
            Self::Utilization(share) => Input::Utilization(share),
            Self::Thawed => Input::Thawed,
            Self::Drain => Input::Drain,
        })
    }
}

/// A fleet's cells, and one scheduler's place among them.
#[derive(Clone, Debug)]
pub struct Ring {
    /// The scheduler's id.
    pub id: NodeId,
    /// Its cell.
    pub cell: CellName,
    /// All the cells.
    pub cells: Rc<[CellName]>,
}

/// What can become of a peer's key while it is connected.
#[derive(Clone, Debug, PartialEq)]
pub enum KeyChange {
    /// It has proved that it holds this other key of the same tenant.
    Replaced(KeyId),
    /// Its key is no longer accepted, for this reason. [`Input::Down`] follows.
    Refused(String),
}

/// What is known of a peer when it comes up.
#[derive(Clone, Debug)]
pub struct PeerInfo {
    /// How it introduced itself.
    pub hello: Rc<Hello>,
    /// Whose key it holds.
    pub tenant: Tenant,
    /// The first estimate of the round trip to it.
    pub round_trip: Span,
}

/// Something that a machine wants done.
#[derive(Debug, PartialEq)]
pub enum Action {
    /// Sends a message. A connection delivers each [channel](Message::channel) in order, or goes down.
    Send(Peer, Message),
    /// Closes a connection, and gives the peer this reason, if any. [`Input::Down`] follows.
    ///
    /// What was sent before gets up to a second to be acknowledged, and is lost after that.
    HangUp(Peer, Option<String>),
    /// Has a client connected to these cells, and no others. Until it says, it has all that it meets. A
    /// scheduler has these besides its neighbours.
    ///
    /// For a cell that does not answer, it is also connected to the next in the ring that does.
    UseCells(Vec<CellName>),
}

impl Action {
    /// The connection that it is for, if any.
    pub fn peer(&self) -> Option<Peer> {
        match self {
            Self::Send(peer, _) | Self::HangUp(peer, _) => Some(*peer),
            Self::UseCells(_) => None,
        }
    }
}

/// The actions of one turn, in order.
#[derive(Debug, Default)]
pub struct Outbox(Vec<Action>);

impl Outbox {
    /// Appends [`Action::Send`].
    #[inline]
    pub fn send(&mut self, peer: Peer, message: impl Into<Message>) {
        self.0.push(Action::Send(peer, message.into()));
    }

    /// Appends [`Action::HangUp`].
    pub fn hang_up(&mut self, peer: Peer) {
        self.0.push(Action::HangUp(peer, None));
    }

    /// Appends [`Action::HangUp`], with a reason.
    pub fn hang_up_because(&mut self, peer: Peer, reason: String) {
        self.0.push(Action::HangUp(peer, Some(reason)));
    }

    /// Appends [`Action::UseCells`].
    pub fn use_cells(&mut self, cells: Vec<CellName>) {
        self.0.push(Action::UseCells(cells));
    }

    /// Appends an action that was taken out of another outbox.
    pub fn push(&mut self, action: Action) {
        self.0.push(action);
    }

    /// The actions so far.
    #[inline]
    pub fn actions(&self) -> &[Action] {
        &self.0
    }

    /// The message that was appended last, if it is for `peer`.
    #[inline]
    pub fn last_for(&mut self, peer: Peer) -> Option<&mut Message> {
        match self.0.last_mut()? {
            Action::Send(to, message) if *to == peer => Some(message),
            _ => None,
        }
    }

    /// Takes the actions out.
    #[inline]
    pub fn drain(&mut self) -> std::vec::Drain<'_, Action> {
        self.0.drain(..)
    }
}

/// A peer broke the protocol. Its connection is closed, and no other is affected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{prefix}{0}", prefix = Self::PREFIX)]
pub struct Violation(pub &'static str);

impl Violation {
    /// How the reason for closing such a connection starts.
    pub const PREFIX: &str = "protocol violation: ";
    /// A message that the peer may not send at this point.
    pub const UNEXPECTED: Self = Self("unexpected message");
}
