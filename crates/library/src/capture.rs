//! What has come so far of one attempt's output, which arrives in numbered parts.

use spadger_wire::task_io::{FilePiece, Printed};

use crate::outcome::Details;
use crate::spool::Spool;
use crate::{Output, ReturnedFile};

#[derive(Debug, Default)]
pub(crate) struct Capture {
    parts: u64,
    pub(crate) stdout: Output,
    pub(crate) details: Details,
    /// The error that a long answer reports in its first part, if any.
    pub(crate) reported_error: Option<String>,
    /// Why the output could not be kept.
    pub(crate) write_error: Option<String>,
}

impl Capture {
    /// Counts a part, and gives back its output if it is the next one.
    pub(crate) fn accept(&mut self, part: &[u8], spool: &Spool) -> Option<Printed> {
        match Printed::decode(part) {
            _ if self.write_error.is_some() => {}
            // After a failover, parts may come a second time.
            Some(printed) if printed.part < self.parts => {}
            Some(mut printed) if printed.part == self.parts => {
                self.parts += 1;
                self.details.exit = printed.exit;
                self.details.usage = printed.usage;
                self.details.error = printed.error.take();
                printed.returned.drain(..).for_each(|piece| self.keep(piece, spool));
                return Some(printed);
            }
            _ => self.fail("part of its output is missing".into()),
        }
        None
    }

    /// Drops what has been kept, and fails the task.
    pub(crate) fn fail(&mut self, cause: String) {
        *self = Self { write_error: Some(cause), ..Self::default() };
    }

    pub(crate) fn keep(&mut self, piece: FilePiece, spool: &Spool) {
        let returned = &mut self.details.returned;
        let bytes = match piece {
            FilePiece::Folder { path } => {
                return returned.push(ReturnedFile { path, executable: false, content: None });
            }
            FilePiece::File { path, executable, bytes } => {
                returned.push(ReturnedFile { path, executable, content: Some(Output::default()) });
                bytes
            }
            FilePiece::More(bytes) => bytes,
        };
        if let Some(ReturnedFile { content: Some(content), .. }) = returned.last_mut() {
            content.append(bytes, spool);
        }
    }
}
