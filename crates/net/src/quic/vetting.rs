//! Holding an open connection to the keys that are accepted now.
//!
//! TLS checks a peer's key once, at the handshake. But keys expire, are revoked and are replaced, and
//! a worker that connected again would lose its tasks. So a connection is *reviewed* when its peer's
//! key expires, and whenever this node's [`Trust`] changes. And a node that has a new key sends each
//! peer a *proof*, on a stream of its own: its certificates, and its signature of a secret that TLS
//! derives for that one connection and direction.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use jiff::Timestamp;
use quinn_proto::{Dir, ReadError, Side, StreamId, VarInt};
use spadger_core::{KeyId, Span, TenantId, Time};
use spadger_wire::Tenant;

use super::Network;
use super::identity::TlsIdentity;
use super::network::Trust;
use crate::key::{self, Chain, Holder, REVOKED};

/// The label under which TLS derives the secret that a proof signs (RFC 8446, section 7.5).
const PROOF_LABEL: &[u8] = b"EXPORTER-spadger-key-proof";
/// Several times what the longest proof takes.
const MAX_PROOF_BYTES: usize = 16 << 10;
const MALFORMED: &str = "its proof of a new key is malformed";
/// The longest between two reviews of a key that expires, in case the wall clock is stepped.
const REVIEW_EVERY: Span = Span::secs(60);
/// How often a worker reviews a scheduler that its new key does not trust, while no other is trusted.
const REVIEW_UNTRUSTED_EVERY: Span = Span::secs(1);

pub(super) struct Vetting {
    network: Network,
    /// The last key of this node's that the peer was shown.
    shown: Arc<TlsIdentity>,
    /// The identity whose roots the peer's key was last checked against.
    checked_by: Arc<TlsIdentity>,
    /// The peer's key, from the end of the handshake on.
    peer: Option<(Chain, Holder)>,
    /// A key that it has since proved to hold, and that is not trusted yet.
    offered: Option<Chain>,
    /// A proof that has begun to arrive.
    proof: Option<(StreamId, Vec<u8>)>,
    pub(super) review_at: Time,
}

impl Vetting {
    /// For a connection whose handshake uses `identity`.
    pub(super) fn new(network: Network, identity: Arc<TlsIdentity>) -> Self {
        let shown = Arc::clone(&identity);
        Self {
            network,
            shown,
            checked_by: identity,
            peer: None,
            offered: None,
            proof: None,
            review_at: Time::NEVER,
        }
    }

    /// Takes the peer's key from a handshake that has ended, and returns its tenant.
    pub(super) fn admit(
        &mut self,
        now: Time,
        quic: &mut quinn_proto::Connection,
    ) -> Result<Tenant, String> {
        let identity = quic.crypto_session().peer_identity();
        let chain = identity.and_then(|identity| identity.downcast::<Chain>().ok());
        let peer = chain.and_then(|chain| Some((Holder::of(chain.first()?)?, *chain)));
        let (holder, chain) = peer.ok_or("its certificate names no tenant")?;
        let tenant = holder.tenant.clone();
        self.peer = Some((chain, holder));
        if let Err(cause) = self.review(now, quic) {
            tracing::info!("refusing {}: {cause}", quic.remote_address());
            return Err(cause);
        }
        Ok(tenant)
    }

