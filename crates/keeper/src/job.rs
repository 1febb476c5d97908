//! One stored job: how far it has got, and how many of its tasks the fleet may have.

use std::collections::BTreeSet;

use spadger_core::{Span, Time};
use spadger_jobs::{EndedTally, SlotNumbers};
use spadger_wire::Runner;
use spadger_wire::task_io::Exit;

use crate::account::Standing;
use crate::calls::State;
use crate::marks::{Mark, Marks};
use crate::records::{JobRecord, Stopped};
use crate::tag::Serial;
use crate::{Ending, EndingStatus};

/// A job keeps as many tasks waiting at the fleet as have ended in the last one or two such periods.
/// Longer rides out a slower disk; shorter leaves fewer in doubt if a worker dies with the keeper.
const PERIOD: Span = Span::millis(50);
/// The most that wait, and the fewest for a job whose tasks may each need another worker.
const MOST_SPARE: u32 = 16 << 10;
const LEAST_SPARE_IF_VARIED: u32 = 1 << 10;
/// A task that runs this long needs no other waiting behind it.
const LONG: Span = Span::secs(1);

#[derive(Debug)]
pub(crate) struct Job {
    pub(crate) record: JobRecord,
    /// Empty once every task has succeeded.
    pub(crate) marks: Marks,
    /// Each task before this has been sent, is in `late`, or was not ready when it was passed.
    pub(crate) cursor: u32,
    /// Tasks before the cursor that may be ready.
    pub(crate) late: BTreeSet<u32>,
    /// How many tasks its client has.
    pub(crate) outstanding: u32,
    /// The jobs that wait for it.
    pub(crate) dependents: BTreeSet<Serial>,
    /// Those of them that wait task by task.
    pub(crate) followers: BTreeSet<Serial>,
    /// When its next task may be sent.
    pub(crate) next_start: Time,
    /// When a task last found no worker that could run it, and why.
    pub(crate) stranded: Option<(Time, String)>,
    slot_numbers: SlotNumbers,
    recent: RecentEndings,
}

/// The short tasks that have ended in the current period, and in the one before.
#[derive(Debug, Default)]
struct RecentEndings {
    period_ends: Time,
    current: u32,
    previous: u32,
}

impl Job {
    pub(crate) fn new(record: JobRecord) -> Self {
        let is_complete = record.succeeded == record.upload.tasks;
        Self {
            marks: Marks::new(if is_complete { 0 } else { record.upload.tasks }),
            record,
            cursor: 0,
            late: BTreeSet::new(),
            outstanding: 0,
            dependents: BTreeSet::new(),
            followers: BTreeSet::new(),
            next_start: Time::ZERO,
            stranded: None,
            slot_numbers: SlotNumbers::default(),
            recent: RecentEndings::default(),
        }
    }

    pub(crate) fn tasks(&self) -> u32 {
        self.record.upload.tasks
    }

    /// Whether every task has succeeded.
    pub(crate) fn is_complete(&self) -> bool {
        self.record.succeeded == self.tasks()
    }

    /// The mark of a task. One past its last has not succeeded, and never will.
    pub(crate) fn mark(&self, task: u32) -> Mark {
        match self.marks.get(task) {
            Some(mark) => mark,
            None if task < self.tasks() => Mark::Succeeded,
            None => Mark::Cancelled,
        }
    }

    pub(crate) fn remove_dependent(&mut self, serial: Serial) {
        self.dependents.remove(&serial);
        self.followers.remove(&serial);
    }

    /// Whether it waits for some job as a whole.
    pub(crate) fn awaits_whole_job(&self) -> bool {
        self.record.awaited.iter().any(|dependency| !dependency.is_by_task)
    }

    pub(crate) fn state(&self) -> State {
        let JobRecord { succeeded, failed, stop, .. } = &self.record;
        let has_run = succeeded + failed == self.tasks() && !self.awaits_whole_job();
        match stop {
            _ if self.outstanding > 0 => State::Unfinished,
            None if !has_run => State::Unfinished,
            Some(stop) if stop.is_cancel => State::Cancelled,
            _ if self.exit_status() == 0 => State::Succeeded,
            _ => State::Failed,
        }
    }

    /// What `run` would have exited with.
    pub(crate) fn exit_status(&self) -> u8 {
        self.record.stop.as_ref().map_or(self.tally().status(), |stop| stop.status)
    }

    /// Whether workers start a handler for it.
    pub(crate) fn brings_handler(&self) -> bool {
        *self.record.header.class.runner() == Runner::BroughtHandler
    }

