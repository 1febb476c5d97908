//! The state of each outstanding task of one attachment.
//!
//! ```text
//! admit ──▶ Waiting ──grant──▶ Granted(worker) ──settle──▶ no row
//!             │  ▲                  │    ▲
//!             │  └────take_back─────┘    └── inherit, in an adoption
//!             └──settle──▶ no row, if it is cancelled or no worker can run it
//! ```

use std::ops::{AddAssign, Range, Sub};

use spadger_core::{Span, TaskId, Time};
use spadger_machine::{Peer, Violation};
use spadger_wire::{
    Band, Class, ClassCharges, Endings, JobPart, Outcome, Status, Task, Waits, limits,
};

/// The tasks that the mean length remembers. Fewer follow a change sooner; more are steadier.
const MEMORY: u32 = 64;

/// The most tasks of one batch whose latency is taken. Timing every task would slow the peak.
const TIMED_PER_BATCH: usize = 8;

const OVER_CREDIT: Violation = Violation("more tasks than there is credit for");

/// Rows by [`TaskId::index`], which clients keep dense.
#[derive(Debug, Default)]
pub(crate) struct TaskTable {
    rows: Vec<Option<TaskRow>>,
    outstanding: usize,
    bytes: u64,
    pub(crate) classes: ClassCharges,
    /// What all its tasks have been granted, and then what those of each band have, by its index.
    granted: GrantedShare,
    bands: Vec<GrantedShare>,
    /// The run time of recent tasks, and how many those are.
    ran: (Span, u32),
    /// When each timed task arrived, by its index.
    arrivals: Vec<Time>,
    /// The timed tasks that have just succeeded: when each arrived, and how many it stands for.
    timed: Vec<(Time, u16)>,
}

/// What some tasks have been granted.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct GrantedShare {
    pub(crate) slots: u64,
    pub(crate) last_grant: Time,
}

/// Tasks of one band that follow each other, and so are counted at once.
#[derive(Clone, Copy, Debug, Default)]
struct BandStreak {
    band: Band,
    slots: u64,
}

/// Some tasks, and the bytes that they count against credit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Volume {
    pub(crate) tasks: usize,
    pub(crate) bytes: u64,
}

/// Where a task is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TaskState {
    /// Here: in a pool, behind a quota's gate, or parked.
    Waiting,
    /// At this worker, or on its way there.
    Granted(Peer),
}

#[derive(Clone, Copy, Debug)]
struct TaskRow {
    generation: u32,
    bytes: u32,
    /// The slots that it takes, beyond one.
    extra_slots: u16,
    /// How many tasks its latency stands for. It is 0 unless the task is timed.
    weight: u16,
    state: TaskState,
    band: Band,
    has_retry: bool,
    cancelled: bool,
    kind: RowOrigin,
}

/// How a task came by its row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum RowOrigin {
    Admitted {
        tracked: bool,
    },
    /// It had started under another scheduler.
    Inherited,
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

impl TaskTable {
    pub(crate) fn outstanding(&self) -> usize {
        self.outstanding
    }

