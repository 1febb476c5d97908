//! The chunks that a client asks holders for.
//!
//! Most are of values that it is fetching. The rest it passes on, for a worker whose own scheduler
//! does not reach the holder, as in another cell.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use spadger_core::Attachment;
use spadger_machine::{Outbox, Peer};
use spadger_wire::{BlobId, ChunkRequest, FromClient, limits};

#[derive(Debug, Default)]
pub(crate) struct Fetches {
    /// By tag. Each is `None` until a chunk of it has been asked for.
    wanted: BTreeMap<u64, Option<Progress>>,
    /// Workers' requests that are still to be passed on, each with the attachment that it came under.
    pub(crate) to_pass_on: VecDeque<(Attachment, ChunkRequest)>,
    /// The requests that are unanswered, by number.
    asked: BTreeMap<u64, Asked>,
    next_number: u64,
}

#[derive(Debug)]
struct Progress {
    id: BlobId,
    /// The first chunk that has never been asked for, and earlier ones that must be again.
    next: u32,
    again: Vec<u32>,
    /// How many the source has had, and those that have come ahead of their turn.
    given: u32,
    early: BTreeMap<u32, Bytes>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Asked {
    scheduler: Peer,
    pub(crate) id: BlobId,
    pub(crate) index: u32,
    /// The attachment and the number of a request that was passed on.
    pub(crate) on_behalf_of: Option<(Attachment, u64)>,
}

impl Fetches {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.wanted.is_empty() && self.to_pass_on.is_empty() && self.asked.is_empty()
    }

    pub(crate) fn has_room(&self) -> bool {
        self.asked.len() < limits::FETCHED_CHUNKS
    }

    /// Whether any request is unanswered at this scheduler.
    pub(crate) fn awaits(&self, scheduler: Peer) -> bool {
        self.asked.values().any(|asked| asked.scheduler == scheduler)
    }

    pub(crate) fn begin(&mut self, tag: u64) {
        self.wanted.entry(tag).or_default();
    }

    pub(crate) fn end(&mut self, tag: u64) {
        self.wanted.remove(&tag);
    }

    /// The tags of the values that are wanted.
    pub(crate) fn wanted(&self) -> impl Iterator<Item = u64> {
        self.wanted.keys().copied()
    }

    /// The first value that is wanted, of those whose tags are `least` or more.
    pub(crate) fn first_from(&self, least: u64) -> Option<u64> {
        self.wanted.range(least..).next().map(|(&tag, _)| tag)
    }

    /// Asks for as many chunks of a value as there is room for. With another `id`, it starts over.
    pub(crate) fn ask_for(&mut self, tag: u64, id: BlobId, scheduler: Peer, out: &mut Outbox) {
        while self.has_room() {
            let progress = self.wanted.entry(tag).or_default();
            progress.take_if(|progress| progress.id != id);
            let new =
                || Progress { id, next: 0, again: Vec::new(), given: 0, early: BTreeMap::new() };
            let Progress { next, again, .. } = progress.get_or_insert_with(new);
            let index = match again.pop() {
                Some(index) => index,
                None if *next < id.chunks() => std::mem::replace(next, *next + 1),
                None => return,
            };
            self.ask(Asked { scheduler, id, index, on_behalf_of: None }, out);
        }
    }

    pub(crate) fn pass_on(
        &mut self,
        under: Attachment,
        request: ChunkRequest,
        scheduler: Peer,
        out: &mut Outbox,
    ) {
        let ChunkRequest { number, blob: id, index } = request;
        self.ask(Asked { scheduler, id, index, on_behalf_of: Some((under, number)) }, out);
    }

    /// Takes out the request that a scheduler has answered.
    pub(crate) fn take_answered(&mut self, scheduler: Peer, number: u64) -> Option<Asked> {
        self.asked
            .extract_if(number..=number, |_, it| it.scheduler == scheduler)
            .next()
            .map(|it| it.1)
    }

    /// Takes out the requests that a scheduler will never answer.
    pub(crate) fn take_unanswered(&mut self, scheduler: Peer) -> Vec<Asked> {
        self.asked.extract_if(.., |_, it| it.scheduler == scheduler).map(|it| it.1).collect()
    }

    /// Takes a chunk, or with `None` has it asked for again. It gives `take` those that are now in
    /// order, and returns whether the value is whole.
    pub(crate) fn receive(
        &mut self,
        tag: u64,
        asked: Asked,
        bytes: Option<Bytes>,
        mut take: impl FnMut(Bytes),
    ) -> bool {
        let progress = self.wanted.get_mut(&tag).and_then(Option::as_mut);
        let Some(progress) = progress.filter(|it| it.id == asked.id) else { return false };
        match bytes {
            Some(bytes) => drop(progress.early.insert(asked.index, bytes)),
            None => progress.again.push(asked.index),
        }
        while let Some(bytes) = progress.early.remove(&progress.given) {
            progress.given += 1;
            take(bytes);
        }
        progress.given == asked.id.chunks()
    }

    fn ask(&mut self, asked: Asked, out: &mut Outbox) {
        self.next_number += 1;
        self.asked.insert(self.next_number, asked);
        let request = ChunkRequest { number: self.next_number, blob: asked.id, index: asked.index };
        out.send(asked.scheduler, FromClient::SendChunk(request));
    }
}
