//! A child that borrows this process's memory until it calls `exec`.

#![allow(
    unsafe_code,
    reason = "`fork` would stall the event loops, and nothing safe calls `clone`"
)]

use std::ffi::{CString, OsStr, c_int, c_void};
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;

use rustix::process::{Pid, WaitOptions, waitpid};
use spadger_os::signals::Blocked;

/// Whose table of descriptors a child uses.
#[derive(Clone, Copy)]
pub(crate) enum Descriptors {
    Copied,
    Shared,
}

/// Runs `job` in a process of its own, which shares this one's memory and descriptors. The job may
/// neither allocate nor lock. This blocks.
pub(crate) fn run_in_child(job: &mut dyn FnMut() -> io::Result<()>) -> io::Result<()> {
    let _blocked = Blocked::all();
    let id = create_process(Descriptors::Shared, job)?;
    let _ = waitpid(Some(id), WaitOptions::empty());
    Ok(())
}

/// Returns once the child has called `execve`, or `job` has returned. Signals must be blocked.
pub(crate) fn create_process(
    descriptors: Descriptors,
    job: &mut dyn FnMut() -> io::Result<()>,
) -> io::Result<Pid> {
    /// Far more than a job needs, even without optimisation.
    #[repr(align(16))]
    struct Stack(MaybeUninit<[u8; 64 << 10]>);

    struct Shared<'a> {
        job: &'a mut dyn FnMut() -> io::Result<()>,
        failure: Option<io::Error>,
    }

    extern "C" fn child(shared: *mut c_void) -> c_int {
        // SAFETY: this is the `Shared` below, whose owner is suspended for as long as this runs.
        let shared = unsafe { &mut *shared.cast::<Shared<'_>>() };
        shared.failure = (shared.job)().err();
        127
    }

    let mut stack = Stack(MaybeUninit::uninit());
    let stack_top = stack.0.as_mut_ptr().wrapping_add(1);
    let mut shared = Shared { job, failure: None };
    let mut flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    if let Descriptors::Shared = descriptors {
        flags |= libc::CLONE_FILES;
    }
    // SAFETY: `CLONE_VFORK` suspends this thread until the child has called `execve` or exited, so
    // the stack, `shared` and this thread's `errno` are the child's alone until then. It writes only
    // to what `job` borrows, takes no lock, and runs no signal handler.
    let id = unsafe { libc::clone(child, stack_top.cast(), flags, (&raw mut shared).cast()) };
    if id < 0 {
        return Err(io::Error::last_os_error());
    }
    let id = Pid::from_raw(id).expect("only the child gets 0");
    if let Some(cause) = shared.failure {
        // It has exited, and only needs reaping.
        let _ = waitpid(Some(id), WaitOptions::empty());
        return Err(cause);
    }
    Ok(id)
}

pub(crate) fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    CString::new(text.as_ref().as_bytes()).map_err(|_| has_nul())
}

pub(crate) fn has_nul() -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, "an argument, variable or folder has a NUL byte")
}
