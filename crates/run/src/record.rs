//! The lines of a job log, in GNU parallel's format.

use std::time::Duration;

/// The first line, which names the columns.
pub(crate) const HEADER: &str =
    "Seq\tHost\tStarttime\tJobRuntime\tSend\tReceive\tExitval\tSignal\tCommand";

/// One line of the log.
#[derive(Debug)]
pub(crate) struct Record<'a> {
    /// The task's place in the input.
    pub(crate) number: u64,
    /// The worker's name.
    pub(crate) host: &'a str,
    /// When it started, since 1970.
    pub(crate) started: Duration,
    /// How long it ran.
    pub(crate) ran: Duration,
    /// The bytes of its output.
    pub(crate) received: u64,
    /// Its exit status, which is -1 if it did not end by itself.
    pub(crate) exit: i32,
    /// The signal that ended it, or 0.
    pub(crate) signal: i32,
    /// What it ran.
    pub(crate) command: &'a [u8],
}

impl Record<'_> {
    /// Its columns, and a newline.
    pub(crate) fn line(&self) -> Vec<u8> {
        let Self { number, received, exit, signal, .. } = self;
        let host = self.host.replace(char::is_control, " ");
        let started = self.started.as_secs_f64();
        let ran = self.ran.as_secs_f64();
        let columns = format!(
            "{number}\t{host}\t{started:.3}\t{ran:10.3}\t0\t{received}\t{exit}\t{signal}\t"
        );
        [columns.as_bytes(), &one_line(self.command), b"\n"].concat()
    }
}

/// A command as the log has it, with NUL for each newline.
pub(crate) fn one_line(command: &[u8]) -> Vec<u8> {
    command.iter().map(|&byte| if byte == b'\n' { 0 } else { byte }).collect()
}
