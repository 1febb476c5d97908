//! How far a job that prints its outputs in order may run ahead of a slow task.
//!
//! The outputs of later tasks must be kept until it ends, and the job cannot stop taking them,
//! since that task's own output comes the same way. So it must submit no more than it can keep.

/// Outcomes that are kept behind a slow task.
const MAX_OUTCOMES: usize = 1 << 15;
/// Spare tasks before anything is known of their outputs. Each outcome allows one more.
const FIRST_SPARE_TASKS: u64 = 32;

/// The outputs that wait for their turn, and so how many more tasks may be submitted.
#[derive(Debug)]
pub struct ReorderLimit {
    /// The outcomes that have come and have not been printed, and their outputs.
    outcomes: usize,
    bytes: u64,
    max_bytes: u64,
    outcomes_seen: u64,
    /// The size of a recent output, leaning to the largest.
    recent_bytes: u64,
}

impl ReorderLimit {
    /// The outputs may take `max_bytes`.
    pub fn new(max_bytes: u64) -> Self {
        Self { outcomes: 0, bytes: 0, max_bytes, outcomes_seen: 0, recent_bytes: 0 }
    }

    /// Counts an outcome that has come with `bytes` of output.
    pub fn keep(&mut self, bytes: u64) {
        self.outcomes += 1;
        self.bytes += bytes;
        self.outcomes_seen += 1;
        self.recent_bytes = bytes.max(self.recent_bytes - self.recent_bytes / 16);
    }

    /// Counts one that has been printed.
    pub fn release(&mut self, bytes: u64) {
        self.outcomes -= 1;
        self.bytes -= bytes;
    }

    /// Whether no more tasks may be submitted.
    pub fn is_reached(&self) -> bool {
        self.outcomes >= MAX_OUTCOMES || self.bytes >= self.max_bytes
    }

    /// How many tasks may be queued beyond what the slots need. They will all run, whatever comes.
    pub fn spare_tasks(&self) -> u64 {
        let fitting = self.max_bytes.saturating_sub(self.bytes) / self.recent_bytes.max(1);
        fitting.min(FIRST_SPARE_TASKS + self.outcomes_seen)
    }
}
