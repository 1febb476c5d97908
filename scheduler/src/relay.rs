//! Passing workers' requests for chunks on to clients, and the chunks back.
//!
//! A scheduler keeps no blob, and a chunk only until it has been sent on. A client is asked for
//! [`AT_ONCE`] chunks at a time, however many workers want some, and may send no others.
//!
//! For example, worker W asks for chunk 0 as its request 7. The client is asked for it as request 0,
//! and its answer goes to W as 7. If W has gone meanwhile, the answer is dropped.

use std::collections::{BTreeMap, VecDeque};

use spadger_protocol::{Chunk, ChunkRequest, Outbox, Peer, ToClient, ToWorker, Violation, limits};

/// More keeps a long link fuller; fewer bounds the memory of a client and its scheduler lower.
const AT_ONCE: usize = 32;
/// Far more than the workers of a fleet ask of one client at a time.
const MOST_WAITING: usize = 32 * limits::WORKERS;

#[derive(Debug, Default)]
pub(crate) struct Relay {
    /// Those that are wanted for any chunk.
    clients: BTreeMap<Peer, Requests>,
    next_number: u64,
}

#[derive(Debug, Default)]
struct Requests {
    /// By the number that the client was given. The worker is `None` once it has gone.
    sent: BTreeMap<u64, (Option<Peer>, u64)>,
    waiting: VecDeque<(Peer, ChunkRequest)>,
}

impl Relay {
    pub(crate) fn is_empty(&self) -> bool {
        self.clients.is_empty()
    }

    pub(crate) fn request(
        &mut self,
        worker: Peer,
        client: Peer,
        request: ChunkRequest,
        out: &mut Outbox,
    ) {
        let waiting = &mut self.clients.entry(client).or_default().waiting;
        if waiting.len() >= MOST_WAITING {
            return out.hang_up(worker);
        }
        waiting.push_back((worker, request));
        self.ask(client, out);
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
        let asked = self.clients.get_mut(&client).and_then(|its| its.sent.remove(&chunk.number));
        let (worker, number) = asked.ok_or(Violation("a chunk that was not asked for"))?;
        if let Some(worker) = worker {
            out.send(worker, ToWorker::Chunk(Chunk { number, ..chunk }));
        }
        self.ask(client, out);
        Ok(())
    }

    /// Forgets a client or a worker that has gone.
    pub(crate) fn forget(&mut self, peer: Peer) {
        self.clients.remove(&peer);
        for requests in self.clients.values_mut() {
            requests.waiting.retain(|&(worker, _)| worker != peer);
            for (worker, _) in requests.sent.values_mut() {
                worker.take_if(|worker| *worker == peer);
            }
        }
    }

    fn ask(&mut self, client: Peer, out: &mut Outbox) {
        let Some(requests) = self.clients.get_mut(&client) else { return };
        while requests.sent.len() < AT_ONCE
            && let Some((worker, request)) = requests.waiting.pop_front()
        {
            let number = self.next_number;
            self.next_number += 1;
            requests.sent.insert(number, (Some(worker), request.number));
            out.send(client, ToClient::SendChunk(ChunkRequest { number, ..request }));
        }
        if requests.sent.is_empty() {
            self.clients.remove(&client);
        }
    }
}
