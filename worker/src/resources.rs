//! The worker's resources, and what is free of them.
//!
//! Everything is counted in *bins*: one for an amount, and one for each device. A task takes whole
//! devices that nobody has any of, and its fraction from the fullest other device that has room. So
//! fractions pack together, and leave whole devices free.
//!
//! For example, of three GPUs the first is half taken. A task that needs 1.25 gets the second, and a
//! quarter of the first.

use std::ops::Range;

use smallvec::SmallVec;
use spadger_machine::Violation;
use spadger_wire::resource::GPUS;
use spadger_wire::{Amount, Need, Resource, Supply};

#[derive(Debug, Default)]
pub(crate) struct Resources {
    all: Vec<Resource>,
    /// The bins of each.
    bins: Vec<Range<usize>>,
    /// The place of the GPUs among them, if there are any.
    gpus: Option<usize>,
    pub(crate) free: Free,
}

/// The thousandths that are left in each bin.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Free(Vec<u64>);

/// What each task of a lane takes.
#[derive(Debug, PartialEq)]
pub(crate) struct Demand {
    pub(crate) slots: u32,
    pub(crate) parts: Vec<DemandPart>,
}

/// What it takes of one resource.
#[derive(Debug, PartialEq)]
pub(crate) struct DemandPart {
    /// The resource's place among the worker's.
    pub(crate) resource: usize,
    /// The part of all that the worker has.
    pub(crate) share: f64,
    amount: u64,
    bins: Range<usize>,
    is_devices: bool,
}

/// The bins that one task has taken from, each with how much.
#[derive(Clone, Debug, Default)]
pub(crate) struct ResourceHolding(SmallVec<[(usize, u64); 2]>);

/// What a task has been given of one resource. An amount of zero `gpus` hides them from it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    /// The resource.
    pub name: String,
    /// How much in all.
    pub amount: Amount,
    /// For devices: which, each with how much of it.
    pub devices: Vec<(String, Amount)>,
}

impl Resources {
    pub(crate) fn new(all: Vec<Resource>) -> Self {
        let (mut bins, mut free) = (Vec::new(), Vec::new());
        for resource in &all {
            let first = free.len();
            match &resource.supply {
                Supply::Amount(amount) => free.push(amount.0),
                Supply::Devices(devices) => free.extend(devices.iter().map(|_| Amount::ONE.0)),
            }
            bins.push(first..free.len());
        }
        let gpus = all.iter().position(|its| its.name == GPUS && its.total() > Amount::ZERO);
        Self { all, bins, gpus, free: Free(free) }
    }

    #[inline]
    pub(crate) fn has_gpus(&self) -> bool {
        self.gpus.is_some()
    }

    pub(crate) fn includes_gpus(&self, demand: &Demand) -> bool {
        demand.parts.iter().any(|part| Some(part.resource) == self.gpus)
    }

    /// Takes every GPU. No task may have any part of one.
    pub(crate) fn take_all_gpus(&mut self) -> ResourceHolding {
        let bins = self.gpus.into_iter().flat_map(|gpus| self.bins[gpus].clone());
        let holding = ResourceHolding(bins.map(|bin| (bin, Amount::ONE.0)).collect());
        self.free.subtract(&holding);
        holding
    }

    pub(crate) fn demand(&self, slots: u32, needs: &[Need]) -> Result<Demand, Violation> {
        let part = |need: &Need| {
            let resource = self.all.iter().position(|resource| resource.name == need.name)?;
            let total = self.all[resource].total();
            (Amount::ZERO < need.amount && need.amount <= total).then(|| DemandPart {
                resource,
                share: need.amount.as_f64() / total.as_f64(),
                amount: need.amount.0,
                bins: self.bins[resource].clone(),
                is_devices: matches!(self.all[resource].supply, Supply::Devices(_)),
            })
        };
        let is_sorted = needs.is_sorted_by(|a, b| a.name < b.name);
        let parts = needs.iter().map(part).collect::<Option<_>>().filter(|_| is_sorted);
        let parts = parts.ok_or(Violation("a task that does not fit the worker's resources"))?;
        Ok(Demand { slots, parts })
    }

    /// A task's holding, as its executor is told of it.
    pub(crate) fn describe(&self, demand: &Demand, holding: &ResourceHolding) -> Vec<Allocation> {
        let describe = |part: &DemandPart| {
            let Resource { name, supply } = &self.all[part.resource];
            let mut devices = Vec::new();
            if let Supply::Devices(names) = supply {
                for (bin, name) in part.bins.clone().zip(names) {
                    let held = holding.0.iter().find(|&&(held, _)| held == bin);
                    devices.extend(held.map(|&(_, amount)| (name.clone(), Amount(amount))));
                }
            }
            Allocation { name: name.clone(), amount: Amount(part.amount), devices }
        };
        demand.parts.iter().map(describe).collect()
    }

