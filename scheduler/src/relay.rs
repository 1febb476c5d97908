//! Passing requests for chunks on to whoever has them, and the chunks back.
//!
//! - A blob's *source* is its client. A value's is its holder, and a worker's request that the holder
//!   cannot answer goes to the client instead, which knows what has become of the value.
//! - Those who want the same chunk at about the same time share one request, or a recent answer.
//!   One that is behind then catches up, so a blob mostly leaves its source once for each scheduler.
//! - A source is asked on behalf of [`WAITERS_PER_SOURCE`] requests at a time, and may send nothing else.
//! - Workers say when they have received a chunk. Requests wait while [`MOST_ON_THEIR_WAY`] have not.
//!
//! For example, worker W asks for chunk 0 as its request 7, and the client is asked for it as request 0.
//! V asks for it too. The answer goes to both, under their own numbers, and is kept for the next.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use spadger_core::TenantId;
use spadger_machine::{Outbox, Peer, Violation};
use spadger_wire::{BlobId, Chunk, ChunkFault, ChunkRequest, Payload, ToClient, ToWorker, limits};

/// More keeps a long link to a source fuller; fewer bounds its memory and its scheduler's lower.
const WAITERS_PER_SOURCE: usize = 32;
/// Chunks that have been sent to workers. It bounds the scheduler's memory, however many those are.
const MOST_ON_THEIR_WAY: u32 = 128;
/// The recent chunks that are kept. More lets workers drift further apart and still share them.
const MOST_KEPT: usize = 128;
/// The requests that one worker may have unanswered. It is far more than its cache has blobs.
const MOST_UNANSWERED: usize = 1 << 16;

#[derive(Debug, Default)]
pub(crate) struct Relay {
    /// Those that are wanted for any chunk.
    sources: BTreeMap<Peer, ChunkRequests>,
    /// How many requests each asker has unanswered.
    unanswered: BTreeMap<Peer, usize>,
    next_number: u64,
    /// The oldest first, each with its source.
    kept: VecDeque<(Peer, ChunkId, Payload)>,
    /// By worker, and in all.
    on_their_way: BTreeMap<Peer, u32>,
    total_on_their_way: u32,
}

/// A request, and whose it is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Waiter {
    pub(crate) asker: Peer,
    /// Whose blob it is. That may be the asker's own.
    pub(crate) client: Peer,
    pub(crate) tenant: TenantId,
    pub(crate) request: ChunkRequest,
}

/// With its tenant, so that none is ever sent another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct ChunkId {
    tenant: TenantId,
    blob: BlobId,
    index: u32,
}

#[derive(Debug, Default)]
struct ChunkRequests {
    /// By the number that the source was given.
    sent: BTreeMap<u64, SentChunk>,
    queued: VecDeque<Waiter>,
}

#[derive(Debug)]
struct SentChunk {
    id: ChunkId,
    waiters: Vec<Waiter>,
}

impl Relay {
    /// Whether no request is unanswered.
    pub(crate) fn is_empty(&self) -> bool {
        self.sources.is_empty()
    }

    /// Whether this source is wanted for any chunk.
    pub(crate) fn awaits(&self, source: Peer) -> bool {
        self.sources.contains_key(&source)
    }

    /// Takes a request. If it is for a value whose holder answers this scheduler, that is `holder`.
    pub(crate) fn request(
        &mut self,
        waiter: Waiter,
        holder: Option<Peer>,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        let most = if waiter.is_client() { limits::FETCHED_CHUNKS } else { MOST_UNANSWERED };
        let unanswered = self.unanswered.entry(waiter.asker).or_default();
        if *unanswered >= most {
            return Err(Violation("too many requests for chunks"));
        }
        *unanswered += 1;
        match holder {
            Some(holder) => self.sources.entry(holder).or_default().queued.push_back(waiter),
            None => self.do_without_holder(waiter, ChunkFault::OutOfReach, out),
        }
        Ok(())
    }

    pub(crate) fn answer(
        &mut self,
        source: Peer,
        chunk: Chunk,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        if chunk.size() > limits::CHUNK {
            return Err(Violation("a chunk that is too large"));
        }
        let sent = self.sources.get_mut(&source).and_then(|its| its.sent.remove(&chunk.number));
        let SentChunk { id, waiters } = sent.ok_or(Violation("a chunk that was not asked for"))?;
        for waiter in waiters {
            match chunk.content.clone() {
                Err(fault) if source != waiter.client => self.do_without_holder(waiter, fault, out),
                content => self.send(waiter, content, out),
            }
        }
        if let Ok(bytes) = chunk.content {
            if self.kept.len() == MOST_KEPT {
                self.kept.pop_front();
            }
            self.kept.push_back((source, id, bytes.into()));
        }
        Ok(())
    }

