//! The executor of synthetic tasks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use smallvec::SmallVec;
use spadger_core::{Span, TenantId, Time, earliest};
use spadger_wire::resource::MEMORY;
use spadger_wire::{Amount, Class, Status, Task, Work};

use crate::{Allocation, Ending, Executor, Start, TaskReport, Ticket};

/// The naps that end within so long share a bucket. Longer makes fewer buckets to search; shorter
/// makes less to sort again when a nap joins the first.
const BUCKET: Span = Span(1 << 18);

/// Runs synthetic tasks by letting time pass. It has no CPU to burn, so `spin` is `sleep`.
///
/// The first byte of a task's payload, if any, is the percentage of its memory that it leaves unused.
#[derive(Debug)]
pub struct Timed {
    speed: f64,
    /// The running tasks, by when they end. No bucket is empty.
    buckets: BTreeMap<u64, Bucket>,
    /// When the first nap ends. Every turn reads it, and few change it.
    first_end: Option<Time>,
    /// When each ticket's nap ends, by which a stop finds it.
    ends: Vec<Time>,
    /// What each running task that was given memory pretends to use.
    memory: BTreeMap<Ticket, Amount>,
}

/// Naps are only appended, until their bucket is the first. One sorted tree would cost a few cache
/// misses for each.
#[derive(Debug, Default)]
struct Bucket {
    naps: SmallVec<[Nap; 1]>,
    /// Whether the one that ends first is the last.
    is_sorted: bool,
}

#[derive(Clone, Copy, Debug)]
struct Nap {
    end: Time,
    start: Time,
    ticket: u32,
    is_stopped: bool,
}

impl Bucket {
    #[inline]
    fn sorted(&mut self) -> &mut SmallVec<[Nap; 1]> {
        if !self.is_sorted {
            self.naps.sort_by_key(|nap| Reverse((nap.end, nap.ticket)));
            self.is_sorted = true;
        }
        &mut self.naps
    }
}

impl Default for Timed {
    fn default() -> Self {
        Self::new(1.0)
    }
}

impl Timed {
    /// An executor that gets through tasks `speed` times as fast as they say.
    pub fn new(speed: f64) -> Self {
        Self {
            speed,
            buckets: BTreeMap::new(),
            first_end: None,
            ends: Vec::new(),
            memory: BTreeMap::new(),
        }
    }

    /// How long a task of this length takes here.
    #[inline]
    pub fn length(&self, length: Span) -> Span {
        if self.speed == 1.0 { length } else { length.scale(self.speed.recip()) }
    }

    #[inline]
    fn add(&mut self, nap: Nap) {
        let ticket = nap.ticket as usize;
        self.ends.resize(self.ends.len().max(ticket + 1), nap.end);
        self.ends[ticket] = nap.end;
        let bucket = self.buckets.entry(nap.end.0 / BUCKET.0).or_default();
        bucket.naps.push(nap);
        bucket.is_sorted = false;
        self.first_end = earliest(self.first_end, Some(nap.end));
    }

    fn remove(&mut self, ticket: Ticket) -> Option<Nap> {
        let end = *self.ends.get(ticket.0)?;
        let naps = self.buckets.get_mut(&(end.0 / BUCKET.0))?.sorted();
        let wanted = Reverse((end, ticket.0 as u32));
        let place =
            naps.binary_search_by_key(&wanted, |nap| Reverse((nap.end, nap.ticket))).ok()?;
        let nap = naps.remove(place);
        if naps.is_empty() {
            self.buckets.remove(&(end.0 / BUCKET.0));
        }
        Some(nap)
    }
}

impl Executor for Timed {
    #[inline]
    fn start(&mut self, now: Time, ticket: Ticket, task: Task, _: &Class, _: TenantId) -> Start {
        let length = match task.work {
            Work::Sleep(length) | Work::Spin(length) => self.length(length),
            Work::Noop => return Start::Ended(Ending::silent(Status::Succeeded, Span::ZERO)),
            Work::Real { .. } => return Start::Ended(Ending::silent(Status::Failed, Span::ZERO)),
        };
        self.add(Nap { end: now + length, start: now, ticket: ticket.0 as u32, is_stopped: false });
        Start::Running
    }

    fn start_with(
        &mut self,
        now: Time,
        ticket: Ticket,
        task: Task,
        class: &Class,
        tenant: TenantId,
        given: Vec<Allocation>,
    ) -> Start {
        let memory = given.iter().find(|allocation| allocation.name == MEMORY);
        if let Some(memory) = memory.filter(|_| task.work.length() > Span::ZERO) {
            let percent = 100u8.saturating_sub(task.payload.first().copied().unwrap_or(0));
            let used = u128::from(memory.amount.0) * u128::from(percent) / 100;
            self.memory.insert(ticket, Amount(used as u64));
        }
        self.start(now, ticket, task, class, tenant)
    }

    fn memory_in_use(&self, ticket: Ticket) -> Option<Amount> {
        self.memory.get(&ticket).copied()
    }

    fn stop(&mut self, now: Time, ticket: Ticket) {
        if let Some(nap) = self.remove(ticket) {
            self.add(Nap { end: nap.end.min(now), is_stopped: true, ..nap });
        }
    }

    #[inline]
    fn poll(&mut self, now: Time) -> Option<TaskReport> {
        self.first_end.filter(|&end| end <= now)?;
        let mut first = self.buckets.first_entry()?;
        let naps = first.get_mut().sorted();
        let nap = naps.pop()?;
        self.first_end = naps.last().map(|next| next.end);
        if self.first_end.is_none() {
            first.remove();
            let next = self.buckets.values_mut().next();
            self.first_end = next.and_then(|bucket| Some(bucket.sorted().last()?.end));
        }
        if !self.memory.is_empty() {
            self.memory.remove(&Ticket(nap.ticket as usize));
        }
        let status = if nap.is_stopped { Status::Cancelled } else { Status::Succeeded };
        Some(TaskReport::new(Ticket(nap.ticket as usize), Ending::silent(status, now - nap.start)))
    }

    #[inline]
    fn deadline(&self) -> Option<Time> {
        self.first_end
    }
}
