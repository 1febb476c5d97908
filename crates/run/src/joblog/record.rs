//! The lines of a job log, in GNU parallel's format.

use std::time::Duration;

use spadger_core::printable;
use spadger_library::Status;

use crate::ended::Ended;

/// The first line, which names the columns.
pub(crate) const HEADER: &str =
    "Seq\tHost\tStarttime\tJobRuntime\tSend\tReceive\tExitval\tSignal\tCommand";

/// The host of a task that never started.
pub(crate) const NO_HOST: &str = "-";

/// One line of the log.
#[derive(Debug)]
pub(crate) struct LogRecord<'a> {
    /// The task's place in the input.
    pub(crate) number: u64,
    /// The worker's name.
    pub(crate) host: &'a str,
    /// When it started, since 1970.
    pub(crate) started: Duration,
    /// How long it ran.
    pub(crate) ran: Duration,
    /// The bytes of its standard input.
    pub(crate) sent: u64,
    /// The bytes of its output.
    pub(crate) received: u64,
    /// Its exit status, which is -1 if it did not end by itself.
    pub(crate) exit: i32,
    /// The signal that ended it, or 0.
    pub(crate) signal: i32,
    /// What it ran.
    pub(crate) command: Vec<u8>,
}

impl<'a> LogRecord<'a> {
    /// What the job log says of a task.
    pub(crate) fn of(ended: &Ended<'a>) -> Self {
        let outcome = ended.outcome;
        let (exit, signal) = match (outcome.status(), outcome.exit_code(), outcome.signal()) {
            (Status::Succeeded, ..) => (0, 0),
            (Status::Failed, _, Some(signal)) => (0, signal),
            (Status::Failed, Some(code @ 1..), _) => (code, 0),
            (Status::Failed, ..) => (1, 0),
            (Status::TimedOut, ..) => (-1, 15),
            _ => (-1, 0),
        };
        Self {
            number: ended.item.number,
            host: outcome.worker().unwrap_or(if ended.may_have_started() { "?" } else { NO_HOST }),
            started: ended.started(),
            ran: outcome.run_time(),
            sent: ended.item.block_len,
            received: ended.live_stdout_len.unwrap_or(outcome.output().len()),
            exit,
            signal,
            command: ended.command(),
        }
    }

    /// Its columns but the last, which is the command.
    pub(crate) fn figures(&self) -> [String; 8] {
        [
            self.number.to_string(),
            printable(self.host),
            format!("{:.3}", self.started.as_secs_f64()),
            format!("{:10.3}", self.ran.as_secs_f64()),
            self.sent.to_string(),
            self.received.to_string(),
            self.exit.to_string(),
            self.signal.to_string(),
        ]
    }

    /// Its columns, and a newline.
    pub(super) fn line(&self) -> Vec<u8> {
        [self.figures().join("\t").as_bytes(), b"\t", &one_line(&self.command), b"\n"].concat()
    }
}

/// A command as the log has it, with NUL for each newline.
pub(super) fn one_line(command: &[u8]) -> Vec<u8> {
    command.iter().map(|&byte| if byte == b'\n' { 0 } else { byte }).collect()
}

/// The reverse of [`one_line`].
pub(super) fn with_newlines(logged: &[u8]) -> Vec<u8> {
    logged.iter().map(|&byte| if byte == 0 { b'\n' } else { byte }).collect()
}
