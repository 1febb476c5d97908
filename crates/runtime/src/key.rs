//! Keys, and the certificates that they stand for.
//!
//! A fleet key is the private key of the fleet's certificate authority: its holder signs itself a
//! certificate at each start. A submit-only key is a certificate that was signed for a tenant, and
//! is good for dialling only.

use std::{fmt, io};

use aws_lc_rs::signature::Ed25519KeyPair;
use aws_lc_rs::{digest, hmac};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair,
};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use spadger_protocol::{Priority, Tenant, TenantId};

use crate::entropy;

/// The name in the certificate of a holder of the fleet key.
pub(crate) const FLEET_NAME: &str = "fleet.spadger";
/// A tenant's certificate names it in front of this.
const TENANT_SUFFIX: &str = ".tenant.spadger";
/// Its second name has its weight and its highest priority in front of this, as `w3.p-1`.
const RIGHTS_SUFFIX: &str = ".rights.spadger";

/// A fleet key, or a submit-only key.
pub struct Key {
    pair: KeyPair,
    issued: Option<Issued>,
}

struct Issued {
    tenant: Tenant,
    certificate: CertificateDer<'static>,
    authority: CertificateDer<'static>,
}

/// What TLS needs.
pub(crate) struct Credentials {
    pub(crate) roots: RootCertStore,
    pub(crate) certificate: CertificateDer<'static>,
    pub(crate) private_key: PrivateKeyDer<'static>,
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
    #[error("it is a submit-only key, and this needs the fleet's own")]
    SubmitOnly,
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
        let pair = Ed25519KeyPair::from_seed_unchecked(&entropy::bytes::<32>());
        let der =
            pair.expect("any 32 bytes are a seed").to_pkcs8().expect("a key has a PKCS #8 form");
        let pair =
            KeyPair::from_pkcs8_der_and_sign_algo(&der.as_ref().into(), &rcgen::PKCS_ED25519)?;
        Ok(Self { pair, issued: None })
    }

    /// Whose key it is.
    pub fn tenant(&self) -> Tenant {
        self.issued.as_ref().map_or_else(Tenant::fleet, |issued| issued.tenant.clone())
    }

    /// A key to this fleet that can only submit, as the tenant `name`.
    pub fn issue(&self, name: &str, weight: u32, max_priority: Priority) -> Result<Self, KeyError> {
        Tenant::check_name(name).map_err(KeyError::BadTenant)?;
        let names = vec![
            format!("{name}{TENANT_SUFFIX}"),
            format!("w{weight}.p{max_priority}{RIGHTS_SUFFIX}"),
        ];
        self.sign(names, vec![ExtendedKeyUsagePurpose::ClientAuth])
    }

    fn sign(
        &self,
        names: Vec<String>,
        uses: Vec<ExtendedKeyUsagePurpose>,
    ) -> Result<Self, KeyError> {
        if self.issued.is_some() {
            return Err(KeyError::SubmitOnly);
        }
        // Issued keys name this subject, so it never changes.
        let mut authority = CertificateParams::default();
        authority.distinguished_name = DistinguishedName::new();
        authority.distinguished_name.push(DnType::CommonName, "Spadger fleet");
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));

        let (mut key, mut params) = (Self::generate()?, CertificateParams::new(names)?);
        params.distinguished_name.push(DnType::CommonName, "Spadger node");
        params.extended_key_usages = uses;
        let certificate =
            params.signed_by(&key.pair, &Issuer::from_params(&authority, &self.pair))?.into();
        let tenant = tenant_of(&certificate)
            .ok_or(KeyError::BadTenant("a weight is from 1 to 1,000,000"))?;
        key.issued = Some(Issued {
            tenant,
            certificate,
            authority: authority.self_signed(&self.pair)?.into(),
        });
        Ok(key)
    }

    pub(crate) fn credentials(&self) -> Result<Credentials, KeyError> {
        let Some(issued) = &self.issued else {
            let uses =
                vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
            return self.sign(vec![FLEET_NAME.into()], uses)?.credentials();
        };
        let mut roots = RootCertStore::empty();
        roots.add(issued.authority.clone())?;
        let private_key = PrivatePkcs8KeyDer::from(self.pair.serialize_der()).into();
        Ok(Credentials { roots, certificate: issued.certificate.clone(), private_key })
    }

    /// A secret that only holders of this key share.
    pub(crate) fn secret(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, self.pair.serialized_der())
    }

    /// The private key, then for a submit-only key its certificate and the fleet's.
    pub fn to_pem(&self) -> String {
        let certificates =
            self.issued.iter().flat_map(|issued| [&issued.certificate, &issued.authority]);
        let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        let blocks = certificates
            .map(|der| pem::encode_config(&pem::Pem::new("CERTIFICATE", der.to_vec()), unix));
        self.pair.serialize_pem() + &blocks.collect::<String>()
    }

    /// Reads what [`Key::to_pem`] wrote.
    pub fn from_pem(text: &[u8]) -> Option<Self> {
        let der = PrivatePkcs8KeyDer::from_pem_slice(text).ok()?;
        let pair = KeyPair::from_pkcs8_der_and_sign_algo(&der, &rcgen::PKCS_ED25519).ok()?;
        let certificates =
            CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>().ok()?;
        if certificates.is_empty() {
            return Some(Self { pair, issued: None });
        }
        let [certificate, authority] = certificates.try_into().ok()?;
        Some(Self {
            pair,
            issued: Some(Issued { tenant: tenant_of(&certificate)?, certificate, authority }),
        })
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").field("tenant", &self.tenant()).finish_non_exhaustive()
    }
}

/// The tenant that a certificate names. It is TLS that checks who signed it.
pub(crate) fn tenant_of(certificate: &CertificateDer<'_>) -> Option<Tenant> {
    let certificate = webpki::EndEntityCert::try_from(certificate).ok()?;
    let mut names = certificate.valid_dns_names();
    let name = match names.next()? {
        FLEET_NAME => return Some(Tenant::fleet()),
        name => name.strip_suffix(TENANT_SUFFIX)?,
    };
    let (weight, priority) =
        names.next()?.strip_suffix(RIGHTS_SUFFIX)?.strip_prefix('w')?.split_once(".p")?;
    // A further name would be a later version's restriction, which this one could not enforce.
    names.next().is_none().then_some(())?;
    let hash = digest::digest(&digest::SHA256, name.as_bytes());
    Some(Tenant {
        // The low bit keeps every tenant apart from the fleet.
        id: TenantId(u64::from_le_bytes(*hash.as_ref().first_chunk()?) | 1),
        name: name.into(),
        weight: weight.parse().ok().filter(|weight| (1..=Tenant::MAX_WEIGHT).contains(weight))?,
        max_priority: priority.parse().ok()?,
    })
}
