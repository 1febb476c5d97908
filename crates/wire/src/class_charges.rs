//! What large classes count against a client's credit.
//!
//! A class with a long list of blobs or labels can outweigh its tasks' payloads. It is charged once
//! for a run of submissions that share it, until the last of their tasks has ended. A client and its
//! scheduler each keep this count. The scheduler hears of each ending first, so its count is never
//! the higher.

use std::num::NonZeroU32;

use spadger_core::{Arena, TaskId};

use crate::{Class, Task};

/// A class of up to this many bytes is free, since the credit for tasks bounds those well enough.
const FREE_BYTES: usize = 512;

/// The large classes of one attachment's outstanding tasks.
#[derive(Debug, Default)]
pub struct ClassCharges {
    charges: Arena<Charge>,
    /// For each task's index, one more than the index of its charge.
    by_task: Vec<Option<NonZeroU32>>,
    /// The charge that the next submission may share.
    latest: Option<usize>,
    bytes: u64,
}

#[derive(Debug)]
struct Charge {
    class: Class,
    /// What its tasks become once they stop waiting for a preferred worker, if they prefer any.
    without_preference: Option<Class>,
    tasks: usize,
}

impl ClassCharges {
    /// The sum of the charges.
    #[inline]
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Charges for a submission's class. If an equal class is charged for already, `class` becomes
    /// that one, so that only one copy stays in memory.
    #[inline]
    pub fn charge(&mut self, class: &mut Class, tasks: &[Task]) {
        if class.bytes() <= FREE_BYTES || tasks.is_empty() {
            return;
        }
        let shared = self.latest.filter(|&index| self.charges[index].class == *class);
        let index = shared.unwrap_or_else(|| self.open(class));
        self.latest = Some(index);
        let charge = &mut self.charges[index];
        charge.tasks += tasks.len();
        class.clone_from(&charge.class);
        for task in tasks {
            let place = task.id.index as usize;
            self.by_task.resize(self.by_task.len().max(place + 1), None);
            self.by_task[place] = NonZeroU32::new(index as u32 + 1);
        }
    }

    /// Notes that a task has ended.
    #[inline]
    pub fn release(&mut self, task: TaskId) {
        if self.bytes > 0 {
            self.release_share(task);
        }
    }

    /// Whether a task's charge covers `class`, with which it has come back from a worker. As with
    /// [`ClassCharges::charge`], `class` then becomes the copy that is in memory already.
    pub fn covers(&self, task: TaskId, class: &mut Class) -> bool {
        let Some(index) = self.index_of(task) else { return class.bytes() <= FREE_BYTES };
        let Charge { class: submitted, without_preference, .. } = &self.charges[index];
        let known = without_preference.iter().chain([submitted]).find(|known| *known == class);
        known.map(|known| class.clone_from(known)).is_some()
    }

    fn open(&mut self, class: &Class) -> usize {
        let index = self.charges.next_index();
        let without_preference = class.preference().map(|_| class.without_preference());
        self.charges.insert_with(|| Charge { class: class.clone(), without_preference, tasks: 0 });
        self.bytes += class.bytes() as u64;
        index
    }

    fn index_of(&self, task: TaskId) -> Option<usize> {
        let number = self.by_task.get(task.index as usize).copied()??;
        Some(number.get() as usize - 1)
    }

    #[inline(never)]
    fn release_share(&mut self, task: TaskId) {
        let Some(index) = self.index_of(task) else { return };
        self.by_task[task.index as usize] = None;
        self.charges[index].tasks -= 1;
        if let Some(charge) = self.charges.remove_if(index, |charge| charge.tasks == 0) {
            self.bytes -= charge.class.bytes() as u64;
            self.latest.take_if(|latest| *latest == index);
        }
    }
}
