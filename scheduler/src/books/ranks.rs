//! What the books say of where a waiting task stands in the order of jobs.

use std::cmp::Reverse;

use spadger_core::{Span, TaskId, Time};
use spadger_wire::{Band, BandRank, ClientRank, Flow, Rank};

use super::Books;
use crate::batch::AttachmentKey;

impl Books {
    #[inline]
    pub(crate) fn band_of(&self, key: AttachmentKey, task: TaskId) -> Band {
        self.attachments[key].table.band_of(task)
    }

    pub(crate) fn flow(&self, key: AttachmentKey, band: Band) -> Flow {
        Flow::of(self.clients[self.attachments[key].client].id, band)
    }

    /// The mean length of the attachment's recent tasks, once any has ended.
    pub(crate) fn mean_task(&self, key: AttachmentKey) -> Option<Span> {
        self.attachments[key].table.mean_task()
    }

    /// The slots that the attachment's tasks have been granted, and when it last had a grant.
    pub(crate) fn granted(&self, key: AttachmentKey) -> (u64, Time) {
        let (all, _) = self.attachments[key].table.holdings(Band::default());
        (all.slots, all.last_grant)
    }

    /// The rank of a task of `band`, whose submission has this `serial`.
    pub(crate) fn rank(&self, now: Time, key: AttachmentKey, band: Band, serial: u64) -> Rank {
        let entry = &self.attachments[key];
        let (all, own) = entry.table.holdings(band);
        let narrow = |slots: u64| slots.try_into().unwrap_or(u32::MAX);
        let id = self.clients[entry.client].id;
        Rank {
            client: ClientRank {
                slots: narrow(all.slots),
                passed_over: Reverse(now - all.last_grant),
                id,
            },
            band: BandRank {
                slots: narrow(own.slots),
                passed_over: Reverse(now - own.last_grant),
                band,
                serial,
            },
        }
    }
}
