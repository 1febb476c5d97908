//! What a client sends and hears of its [values](crate::values).

use bytes::Bytes;
use spadger_core::{Attachment, Span, Time};
use spadger_machine::{Outbox, Peer, Violation};
use spadger_wire::{BlobId, Chunk, ChunkFault, ChunkRequest, Outcome, Status};

use super::{BACKED_UP_FOR, Client};
use crate::backlog::{Backlog, NOWHERE};
use crate::values::Place;
use crate::values::fetches::Asked;
use crate::values::holders::Reach;
use crate::{Source, ValueWish, stand_in_for};

/// How often a fetch that cannot go on is looked at.
const LOOK_EVERY: Span = Span::millis(100);

impl<S: Source> Client<S> {
    /// Hears the source's wishes, and finds out which holders can be reached.
    #[inline]
    pub(super) fn review_values(&mut self, now: Time) {
        let Backlog { values, source, .. } = &mut self.backlog;
        if values.is_empty() {
            return;
        }
        while let Some((tag, wish)) = source.next_wish() {
            let is_unfetched = |place: &Place| !matches!(place, Place::Client | Place::Failed(_));
            match wish {
                ValueWish::Release => values.release(tag, source),
                ValueWish::Fetch if values.get(tag).is_some_and(|it| is_unfetched(&it.place)) => {
                    values.fetches.begin(tag)
                }
                ValueWish::Fetch => {}
            }
        }
        if values.holders.is_stale {
            let stranded = values.holders.review(now, &self.routes, self.give_up_at.is_some());
            self.evacuate(&stranded);
        }
    }

    /// Asks for chunks, as far as there is room.
    #[inline]
    pub(super) fn fetch_values(&mut self, now: Time, out: &mut Outbox) {
        self.look_at = None;
        if self.backlog.values.fetches.is_empty() {
            return;
        }
        while self.backlog.values.fetches.has_room()
            && let Some((under, request)) = self.backlog.values.fetches.to_pass_on.pop_front()
        {
            self.pass_on(now, under, request, out);
        }
        if self.backlog.source.is_backed_up() {
            return self.look_at = Some(now + BACKED_UP_FOR);
        }
        self.look_at = Some(now + LOOK_EVERY);
        let mut least = 0;
        while self.backlog.values.fetches.has_room()
            && let Some(tag) = self.backlog.values.fetches.first_from(least)
        {
            least = tag + 1;
            if self.backlog.seek_value(now, tag)
                && let values = &mut self.backlog.values
                && let Some(id) = values.get(tag).map(|value| value.id)
                && let Reach::Through(scheduler) = values.holders.reach(now, id)
            {
                values.fetches.ask_for(tag, id, scheduler, out);
            }
        }
    }

    pub(super) fn evacuate(&mut self, ids: &[BlobId]) {
        let values = &mut self.backlog.values;
        for &id in ids {
            values.find(id).into_iter().for_each(|tag| values.evacuate(tag));
        }
    }

    /// Takes a worker's request for a chunk, which came under this attachment.
    pub(super) fn take_request(&mut self, under: Attachment, request: ChunkRequest) {
        match request.blob.value() {
            Some(_) => self.backlog.values.fetches.to_pass_on.push_back((under, request)),
            None => self.backlog.source.read_chunk(under, request),
        }
    }

    pub(super) fn take_chunk(
        &mut self,
        now: Time,
        from: Peer,
        chunk: Chunk,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        let asked = self.backlog.values.fetches.take_answered(from, chunk.number);
        let asked = asked.ok_or(Violation("a chunk that was not asked for"))?;
        let values = &mut self.backlog.values;
        let bytes = match chunk.content {
            Ok(bytes) if bytes.len() as u64 == asked.id.len_of(asked.index) => Some(bytes),
            Err(ChunkFault::OutOfReach) => {
                values.holders.note_out_of_reach(now, asked.id);
                None
            }
            _ => {
                values.find(asked.id).into_iter().for_each(|tag| values.lose(tag));
                None
            }
        };
        self.settle_request(now, asked, bytes, out);
        Ok(())
    }

    /// Does without the chunks that a scheduler which has gone was asked for.
    pub(super) fn forget_requests_at(&mut self, now: Time, scheduler: Peer, out: &mut Outbox) {
        for asked in self.backlog.values.fetches.take_unanswered(scheduler) {
            self.settle_request(now, asked, None, out);
        }
    }

    /// Has a worker's request answered by the source, or by the value's holder.
    fn pass_on(&mut self, now: Time, under: Attachment, request: ChunkRequest, out: &mut Outbox) {
        let Backlog { values, source, .. } = &mut self.backlog;
        let found = values.find(request.blob).and_then(|tag| Some((tag, &values.get(tag)?.place)));
        match (found, values.holders.reach(now, request.blob)) {
            (Some((tag, Place::Client)), _) => {
                let blob = stand_in_for(tag, request.blob.len);
                source.read_chunk(under, ChunkRequest { blob, ..request });
            }
            (Some(_), Reach::Through(scheduler)) => {
                values.fetches.pass_on(under, request, scheduler, out)
            }
            // The worker gives its task back, and that waits here until it can have the value.
            _ => {
                let chunk = Chunk { number: request.number, content: Err(ChunkFault::OutOfReach) };
                self.send_chunk(under, chunk, out);
            }
        }
    }

    fn settle_request(&mut self, now: Time, asked: Asked, bytes: Option<Bytes>, out: &mut Outbox) {
        let Backlog { values, source, .. } = &mut self.backlog;
        if let Some((under, number)) = asked.on_behalf_of {
            let content = bytes.ok_or(ChunkFault::OutOfReach);
            self.send_chunk(under, Chunk { number, content }, out);
        } else if let Some(tag) = values.find(asked.id)
            && values.fetches.receive(tag, asked, bytes, |bytes| source.value_part(tag, bytes))
        {
            self.backlog.complete_value(now, tag, Outcome::bare(NOWHERE, Status::Succeeded));
        }
    }
}
