//! What the transport needs of the layer above it.

use std::net::SocketAddr;

use spadger_core::Time;
use spadger_link::{Node, TransportEvent};
use spadger_machine::{Machine, Peer};
use spadger_wire::codec::Channel;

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
