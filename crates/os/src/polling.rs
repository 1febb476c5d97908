//! When a thread that expects work soon should keep looking for it, and not go to sleep.
//!
//! Waking a thread whose core has gone idle takes longer than a hop's own work. So while its recent
//! waits have been short, a thread polls for a moment after each piece of work. Between looks it
//! offers its core to others. If those keep the core, they are tasks, and it stops for a good while.
//! Nor does it poll while its process has work under way in as many others as there are cores.

use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use spadger_core::{Span, Time};

use crate::{clock, system};

/// How long a thread polls after each piece of work. A wait that is no longer than this is short.
const POLL_FOR: Span = Span::micros(250);
/// A shorter gap between two pieces of work is no wait.
const LEAST_WAIT: Span = Span::micros(4);
/// How many of the last 64 waits must have been short. A node that only starts up has fewer.
const SHORT_WAITS: u32 = 48;
/// An offer of the core that lasts this long has been taken up. One that lasts as long as the second
/// has been kept for a whole time slice, which no event loop does.
const TAKEN: Span = Span::micros(100);
const KEPT: Span = Span::micros(1500);
/// The most that one offer counts for, since the whole machine may have been paused.
const LONGEST_COUNTED: Span = Span::millis(4);
/// A thread rests once others have kept its core for this much longer than they have left it.
const PATIENCE: Span = Span::millis(12);
const REST_FOR: Span = Span::secs(2);

static BUSY_PROCESSES: AtomicUsize = AtomicUsize::new(0);

/// Counts a process that is working for this one, until it is dropped.
///
/// The kernel may put two of them on one core and leave a polling thread the other, whose offers then
/// show nothing.
#[derive(Debug)]
pub struct BusyProcess(());

impl BusyProcess {
    /// Counts one more.
    pub fn count() -> Self {
        BUSY_PROCESSES.fetch_add(1, Ordering::Relaxed);
        Self(())
    }

    fn have_every_core() -> bool {
        BUSY_PROCESSES.load(Ordering::Relaxed) >= system::cores()
    }
}

impl Drop for BusyProcess {
    fn drop(&mut self) {
        BUSY_PROCESSES.fetch_sub(1, Ordering::Relaxed);
    }
}

/// One thread's record of its waits.
#[derive(Debug, Default)]
pub struct Poller {
    last_work: Time,
    /// A bit for each of the latest waits, which is set if it was short.
    short_waits: u64,
    poll_until: Time,
    /// When the time that others have kept the core will have been made up for.
    even_at: Time,
    rest_until: Time,
}

impl Poller {
    /// It never polls where idle time is not free: on a single core, or under a CPU quota.
    pub fn for_this_process() -> Self {
        static HAS_SPARE_TIME: LazyLock<bool> =
            LazyLock::new(|| system::cores() > 1 && !system::has_cpu_quota());
        let rest_until = if *HAS_SPARE_TIME { Time::ZERO } else { Time::NEVER };
        Self { rest_until, ..Self::default() }
    }

    /// Notes that the thread has had something to do.
    #[inline]
    pub fn note_work(&mut self, work: Range<Time>) {
        let waited = work.start - std::mem::replace(&mut self.last_work, work.end);
        if waited >= LEAST_WAIT {
            self.short_waits = self.short_waits << 1 | u64::from(waited <= POLL_FOR);
        }
        if self.short_waits.count_ones() >= SHORT_WAITS
            && work.end >= self.rest_until
            && !BusyProcess::have_every_core()
        {
            self.poll_until = work.end + POLL_FOR;
        }
    }

    /// Whether to look again, rather than sleep.
    #[inline]
    pub fn is_polling(&self, now: Time) -> bool {
        now < self.poll_until
    }

    /// Lets any other thread that wants this core have it first.
    pub fn offer_core(&mut self, now: Time) {
        std::thread::yield_now();
        self.note_offer(now..clock::now());
    }

    fn note_offer(&mut self, offer: Range<Time>) {
        let took = offer.end - offer.start;
        if took >= TAKEN {
            // It is not for want of work that the thread has waited.
            self.last_work = self.last_work + took;
        }
        if took < KEPT {
            return;
        }
        self.even_at = self.even_at.max(offer.start) + took.min(LONGEST_COUNTED) * 2;
        if self.even_at - offer.end > PATIENCE {
            self.rest_until = offer.end + REST_FOR;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives it 64 pieces of work, so far apart, and returns when the last ended.
    fn work(poller: &mut Poller, mut now: Time, wait: Span) -> Time {
        for _ in 0..64 {
            let began = now + wait;
            now = began + Span::micros(20);
            poller.note_work(began..now);
        }
        now
    }

    #[test]
    fn it_polls_briefly_and_only_while_waits_are_short() {
        let mut poller = Poller::default();
        let now = work(&mut poller, Time::ZERO, Span::micros(1));
        assert!(!poller.is_polling(now), "one burst of work shows nothing");
        let now = work(&mut poller, now, Span::micros(100));
        assert!(poller.is_polling(now) && !poller.is_polling(now + POLL_FOR));
        let now = work(&mut poller, now, Span::millis(1));
        assert!(!poller.is_polling(now));
    }

    #[test]
    fn it_rests_when_tasks_keep_the_core_but_not_after_one_pause() {
        for (offers, each, rests) in [
            (1, Span::millis(100), false),
            (100, Span::micros(600), false),
            (5, Span::millis(4), true),
        ] {
            let (mut poller, mut now) = (Poller::default(), Time::ZERO);
            for _ in 0..offers {
                poller.note_offer(now..now + each);
                now = now + each;
            }
            now = work(&mut poller, now, Span::micros(100));
            assert_eq!(poller.is_polling(now), !rests, "{offers} offers of {each}");
            now = work(&mut poller, now + REST_FOR, Span::micros(100));
            assert!(poller.is_polling(now));
        }
    }
}
