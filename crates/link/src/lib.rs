//! Internal to Spadger: heartbeats, suspicion, reconnection and membership.
//!
//! A [`Node`] stands between a transport and a machine. It turns connections into peers that are
//! up or down, and keeps one connection to every scheduler that it hears of.

mod addresses;
mod greeting;
mod node;
mod suspicion;

use std::net::SocketAddr;

use spadger_protocol::{Hello, Message, Peer, Span, Tenant};

pub use addresses::Unreachable;
pub use node::Node;
pub use suspicion::Timeouts;

/// Why a node that stops in good order closes its connections.
pub const GOODBYE: &str = "it has shut down";

/// A node's identity and its way into the fleet.
#[derive(Clone, Debug)]
pub struct Config {
    /// How it introduces itself.
    pub hello: Hello,
    /// Schedulers to start from, each as `host:port`.
    pub seeds: Vec<String>,
    /// How soon a silent peer is given up on.
    pub timeouts: Timeouts,
}

/// What the transport reports.
#[derive(Debug)]
pub enum Event {
    /// The peer has proved that it holds this tenant's key.
    Opened(Peer, Tenant),
    /// Something arrived from the peer, if only an acknowledgement. With it, the round trip.
    Heard(Peer, Span),
    /// The peer's next message.
    Message(Peer, Message),
    /// The connection is gone or could not be made, for this reason.
    Closed(Peer, String),
    /// The answer to [`Command::Resolve`].
    Resolved(String, Result<Vec<SocketAddr>, String>),
    /// How many datagrams the node has sent and received so far.
    Packets(u64),
}

/// What the transport is to do.
#[derive(Debug, PartialEq)]
pub enum Command {
    /// Looks up a `host:port`.
    Resolve(String),
    /// Opens a connection, and calls it `Peer`.
    Dial(Peer, SocketAddr),
    /// Sends a message.
    Send(Peer, Message),
    /// Sends something that the peer's transport must acknowledge.
    Ping(Peer),
    /// Closes a connection at once, and tells the peer why. No more is reported of it.
    Close(Peer, String),
}
