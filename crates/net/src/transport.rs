//! What a transport does for a node, and what it needs of one.

use std::net::SocketAddr;
use std::task::Context;

use spadger_core::Time;
use spadger_link::{Node, TransportCommand, TransportEvent};
use spadger_machine::{Machine, Peer};
use spadger_wire::codec::Channel;

/// One node's connections. A turn calls the first four methods, in this order.
pub(crate) trait Transport {
    /// Reads one turn's worth of what has arrived, and returns whether more is waiting.
    fn receive(&mut self, cx: &mut Context<'_>) -> bool;

    /// Tells the node of everything that has happened.
    fn deliver(&mut self, now: Time, node: &mut impl Link, cx: &mut Context<'_>);

    /// Carries out a command.
    fn execute(&mut self, now: Time, command: TransportCommand);

    /// Sends what the turn has queued.
    fn transmit(&mut self, now: Time);

    /// When it needs a turn if nothing arrives.
    fn deadline(&self) -> Option<Time>;

    /// Has every peer's key reviewed.
    fn review_keys(&mut self, now: Time);

    /// Starts to close every connection. That may take further turns.
    fn close_all(&mut self, now: Time);

    /// After that, whether there is no peer left to tell.
    fn is_finished(&self) -> bool;
}

/// The methods of [`Node`] that the transport calls.
pub(crate) trait Link {
    fn accept(&mut self, now: Time, remote: SocketAddr) -> Option<Peer>;
    fn wants(&self, peer: Peer, channel: Channel) -> bool;
    fn handle(&mut self, now: Time, event: TransportEvent<'_>);
}

impl<M: Machine> Link for Node<M> {
    fn accept(&mut self, now: Time, remote: SocketAddr) -> Option<Peer> {
        Node::accept(self, now, remote)
    }

    #[inline]
    fn wants(&self, peer: Peer, channel: Channel) -> bool {
        Node::wants(self, peer, channel)
    }

    #[inline]
    fn handle(&mut self, now: Time, event: TransportEvent<'_>) {
        Node::handle(self, now, event);
    }
}

/// Stands in for a node that has ended, while its connections close.
pub(crate) struct EndedNode;

impl Link for EndedNode {
    fn accept(&mut self, _: Time, _: SocketAddr) -> Option<Peer> {
        None
    }

    fn wants(&self, _: Peer, _: Channel) -> bool {
        false
    }

    fn handle(&mut self, _: Time, _: TransportEvent<'_>) {}
}
