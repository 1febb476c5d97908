//! What the commands that start nodes have in common.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

use spadger_net::Listener;

use super::failure::{Failure, Fallible};

/// Where a scheduler listens, and where others look for one, unless told otherwise.
pub(super) const DEFAULT_ADDRESS: &str = "127.0.0.1:7400";

/// Binds the first of a name's addresses that this host has.
pub(super) fn listen(address: &str) -> Fallible<Listener> {
    let bind = |addresses: std::vec::IntoIter<SocketAddr>| {
        let mut result = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in addresses {
            result = Listener::bind(address);
            if !result.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::AddrInUse) {
                break;
            }
        }
        result
    };
    address
        .to_socket_addrs()
        .and_then(bind)
        .map_err(|cause| Failure::other(format!("cannot listen on {address}: {cause}")))
}

/// The failure for a node of this process that has ended by itself.
pub(super) fn ended() -> Failure {
    spadger_nodes::node_ended().into()
}
