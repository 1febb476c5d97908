//! Keys, and the certificates that they stand for.
//!
//! A fleet key is the private key of the fleet's certificate authority: its holder signs itself a
//! certificate at each start. Other keys are *issued*: each is a certificate that the fleet key has
//! signed, and is good for dialling only. A submit-only key names a tenant, and a worker key none.
//!
//! While a fleet moves to a new key, its nodes hold both. Each then signs its certificate with a
//! throwaway authority, which both keys vouch for. So a peer that trusts either accepts it, and
//! neither key can be made to vouch for the other.

mod credentials;
mod file;
mod holder;
mod revoked;

use std::time::{Duration, SystemTime};
use std::{fmt, io};

use aws_lc_rs::hmac;
use aws_lc_rs::signature::Ed25519KeyPair;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use spadger_core::TenantId;
use spadger_os::entropy;
use spadger_wire::{Purpose, Tenant};

pub(crate) use self::credentials::{Chain, Credentials, check_proof};
pub(crate) use self::holder::{FLEET_NAME, Holder};
pub use self::revoked::{REVOKED, RevokedKeys};

/// The subject of every fleet's authority. Issued keys name it, so it never changes.
const FLEET_SUBJECT: &str = "Spadger fleet";
/// The most fleet keys in one file.
const MOST_FLEET_KEYS: usize = 4;

/// One or more fleet keys, a submit-only key, or a worker key.
pub struct Key(KeyKind);

enum KeyKind {
    /// The oldest is first. There is at least one.
    Fleet(Vec<KeyPair>),
    Issued(Box<Issued>),
}

struct Issued {
    pair: KeyPair,
    holder: Holder,
    certificate: CertificateDer<'static>,
    authority: CertificateDer<'static>,
}

/// Why a key cannot be read, made or used. No message shows any part of a key.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum KeyError {
    #[error("it is not a Spadger key: make one with `spadger keygen`")]
    Malformed,
    #[error("it exists already, and a key is never overwritten")]
    Exists,
    #[error("everyone can read it: run `chmod 600` on it")]
    Exposed,
    #[error("it is {0}")]
    WrongKind(&'static str),
    #[error("it expired at {0}")]
    Expired(jiff::Timestamp),
    #[error("it is another kind of key, or not for the same tenant, weight, priority and quota")]
    OtherTenant,
    #[error(
        "it has none of the fleet keys that are in use: add the new key first, and remove the old one later"
    )]
    Unrelated,
    #[error("{0}")]
    BadTenant(&'static str),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Certificate(#[from] rcgen::Error),
    #[error(transparent)]
    Tls(#[from] rustls::Error),
}

impl Key {
    /// A new fleet's key.
    pub fn generate() -> Result<Self, KeyError> {
        Ok(Self(KeyKind::Fleet(vec![new_pair()?])))
    }

    /// Whose key it is.
    pub fn tenant(&self) -> Tenant {
        match &self.0 {
            KeyKind::Fleet(_) => Tenant::fleet(),
            KeyKind::Issued(issued) => issued.holder.tenant.clone(),
        }
    }

    /// Checks that it may be used for `purpose`.
    pub fn check_purpose(&self, purpose: Purpose) -> Result<(), KeyError> {
        self.tenant().check_purpose(purpose).map_err(KeyError::WrongKind)
    }

    /// A key to this fleet that can only submit, with the name and the rights of `tenant`, for
    /// `lifetime` or for ever.
    pub fn issue(&self, tenant: &Tenant, lifetime: Option<Duration>) -> Result<Self, KeyError> {
        Tenant::check_name(&tenant.name).map_err(KeyError::BadTenant)?;
        let key = self.sign(holder::names_for(tenant), lifetime)?;
        if key.tenant().quota != tenant.quota {
            return Err(KeyError::BadTenant("a key cannot carry the name of that resource"));
        }
        Ok(key)
    }

    /// A key to this fleet that can only join as a worker, for `lifetime` or for ever.
    pub fn issue_for_workers(&self, lifetime: Option<Duration>) -> Result<Self, KeyError> {
        self.sign(vec![holder::WORKER_NAME.into()], lifetime)
    }

    /// A key whose certificate has these names. The newest fleet key signs it.
    fn sign(&self, names: Vec<String>, lifetime: Option<Duration>) -> Result<Self, KeyError> {
        self.check_purpose(Purpose::Manage)?;
        let newest = self.pairs().last().expect("there is a fleet key");

        let mut params = node_params(names)?;
        if let Some(lifetime) = lifetime {
            params.not_after = (SystemTime::now() + lifetime).into();
        }
        let authority = authority_params(FLEET_SUBJECT);
        let pair = new_pair()?;
        let certificate = params.signed_by(&pair, &Issuer::from_params(&authority, newest))?.into();
        let holder = Holder::of(&certificate)
            .ok_or(KeyError::BadTenant("a weight is from 1 to 1,000,000"))?;
        let authority = authority.self_signed(newest)?.into();
        Ok(Self(KeyKind::Issued(Box::new(Issued { pair, holder, certificate, authority }))))
    }

    /// What its holder shows as `tenant`. Only with the fleet key is that ever another than its own.
    pub(crate) fn credentials(&self, tenant: &Tenant) -> Result<Credentials, KeyError> {
        match &self.0 {
            KeyKind::Fleet(fleet) => fleet_credentials(fleet, tenant),
            KeyKind::Issued(issued) => {
                if let Some(at) = issued.holder.expires.filter(|_| issued.holder.has_expired()) {
                    return Err(KeyError::Expired(at));
                }
                let chain = vec![issued.certificate.clone()];
                Credentials::new(vec![issued.authority.clone()], chain, &issued.pair)
            }
        }
    }

    /// A secret that only holders of this key share.
    pub(crate) fn secret(&self) -> hmac::Key {
        let newest = self.pairs().last().expect("there is a private key");
        hmac::Key::new(hmac::HMAC_SHA256, newest.serialized_der())
    }

    /// The private keys, then for an issued key its certificate and the fleet's.
    pub fn to_pem(&self) -> String {
        let mut text: String = self.pairs().iter().map(KeyPair::serialize_pem).collect();
        if let KeyKind::Issued(issued) = &self.0 {
            let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
            for der in [&issued.certificate, &issued.authority] {
                text += &pem::encode_config(&pem::Pem::new("CERTIFICATE", der.to_vec()), unix);
            }
        }
        text
    }

    /// Reads what [`Key::to_pem`] wrote, or several fleet keys one after the other.
    pub fn from_pem(text: &[u8]) -> Option<Self> {
        let pairs = PrivatePkcs8KeyDer::pem_slice_iter(text).map(|der| {
            KeyPair::from_pkcs8_der_and_sign_algo(&der.ok()?, &rcgen::PKCS_ED25519).ok()
        });
        let pairs: Vec<_> = pairs.collect::<Option<_>>()?;
        let certificates: Vec<_> =
            CertificateDer::pem_slice_iter(text).collect::<Result<_, _>>().ok()?;
        if certificates.is_empty() {
            return (1..=MOST_FLEET_KEYS)
                .contains(&pairs.len())
                .then(|| Self(KeyKind::Fleet(pairs)));
        }
        let [pair] = pairs.try_into().ok()?;
        let [certificate, authority] = certificates.try_into().ok()?;
        // A holder of the fleet key makes its certificate anew at each start.
        let holder = Holder::of(&certificate).filter(|holder| holder.tenant.key.is_some())?;
        Some(Self(KeyKind::Issued(Box::new(Issued { pair, holder, certificate, authority }))))
    }

    fn pairs(&self) -> &[KeyPair] {
        match &self.0 {
            KeyKind::Fleet(pairs) => pairs,
            KeyKind::Issued(issued) => std::slice::from_ref(&issued.pair),
        }
    }
}

impl Clone for Key {
    fn clone(&self) -> Self {
        Self::from_pem(self.to_pem().as_bytes()).expect("a key reads what it has written")
    }
}

/// Says what kind of key it is, and what it allows.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Holder { tenant, expires } = match &self.0 {
            KeyKind::Fleet(pairs) if pairs.len() == 1 => return f.write_str("a fleet key"),
            KeyKind::Fleet(pairs) => return write!(f, "{} fleet keys", pairs.len()),
            KeyKind::Issued(issued) => &issued.holder,
        };
        let Tenant { weight, max_priority, .. } = tenant;
        let key = tenant.describe_key();
        if tenant.id == TenantId::WORKERS {
            write!(f, "{key} (joins only as a worker")?;
        } else {
            write!(f, "{key} (submit-only, weight {weight}, priorities up to {max_priority}")?;
        }
        if let Some(quota) = &tenant.quota {
            write!(f, ", at most {quota}")?;
        }
        match expires {
            Some(at) => write!(f, ", until {at})"),
            None => f.write_str(")"),
        }
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").field("tenant", &self.tenant()).finish_non_exhaustive()
    }
}

