//! Ctrl-Z for a process that is a whole fleet.

use std::io;

use spadger_os::{clock, signals};

use crate::linux::process_tree;

/// Stops this process, with every command and handler that it runs, until it is continued.
///
/// The clock leaves the pause out, so no timeout, run time or suspicion counts it. That is right
/// only if every peer is in this process too.
pub fn suspend() -> io::Result<()> {
    process_tree::suspend_all_during(|| clock::leave_out(signals::stop_until_continued))
}
