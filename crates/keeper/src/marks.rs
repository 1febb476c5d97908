//! How far each of a job's tasks has got, in a byte each.

use std::collections::BTreeSet;

/// The marks that the store keeps in one row.
const BLOCK: usize = 1024;

/// How far a task has got. Its number is its byte in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    /// It has yet to be sent.
    Open = 0,
    Succeeded = 1,
    Failed = 2,
    Cancelled = 3,
    /// It is to be sent again, and the store may still have its earlier output.
    Again = 4,
    /// Its client has it. Only the saved client can say so after a restart, so this is stored as `Again`.
    Sent = 5,
}

#[derive(Debug, Default)]
pub(crate) struct Marks {
    marks: Vec<Mark>,
    /// The blocks that have changed since they were last stored.
    changed: BTreeSet<usize>,
}

impl Mark {
    pub(crate) fn is_unsent(self) -> bool {
        matches!(self, Self::Open | Self::Again)
    }
}

impl Marks {
    pub(crate) fn new(tasks: u32) -> Self {
        Self { marks: vec![Mark::Open; tasks as usize], changed: BTreeSet::new() }
    }

    pub(crate) fn get(&self, task: u32) -> Option<Mark> {
        self.marks.get(task as usize).copied()
    }

    pub(crate) fn set(&mut self, task: u32, mark: Mark) {
        self.marks[task as usize] = mark;
        if mark != Mark::Sent {
            self.changed.insert(task as usize / BLOCK);
        }
    }

    /// Marks the tasks that `pick` picks to be sent again.
    pub(crate) fn reopen(&mut self, pick: impl Fn(Mark) -> bool) {
        for task in 0..self.marks.len() as u32 {
            if pick(self.marks[task as usize]) {
                self.set(task, Mark::Again);
            }
        }
    }

    /// Takes the blocks that have changed, each with its number.
    pub(crate) fn take_changed(&mut self) -> Vec<(u32, Vec<u8>)> {
        let byte = |&mark: &Mark| if mark == Mark::Sent { Mark::Again } else { mark } as u8;
        let block = |number: usize| self.marks[number * BLOCK..].iter().take(BLOCK).map(byte);
        let changed = std::mem::take(&mut self.changed).into_iter();
        changed.map(|number| (number as u32, block(number).collect())).collect()
    }

    /// Puts back a block that was stored. It fails if that cannot be one of these.
    pub(crate) fn restore(&mut self, number: u32, bytes: &[u8]) -> Option<()> {
        const STORED: [Mark; 5] =
            [Mark::Open, Mark::Succeeded, Mark::Failed, Mark::Cancelled, Mark::Again];
        let marks = self.marks.get_mut(number as usize * BLOCK..)?.get_mut(..bytes.len())?;
        for (mark, &byte) in marks.iter_mut().zip(bytes) {
            *mark = *STORED.get(usize::from(byte))?;
        }
        Some(())
    }
}
