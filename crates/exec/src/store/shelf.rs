//! Turning a task's long answer into a value: a file in the store, which no chunk has made.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use spadger_core::{NodeId, Span, TenantId};
use spadger_wire::{BlobId, DataOwner, Status, ValueName, limits, task_io};
use spadger_worker::{BlobKey, Ending};

use super::cached::{FileId, News, StoreReporter, seal};
use crate::home::{Area, Home};
use crate::threads::with_files;

/// Where a worker's values are made. Any thread may use it.
#[derive(Debug)]
pub(crate) struct Shelf {
    home: Arc<Home>,
    holder: NodeId,
    made: AtomicU64,
    /// How many more bytes of values the worker can take.
    pub(super) room: AtomicU64,
    reporter: StoreReporter,
}

/// The leave to keep one client's long answers.
#[derive(Clone, Debug)]
pub(crate) struct Keeping {
    pub(super) shelf: Arc<Shelf>,
    pub(super) tenant: TenantId,
    pub(super) owner: DataOwner,
}

impl Shelf {
    pub(super) fn new(home: Arc<Home>, holder: NodeId, reporter: StoreReporter) -> Self {
        Self { home, holder, made: AtomicU64::new(0), room: AtomicU64::new(0), reporter }
    }

    #[inline]
    pub(super) fn is_unused(&self) -> bool {
        self.made.load(Ordering::Relaxed) == 0
    }
}

impl Keeping {
    /// Keeps an answer that is in memory, and returns its task's ending, unless there is no room.
    pub(crate) async fn keep(&self, pieces: Vec<Bytes>, ran: Span) -> Option<Ending> {
        let len = pieces.iter().map(|piece| piece.len() as u64).sum();
        let write = move |path: &Path| {
            let mut file = File::create_new(path)?;
            pieces.iter().try_for_each(|piece| file.write_all(piece))
        };
        self.add(len, false, ran, write).await
    }

    /// As [`Keeping::keep`], for an answer that a process has written to the file `name` in `folder`.
    pub(crate) async fn adopt(
        &self,
        folder: Arc<File>,
        name: Bytes,
        len: u64,
        ran: Span,
    ) -> Option<Ending> {
        // A link leaves the file where it is, in case it has to be sent after all.
        let link = move |path: &Path| {
            use rustix::fs::{AtFlags, CWD, linkat};
            Ok(linkat(&folder, &name[..], CWD, path, AtFlags::empty())?)
        };
        self.add(len, true, ran, link).await
    }

    async fn add(
        &self,
        len: u64,
        is_from_process: bool,
        ran: Span,
        make: impl FnOnce(&Path) -> io::Result<()> + Send + 'static,
    ) -> Option<Ending> {
        let Self { shelf, tenant, owner } = self.clone();
        let take_room = |room: u64| room.checked_sub(len).filter(|_| len <= limits::BLOB);
        shelf.room.try_update(Ordering::Relaxed, Ordering::Relaxed, take_room).ok()?;
        let serial = 2 * shelf.made.fetch_add(1, Ordering::Relaxed) + u64::from(is_from_process);
        let id = ValueName { holder: shelf.holder, serial }.id(len);
        let add = move || {
            let path = shelf.home.folder(tenant, Area::Blobs).ok()?.join(file_name(id));
            let Ok(stamp) = make(&path).and_then(|()| seal(&path, len)) else {
                let _ = fs::remove_file(&path);
                return None;
            };
            let file = FileId { key: BlobKey { tenant, id }, serial: 0 };
            shelf.reporter.tell(file, News::Kept { owner, path, stamp });
            Some(())
        };
        if with_files(add).await.ok().flatten().is_none() {
            self.shelf.room.fetch_add(len, Ordering::Relaxed);
            return None;
        }
        Some(Ending { status: Status::Kept, ran, output: task_io::encode(&id) })
    }
}

/// Whether a task's process has written this blob's file, and so may still have it open.
pub(super) fn is_from_process(id: BlobId) -> bool {
    id.value().is_some_and(|name| name.serial % 2 == 1)
}

/// What its holder calls a value's file, so that the host's other workers can find it.
pub(super) fn file_name(id: BlobId) -> PathBuf {
    format!("{id:?}").into()
}
