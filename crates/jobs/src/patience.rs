//! Giving up on a job's tasks together, when the fleet has no worker for them.
//!
//! Only so many tasks are in flight at a time. If each lot waited in full for a worker that does not
//! come, a long job would take many times that wait to fail. So while tasks are being given up on,
//! the ones that follow do not wait.

use spadger_core::{Span, Time};

/// How soon after one task is given up on another must come, to count as having waited with it.
const TOGETHER: Span = Span::secs(1);

/// Whether a job's new tasks should still wait for a worker.
#[derive(Debug, Default)]
pub struct Patience {
    gave_up_at: Option<Time>,
}

impl Patience {
    /// Notes that no worker came for a task. One that never meant to wait shows nothing new.
    pub fn give_up(&mut self, now: Time, has_waited: bool) {
        if has_waited || self.has_run_out(now) {
            self.gave_up_at = Some(now);
        }
    }

    /// Whether the wait is already over for a task that is submitted now.
    pub fn has_run_out(&self, now: Time) -> bool {
        self.gave_up_at.is_some_and(|at| now - at < TOGETHER)
    }
}
