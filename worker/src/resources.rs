//! The worker's resources, and what is free of them.
//!
//! Everything is counted in *bins*: one for an amount, and one for each device. A task takes whole
//! devices that nobody has any of, and its fraction from the fullest other device that has room. So
//! fractions pack together, and leave whole devices free.
//!
//! For example, of three GPUs the first is half taken. A task that needs 1.25 gets the second, and a
//! quarter of the first.
//!
//! The last bin is the headroom, from which [memory is lent](crate::slots) once its own bin is short.

use std::ops::Range;

use smallvec::SmallVec;
use spadger_machine::Violation;
use spadger_wire::resource::{GPUS, MEMORY};
use spadger_wire::{Amount, Need, Resource, Supply};

#[derive(Debug, Default)]
pub(crate) struct Resources {
    all: Vec<Resource>,
    /// The bins of each.
    bins: Vec<Range<usize>>,
    /// The place of the GPUs among them, if there are any.
    gpus: Option<usize>,
    /// The same for the memory.
    memory: Option<usize>,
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
    may_borrow: bool,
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
    /// Whether other tasks have asked for the same, and may come to use it.
    pub is_borrowed: bool,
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
        let is_memory =
            |its: &Resource| its.name == MEMORY && matches!(its.supply, Supply::Amount(_));
        let memory = all.iter().position(is_memory);
        free.extend(memory.map(|_| 0));
        Self { all, bins, gpus, memory, free: Free(free) }
    }

    pub(crate) fn total_memory(&self) -> u64 {
        self.memory.map_or(0, |memory| self.all[memory].total().0)
    }

    pub(crate) fn memory_of(&self, demand: &Demand) -> u64 {
        let part = demand.parts.iter().find(|part| self.is_memory(part));
        part.map_or(0, |part| part.amount)
    }

    pub(crate) fn is_memory(&self, part: &DemandPart) -> bool {
        Some(part.resource) == self.memory
    }

    /// Frees a task's memory, and counts that as borrowed.
    pub(crate) fn borrow_instead(&mut self, holding: &mut ResourceHolding) {
        let own = self.memory.map(|memory| self.bins[memory].start);
        for (bin, amount) in holding.0.iter_mut().filter(|(bin, _)| Some(*bin) == own) {
            self.free.0[*bin] += *amount;
            *bin = self.free.headroom();
        }
    }

    pub(crate) fn set_headroom(&mut self, amount: u64) {
        if self.memory.is_some() {
            let bin = self.free.headroom();
            self.free.0[bin] = amount;
        }
    }

    pub(crate) fn is_borrowed(&self, holding: &ResourceHolding) -> bool {
        self.memory.is_some() && holding.0.iter().any(|&(bin, _)| bin == self.free.headroom())
    }

    /// What a task takes that has this demand.
    pub(crate) fn amounts_of(&self, demand: &Demand) -> impl Iterator<Item = (String, Amount)> {
        demand.parts.iter().map(|part| (self.all[part.resource].name.clone(), Amount(part.amount)))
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

    pub(crate) fn demand(
        &self,
        slots: u32,
        needs: &[Need],
        may_borrow: bool,
    ) -> Result<Demand, Violation> {
        let part = |need: &Need| {
            let resource = self.all.iter().position(|resource| resource.name == need.name)?;
            let total = self.all[resource].total();
            (Amount::ZERO < need.amount && need.amount <= total).then(|| DemandPart {
                resource,
                share: need.amount.as_f64() / total.as_f64(),
                amount: need.amount.0,
                bins: self.bins[resource].clone(),
                is_devices: matches!(self.all[resource].supply, Supply::Devices(_)),
                may_borrow: may_borrow && Some(resource) == self.memory,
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
            let is_borrowed = part.may_borrow && self.is_borrowed(holding);
            Allocation { name: name.clone(), amount: Amount(part.amount), devices, is_borrowed }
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
        let (all, bins) =
            (Self::new(self.all.clone()), self.bins.last().map_or(0, |last| last.end));
        assert_eq!(free.0[..bins], all.free.0[..bins], "a resource has leaked");
    }
}

impl Demand {
    pub(crate) fn may_borrow(&self) -> bool {
        self.parts.iter().any(|part| part.may_borrow)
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
            let (own, headroom) = (part.bins.start, self.headroom());
            let fitting = self.0[own] / part.amount;
            let borrowers = if part.may_borrow { tasks.saturating_sub(fitting) } else { 0 };
            let lent = borrowers.min(self.0[headroom] / part.amount);
            self.0[headroom] -= lent * part.amount;
            self.0[own] = self.0[own].saturating_sub(part.amount.saturating_mul(tasks - lent));
            return;
        }
        for _ in 0..tasks {
            let Some(holding) = self.choose(part) else {
                return self.0[part.bins.clone()].fill(0);
            };
            self.subtract(&holding);
        }
    }

    fn headroom(&self) -> usize {
        self.0.len() - 1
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
            let fullest = part.bins.clone().filter(has_room).min_by_key(|&bin| self.0[bin]);
            let lent = || part.may_borrow.then(|| self.headroom()).filter(has_room);
            let bin = fullest.or_else(lent)?;
            chosen.0.push((bin, fraction));
        }
        Some(chosen)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(resources: &mut Resources, need: &str) -> Option<String> {
        let demand = resources.demand(1, &[need.parse().unwrap()], false).unwrap();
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
