//! What has come so far of one attempt's output, which arrives in numbered parts.

use bytes::Bytes;
use spadger_wire::task_io::{FilePiece, Printed};

use crate::Output;
use crate::outcome::Details;
use crate::spool::Spool;

#[derive(Debug, Default)]
pub(crate) struct Capture {
    parts: u64,
    pub(crate) stdout: Output,
    pub(crate) details: Details,
    /// Why the output could not be kept.
    pub(crate) write_error: Option<String>,
}

/// A folder or a file that a command has returned.
#[derive(Clone, Debug)]
pub struct Returned {
    /// Its path in the scratch folder, as the worker gives it. Nothing has checked it.
    pub path: Bytes,
    /// Whether it is a file with its run bit.
    pub executable: bool,
    /// `None` for a folder.
    pub content: Option<Output>,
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

    fn keep(&mut self, piece: FilePiece, spool: &Spool) {
        let returned = &mut self.details.returned;
        let bytes = match piece {
            FilePiece::Folder { path } => {
                return returned.push(Returned { path, executable: false, content: None });
            }
            FilePiece::File { path, executable, bytes } => {
                returned.push(Returned { path, executable, content: Some(Output::default()) });
                bytes
            }
            FilePiece::More(bytes) => bytes,
        };
        if let Some(Returned { content: Some(content), .. }) = returned.last_mut() {
            spool.append(content, bytes);
        }
    }
}
