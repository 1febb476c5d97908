//! Saying whose tasks are here, for `spadger jobs`.

use std::collections::BTreeMap;

use spadger_protocol::{Attachment, Occupancy, Peer, Time, limits};

use crate::{Executor, Worker};

impl<E: Executor> Worker<E> {
    /// The running and loading tasks that `scheduler` has custody of, by attachment and priority.
    pub(crate) fn occupants(&self, now: Time, scheduler: Peer) -> Vec<(Attachment, Occupancy)> {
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
        let in_custody = groups.into_iter().filter_map(|((account, priority), group)| {
            let account = self.ledger.get(account);
            let is_theirs = account.custodian() == Some(scheduler);
            is_theirs.then(|| (account.attachment(), Occupancy { priority, ..group }))
        });
        in_custody.take(limits::BATCH).collect()
    }
}
