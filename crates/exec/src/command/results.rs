//! Sending back the files that a command has made or changed, as further parts of its output.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use spadger_core::Span;
use spadger_os::files::{self, FileEntry, Stamp, relative_path};
use spadger_wire::task_io::{FilePiece, Printed, Returning};
use spadger_wire::{BlobId, Digest, Status, limits};
use spadger_worker::Ending;

use super::running::Finished;
use crate::control::TaskHandle;
use crate::scratch::Scratch;
use crate::threads::with_files;

/// What a folder or a file counts towards a part, beside its name and its bytes.
const PIECE_OVERHEAD: usize = 16;

/// The files and folders that a command is to return.
#[derive(Default)]
pub(super) struct Results {
    /// The files and folders to return, each as its path here and its name for the client.
    roots: Vec<(PathBuf, PathBuf)>,
    /// The files that were in those before the command ran, by name.
    sent: BTreeMap<Bytes, SentFile>,
    room: Option<u64>,
    bounds: Bounds,
}

/// The folder that a confined command's results must really be in. The worker can read what the
/// command cannot, so it must not follow the command's links out of there.
#[derive(Clone, Default)]
struct Bounds(Option<PathBuf>);

/// A file as a command was given it.
struct SentFile {
    executable: bool,
    content: SentContent,
}

enum SentContent {
    /// A large file that is linked from the cache. It is not worth reading for every task.
    Shared(Stamp),
    /// Dates would miss a quick change, and count a file that was written again with the same bytes.
    Copied(BlobId),
}

/// Reads the files a part at a time.
struct ResultReader {
    entries: std::vec::IntoIter<FileEntry>,
    /// The file that the last part ended within, and its name.
    open: Option<(File, Bytes)>,
    bounds: Bounds,
}

impl Results {
    /// Notes what `names` hold in a scratch folder that no command has touched yet.
    pub(super) async fn before_command(
        scratch: &Scratch,
        names: &[Bytes],
        how: Returning,
        is_confined: bool,
    ) -> Result<Self, String> {
        let mut results = Self { room: how.room, ..Self::default() };
        for name in names {
            let path = scratch.join(name).map_err(cannot_return)?;
            results.roots.push((path, relative_path(name).unwrap_or_default()));
        }
        if names.is_empty() {
            return Ok(results);
        }
        let folder = scratch.path().to_owned();
        let prepare = move || {
            if is_confined {
                results.bounds = Bounds(Some(folder.canonicalize().map_err(|it| it.to_string())?));
            }
            if how.includes_unchanged { Ok(results) } else { results.note_sent_files() }
        };
        with_files(prepare).await?.map_err(cannot_return)
    }

    /// Sends all but the last part, which is left in `finished`.
    pub(super) async fn send(
        self,
        finished: &mut Finished,
        handle: &TaskHandle,
    ) -> Result<(), String> {
        let bounds = self.bounds.clone();
        let changed = with_files(move || self.changed()).await?.map_err(cannot_return)?;
        let reader = ResultReader { entries: changed.into_iter(), open: None, bounds };
        send_parts(reader, finished, handle).await.map_err(cannot_return)
    }

    /// Fails if a member of a gang has written a result, which would be lost. An empty one is no loss.
    pub(super) async fn expect_none(mut self) -> Result<(), String> {
        let changed = with_files(move || {
            self.roots.retain(|(path, _)| path.exists());
            self.changed()
        });
        let changed = changed.await?.map_err(cannot_return)?;
        match changed.iter().find(|entry| entry.metadata.is_file() && entry.metadata.len() > 0) {
            Some(entry) => {
                let cause = io::Error::other("only rank 0 of a gang returns files");
                Err(cannot_return(explain(&entry.name, &cause)))
            }
            None => Ok(()),
        }
    }

    fn note_sent_files(mut self) -> Result<Self, String> {
        for (path, name) in self.roots.iter().filter(|(path, _)| path.exists()) {
            for entry in files::walk(path.clone(), name.clone()) {
                let entry = entry?;
                if entry.metadata.is_file() {
                    let sent =
                        SentFile::of(&entry).map_err(|cause| explain(&entry.name, &cause))?;
                    self.sent.insert(entry.name, sent);
                }
            }
        }
        Ok(self)
    }

