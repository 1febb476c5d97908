//! The tasks that are outstanding under one attachment.

use std::collections::BTreeMap;
use std::rc::Rc;

use spadger_core::{Arena, TaskId};
use spadger_wire::{Class, ClassCharges};

use crate::cancels::TagRanges;
use crate::{Spec, Terms};

/// A task that has no outcome yet.
#[derive(Debug)]
pub(crate) struct Pending {
    pub(crate) spec: Spec,
    pub(crate) terms: Rc<Terms>,
    /// Attempts spent before this one.
    pub(crate) retries: u8,
    /// How often this attempt has found no worker with what it needs.
    pub(crate) deferrals: u32,
    /// Whether an earlier attempt may have run, which a preempted one does without a retry.
    pub(crate) tried: bool,
    pub(crate) cancelled: bool,
    /// Whether no worker was left once it avoided those at which it had gone wrong.
    pub(crate) is_out_of_workers: bool,
    pub(crate) start: StartKnowledge,
    /// Its place among its attachment's tracked tasks. It is zero, and so below every frontier, if
    /// it is not tracked or a notice has named it.
    pub(crate) number: u64,
}

impl Pending {
    #[inline]
    pub(crate) fn new(spec: Spec, terms: &Rc<Terms>) -> Self {
        let terms = Rc::clone(terms);
        Self {
            spec,
            terms,
            retries: 0,
            deferrals: 0,
            tried: false,
            cancelled: false,
            is_out_of_workers: false,
            start: StartKnowledge::Unknown,
            number: 0,
        }
    }

    pub(crate) fn has_retry(&self) -> bool {
        self.retries < self.terms.retries
    }

    /// The same attempt, to be placed as one of `class`.
    pub(crate) fn with_class(self, class: Class) -> Self {
        let is_same = class == self.terms.class;
        let terms = if is_same { self.terms } else { Rc::new(Terms { class, ..*self.terms }) };
        Self { terms, start: StartKnowledge::Unknown, ..self }
    }

    /// The task's next attempt.
    pub(crate) fn next_attempt(self) -> Self {
        Self { deferrals: 0, tried: true, start: StartKnowledge::Unknown, ..self }
    }
}

/// What the client knows of whether an attempt has started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StartKnowledge {
    Unknown,
    /// A worker has named it to the scheduler that has adopted it.
    Named,
    /// It did start, but the adopter that knew where is gone.
    NamedEarlier,
}

/// The ids in a batch count up, which keeps them off the wire and every node's table in its cache.
#[derive(Debug, Default)]
pub(crate) struct PendingTable {
    rows: Arena<PendingRow>,
    bytes: u64,
    pub(crate) classes: ClassCharges,
    /// Built by a cancel, and dropped after a whole lap without one. So frequent cancels cost no
    /// scan, and tasks cost nothing to index where there are none.
    by_tag: Option<TagIndex>,
}

#[derive(Debug)]
struct TagIndex {
    ids: BTreeMap<u64, TaskId>,
    last_used_in_lap: u32,
}

#[derive(Debug)]
struct PendingRow {
    generation: u32,
    task: Pending,
}

impl PendingTable {
    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    /// What its payloads and its large classes count against its credit.
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes + self.classes.bytes()
    }

    #[inline(always)]
    pub(crate) fn insert_with(&mut self, make: impl FnOnce() -> Pending) -> (TaskId, &mut Pending) {
        let index = self.rows.next_index() as u32;
        let generation = self.rows.lap();
        let id = TaskId { index, generation };
        let PendingRow { task, .. } =
            self.rows.insert_with(|| PendingRow { generation, task: make() });
        self.bytes += task.spec.payload.len() as u64;
        if let Some(by_tag) = &mut self.by_tag {
            by_tag.ids.insert(task.spec.tag, id);
            if generation.wrapping_sub(by_tag.last_used_in_lap) > 1 {
                self.by_tag = None;
            }
        }
        (id, task)
    }

    /// Puts a task back under the id that it had. Such a table takes no new tasks.
    pub(crate) fn insert_at(&mut self, id: TaskId, task: Pending) {
        self.bytes += task.spec.payload.len() as u64;
        self.rows.insert_at(id.index as usize, PendingRow { generation: id.generation, task });
    }

    #[inline]
    pub(crate) fn get(&self, id: TaskId) -> Option<&Pending> {
        let row = self.rows.get(id.index as usize)?;
        (row.generation == id.generation).then_some(&row.task)
    }

    pub(crate) fn get_mut(&mut self, id: TaskId) -> Option<&mut Pending> {
        let row = self.rows.get_mut(id.index as usize)?;
        (row.generation == id.generation).then_some(&mut row.task)
    }

    /// Takes a task out. Its id is stale from then on, so a second outcome finds nothing.
    #[inline(always)]
    pub(crate) fn remove(&mut self, id: TaskId) -> Option<Pending> {
        let PendingRow { task, .. } =
            self.rows.remove_if(id.index as usize, |row| row.generation == id.generation)?;
        self.bytes -= task.spec.payload.len() as u64;
        self.classes.release(id);
        if let Some(index) = &mut self.by_tag {
            index.ids.remove(&task.spec.tag);
        }
        Some(task)
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (TaskId, &mut Pending)> {
        self.rows.iter_mut().map(|(index, PendingRow { generation, task })| {
            (TaskId { index: index as u32, generation: *generation }, task)
        })
    }

    /// The tasks that `pick` picks.
    pub(crate) fn select(&mut self, pick: impl Fn(&Pending) -> bool) -> Vec<TaskId> {
        self.iter_mut().filter(|(_, task)| pick(task)).map(|(id, _)| id).collect()
    }

    /// Marks the tasks with these tags as cancelled, and returns those that were not already.
    pub(crate) fn cancel(&mut self, tags: &TagRanges) -> Vec<TaskId> {
        let by_tag = match self.by_tag.take() {
            Some(index) => index.ids,
            None => self.iter_mut().map(|(id, task)| (task.spec.tag, id)).collect(),
        };
        let mut ids = Vec::new();
        for (_, &id) in tags.iter().flat_map(|tags| by_tag.range(tags)) {
            let task = self.get_mut(id).expect("the index has only outstanding tasks");
            if !task.cancelled {
                task.cancelled = true;
                ids.push(id);
            }
        }
        self.by_tag = Some(TagIndex { ids: by_tag, last_used_in_lap: self.rows.lap() });
        ids
    }

    pub(crate) fn check_invariants(&self) {
        let tasks = || self.rows.values().map(|row| &row.task);
        assert_eq!(self.len(), tasks().count());
        assert_eq!(self.bytes, tasks().map(|task| task.spec.payload.len() as u64).sum::<u64>());
        assert!(self.by_tag.as_ref().is_none_or(|index| index.ids.len() == self.len()));
        assert!(tasks().all(|task| task.retries <= task.terms.retries));
    }
}