    /// Each resource, with how much of it is taken.
    pub(crate) fn in_use(&self) -> impl Iterator<Item = (&Resource, Amount)> {
        self.all.iter().zip(&self.bins).map(|(resource, bins)| {
            (resource, Amount(resource.total().0 - self.free.0[bins.clone()].iter().sum::<u64>()))
        })
    }

    /// Checks that nothing is missing but `holdings`.
    pub(crate) fn check_invariants<'a>(&self, holdings: impl Iterator<Item = &'a ResourceHolding>) {
        let mut free = self.free.clone();
        holdings.for_each(|holding| free.give_back(holding));
        assert_eq!(free, Self::new(self.all.clone()).free, "a resource has leaked");
    }
}

impl ResourceHolding {
    /// Whether it has any of the resource that `part` is of.
    pub(crate) fn has_any(&self, part: &DemandPart) -> bool {
        self.0.iter().any(|(bin, _)| part.bins.contains(bin))
    }
}

impl Free {
    pub(crate) fn has(&self, part: &DemandPart) -> bool {
        self.choose(part).is_some()
    }

    pub(crate) fn fits(&self, demand: &Demand) -> bool {
        demand.parts.iter().all(|part| self.has(part))
    }

    /// Takes all that a task needs, or else nothing.
    pub(crate) fn take(&mut self, demand: &Demand) -> Option<ResourceHolding> {
        let mut holding = ResourceHolding::default();
        for part in &demand.parts {
            holding.0.extend(self.choose(part)?.0);
        }
        self.subtract(&holding);
        Some(holding)
    }

    pub(crate) fn give_back(&mut self, holding: &ResourceHolding) {
        for &(bin, amount) in &holding.0 {
            self.0[bin] += amount;
        }
    }

    /// Keeps `part` back for so many tasks. Where that is not all there, it keeps all that is.
    pub(crate) fn keep_back(&mut self, part: &DemandPart, tasks: u64) {
        if !part.is_devices {
            let bin = &mut self.0[part.bins.start];
            *bin = bin.saturating_sub(part.amount.saturating_mul(tasks));
            return;
        }
        for _ in 0..tasks {
            let Some(holding) = self.choose(part) else {
                return self.0[part.bins.clone()].fill(0);
            };
            self.subtract(&holding);
        }
    }

    fn subtract(&mut self, holding: &ResourceHolding) {
        for &(bin, amount) in &holding.0 {
            self.0[bin] -= amount;
        }
    }

    fn choose(&self, part: &DemandPart) -> Option<ResourceHolding> {
        const ONE: u64 = Amount::ONE.0;
        let (whole, fraction) =
            if part.is_devices { (part.amount / ONE, part.amount % ONE) } else { (0, part.amount) };
        let untouched = part.bins.clone().filter(|&bin| self.0[bin] == ONE);
        let mut chosen =
            ResourceHolding(untouched.take(whole as usize).map(|bin| (bin, ONE)).collect());
        if (chosen.0.len() as u64) < whole {
            return None;
        }
        if fraction > 0 {
            let has_room =
                |&bin: &usize| self.0[bin] >= fraction && !chosen.0.contains(&(bin, ONE));
            let fullest = part.bins.clone().filter(has_room).min_by_key(|&bin| self.0[bin])?;
            chosen.0.push((fullest, fraction));
        }
        Some(chosen)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(resources: &mut Resources, need: &str) -> Option<String> {
        let demand = resources.demand(1, &[need.parse().unwrap()]).unwrap();
        let holding = resources.free.take(&demand)?;
        Some(format!("{:?}", resources.describe(&demand, &holding)[0].devices))
    }

    #[test]
    fn fractions_pack_together_and_never_span_two_devices() {
        let mut resources = Resources::new(vec!["gpus=[a,b,c]".parse().unwrap()]);
        assert_eq!(take(&mut resources, "gpus=0.5").unwrap(), r#"[("a", 0.5)]"#);
        assert_eq!(take(&mut resources, "gpus=1.25").unwrap(), r#"[("a", 0.25), ("b", 1)]"#);
        assert_eq!(take(&mut resources, "gpus=0.75").unwrap(), r#"[("c", 0.75)]"#);
        assert_eq!(take(&mut resources, "gpus=0.5"), None);
        assert_eq!(resources.in_use().next().unwrap().1, Amount(2500));
    }
}
