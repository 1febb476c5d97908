//! Answering workers' requests for chunks of the blobs that this client's tasks list.
//!
//! The client's event loop never touches the disk, so a thread reads those that are files.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::sync::mpsc;
use std::task::Waker;

use spadger_protocol::{Attachment, BlobId, Chunk, ChunkRequest};

use crate::Blob;

type Read = (Attachment, ChunkRequest, Blob);

#[derive(Debug)]
pub(crate) struct BlobServer {
    /// Each with how many jobs and tasks list it. No other blob is ever sent.
    blobs: BTreeMap<BlobId, (Blob, usize)>,
    /// Once the thread has been started.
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

    /// Serves these until they are removed. Of two with the same content, the later is read.
    pub(crate) fn add(&mut self, blobs: &[Blob]) {
        for blob in blobs {
            let count = self.blobs.get(&blob.id).map_or(0, |&(_, count)| count);
            self.blobs.insert(blob.id, (blob.clone(), count + 1));
        }
    }

    pub(crate) fn remove(&mut self, blobs: &[Blob]) {
        for blob in blobs {
            if let Entry::Occupied(mut entry) = self.blobs.entry(blob.id) {
                entry.get_mut().1 -= 1;
                if entry.get().1 == 0 {
                    entry.remove();
                }
            }
        }
    }

    pub(crate) fn read(&mut self, attachment: Attachment, request: ChunkRequest) {
        let content = match self.blobs.get(&request.blob).map(|(blob, _)| blob.clone()) {
            None => Err("its client no longer has its data".into()),
            Some(blob) if blob.is_in_memory() => blob.chunk(request.index),
            Some(blob) => match self.reader() {
                Ok(reader) => return drop(reader.send((attachment, request, blob))),
                Err(cause) => Err(format!("its client cannot start a thread: {cause}")),
            },
        };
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
                    spadger_runtime::give_way();
                    for (attachment, ChunkRequest { number, index, .. }, blob) in reads {
                        let _ =
                            answer.send((attachment, Chunk { number, content: blob.chunk(index) }));
                        waker.wake_by_ref();
                    }
                })?;
                reader
            }
        };
        Ok(self.reader.insert(reader))
    }
}