    /// All the folders, and the files that are new or changed, if those are within the limits.
    fn changed(self) -> Result<Vec<FileEntry>, String> {
        let (mut changed, mut bytes) = (Vec::new(), 0u64);
        for entry in self.roots.into_iter().flat_map(|(path, name)| files::walk(path, name)) {
            let entry = entry?;
            self.bounds.check(&entry.path).map_err(|cause| explain(&entry.name, &cause))?;
            if self.sent.get(&entry.name).is_some_and(|sent| sent.is_unchanged(&entry)) {
                continue;
            }
            let len = if entry.metadata.is_file() { entry.metadata.len() } else { 0 };
            bytes = bytes.saturating_add(len);
            let excess = match self.room {
                _ if len > limits::BLOB => {
                    format!("it is over the limit of {} GiB", limits::BLOB >> 30)
                }
                Some(room) if bytes > room => format!(
                    "the results are over the {} MiB that the client has room for in its temporary \
                     folder: give --tmpdir",
                    room >> 20
                ),
                _ => {
                    changed.push(entry);
                    continue;
                }
            };
            return Err(explain(&entry.name, &io::Error::other(excess)));
        }
        Ok(changed)
    }
}

impl Bounds {
    fn check(&self, path: &Path) -> io::Result<()> {
        match &self.0 {
            Some(folder) if !path.canonicalize()?.starts_with(folder) => {
                Err(io::Error::other("it links out of its scratch folder: return a copy"))
            }
            _ => Ok(()),
        }
    }

    /// Another of the tenant's tasks may have put a link or a pipe there since the check.
    fn open(&self, path: &Path) -> io::Result<File> {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        self.check(Path::new(&format!("/proc/self/fd/{}", file.as_raw_fd())))?;
        Ok(file)
    }
}

impl SentFile {
    fn of(entry: &FileEntry) -> io::Result<Self> {
        let content = match entry.metadata.nlink() {
            1 => SentContent::Copied(content_id(entry)?),
            _ => SentContent::Shared(Stamp::of(&entry.metadata)),
        };
        Ok(Self { executable: entry.is_executable(), content })
    }

    fn is_unchanged(&self, now: &FileEntry) -> bool {
        self.executable == now.is_executable()
            && match self.content {
                SentContent::Shared(stamp) => stamp == Stamp::of(&now.metadata),
                SentContent::Copied(id) => {
                    id.len == now.metadata.len() && content_id(now).is_ok_and(|now| now == id)
                }
            }
    }
}

fn content_id(entry: &FileEntry) -> io::Result<BlobId> {
    let mut digest = Digest::default();
    let file = Bounds::default().open(&entry.path)?;
    io::copy(&mut BufReader::with_capacity(limits::CHUNK, file), &mut digest)?;
    Ok(digest.id())
}

async fn send_parts(
    mut reader: ResultReader,
    finished: &mut Finished,
    handle: &TaskHandle,
) -> Result<(), String> {
    loop {
        let read = with_files(move || reader.next_part().map(|part| (reader, part)));
        let (rest, ResultPart { pieces, is_last }) = read.await??;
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

struct ResultPart {
    pieces: Vec<FilePiece>,
    is_last: bool,
}

impl ResultReader {
    fn next_part(&mut self) -> Result<ResultPart, String> {
        let mut pieces = Vec::new();
        let mut room = limits::CHUNK;
        while room > 0 {
            let (piece, bytes) = if self.open.is_some() {
                let bytes = self.read(room)?;
                (FilePiece::More(bytes.clone()), bytes.len())
            } else if let Some(entry) = self.entries.next() {
                self.begin(entry, room)?
            } else {
                return Ok(ResultPart { pieces, is_last: true });
            };
            pieces.push(piece);
            room = room.saturating_sub(bytes + PIECE_OVERHEAD);
        }
        Ok(ResultPart { pieces, is_last: false })
    }

    /// The first piece of a folder or a file, and its size.
    fn begin(&mut self, entry: FileEntry, room: usize) -> Result<(FilePiece, usize), String> {
        let (path, name_len) = (entry.name.clone(), entry.name.len());
        if entry.metadata.is_dir() {
            return Ok((FilePiece::Folder { path }, name_len));
        }
        let file = self.bounds.open(&entry.path).map_err(|cause| explain(&path, &cause))?;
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

fn cannot_return(cause: impl std::fmt::Display) -> String {
    format!("cannot return {cause}")
}

fn explain(name: &[u8], cause: &io::Error) -> String {
    format!("{}: {cause}", String::from_utf8_lossy(name))
}
