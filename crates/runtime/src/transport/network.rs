//! QUIC and TLS settings, tuned for short messages between nearby hosts.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use quinn_proto::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn_proto::{
    AckFrequencyConfig, ClientConfig, Endpoint, EndpointConfig, HashedConnectionIdGenerator,
    MtuDiscoveryConfig, ServerConfig, TransportConfig, VarInt,
};
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider};
use rustls::server::WebPkiClientVerifier;
use spadger_protocol::codec::Channel;
use spadger_protocol::{Tenant, TenantId};
use tokio::sync::watch;

use super::{congestion, round_trip};
use crate::key::{Credentials, FLEET_NAME};
use crate::{Key, KeyError, RevokedKeys, entropy, system};

const ALPN: &[u8] = b"spadger";
/// The largest packet on loopback. Above 9,000 bytes, segmentation offload breaks down.
const LOOPBACK_MTU: u16 = 6000;
const INITIAL_MTU: u16 = 1200;
/// Bytes that a peer may send ahead of what has been read.
const STREAM_WINDOW: u32 = 4 << 20;
/// Bytes that QUIC holds until they are acknowledged. It has a window for each channel, and the
/// connection has no flow control of its own, so work never takes the room that control needs.
const SEND_WINDOW: u64 = Channel::ALL.len() as u64 * STREAM_WINDOW as u64;

/// A key, made ready for connections. Clones share it, and any key that replaces it.
#[derive(Clone)]
pub struct Network(pub(super) Arc<Shared>);

pub(super) struct Shared {
    tenant: Tenant,
    secret: hmac::Key,
    offload: bool,
    trust: watch::Sender<Trust>,
}

/// What decides whether a peer is accepted. Either part may be replaced while nodes run.
#[derive(Clone)]
pub(crate) struct Trust {
    pub(super) identity: Arc<Identity>,
    pub(super) revoked: Arc<RevokedKeys>,
}

/// The settings that come from one key.
pub(super) struct Identity {
    pub(super) credentials: Credentials,
    /// Tells this key from others.
    fingerprint: blake3::Hash,
    remote: Path,
    loopback: Path,
}

/// The settings for one kind of path.
struct Path {
    client: ClientConfig,
    server: Arc<ServerConfig>,
}

impl Identity {
    fn new(key: &Key, offload: bool) -> Result<Self, KeyError> {
        let credentials = key.credentials()?;
        let Credentials { roots, chain, private_key } = &credentials;
        // Both ends are Spadger, so there is one of each: the fastest that QUIC has.
        let provider = Arc::new(CryptoProvider {
            cipher_suites: vec![cipher_suite::TLS13_AES_128_GCM_SHA256],
            kx_groups: vec![&entropy::System],
            secure_random: &entropy::System,
            ..default_provider()
        });
        let roots = Arc::new(roots.clone());
        let versions = &[&rustls::version::TLS13];

        let mut client = rustls::ClientConfig::builder_with_provider(Arc::clone(&provider))
            .with_protocol_versions(versions)?
            .with_root_certificates(Arc::clone(&roots))
            .with_client_auth_cert(chain.clone(), private_key.clone_key())?;
        client.alpn_protocols = vec![ALPN.into()];
        // Links live long, so resuming one would save nothing.
        client.resumption = rustls::client::Resumption::disabled();
        let client =
            Arc::new(QuicClientConfig::try_from(client).expect("the cipher suite is QUIC's own"));

        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots, Arc::clone(&provider)).build();
        let mut server = rustls::ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)?
            .with_client_cert_verifier(verifier.expect("there is a root"))
            .with_single_cert(chain.clone(), private_key.clone_key())?;
        server.alpn_protocols = vec![ALPN.into()];
        server.send_tls13_tickets = 0;
        let server =
            Arc::new(QuicServerConfig::try_from(server).expect("the cipher suite is QUIC's own"));

        let path = |loopback| {
            let transport = Arc::new(transport(loopback, offload));
            let (mut client, mut server) =
                (ClientConfig::new(client.clone()), ServerConfig::with_crypto(server.clone()));
            client.transport_config(Arc::clone(&transport));
            server.transport_config(transport);
            Path { client, server: Arc::new(server) }
        };
        Ok(Self {
            credentials,
            fingerprint: fingerprint(key),
            remote: path(false),
            loopback: path(true),
        })
    }

    /// How to dial `remote`, and the name that its certificate must have.
    pub(super) fn client(&self, remote: SocketAddr) -> (ClientConfig, &'static str) {
        (self.path(remote).client.clone(), FLEET_NAME)
    }

    pub(super) fn server(&self, remote: SocketAddr) -> Arc<ServerConfig> {
        Arc::clone(&self.path(remote).server)
    }

    fn path(&self, remote: SocketAddr) -> &Path {
        if remote.ip().to_canonical().is_loopback() { &self.loopback } else { &self.remote }
    }
}

