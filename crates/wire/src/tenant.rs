//! Whose work a task is, and what claim that gives it on a worker.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use spadger_core::{KeyId, TenantId};

use crate::{Class, Quota};

/// Who a key says that its holder is. It comes from the key alone, and is never taken on trust.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenant {
    /// Stands for the name.
    pub id: TenantId,
    /// What people call it.
    pub name: Arc<str>,
    /// Its share of slot time, beside other tenants' weights.
    pub weight: u32,
    /// The highest priority that it may ask for.
    pub max_priority: Priority,
    /// Which of its keys says so, unless that is the fleet key.
    pub key: Option<KeyId>,
    /// The most that its tasks hold at once, apart from preemptible ones.
    #[serde(default)]
    pub quota: Option<Arc<Quota>>,
}

/// What a key is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Joining as a client, to submit tasks or to look on.
    Submit,
    /// Joining as a worker.
    Work,
    /// Being a scheduler, draining workers, or making other keys.
    Manage,
}

/// Higher runs first.
pub type Priority = i8;

/// What a worker needs to know to put some tasks, or their reservations, in line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// Whose they are.
    pub tenant: TenantId,
    /// That tenant's weight.
    pub weight: u32,
    /// Their priority.
    pub priority: Priority,
    /// The slots that each takes.
    pub slots: u32,
}

impl Tenant {
    /// The name of whoever holds the fleet's own key.
    pub const FLEET_NAME: &str = "fleet";
    /// The greatest weight.
    pub const MAX_WEIGHT: u32 = 1_000_000;

    /// Whoever holds the fleet's own key.
    pub fn fleet() -> Self {
        Self {
            id: TenantId::FLEET,
            name: Self::FLEET_NAME.into(),
            weight: 1,
            max_priority: Priority::MAX,
            key: None,
            quota: None,
        }
    }

    /// What a key is to say of the tenant `name`. It has no quota, and its ids come with the key.
    pub fn named(name: &str, weight: u32, max_priority: Priority) -> Self {
        Self { name: name.into(), weight, max_priority, ..Self::fleet() }
    }

    /// Whoever holds this worker key. No tenant can have its name.
    pub fn of_worker_key(key: KeyId) -> Self {
        let name = "(workers)".into();
        Self {
            id: TenantId::WORKERS,
            name,
            weight: 1,
            max_priority: 0,
            key: Some(key),
            quota: None,
        }
    }

    /// Checks that its key may be used for `purpose`. The error describes the key.
    pub fn check_purpose(&self, purpose: Purpose) -> Result<(), &'static str> {
        match (self.id, purpose) {
            (TenantId::FLEET, _) | (TenantId::WORKERS, Purpose::Work) => Ok(()),
            (TenantId::WORKERS, _) => Err("a worker key, which can only join as a worker"),
            (_, Purpose::Submit) => Ok(()),
            (_, Purpose::Work) => {
                Err("a submit-only key, and this needs a worker key or the fleet's own")
            }
            (_, Purpose::Manage) => Err("a submit-only key, and this needs the fleet's own"),
        }
    }

    /// Checks that its key may ask for tasks of `class`.
    pub fn check_rights(&self, class: &Class) -> Result<(), String> {
        let (priority, most) = (class.placement.priority, self.max_priority);
        if priority > most {
            return Err(format!("the priority {priority} is above this key's highest, {most}"));
        }
        self.quota.as_ref().map_or(Ok(()), |quota| quota.check(class))
    }

    /// Its quota, if tasks of `class` count against that.
    #[inline]
    pub fn quota_for(&self, class: &Class) -> Option<&Arc<Quota>> {
        self.quota.as_ref().filter(|_| !class.attempt.preemptible)
    }

    /// Whether its key lets it see, and cancel, the work of the tenant `other`.
    pub fn oversees(&self, other: TenantId) -> bool {
        self.id == TenantId::FLEET || self.id == other
    }

    /// Whether the two differ in nothing but their keys.
    pub fn has_same_rights(&self, other: &Self) -> bool {
        Self { key: other.key, ..self.clone() } == *other
    }

    /// Its key, for people: `the fleet key`, `worker key 03be…` or `ann's key 6f1d09c2a7b3e845`.
    pub fn describe_key(&self) -> String {
        match self.key {
            Some(key) if self.id == TenantId::WORKERS => format!("worker key {key}"),
            Some(key) => format!("{}'s key {key}", self.name),
            None => format!("the {} key", self.name),
        }
    }

    /// Checks that a key can carry this name.
    pub fn check_name(name: &str) -> Result<(), &'static str> {
        let allowed =
            |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_".contains(&byte);
        if !(1..=63).contains(&name.len())
            || !name.bytes().all(allowed)
            || name.trim_matches('-') != name
        {
            Err("a tenant's name has 1 to 63 lower-case letters, digits, `_` and inner `-`")
        } else if name == Self::FLEET_NAME {
            Err("`fleet` is the tenant of the fleet's own key")
        } else {
            Ok(())
        }
    }
}
