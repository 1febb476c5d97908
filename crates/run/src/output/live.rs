//! `--line-buffer` and `-u`: printing a task's output while it runs.
//!
//! What is printed cannot be taken back. So every attempt's output appears, and a note marks where
//! the task starts over.

use std::io::{self, Write};

use spadger_library::LiveEvent;
use spadger_library::Output;

use super::tagged::Tagged;
use crate::Grouping;

/// What is known of one task's output so far.
#[derive(Default)]
pub(crate) struct LiveTask {
    /// What has come while it is not this task's turn.
    pub(crate) held: Vec<LiveEvent>,
    pub(super) stdout: OpenLine,
    pub(super) stderr: OpenLine,
    /// Whether its turn has come.
    pub(super) has_begun: bool,
    /// Whether anything of its present attempt has been printed.
    pub(super) has_printed: bool,
    /// The length of that attempt's standard output.
    pub(crate) stdout_len: u64,
    /// The length of all that it has printed.
    pub(crate) total_len: u64,
}

/// A line that has been begun and not ended, on one of a task's outputs.
#[derive(Default)]
pub(super) struct OpenLine {
    start: Vec<u8>,
    /// Whole parts with no newline. They stay where the library keeps them, so any length will do.
    rest: Vec<Output>,
}

impl LiveTask {
    /// Counts an event, and keeps it until it is printed.
    pub(crate) fn add(&mut self, event: LiveEvent) {
        match &event {
            LiveEvent::Printed { stdout, stderr } => {
                self.stdout_len += stdout.len();
                self.total_len += stdout.len() + stderr.len();
            }
            LiveEvent::Restarted { .. } => self.stdout_len = 0,
        }
        self.held.push(event);
    }
}

impl OpenLine {
    /// Writes as much of `part` as `grouping` allows, and keeps the rest.
    pub(super) fn write(
        &mut self,
        part: Output,
        grouping: Grouping,
        writer: &mut Tagged<'_, impl Write>,
    ) -> io::Result<()> {
        let bytes = part.to_bytes()?;
        if grouping == Grouping::Bytes {
            return writer.write_all(&bytes);
        }
        let Some(newline) = memchr::memrchr(b'\n', &bytes) else {
            self.rest.push(part);
            return Ok(());
        };
        self.finish(writer)?;
        self.start.extend_from_slice(&bytes[newline + 1..]);
        writer.write_all(&bytes[..=newline])
    }

    /// Writes what it has kept.
    pub(super) fn finish(&mut self, writer: &mut impl Write) -> io::Result<()> {
        writer.write_all(&std::mem::take(&mut self.start))?;
        for part in self.rest.drain(..) {
            io::copy(&mut part.reader(), writer)?;
        }
        Ok(())
    }

    pub(super) fn is_mid_line(&self) -> bool {
        !self.start.is_empty() || !self.rest.is_empty()
    }
}
