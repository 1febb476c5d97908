//! How nodes reach each other.

use std::io;
use std::net::SocketAddr;

use spadger_wire::Tenant;

use crate::{Listener, Network, Switchboard};

/// What the nodes of a fleet talk over.
#[derive(Clone, Debug)]
pub enum Medium {
    /// QUIC, with this key.
    Quic(Network),
    /// Queues in memory. No other process can join such a fleet, so it needs no key.
    Memory(Switchboard),
}

impl Medium {
    /// Whose tasks a client's are.
    pub fn tenant(&self) -> Tenant {
        match self {
            Self::Quic(network) => network.tenant().clone(),
            Self::Memory(_) => Tenant::fleet(),
        }
    }

    /// A place for a scheduler to listen. In memory, it has an address of the switchboard's choosing.
    pub fn listen(&self, address: SocketAddr) -> io::Result<Listener> {
        match self {
            Self::Quic(_) => Listener::bind(address),
            Self::Memory(switchboard) => Ok(Listener::unbound(switchboard.next_address())),
        }
    }
}

impl From<Network> for Medium {
    fn from(network: Network) -> Self {
        Self::Quic(network)
    }
}
