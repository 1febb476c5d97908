//! Randomness for seeds, keys and TLS, straight from the operating system.
//!
//! AWS-LC's own generator times the CPU's jitter for 70 ms before its first byte, which is most of
//! what a short `spadger run` would take. Only a variable at build time turns that off, and a
//! crate cannot set one for its users. So nothing here draws on that generator.

use aws_lc_rs::agreement::{self, PrivateKey, PublicKey, UnparsedPublicKey};
use rustls::crypto::{
    ActiveKeyExchange, GetRandomFailed, SecureRandom, SharedSecret, SupportedKxGroup,
};
use rustls::{Error, NamedGroup, PeerMisbehaved};

/// The system's generator, as rustls takes it: for nonces, and for X25519 key shares.
#[derive(Debug)]
pub struct System;

struct KeyShare(PrivateKey, PublicKey);

/// Random bytes.
pub fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    System.fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}

/// A number from the system's generator.
pub fn seed() -> u64 {
    u64::from_le_bytes(bytes())
}

impl SecureRandom for System {
    fn fill(&self, bytes: &mut [u8]) -> Result<(), GetRandomFailed> {
        getrandom::fill(bytes).map_err(|_| GetRandomFailed)
    }
}

impl SupportedKxGroup for System {
    fn name(&self) -> NamedGroup {
        NamedGroup::X25519
    }

    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let private = PrivateKey::from_private_key(&agreement::X25519, &bytes::<32>());
        let private = private.expect("any 32 bytes are an X25519 key");
        let public = private.compute_public_key().expect("it has a public half");
        Ok(Box::new(KeyShare(private, public)))
    }
}

impl ActiveKeyExchange for KeyShare {
    fn group(&self) -> NamedGroup {
        NamedGroup::X25519
    }

    fn pub_key(&self) -> &[u8] {
        self.1.as_ref()
    }

    fn complete(self: Box<Self>, theirs: &[u8]) -> Result<SharedSecret, Error> {
        let theirs = UnparsedPublicKey::new(&agreement::X25519, theirs);
        let refusal = PeerMisbehaved::InvalidKeyShare.into();
        agreement::agree(&self.0, theirs, refusal, |secret| Ok(secret.into()))
    }
}

#[cfg(test)]
mod tests {
    use rustls::crypto::aws_lc_rs::kx_group;

    use super::*;

    #[test]
    fn a_key_share_agrees_with_one_of_rustls() {
        let (ours, theirs) = (System.start().unwrap(), kx_group::X25519.start().unwrap());
        let (our_share, their_share) = (ours.pub_key().to_vec(), theirs.pub_key().to_vec());
        assert_ne!(our_share, System.start().unwrap().pub_key());
        assert_eq!(
            ours.complete(&their_share).unwrap().secret_bytes(),
            theirs.complete(&our_share).unwrap().secret_bytes()
        );
    }

    #[test]
    fn a_share_of_the_wrong_length_or_of_small_order_is_refused() {
        for share in [&[9; 31][..], &[9; 33], &[0; 32]] {
            assert!(System.start().unwrap().complete(share).is_err());
        }
    }
}
