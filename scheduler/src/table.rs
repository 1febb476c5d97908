//! The state of each outstanding task of one attachment.
//!
//! ```text
//! admit ──▶ Waiting ──grant──▶ Granted(worker) ──settle──▶ no row
//!             │  ▲                  │    ▲
//!             │  └────take_back─────┘    └── inherit, in an adoption
//!             └──settle──▶ no row, if it is cancelled or no worker can run it
//! ```

use std::ops::{AddAssign, Range, Sub};

use spadger_protocol::{Class, Endings, Outcome, Peer, Task, TaskId, Violation, limits};

/// Rows by [`TaskId::index`], which clients keep dense.
#[derive(Debug, Default)]
pub(crate) struct Table {
    rows: Vec<Option<Row>>,
    outstanding: usize,
    bytes: u64,
}

/// Some tasks, and the bytes of their payloads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Volume {
    pub(crate) tasks: usize,
    pub(crate) bytes: u64,
}

/// Where a task is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum State {
    /// Here: in a pool, or parked.
    Waiting,
    /// At this worker, or on its way there.
    Granted(Peer),
}

#[derive(Clone, Copy, Debug)]
struct Row {
    generation: u32,
    bytes: u32,
    /// The slots that it takes, beyond one.
    extra_slots: u16,
    state: State,
    has_retry: bool,
    cancelled: bool,
}

/// What a worker's handing back of a task comes to.
pub(crate) enum TakenBack {
    /// It waits again.
    Wanted,
    /// It waits again, but only to be given its outcome.
    Cancelled,
    /// The worker was no longer held to have it.
    Stale,
}

impl Table {
    pub(crate) fn outstanding(&self) -> usize {
        self.outstanding
    }

    /// The payload of its tasks.
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn volume(&self) -> Volume {
        Volume { tasks: self.outstanding, bytes: self.bytes }
    }

    /// Every index is below this.
    pub(crate) fn capacity(&self) -> usize {
        self.rows.len()
    }

    /// Adds a task that waits here. Its row must be vacant, and the client must have the `credit`.
    #[inline]
    pub(crate) fn admit(
        &mut self,
        task: &Task,
        class: &Class,
        credit: u32,
    ) -> Result<(), Violation> {
        if task.id.index / 2 >= credit || self.outstanding >= credit as usize {
            return Err(Violation("more tasks than there is credit for"));
        }
        let bytes = task.payload.len() as u32;
        let cell = self.cell(task.id);
        if cell.is_some() {
            return Err(Violation("a task id that is in use"));
        }
        *cell = Some(Row {
            generation: task.id.generation,
            bytes,
            extra_slots: (class.slots() - 1) as u16,
            has_retry: class.has_retry,
            state: State::Waiting,
            cancelled: false,
        });
        self.outstanding += 1;
        self.bytes += u64::from(bytes);
        Ok(())
    }

    /// Adds a task that started at `worker` under another scheduler.
    ///
    /// Of two with one index, the older has had its outcome already, and gets no row. The result is
    /// the state of that one, if there is one.
    pub(crate) fn inherit(&mut self, id: TaskId, worker: Peer) -> Option<State> {
        let state = State::Granted(worker);
        if id.index as usize / 2 >= limits::OUTSTANDING {
            return Some(state);
        }
        let row = Row {
            generation: id.generation,
            bytes: 0,
            extra_slots: 0,
            has_retry: false,
            state,
            cancelled: false,
        };
        match self.cell(id) {
            Some(other) if id.generation.wrapping_sub(other.generation).cast_signed() <= 0 => {
                Some(state)
            }
            Some(older) => Some(std::mem::replace(older, row).state),
            vacant => {
                *vacant = Some(row);
                self.outstanding += 1;
                None
            }
        }
    }

    #[inline]
    pub(crate) fn state(&self, id: TaskId) -> Option<State> {
        let row = self.rows.get(id.index as usize)?.as_ref()?;
        (row.generation == id.generation).then_some(row.state)
    }

    pub(crate) fn has_retry(&self, id: TaskId) -> bool {
        self.rows[id.index as usize].is_some_and(|row| row.has_retry)
    }

    pub(crate) fn is_cancelled(&self, id: TaskId) -> bool {
        self.rows[id.index as usize].is_some_and(|row| row.cancelled)
    }

    /// The tasks with these indices that are at `worker`.
    #[inline]
    pub(crate) fn granted_among(
        &self,
        indices: Range<u32>,
        worker: Peer,
    ) -> impl Iterator<Item = TaskId> {
        indices.filter_map(move |index| {
            let row = self.rows.get(index as usize)?.as_ref()?;
            (row.state == State::Granted(worker))
                .then_some(TaskId { index, generation: row.generation })
        })
    }

    #[inline]
    pub(crate) fn grant(&mut self, id: TaskId, worker: Peer) {
        self.row(id).expect("a waiting task has a row").state = State::Granted(worker);
    }

    pub(crate) fn take_back(&mut self, id: TaskId, worker: Peer) -> TakenBack {
        match self.row(id) {
            Some(row) if row.state == State::Granted(worker) => {
                row.state = State::Waiting;
                if row.cancelled { TakenBack::Cancelled } else { TakenBack::Wanted }
            }
            _ => TakenBack::Stale,
        }
    }

    /// Marks a task as cancelled, and returns its state unless it is gone or was marked already.
    pub(crate) fn cancel(&mut self, id: TaskId) -> Option<State> {
        let row = self.row(id).filter(|row| !row.cancelled)?;
        row.cancelled = true;
        Some(row.state)
    }

    /// Removes a task's row and counts its outcome, if the task is in `state`.
    #[inline]
    pub(crate) fn settle(&mut self, outcome: &Outcome, state: State, ended: &mut Endings) -> bool {
        let Outcome { id, status, ran, .. } = *outcome;
        let Some(&mut row) = self.row(id).filter(|row| row.state == state) else { return false };
        ended.count(status, ran * (u64::from(row.extra_slots) + 1));
        self.rows[id.index as usize] = None;
        self.outstanding -= 1;
        self.bytes -= u64::from(row.bytes);
        true
    }

    /// Every task, and its state.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (TaskId, State)> {
        (0..).zip(&self.rows).filter_map(|(index, row)| {
            let row = row.as_ref()?;
            Some((TaskId { index, generation: row.generation }, row.state))
        })
    }

    pub(crate) fn check_invariants(&self) {
        let rows = || self.rows.iter().flatten();
        assert_eq!(self.outstanding, rows().count());
        assert_eq!(self.bytes, rows().map(|row| u64::from(row.bytes)).sum::<u64>());
    }

    #[inline]
    fn row(&mut self, id: TaskId) -> Option<&mut Row> {
        self.rows.get_mut(id.index as usize)?.as_mut().filter(|row| row.generation == id.generation)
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

impl AddAssign for Volume {
    fn add_assign(&mut self, other: Self) {
        self.tasks += other.tasks;
        self.bytes += other.bytes;
    }
}

impl Sub for Volume {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { tasks: self.tasks - other.tasks, bytes: self.bytes - other.bytes }
    }
}
