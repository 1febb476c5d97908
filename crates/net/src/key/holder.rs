//! What a certificate says of its holder: the tenant, its rights, and any expiry.

use std::sync::Arc;

use aws_lc_rs::digest;
use jiff::Timestamp;
use rustls::pki_types::CertificateDer;
use spadger_core::{KeyId, TenantId};
use spadger_wire::{Measure, Quota, Tenant};
use x509_cert::Certificate;
use x509_cert::der::Decode;

/// The name in the certificate of a holder of the fleet key.
pub(crate) const FLEET_NAME: &str = "fleet.spadger";
/// The only name in the certificate of a worker key.
pub(super) const WORKER_NAME: &str = "worker.spadger";
/// A tenant's certificate names it in front of this.
const TENANT_SUFFIX: &str = ".tenant.spadger";
/// Its second name has its weight and its highest priority in front of this, as `w3.p-1`.
const RIGHTS_SUFFIX: &str = ".rights.spadger";
/// Each cap of its quota is a further name: the slots, as `8`, or thousandths of a resource, as `500.gpus`.
const QUOTA_SUFFIX: &str = ".quota.spadger";
/// A keeper that acts for a tenant has a third name: the id of the tenant's key in front of this.
const ACTING_SUFFIX: &str = ".acting.spadger";
/// A certificate that never expires is valid until this time, the start of the year 4096.
const NEVER: Timestamp = Timestamp::constant(67_090_118_400, 0);

#[derive(Clone, Debug)]
pub(crate) struct Holder {
    pub(crate) tenant: Tenant,
    pub(crate) expires: Option<Timestamp>,
}

/// The names in a tenant's certificate.
pub(super) fn names_for(Tenant { name, weight, max_priority, quota, .. }: &Tenant) -> Vec<String> {
    let caps = quota.iter().flat_map(|quota| &quota.0).map(|(measure, most)| match measure {
        Measure::Slots => format!("{most}{QUOTA_SUFFIX}"),
        Measure::Resource(name) => format!("{most}.{name}{QUOTA_SUFFIX}"),
    });
    let own =
        [format!("{name}{TENANT_SUFFIX}"), format!("w{weight}.p{max_priority}{RIGHTS_SUFFIX}")];
    own.into_iter().chain(caps).collect()
}

/// The names in the certificate of a keeper that acts as the holder of this tenant's `key`.
pub(super) fn names_acting_for(tenant: &Tenant, key: KeyId) -> Vec<String> {
    let mut names = names_for(tenant);
    names.push(format!("{key}{ACTING_SUFFIX}"));
    names
}

impl Holder {
    /// The holder that a certificate names. This does not check who signed it.
    pub(crate) fn of(certificate: &CertificateDer<'_>) -> Option<Self> {
        let end_entity = webpki::EndEntityCert::try_from(certificate).ok()?;
        let (caps, names): (Vec<_>, Vec<_>) =
            end_entity.valid_dns_names().partition(|name| name.ends_with(QUOTA_SUFFIX));
        if names == [FLEET_NAME] {
            return Some(Self { tenant: Tenant::fleet(), expires: None });
        }

        let certificate = Certificate::from_der(certificate).ok()?;
        let signed = certificate.tbs_certificate();
        let public_key = signed.subject_public_key_info().subject_public_key.raw_bytes();
        let key = KeyId(u64::from_be_bytes(hash(public_key)));
        let not_after = signed.validity().not_after.to_unix_duration().as_secs();
        let not_after = Timestamp::from_second(not_after.try_into().ok()?).ok()?;
        let mut tenant = match names[..] {
            [WORKER_NAME] => Tenant::of_worker_key(key),
            [name, rights] => tenant_in(name, rights, key)?,
            [name, rights, acting] => {
                let key = u64::from_str_radix(acting.strip_suffix(ACTING_SUFFIX)?, 16).ok()?;
                tenant_in(name, rights, KeyId(key))?
            }
            // A further name would be a later version's restriction, which this one could not enforce.
            _ => return None,
        };
        if !caps.is_empty() {
            tenant.quota =
                Some(Arc::new(Quota(caps.into_iter().map(cap_in).collect::<Option<_>>()?)));
        }
        Some(Self { tenant, expires: (not_after < NEVER).then_some(not_after) })
    }

    pub(crate) fn has_expired(&self) -> bool {
        self.expires.is_some_and(|at| at <= Timestamp::now())
    }
}

/// Reads the names that [`names_for`] wrote.
fn tenant_in(name: &str, rights: &str, key: KeyId) -> Option<Tenant> {
    let name = name.strip_suffix(TENANT_SUFFIX)?;
    let (weight, priority) =
        rights.strip_suffix(RIGHTS_SUFFIX)?.strip_prefix('w')?.split_once(".p")?;
    Some(Tenant {
        // The low bit keeps every tenant apart from the fleet and its workers.
        id: TenantId(u64::from_le_bytes(hash(name.as_bytes())) | 1),
        name: name.into(),
        weight: weight.parse().ok().filter(|weight| (1..=Tenant::MAX_WEIGHT).contains(weight))?,
        max_priority: priority.parse().ok()?,
        key: Some(key),
        quota: None,
    })
}

fn cap_in(name: &str) -> Option<(Measure, u64)> {
    let cap = name.strip_suffix(QUOTA_SUFFIX)?;
    Some(match cap.split_once('.') {
        Some((most, resource)) => (Measure::Resource(resource.into()), most.parse().ok()?),
        None => (Measure::Slots, cap.parse().ok()?),
    })
}

/// The start of the SHA-256 of `bytes`.
fn hash(bytes: &[u8]) -> [u8; 8] {
    *digest::digest(&digest::SHA256, bytes).as_ref().first_chunk().expect("a hash has 32 bytes")
}
