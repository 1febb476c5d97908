//! The checks that a peer passes before it is up.

use std::net::{IpAddr, SocketAddr};

use spadger_protocol::{Hello, Role, TenantId, limits};

/// Checks that the peer and this build have a protocol version in common.
pub(crate) fn check_versions(oldest: u16, newest: u16) -> Result<(), String> {
    if oldest <= Hello::NEWEST && Hello::OLDEST <= newest {
        return Ok(());
    }
    let range = |oldest, newest| {
        if oldest == newest { format!("{newest}") } else { format!("{oldest} to {newest}") }
    };
    Err(format!(
        "one end speaks protocol version {} and the other version {}: upgrade the older",
        range(Hello::OLDEST, Hello::NEWEST),
        range(oldest, newest)
    ))
}

/// Checks that a peer with this tenant's key may be what it says it is.
pub(crate) fn check_hello(hello: &Hello, tenant: TenantId, dialled: bool) -> Result<(), String> {
    match &hello.role {
        Role::Scheduler { .. } | Role::Worker(_) if tenant != TenantId::FLEET => {
            Err("a submit-only key cannot act as a worker or a scheduler".into())
        }
        Role::Worker(_) | Role::Client if dialled => Err("it is not a scheduler".into()),
        Role::Scheduler { address } if address.len() > limits::NAME => {
            Err("the address is too long".into())
        }
        Role::Worker(profile) => profile.check(),
        _ => Ok(()),
    }
}

/// A scheduler's address for others to dial. One that listens on every interface is where it is seen.
pub(crate) fn dialable(address: &str, seen_at: IpAddr) -> String {
    match address.parse::<SocketAddr>() {
        Ok(wildcard) if wildcard.ip().is_unspecified() => {
            SocketAddr::new(seen_at.to_canonical(), wildcard.port()).to_string()
        }
        _ => address.to_owned(),
    }
}
