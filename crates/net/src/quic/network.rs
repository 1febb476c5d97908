//! What the nodes of a process share to reach their fleet: their key, and the keys that they refuse.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use quinn_proto::{Endpoint, EndpointConfig, HashedConnectionIdGenerator};
use spadger_core::TenantId;
use spadger_os::system;
use spadger_wire::{Purpose, Tenant};
use tokio::sync::watch;

use super::identity::TlsIdentity;
use super::settings::LOOPBACK_MTU;
use crate::{Key, KeyError, RevokedKeys};

/// A key, made ready for connections. Clones share it, and any key that replaces it.
#[derive(Clone)]
pub struct Network(pub(super) Arc<NetworkState>);

pub(super) struct NetworkState {
    tenant: Tenant,
    /// Whose key it has. That is the fleet, if it only acts as `tenant`.
    owner: Tenant,
    secret: hmac::Key,
    offload: bool,
    trust: watch::Sender<Trust>,
}

/// What decides whether a peer is accepted. Either part may be replaced while nodes run.
#[derive(Clone)]
pub(crate) struct Trust {
    pub(super) identity: Arc<TlsIdentity>,
    pub(super) revoked: Arc<RevokedKeys>,
}

impl Network {
    /// Settings for the holder of `key`. `offload` lets the kernel cut sends into packets.
    pub fn new(key: &Key, offload: bool) -> Result<Self, KeyError> {
        Self::showing(key, key.tenant(), offload)
    }

    /// Settings for a holder of the fleet key who acts as `tenant`. Schedulers give it that tenant's
    /// rights, and refuse it once that tenant's key is revoked.
    pub fn acting_for(key: &Key, tenant: Tenant, offload: bool) -> Result<Self, KeyError> {
        key.check_purpose(Purpose::Manage)?;
        Self::showing(key, tenant, offload)
    }

    fn showing(key: &Key, tenant: Tenant, offload: bool) -> Result<Self, KeyError> {
        let identity = Arc::new(TlsIdentity::new(key, &tenant, offload)?);
        let trust = watch::Sender::new(Trust { identity, revoked: Arc::default() });
        let (owner, secret) = (key.tenant(), key.secret());
        Ok(Self(Arc::new(NetworkState { tenant, owner, secret, offload, trust })))
    }

    /// Whom its peers take it for.
    pub fn tenant(&self) -> &Tenant {
        &self.0.tenant
    }

    /// Has its nodes use `key` from now on, also on the connections that they have. Returns whether
    /// that is a change. It refuses a key that would cut them off from their fleet.
    pub(crate) fn replace_key(&self, key: &Key) -> Result<bool, KeyError> {
        let current = self.trust().identity;
        if current.is_of(key) {
            return Ok(false);
        }
        if !key.tenant().has_same_rights(&self.0.owner) {
            return Err(KeyError::OtherTenant);
        }
        let identity = TlsIdentity::new(key, self.tenant(), self.0.offload)?;
        let is_fleets = self.0.owner.id == TenantId::FLEET;
        if is_fleets && !identity.credentials.shares_a_root_with(&current.credentials) {
            return Err(KeyError::Unrelated);
        }
        self.0.trust.send_modify(|trust| trust.identity = Arc::new(identity));
        Ok(true)
    }

    /// Has its nodes refuse these keys, and drop the peers that hold one. Returns whether that is a change.
    pub(crate) fn revoke(&self, revoked: RevokedKeys) -> bool {
        self.0.trust.send_if_modified(|trust| {
            let before = std::mem::replace(&mut trust.revoked, Arc::new(revoked));
            before != trust.revoked
        })
    }

    pub(super) fn trust(&self) -> Trust {
        self.0.trust.borrow().clone()
    }

    /// Hears of each change of key, or of the revoked keys.
    pub(crate) fn subscribe(&self) -> watch::Receiver<Trust> {
        self.0.trust.subscribe()
    }

    /// An endpoint that dials, and also accepts if it has an address to listen on.
    pub(super) fn endpoint(&self, listens_on: Option<SocketAddr>) -> Endpoint {
        let mut config = EndpointConfig::default();
        if let Some(address) = listens_on {
            let host = system::host_identity();
            let derive = |purpose| self.listeners_secret(purpose, &host, address);
            let id_key = u64::from_le_bytes(
                *derive("connection id").as_ref().first_chunk().expect("a tag has 32 bytes"),
            );
            config
                .reset_key(Arc::new(hmac::Key::new(hmac::HMAC_SHA256, derive("reset").as_ref())))
                .cid_generator(move || Box::new(HashedConnectionIdGenerator::from_key(id_key)))
                .min_reset_interval(Duration::ZERO);
        }
        config.max_udp_payload_size(LOOPBACK_MTU).expect("the size is in QUIC's range");
        Endpoint::new(
            Arc::new(config),
            listens_on.map(|_| self.trust().identity.default_server()),
            true,
            None,
        )
    }

    /// A secret that is the same in each life of a scheduler, so that after a restart it can reset
    /// its old connections at once. Its peers would otherwise have to time out.
    ///
    /// No two schedulers may share it, though many listen on `[::]:7400`. Either would give away
    /// the tokens that reset the other's connections (RFC 9000, section 21.11).
    pub(super) fn listeners_secret(
        &self,
        purpose: &str,
        host: &[u8],
        address: SocketAddr,
    ) -> hmac::Tag {
        hmac::sign(&self.0.secret, &[format!("{purpose} {address} ").as_bytes(), host].concat())
    }

    /// How a plain QUIC client dials `remote`.
    #[cfg(test)]
    pub(crate) fn client(&self, remote: SocketAddr) -> (quinn_proto::ClientConfig, &'static str) {
        self.trust().identity.client(remote)
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Network").field("tenant", &self.0.tenant).finish_non_exhaustive()
    }
}
