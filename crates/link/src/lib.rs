//! Internal to Spadger: greetings, heartbeats, reconnection, membership and the directory of cells.
//!
//! A [`Node`] stands between a transport and a machine. It turns connections into peers that are
//! up or down, and their bytes into messages, and keeps one connection to every scheduler of the
//! cells that it needs.

mod addresses;
mod detector;
mod directory;
mod heartbeat;
mod inbox;
mod node;

use std::net::SocketAddr;

pub use addresses::Unreachable;
use bytes::Bytes;
pub use detector::Timeouts;
pub use node::Node;
use spadger_core::Span;
use spadger_machine::{KeyChange, Peer};
use spadger_wire::codec::Channel;
use spadger_wire::{Hello, Tenant};

/// Why a node that stops in good order closes its connections.
pub const GOODBYE: &str = "it has shut down";

/// A node's identity and its way into the fleet.
#[derive(Clone, Debug)]
pub struct LinkConfig {
    /// How it introduces itself.
    pub hello: Hello,
    /// Schedulers to start from, each as `host:port`.
    pub seeds: Vec<String>,
    /// How soon a silent peer is given up on.
    pub timeouts: Timeouts,
}

/// What the transport reports.
#[derive(Debug)]
pub enum TransportEvent<'a> {
    /// The peer has proved that it holds this tenant's key.
    Opened(Peer, Tenant),
    /// Something has become of the peer's key. If it is refused, the node closes the connection.
    Key(Peer, KeyChange),
    /// Something arrived from the peer, if only an acknowledgement. With it, the round trip.
    Heard(Peer, Span),
    /// The next bytes of one of the peer's channels.
    Received(Peer, Channel, &'a [u8]),
    /// The connection is gone or could not be made, for this reason.
    Closed(Peer, String),
    /// The answer to [`TransportCommand::Resolve`].
    Resolved(String, Result<Vec<SocketAddr>, String>),
    /// How many datagrams the node has sent and received so far.
    Packets(u64),
}

/// What the transport is to do.
#[derive(Debug, PartialEq)]
pub enum TransportCommand {
    /// Looks up a `host:port`.
    Resolve(String),
    /// Opens a connection, and calls it `Peer`.
    Dial(Peer, SocketAddr),
    /// Adds bytes to a channel.
    Send(Peer, Channel, Bytes),
    /// Sends something that the peer's transport must acknowledge.
    Ping(Peer),
    /// Pings an idle link. The transport need not repeat it, since the node does if it is lost.
    KeepAlive(Peer),
    /// Gives what is queued a moment to arrive, then closes the link and tells the peer why.
    /// No more is reported of it.
    Close(Peer, String),
}