    /// Counts up to `chunks` as no longer on their way to a worker.
    pub(crate) fn count_received(&mut self, worker: Peer, chunks: u32) {
        let before = self.on_their_way.remove(&worker).unwrap_or(0);
        self.total_on_their_way -= before.min(chunks);
        if before > chunks {
            self.on_their_way.insert(worker, before - chunks);
        }
    }

    /// Has nobody wait for a worker that is silent or gone. It may still answer what it was asked.
    pub(crate) fn do_without_worker(&mut self, worker: Peer, out: &mut Outbox) {
        self.count_received(worker, u32::MAX);
        let Some(ChunkRequests { sent, queued }) = self.sources.get_mut(&worker) else { return };
        let sent = sent.values_mut().flat_map(|sent| sent.waiters.drain(..));
        for waiter in sent.chain(queued.drain(..)).collect::<Vec<_>>() {
            self.do_without_holder(waiter, ChunkFault::OutOfReach, out);
        }
    }

    /// Forgets a client or a worker that has gone.
    pub(crate) fn forget(&mut self, peer: Peer, out: &mut Outbox) {
        let mut stays = |waiter: &Waiter| {
            let stays = waiter.asker != peer && waiter.client != peer;
            self.unanswered.entry(waiter.asker).and_modify(|count| *count -= usize::from(!stays));
            stays
        };
        for requests in self.sources.values_mut() {
            requests.queued.retain(&mut stays);
            requests.sent.values_mut().for_each(|sent| sent.waiters.retain(&mut stays));
        }
        self.do_without_worker(peer, out);
        self.sources.remove(&peer);
        self.unanswered.remove(&peer);
        self.kept.retain(|&(source, ..)| source != peer);
    }

    /// Serves the sources' queues by turns, as far as there is room.
    #[inline]
    pub(crate) fn advance(&mut self, out: &mut Outbox) {
        if self.sources.is_empty() {
            return;
        }
        let mut turns: VecDeque<_> = self.sources.keys().copied().collect();
        // Room often comes for one chunk at a time, and the same source must not always get it.
        turns.rotate_left(self.next_number as usize % self.sources.len());
        while self.total_on_their_way < MOST_ON_THEIR_WAY
            && let Some(source) = turns.pop_front()
        {
            if self.serve_next(source, out) {
                turns.push_back(source);
            }
        }
        self.sources.retain(|_, its| !its.sent.is_empty() || !its.queued.is_empty());
    }

    /// Returns whether the source had a request that could be served.
    fn serve_next(&mut self, source: Peer, out: &mut Outbox) -> bool {
        let ChunkRequests { sent, queued } =
            self.sources.get_mut(&source).expect("it has requests");
        // A request whose asker has gone still counts, until the source has answered it.
        let waiters: usize = sent.values().map(|sent| sent.waiters.len().max(1)).sum();
        let Some(waiter) = queued.pop_front_if(|_| waiters < WAITERS_PER_SOURCE) else {
            return false;
        };
        let Waiter { tenant, request, .. } = waiter;
        let request = ChunkRequest { number: self.next_number, ..request };
        self.next_number += 1;
        let id = ChunkId { tenant, blob: request.blob, index: request.index };
        if let Some((.., bytes)) = self.kept.iter().rfind(|kept| (kept.0, kept.1) == (source, id)) {
            self.send(waiter, Ok(bytes.clone().into_bytes()), out);
        } else if let Some(same) = sent.values_mut().find(|sent| sent.id == id) {
            same.waiters.push(waiter);
        } else {
            sent.insert(request.number, SentChunk { id, waiters: vec![waiter] });
            if source == waiter.client {
                out.send(source, ToClient::SendChunk(request));
            } else {
                out.send(source, ToWorker::SendChunk { tenant, request });
            }
        }
        true
    }

    /// Has a worker's request go to the client, and tells a client the `fault`.
    fn do_without_holder(&mut self, waiter: Waiter, fault: ChunkFault, out: &mut Outbox) {
        if waiter.is_client() {
            self.send(waiter, Err(fault), out);
        } else {
            self.sources.entry(waiter.client).or_default().queued.push_back(waiter);
        }
    }

    fn send(&mut self, waiter: Waiter, content: Result<Bytes, ChunkFault>, out: &mut Outbox) {
        self.unanswered.entry(waiter.asker).and_modify(|count| *count -= 1);
        let chunk = Chunk { number: waiter.request.number, content };
        if waiter.is_client() {
            return out.send(waiter.asker, ToClient::Chunk(chunk));
        }
        *self.on_their_way.entry(waiter.asker).or_default() += 1;
        self.total_on_their_way += 1;
        out.send(waiter.asker, ToWorker::Chunk(chunk));
    }
}

impl Waiter {
    fn is_client(&self) -> bool {
        self.asker == self.client
    }
}
