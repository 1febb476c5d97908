//! The settings for dialling and accepting with one key.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use quinn_proto::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn_proto::{ClientConfig, ServerConfig};
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::crypto::ring::cipher_suite;
use rustls::server::WebPkiClientVerifier;
use spadger_os::entropy;

use spadger_wire::Tenant;

use super::settings::transport;
use crate::key::{Credentials, FLEET_NAME};
use crate::{Key, KeyError};

const ALPN: &[u8] = b"spadger";

pub(super) struct TlsIdentity {
    pub(super) credentials: Credentials,
    /// Whether any peer has been found to hold a key that this one trusts.
    pub(super) has_trusted_peer: AtomicBool,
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

impl TlsIdentity {
    pub(super) fn new(key: &Key, tenant: &Tenant, offload: bool) -> Result<Self, KeyError> {
        let credentials = key.credentials(tenant)?;
        let Credentials { roots, chain, private_key } = &credentials;
        // Both ends are Spadger, so there is one of each: the fastest that QUIC has. On a CPU
        // with VAES and no AVX-512, ring's AES-GCM is twice as fast as AWS-LC's.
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
            has_trusted_peer: AtomicBool::new(false),
            fingerprint: fingerprint(key),
            remote: path(false),
            loopback: path(true),
        })
    }

    /// Whether it was made from this key.
    pub(super) fn is_of(&self, key: &Key) -> bool {
        self.fingerprint == fingerprint(key)
    }

    /// What an endpoint accepts with, until it knows where a connection is from.
    pub(super) fn default_server(&self) -> Arc<ServerConfig> {
        Arc::clone(&self.remote.server)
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

fn fingerprint(key: &Key) -> blake3::Hash {
    blake3::hash(key.to_pem().as_bytes())
}
