//! The process's monotonic clock. Stepping the wall clock does not move it.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use spadger_protocol::{Span, Time};

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The time, on one scale for all the nodes of this process.
#[inline]
pub fn now() -> Time {
    let epoch = *EPOCH;
    Time::ZERO + Span::from(epoch.elapsed())
}

#[inline]
pub(crate) fn to_instant(time: Time) -> Instant {
    *EPOCH + Duration::from(time - Time::ZERO)
}

#[inline]
pub(crate) fn from_instant(instant: Instant) -> Time {
    Time::ZERO + Span::from(instant.saturating_duration_since(*EPOCH))
}

/// The CPU time that the calling thread has used.
pub(crate) fn thread_cpu() -> Span {
    let used = clock_gettime(ClockId::ThreadCPUTime);
    Span::secs(used.tv_sec as u64) + Span(used.tv_nsec as u64)
}
