//! Where each outstanding task of each attachment is.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use slab::Slab;
use spadger_protocol::{
    Attachment, Class, Endings, Outcome, Peer, Task, TaskId, Violation, limits,
};

use crate::adoption::Adoption;

/// Names an open table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TableKey(usize);

#[derive(Debug, Default)]
pub(crate) struct Attachments {
    tables: Slab<Table>,
    keys: BTreeMap<Attachment, TableKey>,
}

/// One attachment's outstanding tasks, by [`TaskId::index`].
#[derive(Debug)]
pub(crate) struct Table {
    pub(crate) attachment: Attachment,
    pub(crate) client: Peer,
    /// Its tenant's place in the tally.
    pub(crate) tenant: usize,
    rows: Vec<Option<Row>>,
    outstanding: usize,
    bytes: u64,
    /// Tasks that wait for the client to acknowledge a newer roster.
    pub(crate) parked: Vec<(Class, Vec<Task>)>,
    pub(crate) adoption: Option<Adoption>,
    /// Whether a worker that was cut off may have a task that has no row, or a kept outcome.
    pub(crate) has_strays: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    generation: u32,
    bytes: u32,
    /// The slots that it takes, beyond one.
    extra_slots: u16,
    /// Where the task is, unless it waits here.
    pub(crate) worker: Option<Peer>,
    pub(crate) cancelled: bool,
}

impl Attachments {
    pub(crate) fn find(&self, attachment: Attachment) -> Option<TableKey> {
        self.keys.get(&attachment).copied()
    }

    pub(crate) fn keys(&self) -> Vec<TableKey> {
        self.keys.values().copied().collect()
    }

    pub(crate) fn tables(&self) -> impl Iterator<Item = &Table> {
        self.tables.iter().map(|(_, table)| table)
    }

    pub(crate) fn open(&mut self, attachment: Attachment, client: Peer, tenant: usize) -> TableKey {
        let key = TableKey(self.tables.insert(Table {
            attachment,
            client,
            tenant,
            rows: Vec::new(),
            outstanding: 0,
            bytes: 0,
            parked: Vec::new(),
            adoption: None,
            has_strays: false,
        }));
        self.keys.insert(attachment, key);
        key
    }

    pub(crate) fn close(&mut self, key: TableKey) -> Table {
        self.keys.remove(&self.tables[key.0].attachment);
        self.tables.remove(key.0)
    }
}

impl Index<TableKey> for Attachments {
    type Output = Table;

    fn index(&self, key: TableKey) -> &Table {
        &self.tables[key.0]
    }
}

impl IndexMut<TableKey> for Attachments {
    fn index_mut(&mut self, key: TableKey) -> &mut Table {
        &mut self.tables[key.0]
    }
}

impl Table {
    pub(crate) fn outstanding(&self) -> usize {
        self.outstanding
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Adds a task that waits here. Its row must be vacant, and there must be `room`.
    #[inline]
    pub(crate) fn admit(&mut self, task: &Task, slots: u32, room: u32) -> Result<(), Violation> {
        if task.id.index / 2 >= room || self.outstanding >= room as usize {
            return Err(Violation("more tasks than there is room for"));
        }
        let bytes = task.payload.len() as u32;
        let row = Row {
            generation: task.id.generation,
            bytes,
            extra_slots: (slots - 1) as u16,
            worker: None,
            cancelled: false,
        };
        match self.cell(task.id) {
            Some(_) => return Err(Violation("a task id that is in use")),
            vacant => *vacant = Some(row),
        }
        self.outstanding += 1;
        self.bytes += u64::from(bytes);
        Ok(())
    }

    /// Adds a task that started at `worker` under another scheduler, and returns the worker of
    /// the row that has to go. Of two with one index, the older has had its outcome already.
    pub(crate) fn inherit(&mut self, id: TaskId, worker: Peer) -> Option<Peer> {
        if id.index as usize / 2 >= limits::OUTSTANDING {
            return Some(worker);
        }
        let row = Row {
            generation: id.generation,
            bytes: 0,
            extra_slots: 0,
            worker: Some(worker),
            cancelled: false,
        };
        match self.cell(id) {
            Some(old) if row.generation.wrapping_sub(old.generation).cast_signed() <= 0 => {
                Some(worker)
            }
            Some(old) => std::mem::replace(old, row).worker,
            vacant => {
                *vacant = Some(row);
                self.outstanding += 1;
                None
            }
        }
    }

    #[inline]
    pub(crate) fn row(&mut self, id: TaskId) -> Option<&mut Row> {
        self.rows.get_mut(id.index as usize)?.as_mut().filter(|row| row.generation == id.generation)
    }

    /// Removes a task's row and counts its outcome, if the task is where `worker` says.
    #[inline]
    pub(crate) fn settle(
        &mut self,
        outcome: &Outcome,
        worker: Option<Peer>,
        ended: &mut Endings,
    ) -> bool {
        let Outcome { id, status, ran, .. } = *outcome;
        let Some(&mut row) = self.row(id).filter(|row| row.worker == worker) else { return false };
        ended.count(status, ran * (u64::from(row.extra_slots) + 1));
        self.rows[id.index as usize] = None;
        self.outstanding -= 1;
        self.bytes -= u64::from(row.bytes);
        true
    }

    /// Every task that has been granted, and its worker.
    pub(crate) fn granted(&self) -> impl Iterator<Item = (TaskId, Peer)> {
        (0..).zip(&self.rows).filter_map(|(index, row)| {
            let row = row.as_ref()?;
            Some((TaskId { index, generation: row.generation }, row.worker?))
        })
    }

    #[inline]
    fn cell(&mut self, id: TaskId) -> &mut Option<Row> {
        let index = id.index as usize;
        if index >= self.rows.len() {
            self.rows.resize(index + 1, None);
        }
        &mut self.rows[index]
    }
}
