//! One node's alarm. tokio's own timer is a millisecond late, so Linux gets a `timerfd`.

use std::io;
use std::task::Context;

use spadger_core::{Span, Time};

/// A node whose deadline moves back by this much is falling idle.
const LONG_SLEEP: Span = Span::secs(1);

#[derive(Debug)]
pub(crate) struct Timer {
    alarm: alarm::Alarm,
    armed: Time,
}

impl Timer {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self { alarm: alarm::Alarm::new()?, armed: Time::NEVER })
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
            self.alarm.set(deadline, cx);
        }
    }
}

#[cfg(target_os = "linux")]
mod alarm {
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

    #[derive(Debug)]
    pub(super) struct Alarm(AsyncFd<OwnedFd>);

    impl Alarm {
        pub(super) fn new() -> io::Result<Self> {
            let fd = timerfd_create(
                TimerfdClockId::Monotonic,
                TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC,
            )?;
            spadger_os::async_fd::watch(fd).map(Self)
        }

        /// Every expiry is an edge for epoll, so the descriptor never needs reading.
        pub(super) fn has_rung(&mut self, cx: &mut Context<'_>) -> bool {
            let mut rung = false;
            while let Poll::Ready(Ok(mut ready)) = self.0.poll_read_ready(cx) {
                ready.clear_ready();
                rung = true;
            }
            rung
        }

        pub(super) fn set(&mut self, at: Time, _cx: &mut Context<'_>) {
            // Zero would disarm it.
            let wait = Duration::from((at - clock::now()).clamp(Span(1), Span::LONGEST));
            let it_value =
                Timespec { tv_sec: wait.as_secs() as _, tv_nsec: wait.subsec_nanos() as _ };
            let once = Itimerspec { it_interval: Timespec::default(), it_value };
            timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once)
                .expect("the timer and the time are valid");
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod alarm {
    use std::io;
    use std::pin::Pin;
    use std::task::Context;

    use spadger_core::Time;
    use spadger_os::clock;
    use tokio::time::{Sleep, sleep};

    #[derive(Debug)]
    pub(super) struct Alarm(Option<Pin<Box<Sleep>>>);

    impl Alarm {
        pub(super) fn new() -> io::Result<Self> {
            Ok(Self(None))
        }

        pub(super) fn has_rung(&mut self, cx: &mut Context<'_>) -> bool {
            self.0.take_if(|sleep| sleep.as_mut().poll(cx).is_ready()).is_some()
        }

        pub(super) fn set(&mut self, at: Time, cx: &mut Context<'_>) {
            self.0 = Some(Box::pin(sleep((at - clock::now()).into())));
            if self.has_rung(cx) {
                cx.waker().wake_by_ref();
            }
        }
    }
}
