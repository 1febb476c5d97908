//! The endings of tasks that have only an error to show.

use spadger_core::Span;
use spadger_wire::Status;
use spadger_wire::task_io::{Exit, Printed};
use spadger_worker::Ending;

/// The ending of a real task that has only `error` to show.
pub(crate) fn failure(ran: Span, exit: Option<Exit>, error: String) -> Ending {
    Ending { status: Status::Failed, ran, output: Printed::failure(exit, error).encode() }
}

/// The ending of a task that this worker could not start, and another might.
pub(crate) fn unstarted(exit: Option<Exit>, error: String) -> Ending {
    Ending { status: Status::Unstarted, ..failure(Span::ZERO, exit, error) }
}
