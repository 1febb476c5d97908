//! When the next task may be submitted: `-j`, `--delay`, and the numbers behind `{%}`.

use std::time::Duration;

use spadger_jobs::SlotNumbers;
use tokio::time::Instant;

use crate::{Jobs, Settings};

pub(crate) struct Pacer {
    /// The fleet's slots, as last seen.
    slots: u64,
    /// Those that it would add for tasks that wait.
    promised_slots: u64,
    slots_per_task: u64,
    /// A local fleet has none, since it keeps to `-j` by having that many slots.
    jobs: Option<Jobs>,
    /// Whether a task is submitted only once a slot is free for it, so that it starts then.
    submits_to_start: bool,
    delay: Option<Duration>,
    next_start: Option<Instant>,
    /// If anything has `{%}`.
    slot_numbers: Option<SlotNumbers>,
}

impl Pacer {
    pub(crate) fn new(settings: &Settings, numbers_slots: bool) -> Self {
        Self {
            slots: 0,
            promised_slots: 0,
            slots_per_task: settings.needs.all_slots().into(),
            jobs: settings.jobs.filter(|_| settings.remote),
            // A task that has been submitted will start, also after a halt.
            submits_to_start: settings.halt.is_set()
                || settings.delay.is_some()
                || settings.output.announces_commands
                || (settings.output.prints_commands && settings.is_live())
                || numbers_slots,
            delay: settings.delay,
            next_start: None,
            slot_numbers: numbers_slots.then(SlotNumbers::default),
        }
    }

    pub(crate) fn set_slots(&mut self, slots: u64, promised: u64) {
        (self.slots, self.promised_slots) = (slots, promised);
    }

    /// How many tasks the fleet can run at once.
    pub(crate) fn width(&self) -> u64 {
        self.slots / self.slots_per_task
    }

    /// How many tasks may be outstanding, if `spare` may wait beyond two for each slot.
    pub(crate) fn max_outstanding(&self, spare: u64) -> u64 {
        let queued = 2 * self.slots + self.promised_slots + spare;
        let most = if self.submits_to_start { self.width() } else { queued };
        self.jobs.map_or(most, |jobs| most.min(jobs.of(self.slots).into())).max(1)
    }

    pub(crate) fn is_delayed(&self) -> bool {
        self.next_start.is_some_and(|at| Instant::now() < at)
    }

    /// Waits until it is not delayed.
    pub(crate) async fn delay(&self) {
        if let Some(at) = self.next_start {
            tokio::time::sleep_until(at).await;
        }
    }

    /// Counts a task that is submitted, and returns what `{%}` is for it.
    pub(crate) fn start(&mut self) -> u32 {
        self.next_start = self.delay.map(|delay| Instant::now() + delay);
        self.slot_numbers.as_mut().map_or(1, SlotNumbers::take)
    }

    /// Frees the number of a task that has ended.
    pub(crate) fn end(&mut self, slot: u32) {
        if let Some(numbers) = &mut self.slot_numbers {
            numbers.free(slot);
        }
    }
}