    /// How many more tasks it may send to a fleet that stands so, but for any delay.
    pub(crate) fn room(
        &mut self,
        now: Time,
        &Standing { slots, promised_slots, .. }: &Standing,
    ) -> u32 {
        self.recent.advance(now);
        let header = &self.record.header;
        let width = (slots / u64::from(header.class.all_slots())).try_into().unwrap_or(u32::MAX);
        // A task that has been sent will start, also after a halt.
        let sends_to_start = header.halt.is_set() || header.delay.is_some() || header.numbers_slots;
        let least = if header.is_uniform { 0 } else { LEAST_SPARE_IF_VARIED };
        let spare = (self.recent.current + self.recent.previous).clamp(least, MOST_SPARE);
        let most = width.saturating_add(if sends_to_start { 0 } else { spare + promised_slots });
        let most = header.concurrency.map_or(most, |jobs| most.min(jobs.of(slots)));
        most.max(1).saturating_sub(self.outstanding)
    }

    /// Counts a task as sent, and returns its slot number.
    pub(crate) fn send(&mut self, now: Time, task: u32) -> u32 {
        self.marks.set(task, Mark::Sent);
        self.outstanding += 1;
        self.next_start = now + self.record.header.delay.unwrap_or_default();
        if !self.record.header.numbers_slots {
            return 1;
        }
        *self.record.slots.entry(task).or_insert(self.slot_numbers.take())
    }

    /// Counts a task as one that an earlier life of the keeper has sent.
    pub(crate) fn restore(&mut self, task: u32) {
        self.marks.set(task, Mark::Sent);
        self.outstanding += 1;
    }

    /// Frees the slot numbers of the tasks that are not outstanding after all.
    pub(crate) fn review_slots(&mut self) {
        self.record.slots.retain(|&task, _| self.marks.get(task) == Some(Mark::Sent));
        self.slot_numbers = SlotNumbers::without(&self.record.slots.values().copied().collect());
    }

    pub(crate) fn slot_of(&self, task: u32) -> u32 {
        self.record.slots.get(&task).copied().unwrap_or(1)
    }

    /// Takes back an outstanding task, and gives it this mark.
    pub(crate) fn take_back(&mut self, task: u32, mark: Mark) {
        self.marks.set(task, mark);
        self.outstanding -= 1;
        if let Some(slot) = self.record.slots.remove(&task) {
            self.slot_numbers.free(slot);
        }
        if mark.is_unsent() {
            self.late.insert(task);
        }
    }

    /// Counts the ending of an outstanding task. If the job is to stop for it, it returns why.
    pub(crate) fn end(&mut self, now: Time, task: u32, ending: &Ending) -> Option<Stopped> {
        let header = &self.record.header;
        self.record.slot_seconds += ending.ran.as_secs_f64() * f64::from(header.class.all_slots());
        let calls_handler = *header.class.runner() != Runner::Command;
        // Every other task would end the same way.
        let is_fatal = match ending.status {
            EndingStatus::Unplaced => header.is_uniform,
            _ => calls_handler && matches!(ending.exit, Some(Exit::Code(126 | 127))),
        };
        let mark = match ending.status {
            EndingStatus::Succeeded => Mark::Succeeded,
            // The job has been retried since it was cancelled.
            EndingStatus::Cancelled if self.record.stop.is_none() => Mark::Again,
            EndingStatus::Cancelled => Mark::Cancelled,
            _ if is_fatal => Mark::Again,
            _ => Mark::Failed,
        };
        self.take_back(task, mark);
        if is_fatal {
            return Some(Stopped::error(ending.error.clone().unwrap_or_default()));
        }
        match mark {
            Mark::Succeeded => self.record.succeeded += 1,
            Mark::Failed => self.record.failed += 1,
            _ => return None,
        }
        self.recent.advance(now);
        self.recent.current += u32::from(ending.ran < LONG);
        let halt = self.record.header.halt;
        let stop = halt.judge(self.tally(), self.tasks().into(), ending.exit_status())?;
        let cause = format!("it halted after task {}", task + 1);
        let stop = Stopped { cause, is_now: stop.now, is_cancel: false, status: stop.status };
        Some(stop).filter(|_| self.record.stop.is_none())
    }

    /// Has the tasks that have not succeeded run again. Returns how many that sets going.
    pub(crate) fn retry(&mut self) -> u32 {
        let record = &mut self.record;
        let count = match record.stop.take() {
            Some(_) => record.upload.tasks - record.succeeded,
            None if record.failed == 0 => return 0,
            None => record.failed,
        };
        (record.failed, record.ended_at, self.cursor) = (0, None, 0);
        self.late.clear();
        self.marks.reopen(|mark| matches!(mark, Mark::Failed | Mark::Cancelled));
        count
    }

    fn tally(&self) -> EndedTally {
        let JobRecord { succeeded, failed, .. } = self.record;
        EndedTally { ended: (succeeded + failed).into(), failed: failed.into() }
    }
}

impl RecentEndings {
    fn advance(&mut self, now: Time) {
        if now >= self.period_ends {
            self.previous = if now < self.period_ends + PERIOD { self.current } else { 0 };
            (self.current, self.period_ends) = (0, now + PERIOD);
        }
    }
}
