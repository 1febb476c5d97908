//! A whole blob's file, and the ways in which tasks get at it.
//!
//! A Rust handler maps it, a framed handler is told its path, and a command has it in its scratch
//! folder. It is read-only, but a process of the worker's own user can change that. So it is checked
//! before a process uses it, and fetched anew if it has been altered.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak, mpsc};
use std::task::Waker;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use spadger_os::files::{self, Stamp};
use spadger_wire::{BlobKind, DataOwner, Payload};
use spadger_worker::{BlobKey, StoreEvent};

use super::shelf::{Keeping, is_from_process};

/// A whole blob is dated back by this, so that any write shows, however coarse the clock.
const BACKDATED_BY: Duration = Duration::from_secs(10);

/// Dropping it removes the file.
#[derive(Debug)]
pub(crate) struct CachedFile {
    id: FileId,
    path: PathBuf,
    stamp: Stamp,
    sharing: Mutex<Sharing>,
    bytes: OnceLock<Bytes>,
    reporter: StoreReporter,
    writer: Weak<mpsc::Sender<StoreRequest>>,
}

/// Who shares the file itself. The first use decides, and any other gets a copy: links share one
/// run bit, and a process that cut a mapped file short would crash the worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sharing {
    Nobody,
    Mapped,
    Linked { executable: bool },
}

/// The files of a class's data.
#[derive(Debug)]
pub(crate) struct FoundFiles {
    pub(crate) blobs: Vec<Placed>,
    pub(crate) handler_files: Vec<Placed>,
    pub(crate) input: Option<Arc<CachedFile>>,
    /// Set if a long answer may stay here.
    pub(crate) keeping: Option<Keeping>,
}

/// A [`NamedBlob`](spadger_wire::NamedBlob), with its file.
#[derive(Clone, Debug)]
pub(crate) struct Placed {
    pub(crate) name: Bytes,
    pub(crate) kind: BlobKind,
    pub(crate) file: Arc<CachedFile>,
}

/// The blobs that came with a call of a function.
#[derive(Clone, Debug, Default)]
pub struct CallBlobs(pub(crate) Option<Arc<FoundFiles>>);

