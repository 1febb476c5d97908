//! A worker's blobs, as files in its [home](crate::home).
//!
//! The event loop never touches the disk: a [`writer`] thread checks, writes and removes the files.
//! A file that the worker has evicted stays until the last task that has it has ended.

mod cached;
mod writer;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, Weak, mpsc};
use std::task::Waker;

use spadger_wire::{Data, NamedBlob, Payload};
use spadger_worker::{BlobKey, Store, StoreEvent};

pub use self::cached::CallBlobs;
pub(crate) use self::cached::{CachedFile, FoundFiles, Placed, are_intact};
use self::cached::{FileId, News, StoreReporter, StoreRequest};
use crate::home::Home;

/// The worker's end.
#[derive(Debug)]
pub struct DiskStore {
    home: Arc<Home>,
    files: CachedFiles,
    /// Those that are whole or being written. A file that is added anew has another serial.
    serials: BTreeMap<BlobKey, u64>,
    next_serial: u64,
    /// The way to the writer thread, which starts with the first blob.
    writer: Option<Arc<mpsc::Sender<StoreRequest>>>,
    reporter: StoreReporter,
    news: mpsc::Receiver<(FileId, News)>,
}

/// The executor's end: the blobs that are whole.
#[derive(Clone, Debug, Default)]
pub(crate) struct CachedFiles(Rc<RefCell<Whole>>);

#[derive(Debug, Default)]
struct Whole {
    files: BTreeMap<BlobKey, Arc<CachedFile>>,
    /// The latest lookup, since tasks of one class come in long runs.
    latest: Option<(Arc<Data>, Weak<FoundFiles>)>,
}

impl DiskStore {
    /// A store that wakes `waker` when it has something to say.
    pub(crate) fn new(home: Arc<Home>, waker: Waker) -> Self {
        let (sender, news) = mpsc::channel();
        Self {
            home,
            files: CachedFiles::default(),
            serials: BTreeMap::new(),
            next_serial: 0,
            writer: None,
            reporter: StoreReporter { sender, waker },
            news,
        }
    }

    pub(crate) fn files(&self) -> CachedFiles {
        self.files.clone()
    }

    fn request(&mut self, file: FileId, request: StoreRequest) {
        if self.writer.is_none() {
            match writer::start(Arc::clone(&self.home), self.reporter.clone()) {
                Ok(writer) => self.writer = Some(writer),
                Err(cause) => {
                    let cause = format!("the worker cannot start a thread: {cause}");
                    self.reporter.tell(file, News::Event(StoreEvent::Failed(cause)));
                }
            }
        }
        if let Some(writer) = &self.writer {
            let _ = writer.send(request);
        }
    }
}

impl Store for DiskStore {
    fn append(&mut self, key: BlobKey, chunk: Payload) {
        let is_first = !self.serials.contains_key(&key);
        self.next_serial += u64::from(is_first);
        let file = FileId { key, serial: *self.serials.entry(key).or_insert(self.next_serial) };
        self.request(file, StoreRequest::Append { file, is_first, chunk });
    }

    fn remove(&mut self, key: BlobKey) {
        let Some(serial) = self.serials.remove(&key) else { return };
        let mut whole = self.files.0.borrow_mut();
        whole.latest = None;
        if whole.files.remove(&key).is_none()
            && let Some(writer) = &self.writer
        {
            let _ = writer.send(StoreRequest::Abandon(serial));
        }
    }

    #[inline]
    fn take_trouble(&mut self) -> Option<String> {
        self.home.take_trouble()
    }

    #[inline]
    fn poll(&mut self) -> Option<(BlobKey, StoreEvent)> {
        if self.next_serial == 0 {
            return None;
        }
        let is_current =
            |(file, _): &(FileId, News)| self.serials.get(&file.key) == Some(&file.serial);
        let (FileId { key, .. }, news) = self.news.try_iter().find(is_current)?;
        match news {
            News::Event(event) => Some((key, event)),
            News::Whole(file) => {
                self.files.0.borrow_mut().files.insert(key, Arc::new(file));
                Some((key, StoreEvent::Stored))
            }
        }
    }
}

impl Drop for DiskStore {
    fn drop(&mut self) {
        self.home.remove();
    }
}

impl CachedFiles {
    /// Has the worker drop the blobs that no running task has, and returns whether there are any.
    pub(crate) fn give_up_unused(&self) -> bool {
        let whole = self.0.borrow();
        let unused: Vec<_> =
            whole.files.values().filter(|file| Arc::strong_count(file) == 1).collect();
        for file in &unused {
            file.give_up();
        }
        !unused.is_empty()
    }

    /// The files of a task's blobs, unless one has been found altered since the task was queued.
    pub(crate) fn find(&self, data: &Arc<Data>) -> Option<Arc<FoundFiles>> {
        let mut whole = self.0.borrow_mut();
        if let Some((latest, found)) = &whole.latest
            && latest == data
            && let Some(found) = found.upgrade()
        {
            return Some(found);
        }
        let file = |id| whole.files.get(&BlobKey { tenant: data.tenant, id }).cloned();
        let place = |blobs: &[NamedBlob]| -> Option<Vec<_>> {
            let each = |blob: &NamedBlob| {
                Some(Placed { name: blob.name.clone(), kind: blob.kind, file: file(blob.id)? })
            };
            blobs.iter().map(each).collect()
        };
        let found = Arc::new(FoundFiles {
            blobs: place(&data.blobs)?,
            handler_files: place(data.handler.as_ref().map_or(&[], |handler| &handler.files))?,
            input: match data.input {
                Some(id) => Some(file(id)?),
                None => None,
            },
        });
        whole.latest = Some((Arc::clone(data), Arc::downgrade(&found)));
        Some(found)
    }
}
