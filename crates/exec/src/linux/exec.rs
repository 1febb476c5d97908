//! Creating a process, as `posix_spawn` does, but with some steps that it lacks.
//!
//! Before `exec`, the child takes its task's mark, tells the watchdog its id, enters any sandbox,
//! and puts back the user's limit on open files. The standard library can add such steps only by way
//! of `fork`, which copies the page tables and holds the allocator's locks meanwhile, so that the event
//! loops would wait for it. Here the child borrows this process's memory, and only the calling thread waits.

#![allow(unsafe_code, reason = "no safe interface sets a child's limits")]

use std::convert::Infallible;
use std::ffi::{CString, c_char};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{io, ptr};

use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::process::{Pid, chdir, getpid, setpgid, setpriority_process, umask};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use spadger_os::file_limit;
use spadger_os::signals::{self, Blocked};

use super::child::{Descriptors, c_string, create_process};
use super::confinement::Sandbox;
use super::mark::TaskMark;
use super::program::{CStrings, Program};
use super::watchdog::WatchdogEntry;

/// A child's descriptors. None of these may itself be below 5.
#[derive(Clone, Copy)]
pub(crate) struct Streams<'a> {
    pub(crate) stdin: BorrowedFd<'a>,
    pub(crate) stdout: BorrowedFd<'a>,
    pub(crate) stderr: BorrowedFd<'a>,
    /// Descriptors 3 and 4, for a framed handler.
    pub(crate) frames: Option<[BorrowedFd<'a>; 2]>,
}

/// All that the child needs, made beforehand, since it may neither allocate nor lock.
struct ChildSetup<'a> {
    paths: Vec<CString>,
    words: CStringArray,
    environment: CStringArray,
    folder: Option<CString>,
    niceness: Option<i8>,
    umask: Option<Mode>,
    streams: Streams<'a>,
    entry: &'a WatchdogEntry,
    mark: TaskMark,
    sandbox: Option<&'a Sandbox>,
    /// So that no handler of this process runs in the child, on memory that is not its own.
    blocked: Blocked,
}

/// Strings, and the null-terminated array of pointers to them that `execve` takes.
struct CStringArray {
    _strings: CStrings,
    pointers: Vec<*const c_char>,
}

/// Starts `program` as the leader of a new process group, which is listed in `entry`.
///
/// This blocks until the program is loaded.
pub(crate) fn start(
    program: &Program<'_>,
    streams: Streams<'_>,
    entry: &WatchdogEntry,
    mark: TaskMark,
) -> io::Result<Pid> {
    let launch = ChildSetup {
        paths: program.paths().iter().map(c_string).collect::<io::Result<_>>()?,
        words: CStringArray::new(program.words()?),
        environment: CStringArray::new(program.environment()?),
        folder: program.folder.map(c_string).transpose()?,
        niceness: program.niceness,
        umask: program.own_environment.map(|own| Mode::from_bits_truncate(own.umask)),
        streams,
        entry,
        mark,
        sandbox: program.sandbox,
        blocked: Blocked::all(),
    };
    create_process(Descriptors::Copied, &mut || launch.exec().map(drop))
}

impl ChildSetup<'_> {
    /// The child's whole life, unless it fails.
    fn exec(&self) -> io::Result<Infallible> {
        setpgid(None, None)?;
        self.mark.apply();
        self.entry.set(getpid(), self.mark)?;
        dup2_stdin(self.streams.stdin)?;
        dup2_stdout(self.streams.stdout)?;
        dup2_stderr(self.streams.stderr)?;
        for (pipe, number) in self.streams.frames.into_iter().flatten().zip(3..) {
            // SAFETY: the child has its own table of descriptors, and uses neither number again.
            if unsafe { libc::dup2(pipe.as_raw_fd(), number) } < 0 {
                return Err(io::Error::last_os_error());
            }
        }
        if let Some(sandbox) = self.sandbox {
            sandbox.enter()?;
        }
        if let Some(folder) = &self.folder {
            chdir(folder.as_c_str())?;
        }
        if let Some(niceness) = self.niceness {
            // As with `nice`, a process that may not go that low runs as it is.
            let _ = setpriority_process(None, niceness.into());
        }
        if let Some(mask) = self.umask {
            umask(mask);
        }
        file_limit::restore()?;
        signals::reset_for_exec();
        self.blocked.restore();

        let mut failure = Errno::NOENT;
        for path in &self.paths {
            let (words, environment) = (&self.words.pointers, &self.environment.pointers);
            // SAFETY: the path is a C string, and both arrays are null-terminated and point to C
            // strings that `self` keeps alive.
            unsafe { libc::execve(path.as_ptr(), words.as_ptr(), environment.as_ptr()) };
            let cause = io::Error::last_os_error();
            // As in `execvp`, the search goes on past these.
            match Errno::from_io_error(&cause) {
                Some(Errno::ACCESS) => failure = Errno::ACCESS,
                Some(Errno::NOENT | Errno::NOTDIR) => {}
                Some(Errno::STALE | Errno::NODEV | Errno::TIMEDOUT) if self.paths.len() > 1 => {}
                _ => return Err(cause),
            }
        }
        Err(failure.into())
    }
}

impl CStringArray {
    fn new(strings: CStrings) -> Self {
        let pointers = strings.pointers().chain([ptr::null()]).collect();
        Self { _strings: strings, pointers }
    }
}
