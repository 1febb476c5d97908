//! How much a keeper stores, in all and for each tenant.

use std::collections::BTreeMap;

use spadger_core::{TenantId, count};
use spadger_wire::{Amount, Need, Tenant};

use super::Keeper;
use crate::records::Upload;

/// Jobs and tasks that one tenant may have stored. They bound the keeper's memory.
const MOST_JOBS: u64 = 100_000;
const MOST_TASKS: u64 = 100_000_000;

/// The most bytes that a keeper stores.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    /// In all.
    pub store: u64,
    /// For each tenant but the fleet's own.
    pub tenant: u64,
}

/// What some stored jobs take.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// How many they are.
    pub jobs: u64,
    /// Their tasks.
    pub tasks: u64,
    /// Their input, files and results.
    pub bytes: u64,
}

/// Each tenant's usage.
#[derive(Debug, Default)]
pub(super) struct Ledger(BTreeMap<TenantId, Usage>);

impl Ledger {
    pub(super) fn add(&mut self, upload: &Upload) {
        let usage = self.0.entry(upload.tenant.id).or_default();
        usage.jobs += 1;
        usage.tasks += u64::from(upload.tasks);
        usage.bytes += upload.bytes;
    }

    pub(super) fn remove(&mut self, upload: &Upload) {
        let usage = self.0.entry(upload.tenant.id).or_default();
        usage.jobs -= 1;
        usage.tasks -= u64::from(upload.tasks);
        usage.bytes -= upload.bytes;
    }

    /// Counts rows that a job has gained, and others that it has lost.
    pub(super) fn charge(&mut self, upload: &mut Upload, gained: u64, lost: u64) {
        self.remove(upload);
        upload.bytes = (upload.bytes + gained).saturating_sub(lost);
        self.add(upload);
    }

    pub(super) fn total(&self) -> Usage {
        self.0.values().fold(Usage::default(), |total, usage| Usage {
            jobs: total.jobs + usage.jobs,
            tasks: total.tasks + usage.tasks,
            bytes: total.bytes + usage.bytes,
        })
    }
}

impl Keeper {
    /// Why `tenant` cannot store this much `more`, if it cannot.
    pub(super) fn lack_of_room(&self, tenant: &Tenant, more: Usage) -> Option<String> {
        let own = self.ledger.0.get(&tenant.id).copied().unwrap_or_default();
        let name = &tenant.name;
        // What is written goes to the journal first.
        if self.moment.disk_room <= 2 * more.bytes {
            Some("the keeper's disk is full".into())
        } else if self.ledger.total().bytes + more.bytes >= self.bounds.store {
            Some(format!(
                "the keeper's store is full, at its --store-size of {}",
                size(self.bounds.store)
            ))
        } else if tenant.id != TenantId::FLEET && own.bytes + more.bytes >= self.bounds.tenant {
            let bound = size(self.bounds.tenant);
            Some(format!(
                "the store is full for {name}, at the keeper's --tenant-store-size of {bound}"
            ))
        } else if own.jobs + more.jobs > MOST_JOBS {
            Some(format!("a keeper stores at most {} jobs for {name}", count(MOST_JOBS)))
        } else if own.tasks + more.tasks > MOST_TASKS {
            Some(format!("a keeper stores at most {} tasks for {name}", count(MOST_TASKS)))
        } else {
            None
        }
    }
}

/// Such as `64GiB`.
fn size(bytes: u64) -> String {
    let name = spadger_wire::resource::MEMORY;
    let need = Need { name: name.into(), amount: Amount::of_resource(name, bytes as f64) };
    need.to_string()[name.len() + 1..].into()
}
