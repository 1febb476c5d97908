//! The attachments that are open at this scheduler: its clients' own, and those that it has adopted.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use slab::Slab;
use spadger_core::Attachment;
use spadger_machine::Peer;

use crate::allowance::Allowance;
use crate::batch::{AttachmentKey, UnboundBatch};
use crate::laggards::Laggards;
use crate::shuns::Shuns;
use crate::table::{TaskTable, Volume};

#[derive(Debug, Default)]
pub(crate) struct Attachments {
    entries: Slab<OpenAttachment>,
    keys: BTreeMap<Attachment, AttachmentKey>,
}

/// One open attachment.
#[derive(Debug)]
pub(crate) struct OpenAttachment {
    pub(crate) attachment: Attachment,
    pub(crate) client: Peer,
    /// Its tenant's place among the counters.
    pub(crate) tenant: usize,
    pub(crate) table: TaskTable,
    pub(crate) allowance: Allowance,
    pub(crate) shuns: Shuns,
    pub(crate) laggards: Laggards,
    /// Cancelled tasks that have no row, and are still in a pool or parked.
    pub(crate) stale: Volume,
    /// Tasks that cannot be placed until the client, or a silent worker, is heard from.
    pub(crate) parked: Vec<UnboundBatch>,
    /// Whether a worker may have something of it that the table does not show: one that was cut
    /// off, that served an earlier scheduler, or that started a handler for it.
    pub(crate) has_leftovers: bool,
    /// Whether any of its tasks have had data.
    pub(crate) has_data: bool,
}

impl Attachments {
    pub(crate) fn find(&self, attachment: Attachment) -> Option<AttachmentKey> {
        self.keys.get(&attachment).copied()
    }

    #[inline]
    pub(crate) fn get(&self, key: AttachmentKey) -> Option<&OpenAttachment> {
        self.entries.get(key.0)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, key: AttachmentKey) -> Option<&mut OpenAttachment> {
        self.entries.get_mut(key.0)
    }

    pub(crate) fn keys(&self) -> Vec<AttachmentKey> {
        self.keys.values().copied().collect()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &OpenAttachment> {
        self.entries.iter().map(|(_, entry)| entry)
    }

    pub(crate) fn open(
        &mut self,
        attachment: Attachment,
        client: Peer,
        tenant: usize,
    ) -> AttachmentKey {
        let key = AttachmentKey(self.entries.insert(OpenAttachment {
            attachment,
            client,
            tenant,
            table: TaskTable::default(),
            allowance: Allowance::default(),
            shuns: Shuns::default(),
            laggards: Laggards::default(),
            stale: Volume::default(),
            parked: Vec::new(),
            has_leftovers: false,
            has_data: false,
        }));
        self.keys.insert(attachment, key);
        key
    }

    pub(crate) fn close(&mut self, key: AttachmentKey) -> OpenAttachment {
        let entry = self.entries.remove(key.0);
        self.keys.remove(&entry.attachment);
        entry
    }
}

impl Index<AttachmentKey> for Attachments {
    type Output = OpenAttachment;

    #[inline]
    fn index(&self, key: AttachmentKey) -> &OpenAttachment {
        &self.entries[key.0]
    }
}

impl IndexMut<AttachmentKey> for Attachments {
    #[inline]
    fn index_mut(&mut self, key: AttachmentKey) -> &mut OpenAttachment {
        &mut self.entries[key.0]
    }
}
