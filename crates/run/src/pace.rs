//! When the next task may be submitted: `-j`, `--delay`, and the numbers behind `{%}`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::str::FromStr;
use std::time::Duration;

use spadger_os::cores;
use spadger_wire::limits;
use tokio::time::Instant;

use crate::Settings;

/// What `-j 0` stands for.
const MANY: u32 = 256;

/// How many tasks run at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Jobs {
    /// This many.
    Exactly(u32),
    /// This many more than there are cores or, on a fleet, slots.
    More(i32),
    /// This share of those.
    Percent(i32),
}

pub(crate) struct Pace {
    /// The fleet's slots, as last seen.
    slots: u64,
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

/// Gives each running task the lowest number that no other has.
#[derive(Default)]
struct SlotNumbers {
    highest: u32,
    free: BinaryHeap<Reverse<u32>>,
}

impl Jobs {
    /// What it comes to, with this many cores or slots. That is at least 1.
    pub fn of(self, available: u64) -> u32 {
        let jobs = match self {
            Self::Exactly(jobs) => f64::from(jobs),
            Self::More(more) => available as f64 + f64::from(more),
            Self::Percent(percent) => (available as f64 * f64::from(percent) / 100.0).ceil(),
        };
        jobs.max(1.0) as u32
    }
}

impl FromStr for Jobs {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let jobs = text.trim_end_matches('%').parse().ok().map(|number: i32| match text {
            "0" => Self::Exactly(MANY),
            _ if text.ends_with('%') => Self::Percent(number),
            _ if text.starts_with(['+', '-']) => Self::More(number),
            _ => Self::Exactly(number.unsigned_abs()),
        });
        jobs.filter(|jobs| jobs.of(cores() as u64) <= limits::SLOTS).ok_or_else(|| {
            format!("it must be N, +N, -N or N%, and come to at most {}", limits::SLOTS)
        })
    }
}

impl Pace {
    pub(crate) fn new(settings: &Settings, numbers_slots: bool) -> Self {
        Self {
            slots: 0,
            slots_per_task: settings.needs.slots.into(),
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

    pub(crate) fn set_slots(&mut self, slots: u64) {
        self.slots = slots;
    }

    /// How many tasks the fleet can run at once.
    pub(crate) fn width(&self) -> u64 {
        self.slots / self.slots_per_task
    }

    /// How many tasks may be outstanding, if `spare` may wait beyond two for each slot.
    pub(crate) fn max_outstanding(&self, spare: u64) -> u64 {
        let most = if self.submits_to_start { self.width() } else { 2 * self.slots + spare };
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
        let Some(numbers) = &mut self.slot_numbers else { return 1 };
        if let Some(Reverse(lowest)) = numbers.free.pop() {
            return lowest;
        }
        numbers.highest += 1;
        numbers.highest
    }

    /// Frees the number of a task that has ended.
    pub(crate) fn end(&mut self, slot: u32) {
        if let Some(numbers) = &mut self.slot_numbers {
            numbers.free.push(Reverse(slot));
        }
    }
}
