//! Saying whose tasks are here, for `spadger jobs`.

use std::collections::BTreeMap;

use spadger_core::Time;
use spadger_wire::{Occupancy, Priority};

use super::Dispatcher;
use crate::Executor;
use crate::ledger::AccountKey;

impl<E: Executor> Dispatcher<E> {
    /// The running and loading tasks, by account and priority.
    pub(crate) fn occupancy(&self, now: Time) -> BTreeMap<(AccountKey, Priority), Occupancy> {
        let mut groups = BTreeMap::<_, Occupancy>::new();
        for (account, lane, slots, started) in self.slots.running() {
            let group = groups.entry((account, lane.priority())).or_default();
            group.tasks += 1;
            group.slots += slots;
            group.slot_seconds += (now - started).as_secs_f64() * f64::from(slots);
            for part in self.lanes[lane].demand.iter().flat_map(|demand| &demand.parts) {
                group.resources |= 1 << part.resource;
            }
        }
        for grant in self.loader.iter().flat_map(|loader| loader.grants()) {
            groups.entry((grant.account, grant.class.placement.priority)).or_default().loading +=
                grant.tasks.len() as u32;
        }
        groups
    }
}
