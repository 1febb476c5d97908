//! The few things about signals that starting and suspending processes need.

#![allow(unsafe_code, reason = "neither rustix nor tokio sets a signal's mask or default action")]

use std::ffi::c_int;
use std::{mem, ptr};

use libc::{SIG_DFL, SIG_IGN, SIG_SETMASK, SIGCHLD, SIGPIPE, SIGTSTP, sigaction, sigset_t};

/// The highest number that a signal has on common systems. Numbers that are unused do no harm.
const LAST_SIGNAL: c_int = 64;

/// While this lives, the thread that made it takes no signals.
pub struct Blocked {
    previous: sigset_t,
}

impl Blocked {
    /// Blocks every signal.
    pub fn all() -> Self {
        // SAFETY: zeroes are a valid `sigset_t`, and the pointers are to locals.
        unsafe {
            let (mut all, mut previous) = (mem::zeroed(), mem::zeroed());
            libc::sigfillset(&raw mut all);
            libc::pthread_sigmask(SIG_SETMASK, &raw const all, &raw mut previous);
            Self { previous }
        }
    }

    /// Gives the calling thread the mask from before.
    pub fn restore(&self) {
        // SAFETY: the set came from `pthread_sigmask`.
        unsafe { libc::pthread_sigmask(SIG_SETMASK, &raw const self.previous, ptr::null_mut()) };
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        self.restore();
    }
}

/// In a new child that has left its parent's process group: forgets the parent's handlers.
///
/// It also discards what the terminal sent to the parent's group while the child was still in it.
/// After a Ctrl-Z, nothing would ever continue the child.
pub fn reset_for_exec() {
    for signal in 1..=LAST_SIGNAL {
        let handler = handler_of(signal);
        // Rust programs ignore SIGPIPE, which other programs do not expect.
        if handler == SIG_IGN && signal != SIGPIPE {
            continue;
        }
        if signal == SIGTSTP {
            replace(signal, Disposition::Ignore);
            replace(signal, Disposition::Default);
        } else if handler != SIG_DFL {
            replace(signal, Disposition::Default);
        }
    }
}

/// While SIGCHLD is ignored, the system discards the exit statuses of children.
pub fn keep_exit_statuses() {
    if handler_of(SIGCHLD) == SIG_IGN {
        replace(SIGCHLD, Disposition::Default);
    }
}

/// Whether this process was told to outlive its terminal, as by `nohup`.
pub fn ignores_hangup() -> bool {
    handler_of(libc::SIGHUP) == SIG_IGN
}

/// Stops this process as Ctrl-Z would without a handler, and returns when it is continued.
pub fn stop_until_continued() {
    let caught = replace(SIGTSTP, Disposition::Default);
    // SAFETY: raising a signal whose action is the default runs no code, and `caught` is put back
    // just as the system gave it.
    unsafe {
        libc::raise(SIGTSTP);
        libc::sigaction(SIGTSTP, &raw const caught, ptr::null_mut());
    }
}

#[derive(Clone, Copy)]
enum Disposition {
    Default,
    Ignore,
}

fn handler_of(signal: c_int) -> libc::sighandler_t {
    // SAFETY: zeroes are a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut current: sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &raw mut current);
        current.sa_sigaction
    }
}

/// Returns the action from before.
fn replace(signal: c_int, action: Disposition) -> sigaction {
    // SAFETY: zeroes are a valid `sigaction`, and neither action runs any code.
    unsafe {
        let (mut new, mut old): (sigaction, sigaction) = (mem::zeroed(), mem::zeroed());
        new.sa_sigaction = match action {
            Disposition::Default => SIG_DFL,
            Disposition::Ignore => SIG_IGN,
        };
        libc::sigaction(signal, &raw const new, &raw mut old);
        old
    }
}
