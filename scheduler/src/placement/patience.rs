//! How long a pool's tasks can expect to wait, which decides whether [slow workers](crate::laggards) get any.
//!
//! While tasks keep coming, it is as long as the pool has had some waiting without a break. Once they
//! stop, it is no more than the workers in use will take to get through the rest. So a long job uses
//! every worker, and its last tasks do not go to one that would hold it up.

use spadger_core::{Span, Time};

use super::PlacementContext;
use super::pool::Pool;

/// How often a pool looks again, for each extra time of its least slow worker.
const LOOKS: u64 = 4;

#[derive(Debug)]
pub(super) struct Patience {
    waiting_since: Time,
    pub(super) fed_at: Time,
}

impl Patience {
    pub(super) fn new(now: Time) -> Self {
        Self { waiting_since: now, fed_at: now }
    }

    /// The wait, and when to look again. It is `None` if no worker is slow for the pool.
    #[inline]
    pub(super) fn expected_wait(
        &self,
        pool: &Pool,
        turn: &PlacementContext<'_>,
    ) -> Option<(Span, Time)> {
        // The attachment of an empty pool may have been closed.
        if pool.waiting() == 0 {
            return None;
        }
        let slow = turn.books.slow_workers(pool.key, &pool.class)?;
        let least = slow.all.values().map(|slowness| slowness.extra).min()?;
        let (now, mean) = (turn.now, turn.books.mean_task(pool.key).unwrap_or_default());
        let (slots, last_grant) = turn.books.granted(pool.key);
        let mut wait = now - self.waiting_since;
        if now - self.fed_at > mean
            && let Some(rest) =
                (mean * pool.waiting() as u64 * pool.claim.slots.into()).0.checked_div(slots)
        {
            wait = wait.min(Span(rest).max(now - last_grant));
        }
        Some((wait, now + (least / LOOKS).max(Span::millis(1))))
    }
}