    /// Shows the peer any new key of this node's, and says why the peer's own is refused, if it is.
    #[cold]
    pub(super) fn review(
        &mut self,
        now: Time,
        quic: &mut quinn_proto::Connection,
    ) -> Result<(), String> {
        self.review_at = Time::NEVER;
        let Some((chain, holder)) = &self.peer else { return Ok(()) };
        let Trust { identity, revoked } = self.network.trust();
        let key = || holder.tenant.describe_key();
        if revoked.covers(&holder.tenant) {
            return Err(format!("{} {REVOKED}", key()));
        }
        if holder.has_expired() {
            return Err(format!("{} has expired", key()));
        }
        if Arc::ptr_eq(&self.checked_by, &identity) || identity.credentials.trusts(chain) {
            identity.has_trusted_peer.store(true, Ordering::Relaxed);
            self.checked_by = Arc::clone(&identity);
        } else {
            // An issued key may be renewed before the schedulers have its signer, and its holder must
            // not hang up on them then. But a worker runs what its schedulers send. So once one of
            // them has the new fleet key, it drops those that have only the old.
            match self.network.tenant().id {
                TenantId::WORKERS if !identity.has_trusted_peer.load(Ordering::Relaxed) => {
                    self.review_at = now + REVIEW_UNTRUSTED_EVERY;
                }
                TenantId::FLEET | TenantId::WORKERS => {
                    return Err(match holder.tenant.key {
                        Some(_) => {
                            format!("{} was signed by a fleet key that has been replaced", key())
                        }
                        None => {
                            "the fleet key has been replaced, and one end lacks the new one".into()
                        }
                    });
                }
                _ => {}
            }
        }
        if let Some(expires) = holder.expires {
            let left = Timestamp::now().duration_until(expires).unsigned_abs();
            self.review_at = now + Span::from(left).min(REVIEW_EVERY);
        }
        if !Arc::ptr_eq(&self.shown, &identity) && send_proof(&identity, quic).is_some() {
            self.shown = identity;
        }
        Ok(())
    }

    /// Reads what has come of a proof. The next review takes up the key in it.
    #[cold]
    pub(super) fn read_proof(
        &mut self,
        now: Time,
        quic: &mut quinn_proto::Connection,
    ) -> Result<(), String> {
        if let Some(proof) = self.receive_proof(quic)? {
            let chain = key::check_proof(&proof, &challenge(quic, !quic.side()));
            self.offered = Some(chain.ok_or(MALFORMED)?);
            self.review_at = now;
        }
        Ok(())
    }

    /// Takes up the key that the peer has offered, once it is trusted. The peer may be ahead of this
    /// node in a change of keys. If that is another issued key, it returns which.
    #[cold]
    pub(super) fn accept_offer(&mut self) -> Option<KeyId> {
        let identity = self.network.trust().identity;
        let chain = self.offered.take_if(|chain| identity.credentials.trusts(chain))?;
        let (_, before) = self.peer.as_ref()?;
        let holder =
            Holder::of(&chain[0]).filter(|new| new.tenant.has_same_rights(&before.tenant))?;
        let key = holder.tenant.key;
        self.peer = Some((chain, holder));
        self.checked_by = identity;
        key
    }

    fn receive_proof(
        &mut self,
        quic: &mut quinn_proto::Connection,
    ) -> Result<Option<Vec<u8>>, String> {
        if self.proof.is_none()
            && let Some(id) = quic.streams().accept(Dir::Bi)
        {
            // Nothing goes back. This fails only if the peer has already said that it wants nothing.
            let _ = quic.send_stream(id).reset(VarInt::from_u32(0));
            self.proof = Some((id, Vec::new()));
        }
        let Some((id, bytes)) = &mut self.proof else { return Ok(None) };
        let mut stream = quic.recv_stream(*id);
        let mut chunks = stream.read(true).map_err(|_| MALFORMED)?;
        while bytes.len() <= MAX_PROOF_BYTES {
            match chunks.next(MAX_PROOF_BYTES) {
                Ok(Some(chunk)) => bytes.extend_from_slice(&chunk.bytes),
                Ok(None) => return Ok(self.proof.take().map(|(_, bytes)| bytes)),
                Err(ReadError::Blocked) => return Ok(None),
                Err(ReadError::Reset(_)) => break,
            }
        }
        Err(MALFORMED.into())
    }
}

/// It fails while an earlier proof is on its way.
fn send_proof(identity: &TlsIdentity, quic: &mut quinn_proto::Connection) -> Option<()> {
    let proof = identity.credentials.prove(&challenge(quic, quic.side()));
    let id = quic.streams().open(Dir::Bi)?;
    quic.recv_stream(id).stop(VarInt::from_u32(0)).ok()?;
    let mut stream = quic.send_stream(id);
    let written = stream.write(&proof);
    stream.finish().ok()?;
    (written == Ok(proof.len())).then_some(())
}

/// What the end on this `side` signs.
fn challenge(quic: &quinn_proto::Connection, side: Side) -> [u8; 32] {
    let mut secret = [0; 32];
    let derived =
        quic.crypto_session().export_keying_material(&mut secret, PROOF_LABEL, &[side as u8]);
    derived.expect("the handshake is over, and the secret is short");
    secret
}
