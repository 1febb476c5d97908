//! Passing workers' requests for chunks on to clients, and the chunks back.
//!
//! - Workers that want the same chunk at about the same time share one request, or a recent answer.
//!   One that is behind then catches up, so a blob mostly leaves its client once for each scheduler.
//! - A client is asked on behalf of [`WAITERS_PER_CLIENT`] requests at a time, and may send nothing else.
//! - Workers say when they have received a chunk. Requests wait while [`MOST_ON_THEIR_WAY`] have not.
//!
//! For example, worker W asks for chunk 0 as its request 7, and the client is asked for it as request 0.
//! V asks for it too. The answer goes to both, under their own numbers, and is kept for the next.

use std::collections::{BTreeMap, VecDeque};

use spadger_machine::{Outbox, Peer, Violation};
use spadger_wire::{BlobId, Chunk, ChunkRequest, Payload, ToClient, ToWorker, limits};

/// More keeps a long link to a client fuller; fewer bounds its memory and its scheduler's lower.
const WAITERS_PER_CLIENT: usize = 32;
/// Chunks that have been sent to workers. It bounds the scheduler's memory, however many those are.
const MOST_ON_THEIR_WAY: u32 = 128;
/// The recent chunks that are kept. More lets workers drift further apart and still share them.
const MOST_KEPT: usize = 128;
/// The requests that one worker may have queued. It is far more than its cache has blobs.
const MOST_QUEUED: usize = 1 << 16;

#[derive(Debug, Default)]
pub(crate) struct Relay {
    /// Those that are wanted for any chunk.
    clients: BTreeMap<Peer, ChunkRequests>,
    /// How many requests each worker has in their queues.
    queued: BTreeMap<Peer, usize>,
    next_number: u64,
    /// The oldest first. Each is kept under its client, so no tenant is ever sent another's.
    kept: VecDeque<(Peer, ChunkId, Payload)>,
    /// By worker, and in all.
    on_their_way: BTreeMap<Peer, u32>,
    total_on_their_way: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct ChunkId {
    blob: BlobId,
    index: u32,
}

#[derive(Debug, Default)]
struct ChunkRequests {
    /// By the number that the client was given.
    sent: BTreeMap<u64, SentChunk>,
    queued: VecDeque<(Peer, ChunkRequest)>,
}

#[derive(Debug)]
struct SentChunk {
    id: ChunkId,
    /// Each worker, and its own number for the request.
    waiters: Vec<(Peer, u64)>,
}

impl Relay {
    /// Whether no request is unanswered.
    pub(crate) fn is_empty(&self) -> bool {
        self.clients.is_empty()
    }

    pub(crate) fn request(
        &mut self,
        worker: Peer,
        client: Peer,
        request: ChunkRequest,
    ) -> Result<(), Violation> {
        let queued = self.queued.entry(worker).or_default();
        if *queued >= MOST_QUEUED {
            return Err(Violation("too many requests for chunks"));
        }
        *queued += 1;
        self.clients.entry(client).or_default().queued.push_back((worker, request));
        Ok(())
    }

    pub(crate) fn answer(
        &mut self,
        client: Peer,
        chunk: Chunk,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        let length = chunk.content.as_ref().map_or_else(String::len, |bytes| bytes.len());
        if length > limits::CHUNK {
            return Err(Violation("a chunk that is too large"));
        }
        let sent = self.clients.get_mut(&client).and_then(|its| its.sent.remove(&chunk.number));
        let SentChunk { id, waiters } = sent.ok_or(Violation("a chunk that was not asked for"))?;
        for (worker, number) in waiters {
            self.send(worker, Chunk { number, content: chunk.content.clone() }, out);
        }
        if let Ok(bytes) = chunk.content {
            if self.kept.len() == MOST_KEPT {
                self.kept.pop_front();
            }
            self.kept.push_back((client, id, bytes.into()));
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

    /// Forgets a client or a worker that has gone.
    pub(crate) fn forget(&mut self, peer: Peer) {
        for (worker, _) in self.clients.remove(&peer).unwrap_or_default().queued {
            self.queued.entry(worker).and_modify(|queued| *queued -= 1);
        }
        self.queued.remove(&peer);
        self.kept.retain(|&(client, ..)| client != peer);
        self.count_received(peer, u32::MAX);
        for requests in self.clients.values_mut() {
            requests.queued.retain(|&(worker, _)| worker != peer);
            for sent in requests.sent.values_mut() {
                sent.waiters.retain(|&(worker, _)| worker != peer);
            }
        }
    }

    /// Serves the clients' queues by turns, as far as there is room.
    #[inline]
    pub(crate) fn advance(&mut self, out: &mut Outbox) {
        if self.clients.is_empty() {
            return;
        }
        let mut turns: VecDeque<_> = self.clients.keys().copied().collect();
        // Room often comes for one chunk at a time, and the same client must not always get it.
        turns.rotate_left(self.next_number as usize % self.clients.len());
        while self.total_on_their_way < MOST_ON_THEIR_WAY
            && let Some(client) = turns.pop_front()
        {
            if self.serve_next(client, out) {
                turns.push_back(client);
            }
        }
        self.clients.retain(|_, its| !its.sent.is_empty() || !its.queued.is_empty());
    }

    /// Returns whether the client had a request that could be served.
    fn serve_next(&mut self, client: Peer, out: &mut Outbox) -> bool {
        let ChunkRequests { sent, queued } =
            self.clients.get_mut(&client).expect("it has requests");
        // A request whose worker has gone still counts, until the client has answered it.
        let waiters: usize = sent.values().map(|sent| sent.waiters.len().max(1)).sum();
        let Some((worker, request)) = queued.pop_front_if(|_| waiters < WAITERS_PER_CLIENT) else {
            return false;
        };
        self.queued.entry(worker).and_modify(|queued| *queued -= 1);
        let number = self.next_number;
        self.next_number += 1;
        let id = ChunkId { blob: request.blob, index: request.index };
        if let Some((.., bytes)) = self.kept.iter().rfind(|kept| (kept.0, kept.1) == (client, id)) {
            let content = Ok(bytes.clone().into_bytes());
            self.send(worker, Chunk { number: request.number, content }, out);
        } else if let Some(same) = sent.values_mut().find(|sent| sent.id == id) {
            same.waiters.push((worker, request.number));
        } else {
            sent.insert(number, SentChunk { id, waiters: vec![(worker, request.number)] });
            out.send(client, ToClient::SendChunk(ChunkRequest { number, ..request }));
        }
        true
    }

    fn send(&mut self, worker: Peer, chunk: Chunk, out: &mut Outbox) {
        *self.on_their_way.entry(worker).or_default() += 1;
        self.total_on_their_way += 1;
        out.send(worker, ToWorker::Chunk(chunk));
    }
}
