//! Saying whose tasks are here, for `spadger jobs`.

use std::collections::BTreeMap;

use spadger_core::Time;
use spadger_machine::Peer;
use spadger_wire::{AccountEntry, Occupancy, limits};

use crate::{Executor, Worker};

impl<E: Executor> Worker<E> {
    /// The running and loading tasks that `scheduler` has custody of, by attachment and priority.
    /// Orphans are listed for every scheduler, with their outcomes, until their last task has stopped.
    pub(crate) fn occupants(&self, now: Time, scheduler: Peer) -> Vec<AccountEntry> {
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
            groups.entry((grant.account, grant.class.priority)).or_default().loading +=
                grant.tasks.len() as u32;
        }
        for (account, _) in self.ledger.iter() {
            let is_orphan = self.answering_custodian(account).is_none();
            let kept = if is_orphan { self.ledger.ended_ids(account).count() } else { 0 };
            if kept > 0 {
                groups.entry((account, 0)).or_default().kept = kept as u32;
            }
        }
        let entries = groups.into_iter().filter_map(|((key, priority), group)| {
            let (account, custodian) = (self.ledger.get(key), self.answering_custodian(key));
            custodian.is_none_or(|custodian| custodian == scheduler).then(|| AccountEntry {
                attachment: account.attachment(),
                client: account.client(),
                occupancy: Occupancy { priority, ..group },
                is_orphan: custodian.is_none(),
            })
        });
        entries.take(limits::BATCH).collect()
    }
}
