//! The process's monotonic clock. Stepping the wall clock does not move it, and it stands still
//! while the process has suspended itself.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use rustix::time::{ClockId, clock_gettime};
use spadger_core::{Span, Time};

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
/// The nanoseconds that pauses have taken so far, or [`PAUSED`] during one.
static LEFT_OUT: AtomicU64 = AtomicU64::new(0);
const PAUSED: u64 = u64::MAX;

/// The time, on one scale for all the nodes of this process.
#[inline]
pub fn now() -> Time {
    let epoch = *EPOCH;
    loop {
        let left_out = LEFT_OUT.load(Ordering::SeqCst);
        let elapsed = Span::from(epoch.elapsed());
        // This thread may be stopped anywhere, and continued before the pause is accounted for.
        if left_out != PAUSED && left_out == LEFT_OUT.load(Ordering::SeqCst) {
            return Time::ZERO + (elapsed - Span(left_out));
        }
        std::thread::yield_now();
    }
}

/// The time since 1970, by the wall clock.
pub fn date() -> Span {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().into()
}

/// Leaves out the time that `pause` takes. Whoever reads the clock meanwhile waits, so `pause`
/// must not, and there may be only one at a time.
pub fn leave_out(pause: impl FnOnce()) {
    let before = Span(LEFT_OUT.swap(PAUSED, Ordering::SeqCst));
    let began = Instant::now();
    pause();
    LEFT_OUT.store((before + Span::from(began.elapsed())).0, Ordering::SeqCst);
}

/// Waits until `time` by this clock, to within a millisecond.
pub async fn sleep_until(time: Time) {
    // tokio's own clock runs on through a pause, and so may wake this early.
    while let left @ Span(1..) = time - now() {
        tokio::time::sleep(left.min(Span::LONGEST).into()).await;
    }
}

/// `time` for a library that only compares the instants it is given. After a pause, it is not on
/// the scale of `Instant::now`.
#[inline]
pub fn to_instant(time: Time) -> Instant {
    *EPOCH + Duration::from(time - Time::ZERO)
}

/// The inverse of [`to_instant`].
#[inline]
pub fn from_instant(instant: Instant) -> Time {
    Time::ZERO + Span::from(instant.saturating_duration_since(*EPOCH))
}

/// The CPU time that the calling thread has used.
pub fn thread_cpu() -> Span {
    let used = clock_gettime(ClockId::ThreadCPUTime);
    Span::secs(used.tv_sec as u64) + Span(used.tv_nsec as u64)
}
