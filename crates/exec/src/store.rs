//! A worker's blobs, as files in its [home](crate::home).
//!
//! The event loop never touches the disk: a [`writer`] thread checks, writes and removes the files.
//! A file that the worker has evicted stays until the last task that has it has ended.

mod cached;
mod shelf;
mod writer;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak, mpsc};
use std::task::Waker;

use spadger_core::NodeId;
use spadger_wire::{Data, NamedBlob, Payload};
use spadger_worker::{BlobKey, Store, StoreEvent};

pub use self::cached::CallBlobs;
pub(crate) use self::cached::{CachedFile, FoundFiles, Placed, are_intact};
use self::cached::{FileId, News, StoreReporter, StoreRequest};
pub(crate) use self::shelf::Keeping;
use self::shelf::Shelf;
use crate::home::Home;

/// The worker's end.
#[derive(Debug)]
pub struct DiskStore {
    home: Arc<Home>,
    files: CachedFiles,
    shelf: Arc<Shelf>,
    /// Those that are whole or being written. A file that is added anew has another serial.
    serials: BTreeMap<BlobKey, u64>,
    next_serial: u64,
    /// The way to the writer thread, which starts with the first blob.
    writer: Option<Arc<mpsc::Sender<StoreRequest>>>,
    reporter: StoreReporter,
    news: mpsc::Receiver<(FileId, News)>,
}

/// The executor's end: the blobs that are whole.
#[derive(Clone, Debug)]
pub(crate) struct CachedFiles(Rc<RefCell<Whole>>);

#[derive(Debug)]
struct Whole {
    shelf: Arc<Shelf>,
    files: BTreeMap<BlobKey, Arc<CachedFile>>,
    /// The latest lookup, since tasks of one class come in long runs.
    latest: Option<(Arc<Data>, Weak<FoundFiles>)>,
}

impl DiskStore {
    /// The store of the worker `id`. It wakes `waker` when it has something to say.
    pub(crate) fn new(home: Arc<Home>, id: NodeId, waker: Waker) -> Self {
        let (sender, news) = mpsc::channel();
        let reporter = StoreReporter { sender, waker };
        let shelf = Arc::new(Shelf::new(Arc::clone(&home), id, reporter.clone()));
        let whole = Whole { shelf: Arc::clone(&shelf), files: BTreeMap::new(), latest: None };
        Self {
            home,
            files: CachedFiles(Rc::new(whole.into())),
            shelf,
            serials: BTreeMap::new(),
            next_serial: 0,
            writer: None,
            reporter,
            news,
        }
    }

    pub(crate) fn files(&self) -> CachedFiles {
        self.files.clone()
    }

    /// The file that a blob is in, or is now to be.
    fn file_for(&mut self, key: BlobKey) -> FileId {
        self.next_serial += u64::from(!self.serials.contains_key(&key));
        FileId { key, serial: *self.serials.entry(key).or_insert(self.next_serial) }
    }

    fn writer(&mut self) -> io::Result<&Arc<mpsc::Sender<StoreRequest>>> {
        match &mut self.writer {
            Some(writer) => Ok(writer),
            none => Ok(none.insert(writer::start(Arc::clone(&self.home), self.reporter.clone())?)),
        }
    }

    /// Has the writer thread do something. If there can be none, `otherwise` is what has happened.
    fn request(
        &mut self,
        file: FileId,
        request: StoreRequest,
        otherwise: impl FnOnce(io::Error) -> StoreEvent,
    ) {
        match self.writer() {
            Ok(writer) => drop(writer.send(request)),
            Err(cause) => self.reporter.tell(file, News::Event(otherwise(cause))),
        }
    }

    /// Notes what has become of a file, and gives the event, unless that file has been removed since.
    fn take(&mut self, FileId { key, serial }: FileId, news: News) -> Option<StoreEvent> {
        let (file, event) = match news {
            News::Event(event @ StoreEvent::Read(..)) => return Some(event),
            News::Kept { owner, path, stamp } => {
                self.remove(key);
                let writer = self.writer().map_or_else(|_| Weak::new(), Arc::downgrade);
                let file =
                    CachedFile::new(self.file_for(key), path, stamp, self.reporter.clone(), writer);
                (file, StoreEvent::Kept(owner))
            }
            _ if self.serials.get(&key) != Some(&serial) => return None,
            News::Event(StoreEvent::NotFound) => {
                self.serials.remove(&key);
                return Some(StoreEvent::NotFound);
            }
            News::Event(event) => return Some(event),
            News::Whole(file, event) => (file, event),
        };
        self.files.0.borrow_mut().files.insert(key, Arc::new(file));
        Some(event)
    }
}

impl Store for DiskStore {
    fn append(&mut self, key: BlobKey, chunk: Payload) {
        let is_first = !self.serials.contains_key(&key);
        let file = self.file_for(key);
        let failure =
            |cause| StoreEvent::Failed(format!("the worker cannot start a thread: {cause}"));
        self.request(file, StoreRequest::Append { file, is_first, chunk }, failure);
    }

    fn look_nearby(&mut self, key: BlobKey) -> bool {
        let file = self.file_for(key);
        self.request(file, StoreRequest::LookNearby(file), |_| StoreEvent::NotFound);
        true
    }

    fn read(&mut self, key: BlobKey, index: u32, number: u64) {
        let whole = Arc::clone(&self.files.0.borrow().files[&key]);
        let file = self.file_for(key);
        let request = StoreRequest::Read { file, whole, index, number };
        self.request(file, request, |_| StoreEvent::Read(number, None));
    }

    fn set_room(&mut self, bytes: u64) {
        self.shelf.room.store(bytes, Ordering::Relaxed);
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
        if self.next_serial == 0 && self.shelf.is_unused() {
            return None;
        }
        loop {
            let (file, news) = self.news.try_recv().ok()?;
            if let Some(event) = self.take(file, news) {
                return Some((file.key, event));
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
    /// Has the worker drop the blobs that no running task has and that it could fetch again, and
    /// returns whether there are any.
    pub(crate) fn give_up_unused(&self) -> bool {
        let whole = self.0.borrow();
        let fetched = whole.files.iter().filter(|(key, _)| key.id.value().is_none());
        let unused: Vec<_> =
            fetched.map(|(_, file)| file).filter(|file| Arc::strong_count(file) == 1).collect();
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
            keeping: data.keeps_answer.then(|| Keeping {
                shelf: Arc::clone(&whole.shelf),
                tenant: data.tenant,
                owner: data.owner,
            }),
        });
        whole.latest = Some((Arc::clone(data), Arc::downgrade(&found)));
        Some(found)
    }
}
