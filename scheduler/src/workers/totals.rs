//! How much of each resource the workers have, by which tasks' amounts are rounded for pooling.

use std::collections::BTreeMap;

use spadger_wire::{Amount, Need, Profile};

/// For each resource, how many workers have each total.
#[derive(Debug, Default)]
pub(super) struct Totals(BTreeMap<String, BTreeMap<Amount, u32>>);

impl Totals {
    pub(super) fn add(&mut self, profile: &Profile) {
        for resource in &profile.resources {
            let totals = self.0.entry(resource.name.clone()).or_default();
            *totals.entry(resource.total()).or_default() += 1;
        }
    }

    pub(super) fn remove(&mut self, profile: &Profile) {
        for resource in &profile.resources {
            let totals = self.0.get_mut(&resource.name).expect("the worker was added");
            totals.entry(resource.total()).and_modify(|workers| *workers -= 1);
            totals.retain(|_, workers| *workers > 0);
            if totals.is_empty() {
                self.0.remove(&resource.name);
            }
        }
    }

    /// The amount, rounded up to a power of two but never past a worker's total. So a worker has
    /// that much exactly if it has the amount itself.
    pub(super) fn round_up(&self, need: &Need) -> Amount {
        let power = Amount(need.amount.0.next_power_of_two());
        let next_total =
            self.0.get(&need.name).and_then(|totals| totals.range(need.amount..).next());
        next_total.map_or(power, |(&total, _)| total.min(power))
    }
}