impl Network {
    /// Settings for the holder of `key`. `offload` lets the kernel cut sends into packets.
    pub fn new(key: &Key, offload: bool) -> Result<Self, KeyError> {
        let trust =
            Trust { identity: Arc::new(Identity::new(key, offload)?), revoked: Arc::default() };
        let trust = watch::Sender::new(trust);
        Ok(Self(Arc::new(Shared { tenant: key.tenant(), secret: key.secret(), offload, trust })))
    }

    /// Whose key it is.
    pub fn tenant(&self) -> &Tenant {
        &self.0.tenant
    }

    /// Has its nodes use `key` from now on, also on the connections that they have. Returns whether
    /// that is a change. It refuses a key that would cut them off from their fleet.
    pub(crate) fn replace_key(&self, key: &Key) -> Result<bool, KeyError> {
        let current = self.trust().identity;
        if current.fingerprint == fingerprint(key) {
            return Ok(false);
        }
        if !key.tenant().has_same_rights(self.tenant()) {
            return Err(KeyError::OtherTenant);
        }
        let identity = Identity::new(key, self.0.offload)?;
        let is_fleets = self.tenant().id == TenantId::FLEET;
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
            listens_on.map(|_| Arc::clone(&self.trust().identity.remote.server)),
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
    pub(crate) fn client(&self, remote: SocketAddr) -> (ClientConfig, &'static str) {
        self.trust().identity.client(remote)
    }
}

fn fingerprint(key: &Key) -> blake3::Hash {
    blake3::hash(key.to_pem().as_bytes())
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Network").field("tenant", &self.0.tenant).finish_non_exhaustive()
    }
}

fn transport(loopback: bool, offload: bool) -> TransportConfig {
    // A lost packet is resent only after the acknowledgement delay, so that sets the tail. Most
    // acknowledgements ride on replies, and the threshold keeps a burst from drawing its own.
    let mut acks = AckFrequencyConfig::default();
    acks.max_ack_delay(Some(Duration::from_millis(1))).ack_eliciting_threshold(VarInt::from_u32(8));

    // A link is quiet until a burst, so the window cannot be left to grow with use.
    let congestion = congestion::Factory::new(if loopback { 1 << 20 } else { 128 << 10 });

    let mut mtu = MtuDiscoveryConfig::default();
    if loopback {
        // One probe instead of a search, because padding is slow to parse.
        mtu.upper_bound(LOOPBACK_MTU).minimum_change(LOOPBACK_MTU - INITIAL_MTU);
    }

    let mut config = TransportConfig::default();
    config
        // For the proof of a new key.
        .max_concurrent_bidi_streams(VarInt::from_u32(1))
        .max_concurrent_uni_streams(VarInt::from_u32(Channel::ALL.len() as u32))
        .stream_receive_window(STREAM_WINDOW.into())
        .send_window(SEND_WINDOW)
        .datagram_receive_buffer_size(None)
        // The link layer decides when a peer is gone.
        .max_idle_timeout(None)
        .initial_rtt(round_trip::INITIAL.into())
        .ack_frequency_config(Some(acks))
        .congestion_controller_factory(Arc::new(congestion))
        .mtu_discovery_config(Some(mtu))
        .enable_segmentation_offload(offload);
    config
}