/// A new certificate for a holder of these fleet keys, who is the fleet's tenant or acts for another.
fn fleet_credentials(fleet: &[KeyPair], tenant: &Tenant) -> Result<Credentials, KeyError> {
    let authority = authority_params(FLEET_SUBJECT);
    let roots = fleet.iter().map(|key| Ok(authority.self_signed(key)?.into()));
    let roots = roots.collect::<Result<_, KeyError>>()?;

    let pair = new_pair()?;
    let params = match tenant.key {
        Some(key) => node_params(holder::names_acting_for(tenant, key))?,
        None => {
            let mut params = node_params(vec![FLEET_NAME.into()])?;
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
            params
        }
    };
    if let [only] = fleet {
        let certificate = params.signed_by(&pair, &Issuer::from_params(&authority, only))?;
        return Credentials::new(roots, vec![certificate.into()], &pair);
    }

    let throwaway = authority_params("Spadger node authority");
    let throwaway_pair = new_pair()?;
    let certificate = params.signed_by(&pair, &Issuer::from_params(&throwaway, &throwaway_pair))?;
    let mut chain = vec![certificate.into()];
    for key in fleet {
        chain.push(
            throwaway.signed_by(&throwaway_pair, &Issuer::from_params(&authority, key))?.into(),
        );
    }
    Credentials::new(roots, chain, &pair)
}

fn new_pair() -> Result<KeyPair, KeyError> {
    let pair = Ed25519KeyPair::from_seed_unchecked(&entropy::bytes::<32>());
    let der = pair.expect("any 32 bytes are a seed").to_pkcs8().expect("a key has a PKCS #8 form");
    Ok(KeyPair::from_pkcs8_der_and_sign_algo(&der.as_ref().into(), &rcgen::PKCS_ED25519)?)
}

fn authority_params(subject: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, subject);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params
}

/// The parameters of a certificate that a node can dial with.
fn node_params(names: Vec<String>) -> Result<CertificateParams, KeyError> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, "Spadger node");
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    Ok(params)
}
