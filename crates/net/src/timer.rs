//! One node's alarm. tokio's own timer is a millisecond late, so it is a `timerfd`.

use std::io;
use std::os::fd::OwnedFd;
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use spadger_core::{Span, Time};
use spadger_os::clock;
use tokio::io::unix::AsyncFd;

/// A node whose deadline moves back by this much is falling idle.
const LONG_SLEEP: Span = Span::secs(1);

#[derive(Debug)]
pub(crate) struct Timer {
    alarm: Alarm,
    armed: Time,
}

impl Timer {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self { alarm: Alarm::new()?, armed: Time::NEVER })
    }

    /// Wakes the task at `deadline` or before.
    ///
    /// A deadline that moves back a little leaves the alarm alone: one early turn costs less than a
    /// system call on every turn. Waking an idle process costs far more than either.
    pub(crate) fn wake_at(&mut self, now: Time, deadline: Time, cx: &mut Context<'_>) {
        if self.alarm.has_rung(cx) || self.armed <= now {
            self.armed = Time::NEVER;
        }
        if deadline < self.armed || deadline - self.armed > LONG_SLEEP {
            self.armed = deadline;
            self.alarm.set(deadline);
        }
    }
}

#[derive(Debug)]
struct Alarm(AsyncFd<OwnedFd>);

impl Alarm {
    fn new() -> io::Result<Self> {
        let fd = timerfd_create(
            TimerfdClockId::Monotonic,
            TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC,
        )?;
        spadger_os::async_fd::watch(fd).map(Self)
    }

    /// Every expiry is an edge for epoll, so the descriptor never needs reading.
    fn has_rung(&mut self, cx: &mut Context<'_>) -> bool {
        let mut rung = false;
        while let Poll::Ready(Ok(mut ready)) = self.0.poll_read_ready(cx) {
            ready.clear_ready();
            rung = true;
        }
        rung
    }

    fn set(&mut self, at: Time) {
        // Zero would disarm it.
        let wait = Duration::from((at - clock::now()).clamp(Span(1), Span::LONGEST));
        let it_value = Timespec { tv_sec: wait.as_secs() as _, tv_nsec: wait.subsec_nanos() as _ };
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once)
            .expect("the timer and the time are valid");
    }
}
