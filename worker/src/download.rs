//! How far the fetching of one blob has got.

use std::collections::VecDeque;

use spadger_core::Attachment;
use spadger_machine::Peer;
use spadger_wire::{BlobId, Payload};

/// Chunks are asked for, arrive, go to the store in order, and are then stored.
#[derive(Debug, Default)]
pub(crate) struct Download {
    /// No chunk is asked for while the store looks for it on this host.
    pub(crate) is_looking_nearby: bool,
    origin: Option<BlobOrigin>,
    /// The chunks that have been asked for and have not gone to the store: the number of each
    /// request, and its answer once that has come.
    asked: VecDeque<(u64, Option<Payload>)>,
    appended: u32,
    stored: u32,
}

/// The way to a client that has a blob.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BlobOrigin {
    pub(crate) scheduler: Peer,
    pub(crate) attachment: Attachment,
}

impl Download {
    pub(crate) fn origin(&self) -> Option<BlobOrigin> {
        self.origin
    }

    /// Goes on from the chunks that the store has. Those that were asked of another origin are asked
    /// for again.
    pub(crate) fn set_origin(&mut self, origin: Option<BlobOrigin>) {
        if self.origin != origin {
            self.origin = origin;
            self.asked.clear();
        }
    }

    /// The first chunk that has not been asked for.
    pub(crate) fn next_index(&self) -> u32 {
        self.appended + self.asked.len() as u32
    }

    /// The bytes of `blob` that have been asked for, and are not yet stored.
    pub(crate) fn bytes_in_flight(&self, blob: BlobId) -> u64 {
        (self.stored..self.next_index()).map(|index| blob.len_of(index)).sum()
    }

    pub(crate) fn note_request(&mut self, number: u64) {
        self.asked.push_back((number, None));
    }

    /// The chunk that a request is for, if its answer is still wanted.
    pub(crate) fn index_of(&self, number: u64) -> Option<u32> {
        let place = self.asked.iter().position(|&(asked, _)| asked == number)?;
        Some(self.appended + place as u32)
    }

    pub(crate) fn receive(&mut self, number: u64, chunk: Payload) {
        if let Some((_, answer)) = self.asked.iter_mut().find(|(asked, _)| *asked == number) {
            *answer = Some(chunk);
        }
    }

    /// Takes the chunk that the store is to have next, if it has come.
    pub(crate) fn next_in_order(&mut self) -> Option<Payload> {
        let (_, chunk) = self.asked.pop_front_if(|(_, answer)| answer.is_some())?;
        self.appended += 1;
        chunk
    }

    /// Returns how many chunks are now stored.
    pub(crate) fn count_stored(&mut self) -> u32 {
        self.stored += 1;
        self.stored
    }
}
