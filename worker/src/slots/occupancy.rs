//! Saying whose tasks are in the slots, for `spadger jobs`.

use std::collections::BTreeMap;

use spadger_protocol::{Attachment, Occupancy, Peer, Time, limits};

use super::Slots;
use crate::Executor;
use crate::lanes::Lanes;
use crate::ledger::Ledger;

impl<E: Executor> Slots<E> {
    /// The running tasks that `scheduler` has custody of, by attachment and priority.
    pub(crate) fn occupants(
        &self,
        now: Time,
        scheduler: Peer,
        ledger: &Ledger,
        lanes: &Lanes,
    ) -> Vec<(Attachment, Occupancy)> {
        let mut groups = BTreeMap::new();
        for (_, task) in self.running.iter() {
            let account = ledger.get(task.account);
            if account.custodian() != Some(scheduler) {
                continue;
            }
            let priority = task.lane.priority();
            let group = groups
                .entry((account.attachment(), priority))
                .or_insert(Occupancy { priority, ..Occupancy::default() });
            group.tasks += 1;
            group.slots += task.task_slots;
            group.slot_seconds += (now - task.started).as_secs_f64() * f64::from(task.task_slots);
            for part in lanes[task.lane].demand.iter().flat_map(|demand| &demand.parts) {
                group.resources |= 1 << part.resource;
            }
        }
        let groups = groups.into_iter().take(limits::BATCH);
        groups.map(|((attachment, _), occupancy)| (attachment, occupancy)).collect()
    }
}
