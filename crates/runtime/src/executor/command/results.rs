//! Sending back the files that a command has made, as further parts of its output.

use std::fs::File;
use std::io::Read;

use bytes::Bytes;
use spadger_protocol::task_io::{FilePiece, Printed};
use spadger_protocol::{Span, Status, limits};
use spadger_worker::Ending;

use super::running::Finished;
use crate::executor::control::TaskHandle;
use crate::executor::scratch::Scratch;
use crate::executor::threads::with_files;
use crate::files::{self, Entry, relative_path};

/// What a folder or a file counts towards a part, beside its name and its bytes.
const PIECE_OVERHEAD: usize = 16;

/// Reads the files a part at a time.
struct Reader {
    entries: Box<dyn Iterator<Item = Result<Entry, String>> + Send>,
    /// The file that the last part ended within, and its name.
    open: Option<(File, Bytes)>,
}

/// Sends all but the last part, which is left in `finished`.
pub(super) async fn send(
    scratch: &Scratch,
    names: Vec<Bytes>,
    finished: &mut Finished,
    handle: &TaskHandle,
) -> Result<(), String> {
    let mut roots = Vec::new();
    for name in names {
        let path = scratch.join(&name).map_err(|cause| cause.to_string())?;
        roots.push((path, relative_path(&name).unwrap_or_default()));
    }
    let entries = roots.into_iter().flat_map(|(path, name)| files::walk(path, name));
    let mut reader = Reader { entries: Box::new(entries), open: None };
    loop {
        let read = with_files(move || reader.next_part().map(|part| (reader, part)));
        let (rest, Part { pieces, is_last }) = read.await??;
        reader = rest;
        if is_last {
            finished.printed.returned = pieces;
            return Ok(());
        }
        if !std::mem::take(&mut finished.may_send) {
            tokio::select! {
                biased;
                () = handle.stopped() => {
                    finished.status = Status::Cancelled;
                    return Ok(());
                }
                () = handle.resumed() => {}
            }
        }
        let last = &mut finished.printed;
        let (stdout, stderr) = (std::mem::take(&mut last.stdout), std::mem::take(&mut last.stderr));
        let part =
            Printed { part: last.part, stdout, stderr, returned: pieces, ..Printed::default() };
        last.part += 1;
        handle.send_part(Ending {
            status: Status::Running,
            ran: Span::ZERO,
            output: part.encode(),
        });
    }
}

struct Part {
    pieces: Vec<FilePiece>,
    is_last: bool,
}

impl Reader {
    fn next_part(&mut self) -> Result<Part, String> {
        let mut pieces = Vec::new();
        let mut room = limits::CHUNK;
        while room > 0 {
            let (piece, bytes) = if self.open.is_some() {
                let bytes = self.read(room)?;
                (FilePiece::More(bytes.clone()), bytes.len())
            } else if let Some(entry) = self.entries.next() {
                self.begin(entry?, room)?
            } else {
                return Ok(Part { pieces, is_last: true });
            };
            pieces.push(piece);
            room = room.saturating_sub(bytes + PIECE_OVERHEAD);
        }
        Ok(Part { pieces, is_last: false })
    }

    /// The first piece of a folder or a file, and its size.
    fn begin(&mut self, entry: Entry, room: usize) -> Result<(FilePiece, usize), String> {
        let (path, name_len) = (entry.name.clone(), entry.name.len());
        if entry.metadata.is_dir() {
            return Ok((FilePiece::Folder { path }, name_len));
        }
        let file = File::open(&entry.path).map_err(|cause| explain(&path, &cause))?;
        self.open = Some((file, path.clone()));
        let bytes = self.read(room)?;
        let size = name_len + bytes.len();
        Ok((FilePiece::File { path, executable: entry.is_executable(), bytes }, size))
    }

    /// Reads up to `most` bytes of the open file, and closes it at its end.
    fn read(&mut self, most: usize) -> Result<Bytes, String> {
        let (file, name) = self.open.as_mut().expect("a file is open");
        let mut bytes = Vec::with_capacity(most);
        file.take(most as u64).read_to_end(&mut bytes).map_err(|cause| explain(name, &cause))?;
        if bytes.len() < most {
            self.open = None;
            bytes.shrink_to_fit();
        }
        Ok(bytes.into())
    }
}

fn explain(name: &[u8], cause: &std::io::Error) -> String {
    format!("{}: {cause}", String::from_utf8_lossy(name))
}