impl CachedFile {
    pub(super) fn new(
        id: FileId,
        path: PathBuf,
        stamp: Stamp,
        reporter: StoreReporter,
        writer: Weak<mpsc::Sender<StoreRequest>>,
    ) -> Self {
        // The host's other workers may have links to a value, so how it is shared cannot be left open.
        let sharing = Mutex::new(match id.key.id {
            id if is_from_process(id) => Sharing::Linked { executable: false },
            id if id.value().is_some() => Sharing::Mapped,
            _ => Sharing::Nobody,
        });
        Self { id, path, stamp, sharing, bytes: OnceLock::new(), reporter, writer }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn size(&self) -> u64 {
        self.id.key.id.len
    }

    /// Whether it is as it was stored. If not, the worker drops it. This blocks.
    pub(crate) fn is_intact(&self) -> bool {
        let sharing = self.sharing();
        let is_intact = self
            .path
            .metadata()
            .is_ok_and(|now| Stamp::of(&now) == self.stamp && now.mode() & 0o777 == sharing.mode());
        if !is_intact {
            self.give_up();
        }
        is_intact
    }

    /// One of its chunks, unless it has been altered. This blocks.
    pub(super) fn chunk(&self, index: u32) -> Option<Payload> {
        let range = self.id.key.id.range_of(index);
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let read =
            File::open(&self.path).and_then(|file| file.read_exact_at(&mut bytes, range.start));
        (self.is_intact() && read.is_ok()).then(|| bytes.into())
    }

    /// Has the worker drop it.
    pub(super) fn give_up(&self) {
        self.reporter.tell(self.id, News::Event(StoreEvent::GivenUp));
    }

    /// Gives the file another name, and returns true, unless it is shared in another way. This blocks.
    pub(crate) fn link(&self, path: &Path, executable: bool) -> io::Result<bool> {
        let wanted = Sharing::Linked { executable };
        let mut sharing = self.sharing();
        if *sharing == Sharing::Nobody {
            fs::set_permissions(&self.path, PermissionsExt::from_mode(wanted.mode()))?;
            *sharing = wanted;
        }
        if *sharing != wanted {
            return Ok(false);
        }
        files::make_way(path)?;
        fs::hard_link(&self.path, path).map(|()| true)
    }

    /// Its content, which all the calls of this process share. The first call blocks.
    fn bytes(&self) -> io::Result<&Bytes> {
        if let Some(bytes) = self.bytes.get() {
            return Ok(bytes);
        }
        if !self.is_intact() {
            return Err(io::Error::other("another task has altered the worker's copy"));
        }
        let mut sharing = self.sharing();
        let bytes = if let Sharing::Linked { .. } = *sharing {
            fs::read(&self.path)?.into()
        } else {
            *sharing = Sharing::Mapped;
            map(&File::open(&self.path)?)?
        };
        Ok(self.bytes.get_or_init(|| bytes))
    }

    fn sharing(&self) -> MutexGuard<'_, Sharing> {
        self.sharing.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for CachedFile {
    fn drop(&mut self) {
        if let Some(writer) = self.writer.upgrade() {
            let _ = writer.send(StoreRequest::Remove(std::mem::take(&mut self.path)));
        }
    }
}

impl Sharing {
    fn mode(self) -> u32 {
        if self == (Self::Linked { executable: true }) { 0o555 } else { 0o444 }
    }
}

impl CallBlobs {
    /// The blob that was attached under `name`.
    pub fn get(&self, name: &str) -> Option<Bytes> {
        let blob = self.0.as_ref()?.blobs.iter().rfind(|blob| blob.name == name)?;
        blob.file.bytes.get().cloned()
    }

    /// Makes all the blobs ready for [`CallBlobs::get`], and returns the call's input.
    #[inline]
    pub(crate) fn load(&self, payload: Bytes) -> Result<Bytes, String> {
        let Some(found) = &self.0 else { return Ok(payload) };
        let explain = |cause| format!("cannot read a blob: {cause}");
        for blob in &found.blobs {
            blob.file.bytes().map_err(explain)?;
        }
        found.input.as_ref().map_or(Ok(payload), |file| file.bytes().cloned().map_err(explain))
    }
}

/// Whether all the files are as they were stored. The worker drops each that is not. This blocks.
pub(crate) fn are_intact<'a>(files: impl Iterator<Item = &'a Arc<CachedFile>>) -> bool {
    files.filter(|file| !file.is_intact()).count() == 0
}

/// Makes a file of `len` bytes read-only, and gives the stamp that it is to keep. This blocks.
pub(super) fn seal(path: &Path, len: u64) -> io::Result<Stamp> {
    let metadata = path.symlink_metadata()?;
    if !metadata.is_file() || metadata.len() != len {
        return Err(io::Error::other("it is not the file that it should be"));
    }
    let file = File::open(path)?;
    file.set_modified(SystemTime::now() - BACKDATED_BY)?;
    file.set_permissions(PermissionsExt::from_mode(0o444))?;
    Ok(Stamp::of(&file.metadata()?))
}

/// Reading a blob of 1 GiB instead would take that much memory which the system cannot reclaim.
#[allow(unsafe_code)]
fn map(file: &File) -> io::Result<Bytes> {
    // SAFETY: the file is whole, read-only and in the worker's own folder. This process never writes
    // to it again, and gives no command a link to it.
    Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(file) }?))
}

/// One copy of a blob.
#[derive(Clone, Copy, Debug)]
pub(super) struct FileId {
    pub(super) key: BlobKey,
    pub(super) serial: u64,
}

#[derive(Debug)]
pub(super) enum StoreRequest {
    Append {
        file: FileId,
        is_first: bool,
        chunk: Payload,
    },
    /// Links a value that another worker of this host has.
    LookNearby(FileId),
    Read {
        file: FileId,
        whole: Arc<CachedFile>,
        index: u32,
        number: u64,
    },
    /// Removes the file with this serial, unless it has become whole.
    Abandon(u64),
    /// Removes a file that nothing uses any more.
    Remove(PathBuf),
}

#[derive(Debug)]
pub(super) enum News {
    Event(StoreEvent),
    Whole(CachedFile, StoreEvent),
    /// A task has made it. It has no serial yet.
    Kept {
        owner: DataOwner,
        path: PathBuf,
        stamp: Stamp,
    },
}

/// Tells the store of a file, from any thread.
#[derive(Clone, Debug)]
pub(super) struct StoreReporter {
    pub(super) sender: mpsc::Sender<(FileId, News)>,
    pub(super) waker: Waker,
}

impl StoreReporter {
    pub(super) fn tell(&self, file: FileId, news: News) {
        if self.sender.send((file, news)).is_ok() {
            self.waker.wake_by_ref();
        }
    }
}
