//! What the scheduler counts, for `status`, `top` and metrics. No decision reads it.

use spadger_wire::{Tenant, TenantEntry, Waits, limits};

/// What the tenants beyond the limit are counted as. No key can carry this name.
const OTHERS: &str = "(others)";

#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub(crate) waits: Waits,
    pub(crate) tenants: Vec<TenantEntry>,
}

impl Counters {
    /// The index of the entry that the tenant is counted in.
    pub(crate) fn enrol(&mut self, tenant: &Tenant) -> usize {
        let find = |name: &str| self.tenants.iter().position(|entry| entry.name == name);
        let is_full = self.tenants.len() + 1 >= limits::COUNTED_TENANTS;
        let name = if is_full && find(&tenant.name).is_none() { OTHERS } else { &tenant.name };
        let index = find(name).unwrap_or_else(|| {
            self.tenants.push(TenantEntry { name: name.into(), ..TenantEntry::default() });
            self.tenants.len() - 1
        });
        self.tenants[index].weight = tenant.weight;
        self.tenants[index].quota.clone_from(&tenant.quota);
        index
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tenants_beyond_the_limit_share_one_entry() {
        let mut counters = Counters::default();
        let mut enrol = |number: usize| {
            counters.enrol(&Tenant { name: number.to_string().into(), ..Tenant::fleet() })
        };
        let indices: Vec<_> = (0..1000).chain([5]).map(&mut enrol).collect();
        assert_eq!((indices[62], indices[63], indices[999], indices[1000]), (62, 63, 63, 5));
        assert_eq!(
            (counters.tenants.len(), &*counters.tenants[63].name),
            (limits::COUNTED_TENANTS, OTHERS)
        );
    }
}
