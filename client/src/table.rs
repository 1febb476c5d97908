//! The tasks that are outstanding under one attachment.

use std::rc::Rc;

use spadger_protocol::{Spec, TaskId, Terms};

/// A task that has no outcome yet.
#[derive(Debug)]
pub(crate) struct Pending {
    pub(crate) spec: Spec,
    pub(crate) terms: Rc<Terms>,
    /// Attempts spent before this one.
    pub(crate) retries: u8,
    pub(crate) cancelled: bool,
    pub(crate) start: Start,
}

/// What the client knows of whether an attempt has started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Start {
    Unknown,
    /// The scheduler that has adopted it knows where it runs.
    Tracked,
    /// It did start, but the scheduler that knew where is gone.
    Untracked,
}

#[derive(Debug, Default)]
pub(crate) struct Table {
    rows: Vec<Row>,
    vacant: Vec<u32>,
    bytes: u64,
}

#[derive(Debug)]
struct Row {
    generation: u32,
    task: Option<Pending>,
}

impl Table {
    pub(crate) fn len(&self) -> usize {
        self.rows.len() - self.vacant.len()
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    #[inline]
    pub(crate) fn insert(&mut self, task: Pending) -> TaskId {
        self.bytes += task.spec.payload.len() as u64;
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.rows.push(Row { generation: 0, task: None });
            self.rows.len() as u32 - 1
        });
        let row = &mut self.rows[index as usize];
        row.task = Some(task);
        TaskId { index, generation: row.generation }
    }

    pub(crate) fn get_mut(&mut self, id: TaskId) -> Option<&mut Pending> {
        self.row(id)?.task.as_mut()
    }

    /// Takes a task out. Its id is stale from then on, so a second outcome finds nothing.
    #[inline]
    pub(crate) fn remove(&mut self, id: TaskId) -> Option<Pending> {
        let row = self.row(id)?;
        let task = row.task.take()?;
        row.generation = row.generation.wrapping_add(1);
        self.vacant.push(id.index);
        self.bytes -= task.spec.payload.len() as u64;
        Some(task)
    }

    /// The tasks that `pick` picks. It may change any of them.
    pub(crate) fn select(&mut self, mut pick: impl FnMut(&mut Pending) -> bool) -> Vec<TaskId> {
        let picked = (0..).zip(&mut self.rows).filter_map(|(index, row)| {
            pick(row.task.as_mut()?).then_some(TaskId { index, generation: row.generation })
        });
        picked.collect()
    }

    #[inline]
    fn row(&mut self, id: TaskId) -> Option<&mut Row> {
        self.rows.get_mut(id.index as usize).filter(|row| row.generation == id.generation)
    }
}
