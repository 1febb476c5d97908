//! A key as connections use it: what a node shows, and whom it trusts.

use aws_lc_rs::signature::Ed25519KeyPair;
use rcgen::KeyPair;
use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, UnixTime};
use webpki::aws_lc_rs::ED25519;
use webpki::{EndEntityCert, KeyUsage};

use super::KeyError;

/// A node's certificate, and then any that vouch for its issuer.
pub(crate) type Chain = Vec<CertificateDer<'static>>;

pub(crate) struct Credentials {
    pub(crate) roots: RootCertStore,
    pub(crate) chain: Chain,
    pub(crate) private_key: PrivateKeyDer<'static>,
}

impl Credentials {
    pub(super) fn new(authorities: Chain, chain: Chain, pair: &KeyPair) -> Result<Self, KeyError> {
        let mut roots = RootCertStore::empty();
        for authority in authorities {
            roots.add(authority)?;
        }
        Ok(Self {
            roots,
            chain,
            private_key: PrivatePkcs8KeyDer::from(pair.serialize_der()).into(),
        })
    }

    /// Whether some fleet key is trusted by both.
    pub(crate) fn shares_a_root_with(&self, other: &Self) -> bool {
        self.roots.roots.iter().any(|root| other.roots.roots.contains(root))
    }

    /// Whether a peer's chain leads to a fleet key that is trusted, and is valid now.
    pub(crate) fn trusts(&self, chain: &Chain) -> bool {
        let Some((own, intermediates)) = chain.split_first() else { return false };
        EndEntityCert::try_from(own).is_ok_and(|own| {
            let (roots, usage) = (&self.roots.roots, KeyUsage::client_auth());
            own.verify_for_usage(
                &[ED25519],
                roots,
                intermediates,
                UnixTime::now(),
                usage,
                None,
                None,
            )
            .is_ok()
        })
    }

    /// Proof, to whoever has the same `challenge`, that this node holds this key.
    pub(crate) fn prove(&self, challenge: &[u8]) -> Vec<u8> {
        let pair = Ed25519KeyPair::from_pkcs8(self.private_key.secret_der());
        let signature = pair.expect("every key is Ed25519").sign(challenge);
        let chain: Vec<&[u8]> = self.chain.iter().map(AsRef::as_ref).collect();
        postcard::to_stdvec(&(chain, signature.as_ref())).expect("memory takes any proof")
    }
}

/// The chain in a peer's proof, if the peer holds its key. That does not make the chain trusted.
pub(crate) fn check_proof(proof: &[u8], challenge: &[u8]) -> Option<Chain> {
    let (chain, signature): (Vec<Vec<u8>>, &[u8]) = postcard::from_bytes(proof).ok()?;
    let chain: Chain = chain.into_iter().map(Into::into).collect();
    let own = EndEntityCert::try_from(chain.first()?).ok()?;
    own.verify_signature(ED25519, challenge, signature).ok()?;
    Some(chain)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Key;

    fn joined(keys: &[&Key]) -> Key {
        Key::from_pem(keys.iter().map(|key| key.to_pem()).collect::<String>().as_bytes()).unwrap()
    }

    #[test]
    fn a_holder_of_two_fleet_keys_trusts_and_is_trusted_by_either() {
        let [old, new, other] = [(); 3].map(|()| Key::generate().unwrap());
        let both = joined(&[&old, &new]).credentials(&spadger_wire::Tenant::fleet()).unwrap();
        let others =
            [old, new, other].map(|key| key.credentials(&spadger_wire::Tenant::fleet()).unwrap());
        assert_eq!(others.each_ref().map(|other| other.trusts(&both.chain)), [true, true, false]);
        assert_eq!(others.each_ref().map(|other| both.trusts(&other.chain)), [true, true, false]);

        // What the holder of both has shown is of no use to one who has only the old key.
        let [old, new, _] = others;
        assert!(!new.trusts(&[&old.chain[..], &both.chain[1..]].concat()));
    }

    #[test]
    fn the_newest_fleet_key_signs_a_tenants() {
        let [old, new] = [(); 2].map(|()| Key::generate().unwrap());
        let ann = joined(&[&old, &new])
            .issue(&spadger_wire::Tenant::named("ann", 1, 0), None)
            .unwrap()
            .credentials(&spadger_wire::Tenant::fleet())
            .unwrap();
        assert_eq!(
            [old, new].map(|key| key
                .credentials(&spadger_wire::Tenant::fleet())
                .unwrap()
                .trusts(&ann.chain)),
            [false, true]
        );
    }

    #[test]
    fn a_proof_holds_only_for_its_own_challenge_and_key() {
        let [prover, other] = [(); 2].map(|()| {
            Key::generate().unwrap().credentials(&spadger_wire::Tenant::fleet()).unwrap()
        });
        assert_eq!(check_proof(&prover.prove(b"one"), b"one"), Some(prover.chain.clone()));
        assert_eq!(check_proof(&prover.prove(b"one"), b"two"), None);
        let borrowed = Credentials { chain: prover.chain, ..other };
        assert_eq!(check_proof(&borrowed.prove(b"one"), b"one"), None);
    }
}
