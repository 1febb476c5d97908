//! Answering workers' requests for chunks of the blobs that this client's tasks list.
//!
//! The client's event loop never touches the disk, so a thread reads those that are files.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::sync::mpsc;
use std::task::Waker;

use bytes::Bytes;
use spadger_core::Attachment;
use spadger_wire::{BlobId, Chunk, ChunkFault, ChunkRequest};

use crate::Blob;

/// How many files with equal content are tried for one chunk.
const MAX_COPIES: usize = 16;

type Read = (Attachment, ChunkRequest, Vec<Blob>);

#[derive(Debug)]
pub(crate) struct BlobServer {
    /// Each with how many jobs and tasks list it. No other blob is ever sent.
    ///
    /// Blobs with equal content are kept apart by their sources, since a job that has ended may
    /// delete its file.
    blobs: BTreeMap<(BlobId, usize), (Blob, usize)>,
    /// The way to the thread that reads files, which starts with the first request for one.
    reader: Option<mpsc::Sender<Read>>,
    answer: mpsc::Sender<(Attachment, Chunk)>,
    answers: mpsc::Receiver<(Attachment, Chunk)>,
    waker: Waker,
}

impl BlobServer {
    /// It wakes `waker` when a chunk has been read.
    pub(crate) fn new(waker: Waker) -> Self {
        let (answer, answers) = mpsc::channel();
        Self { blobs: BTreeMap::new(), reader: None, answer, answers, waker }
    }

    /// Serves these until they are removed.
    pub(crate) fn add(&mut self, blobs: &[Blob]) {
        for blob in blobs.iter().filter(|blob| !blob.is_kept()) {
            self.blobs.entry((blob.id, blob.source())).or_insert_with(|| (blob.clone(), 0)).1 += 1;
        }
    }

    pub(crate) fn remove(&mut self, blobs: &[Blob]) {
        for blob in blobs {
            if let Entry::Occupied(mut entry) = self.blobs.entry((blob.id, blob.source())) {
                entry.get_mut().1 -= 1;
                if entry.get().1 == 0 {
                    entry.remove();
                }
            }
        }
    }

    pub(crate) fn read(&mut self, attachment: Attachment, request: ChunkRequest) {
        let equal = self.blobs.range((request.blob, 0)..=(request.blob, usize::MAX));
        let copies: Vec<_> = equal.take(MAX_COPIES).map(|(_, (blob, _))| blob.clone()).collect();
        let content = match copies.iter().find(|blob| blob.is_in_memory()) {
            Some(blob) => blob.chunk(request.index),
            None => match self.reader() {
                Ok(reader) => return drop(reader.send((attachment, request, copies))),
                Err(cause) => Err(format!("its client cannot start a thread: {cause}")),
            },
        };
        let content = content.map_err(ChunkFault::Unreadable);
        let _ = self.answer.send((attachment, Chunk { number: request.number, content }));
    }

    #[inline]
    pub(crate) fn next_chunk(&mut self) -> Option<(Attachment, Chunk)> {
        self.answers.try_recv().ok()
    }

    fn reader(&mut self) -> io::Result<&mpsc::Sender<Read>> {
        let (answer, waker) = (self.answer.clone(), self.waker.clone());
        let reader = match self.reader.take() {
            Some(reader) => reader,
            None => {
                let (reader, reads) = mpsc::channel::<Read>();
                std::thread::Builder::new().name("blob-reader".into()).spawn(move || {
                    spadger_os::give_way();
                    for (attachment, ChunkRequest { number, index, .. }, copies) in reads {
                        let content = read_any(&copies, index).map_err(ChunkFault::Unreadable);
                        let _ = answer.send((attachment, Chunk { number, content }));
                        waker.wake_by_ref();
                    }
                })?;
                reader
            }
        };
        Ok(self.reader.insert(reader))
    }
}

/// A chunk from the first of `copies` that can still be read.
fn read_any(copies: &[Blob], index: u32) -> Result<Bytes, String> {
    let gone = Err("its client no longer has its data".into());
    copies.iter().fold(gone, |read, blob| read.or_else(|_| blob.chunk(index)))
}
