//! The limit on open files: raised for this process, and as the user set it for its children.
//!
//! Programs that use `select`, or that close every possible descriptor, rely on a low soft limit.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

static ORIGINAL: OnceLock<Rlimit> = OnceLock::new();

/// Raises the soft limit to the hard one, where that is allowed. It is usually only 1,024, and
/// each node takes two descriptors, and each command three.
pub fn raise() {
    let original = getrlimit(Resource::Nofile);
    let raised = Rlimit { current: original.maximum, ..original };
    if raised != original && setrlimit(Resource::Nofile, raised).is_ok() {
        ORIGINAL.get_or_init(|| original);
    }
}

/// Has `command` start with the limit from before [`raise`].
#[allow(unsafe_code, reason = "no safe interface sets a child's limits")]
pub fn restore_in(command: &mut Command) {
    // SAFETY: `restore` makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(restore) };
}

/// Undoes [`raise`], in a child that is about to call `exec`.
pub fn restore() -> io::Result<()> {
    match ORIGINAL.get() {
        Some(&original) => Ok(setrlimit(Resource::Nofile, original)?),
        None => Ok(()),
    }
}