    /// The payloads of its tasks, and their large classes.
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes + self.classes.bytes()
    }

    pub(crate) fn volume(&self) -> Volume {
        Volume { tasks: self.outstanding, bytes: self.bytes() }
    }

    /// Every index is below this.
    pub(crate) fn capacity(&self) -> usize {
        self.rows.len()
    }

    /// What all its tasks have been granted, and what those of `band` have.
    pub(crate) fn holdings(&self, band: Band) -> (GrantedShare, GrantedShare) {
        (self.granted, self.bands[band.index()])
    }

    /// The mean length of recent tasks, once any has ended.
    pub(crate) fn mean_task(&self) -> Option<Span> {
        let (ran, tasks) = self.ran;
        (tasks > 0).then(|| ran / tasks.into())
    }

    /// Adds tasks that wait here. Their rows must be vacant, and the client must have the `credit`.
    pub(crate) fn admit(
        &mut self,
        tasks: &[Task],
        parts: &[JobPart],
        class: &Class,
        credit: u32,
    ) -> Result<(), Violation> {
        if self.outstanding + tasks.len() > credit as usize {
            return Err(OVER_CREDIT);
        }
        let mut next = 0;
        for part in parts {
            let (start, end) = (part.tasks.start as usize, part.tasks.end as usize);
            if !(next <= start && start < end && end <= tasks.len()) {
                return Err(Violation("a job's tasks are out of place"));
            }
            self.add_rows(&tasks[next..start], Band::of_size(1), class, credit)?;
            self.add_rows(&tasks[start..end], part.band, class, credit)?;
            next = end;
        }
        self.add_rows(&tasks[next..], Band::of_size(1), class, credit)
    }

    /// Times a few of the `tasks` that it has just admitted. Which those are varies with `turn`.
    pub(crate) fn time_some(&mut self, tasks: &[Task], since: Time, turn: u64) {
        self.arrivals.resize(self.rows.len(), Time::ZERO);
        for group in tasks.chunks(tasks.len().div_ceil(TIMED_PER_BATCH).max(1)) {
            let index = group[turn as usize % group.len()].id.index as usize;
            self.arrivals[index] = since;
            self.rows[index].as_mut().expect("it was admitted").weight = group.len() as u16;
        }
    }

    /// Counts the timed tasks that have succeeded since this was last called.
    #[inline]
    pub(crate) fn record_latencies(&mut self, now: Time, latencies: &mut Waits) {
        for (since, weight) in self.timed.drain(..) {
            latencies.record(now - since, weight.into());
        }
    }

    #[inline]
    fn add_rows(
        &mut self,
        tasks: &[Task],
        band: Band,
        class: &Class,
        credit: u32,
    ) -> Result<(), Violation> {
        let row = TaskRow {
            generation: 0,
            bytes: 0,
            extra_slots: (class.slots() - 1) as u16,
            weight: 0,
            state: TaskState::Waiting,
            band,
            has_retry: class.attempt.has_retry,
            kind: RowOrigin::Admitted { tracked: class.attempt.tracked },
            cancelled: false,
        };
        self.open(band);
        let mut added = Volume::default();
        for task in tasks {
            if task.id.index / 2 >= credit {
                return Err(OVER_CREDIT);
            }
            let bytes = task.payload.len() as u32;
            let cell = self.cell(task.id);
            if cell.is_some() {
                return Err(Violation("a task id that is in use"));
            }
            *cell = Some(TaskRow { generation: task.id.generation, bytes, ..row });
            added += Volume { tasks: 1, bytes: bytes.into() };
        }
        self.outstanding += added.tasks;
        self.bytes += added.bytes;
        Ok(())
    }

    /// Adds a task that started at `worker` under another scheduler.
    ///
    /// Of two with one index, the older has had its outcome already, and gets no row. The result is
    /// the state of that one, if there is one.
    pub(crate) fn inherit(&mut self, id: TaskId, worker: Peer) -> Option<TaskState> {
        let state = TaskState::Granted(worker);
        if id.index as usize / 2 >= limits::OUTSTANDING {
            return Some(state);
        }
        let row = TaskRow {
            generation: id.generation,
            bytes: 0,
            extra_slots: 0,
            weight: 0,
            has_retry: false,
            kind: RowOrigin::Inherited,
            state,
            band: Band::default(),
            cancelled: false,
        };
        self.open(row.band);
        match self.cell(id) {
            Some(other) if id.generation.wrapping_sub(other.generation).cast_signed() <= 0 => {
                Some(state)
            }
            Some(older) => Some(std::mem::replace(older, row).state),
            vacant => {
                *vacant = Some(row);
                self.outstanding += 1;
                self.granted.slots += 1;
                self.bands[row.band.index()].slots += 1;
                None
            }
        }
    }

    #[inline]
    pub(crate) fn state(&self, id: TaskId) -> Option<TaskState> {
        let row = self.rows.get(id.index as usize)?.as_ref()?;
        (row.generation == id.generation).then_some(row.state)
    }

    /// The band of a task, or any band if the task has no row.
    #[inline]
    pub(crate) fn band_of(&self, id: TaskId) -> Band {
        self.rows[id.index as usize].map_or(Band::default(), |row| row.band)
    }

    /// Whether a task that has a row was admitted with a payload as long, and such a class. A large
    /// class becomes the copy that its client is charged for.
    pub(crate) fn is_as_admitted(&self, task: &Task, class: &mut Class) -> bool {
        self.rows[task.id.index as usize].is_some_and(|row| {
            row.kind == RowOrigin::Admitted { tracked: class.attempt.tracked }
                && row.has_retry == class.attempt.has_retry
                && row.slots() == class.slots().into()
                && row.bytes as usize == task.payload.len()
                && self.classes.covers(task.id, class)
        })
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
            (row.state == TaskState::Granted(worker))
                .then_some(TaskId { index, generation: row.generation })
        })
    }

    pub(crate) fn grant(&mut self, now: Time, tasks: &[Task], worker: Peer) {
        let mut hold = |BandStreak { band, slots }| {
            for holding in [&mut self.granted, &mut self.bands[band.index()]] {
                *holding = GrantedShare { slots: holding.slots + slots, last_grant: now };
            }
        };
        let mut streak = BandStreak::default();
        for task in tasks {
            let row = self.rows[task.id.index as usize].as_mut().expect("a waiting task has a row");
            row.state = TaskState::Granted(worker);
            streak.extend(row, &mut hold);
        }
        streak.end(hold);
    }

    pub(crate) fn take_back(&mut self, id: TaskId, worker: Peer) -> TakenBack {
        let Some(row) = self.row(id).filter(|row| row.state == TaskState::Granted(worker)) else {
            return TakenBack::Stale;
        };
        row.state = TaskState::Waiting;
        let row = *row;
        self.granted.slots -= row.slots();
        self.bands[row.band.index()].slots -= row.slots();
        if row.cancelled { TakenBack::Cancelled } else { TakenBack::Wanted }
    }

    /// Marks a task as cancelled, and returns its state unless it is gone or was marked already.
    pub(crate) fn cancel(&mut self, id: TaskId) -> Option<TaskState> {
        let row = self.row(id).filter(|row| !row.cancelled)?;
        row.cancelled = true;
        Some(row.state)
    }

    /// Keeps the outcomes of the tasks that are in `state`. Those that end a task remove its row,
    /// and are counted.
    pub(crate) fn settle(
        &mut self,
        outcomes: &mut Vec<Outcome>,
        state: TaskState,
        ended: &mut Endings,
    ) {
        let (mut settled, mut streak) = (Volume::default(), BandStreak::default());
        let was_granted = state != TaskState::Waiting;
        let mut release = |BandStreak { band, slots }| {
            if was_granted {
                self.granted.slots -= slots;
                self.bands[band.index()].slots -= slots;
            }
        };
        let (mut run_time, mut never_ran) = (Span::ZERO, 0);
        let (mut successes, mut their_slot_time) = (0, Span::ZERO);

        outcomes.retain(|&Outcome { id, status, ran, .. }| {
            let Some(cell) = self.rows.get_mut(id.index as usize) else { return false };
            let is_its_row = |row: &TaskRow| row.generation == id.generation && row.state == state;
            let Some(row) = cell.filter(is_its_row) else { return false };
            match status {
                Status::Running | Status::Held => return true,
                Status::Succeeded => {
                    successes += 1;
                    their_slot_time += ran * row.slots();
                }
                _ => {
                    ended.count(status, ran * row.slots());
                    never_ran += u32::from(ran == Span::ZERO);
                }
            }
            if row.weight > 0 && matches!(status, Status::Succeeded | Status::Kept) {
                self.timed.push((self.arrivals[id.index as usize], row.weight));
            }
            *cell = None;
            self.classes.release(id);
            settled += Volume { tasks: 1, bytes: row.bytes.into() };
            run_time += ran;
            streak.extend(&row, &mut release);
            true
        });
        streak.end(release);
        ended.count_successes(successes, their_slot_time);
        self.outstanding -= settled.tasks;
        self.bytes -= settled.bytes;
        if was_granted {
            self.count_run_time(run_time, settled.tasks as u32 - never_ran);
        }
    }

    fn count_run_time(&mut self, run_time: Span, tasks: u32) {
        let (ran, tasks) = (self.ran.0 + run_time, self.ran.1 + tasks);
        self.ran = if tasks > MEMORY {
            (ran / tasks.into() * MEMORY.into(), MEMORY)
        } else {
            (ran, tasks)
        };
    }

    #[inline]
    fn open(&mut self, band: Band) {
        if self.bands.len() <= band.index() {
            self.bands.resize(band.index() + 1, GrantedShare::default());
        }
    }

    /// Every task, and its state.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (TaskId, TaskState)> {
        (0..).zip(&self.rows).filter_map(|(index, row)| {
            let row = row.as_ref()?;
            Some((TaskId { index, generation: row.generation }, row.state))
        })
    }

    pub(crate) fn check_invariants(&self) {
        let rows = || self.rows.iter().flatten();
        assert_eq!(self.outstanding, rows().count());
        assert_eq!(self.bytes, rows().map(|row| u64::from(row.bytes)).sum::<u64>());
        let granted = || rows().filter(|row| row.state != TaskState::Waiting);
        assert_eq!(self.granted.slots, granted().map(TaskRow::slots).sum());
        for (index, band) in self.bands.iter().enumerate().filter(|(_, band)| band.slots > 0) {
            let own = granted().filter(|row| row.band.index() == index);
            assert_eq!(band.slots, own.map(TaskRow::slots).sum());
        }
    }

    #[inline]
    fn row(&mut self, id: TaskId) -> Option<&mut TaskRow> {
        self.rows.get_mut(id.index as usize)?.as_mut().filter(|row| row.generation == id.generation)
    }

    #[inline]
    fn cell(&mut self, id: TaskId) -> &mut Option<TaskRow> {
        let index = id.index as usize;
        if index >= self.rows.len() {
            self.rows.resize(index + 1, None);
        }
        &mut self.rows[index]
    }
}

impl BandStreak {
    /// Adds a task. If that is of another band, the streak so far goes to `count`.
    #[inline]
    fn extend(&mut self, row: &TaskRow, count: impl FnMut(Self)) {
        if row.band != self.band {
            std::mem::replace(self, Self { band: row.band, slots: 0 }).end(count);
        }
        self.slots += row.slots();
    }

    #[inline]
    fn end(self, mut count: impl FnMut(Self)) {
        if self.slots > 0 {
            count(self);
        }
    }
}

impl TaskRow {
    #[inline]
    fn slots(&self) -> u64 {
        u64::from(self.extra_slots) + 1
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
