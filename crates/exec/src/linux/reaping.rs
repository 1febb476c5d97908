//! Reaping a child, and learning what it has used.

#![allow(unsafe_code, reason = "neither rustix nor std has `wait4` or `getrusage`")]

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::{io, mem};

use rustix::process::Pid;
use spadger_core::Span;
use spadger_wire::task_io::{Exit, Usage};

/// How the child has ended, if it has, and what it used with the children that it waited for.
///
/// The memory is that of the largest one process. Linux starts that figure at the
/// [parent's own peak](own_peak_memory), so only a greater one says anything of the child.
pub(crate) fn try_reap(child: Pid) -> io::Result<Option<(Option<Exit>, Usage)>> {
    let mut status = 0;
    // SAFETY: zeroes are a valid `rusage`, and both pointers are to locals.
    let (reaped, used) = unsafe {
        let mut used: libc::rusage = mem::zeroed();
        let id = child.as_raw_nonzero().get();
        (libc::wait4(id, &raw mut status, libc::WNOHANG, &raw mut used), used)
    };
    if reaped <= 0 {
        return if reaped == 0 { Ok(None) } else { Err(io::Error::last_os_error()) };
    }
    let status = ExitStatus::from_raw(status);
    let exit = status.code().map(Exit::Code).or(status.signal().map(Exit::Signal));
    let span =
        |time: libc::timeval| Span::secs(time.tv_sec as u64) + Span::micros(time.tv_usec as u64);
    let cpu_time = span(used.ru_utime) + span(used.ru_stime);
    let peak_memory = (used.ru_maxrss as u64) << 10;
    Ok(Some((exit, Usage { peak_memory, cpu_time, ..Usage::default() })))
}

/// The most bytes that this process has had.
pub(crate) fn own_peak_memory() -> u64 {
    // SAFETY: zeroes are a valid `rusage`, and the pointer is to a local.
    let used = unsafe {
        let mut used: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &raw mut used);
        used
    };
    (used.ru_maxrss as u64) << 10
}
