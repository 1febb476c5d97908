//! The mark that a task's process passes on to all of its descendants.
//!
//! A process can leave its group, its session and its environment behind, and can outlive its parent.
//! But it keeps its resource limits, and Linux has ignored the limit on file locks since 2.4.25. So
//! each task gets a soft limit of its own there, which needs no privileges and no helper process.

#![allow(unsafe_code, reason = "rustix reads another process's limits only while setting them")]

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, ptr};

use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};
use spadger_os::entropy;

/// Marks have 19 digits, so that no other limit looks like one, and stay below 2^63.
const FIRST: u64 = 1 << 61;
/// The most new processes that are asked one by one for their marks.
const MOST_ASKED: i32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TaskMark(pub(crate) u64);

impl TaskMark {
    /// A mark that no other task on this host has.
    pub(crate) fn new() -> Self {
        static NEXT: LazyLock<AtomicU64> =
            LazyLock::new(|| AtomicU64::new(FIRST + (entropy::seed() >> 2)));
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    /// Marks the calling process. It neither allocates nor locks.
    pub(crate) fn apply(self) {
        let limit = Rlimit { current: Some(self.0), ..getrlimit(Resource::Locks) };
        // Under a hard limit, the task's processes are still found by their group and their parents.
        let _ = setrlimit(Resource::Locks, limit);
    }

    /// The mark of `process`, unless that has gone or is another user's.
    pub(crate) fn of(process: i32) -> Option<Self> {
        let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: with no new limit the call only reads, into a local.
        let read = unsafe { libc::prlimit64(process, libc::RLIMIT_LOCKS, ptr::null(), &mut limit) };
        (read == 0).then_some(Self(limit.rlim_cur))
    }

    /// Whether no process that is newer than `first` has this mark. False may also mean that there
    /// are too many to ask. It does not block, and takes microseconds.
    ///
    /// Process ids are handed out in order, so `first` must be too young for them to have gone round.
    pub(crate) fn is_gone_after(self, first: Pid) -> bool {
        let first = first.as_raw_nonzero().get();
        let mut asked = first;
        // A process may start another and exit while its elders are being asked.
        while let Some(last) = last_id().filter(|last| (asked..first + MOST_ASKED).contains(last)) {
            if last == asked {
                return true;
            }
            if (asked + 1..=last).any(|process| Self::of(process) == Some(self)) {
                return false;
            }
            asked = last;
        }
        false
    }
}

impl fmt::Display for TaskMark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The id of the newest process or thread.
fn last_id() -> Option<i32> {
    static FILE: LazyLock<Option<File>> =
        LazyLock::new(|| File::open("/proc/sys/kernel/ns_last_pid").ok());
    let mut text = [0; 16];
    let length = FILE.as_ref()?.read_at(&mut text, 0).ok()?;
    str::from_utf8(&text[..length]).ok()?.trim_end().parse().ok()
}
