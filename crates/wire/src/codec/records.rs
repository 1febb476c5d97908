//! Lists of tasks and of outcomes, which are nearly all that a busy fleet sends.
//!
//! A list is a `u32` count and its records. A record is a head byte, then whichever of an id, a
//! span and a payload the head says follow. Ids mostly count up by one, and are then left out.
//! Integers are little-endian.

use bytes::Bytes;
use spadger_core::{Span, TaskId};

use super::LARGE;
use super::spliced::SplicedBuffer;
use crate::{Outcome, Payload, Status, Task, Work, limits};

/// The head's low bits say which kind of work or status it is.
const KIND: u8 = 0x1f;

const HAS_ID: u8 = 0x20;
const HAS_SPAN: u8 = 0x40;
const HAS_PAYLOAD: u8 = 0x80;
/// The most bytes of a record, but for its payload.
const LONGEST_HEAD: usize = 21;
/// Payloads up to this mean size share one buffer. Any one of them keeps all of it alive.
const SHARED_BELOW: usize = 256;
/// The id that a list's first record has if it gives none.
const FIRST_ID: TaskId = TaskId { index: 0, generation: 0 };

/// What tasks and outcomes have in common.
pub(super) trait WireRecord: Sized {
    /// How many times its own size a payload may keep alive, to share its frame's buffer.
    const MOST_KEPT: usize;

    fn parts(&self) -> (TaskId, u8, Span, &Payload);
    fn from_parts(id: TaskId, kind: u8, span: Span, payload: Payload) -> Option<Self>;
}

impl WireRecord for Task {
    /// The tasks of a message end at about the same time.
    const MOST_KEPT: usize = limits::BATCH;

    #[inline]
    fn parts(&self) -> (TaskId, u8, Span, &Payload) {
        let (kind, span) = match self.work {
            Work::Noop => (0, Span::ZERO),
            Work::Sleep(span) => (1, span),
            Work::Spin(span) => (2, span),
            Work::Real { retries } => (3, Span(retries)),
        };
        (self.id, kind, span, &self.payload)
    }

    #[inline]
    fn from_parts(id: TaskId, kind: u8, span: Span, payload: Payload) -> Option<Self> {
        let work = match kind {
            0 => Work::Noop,
            1 => Work::Sleep(span),
            2 => Work::Spin(span),
            3 => Work::Real { retries: span.0 },
            _ => return None,
        };
        Some(Self { id, work, payload })
    }
}

impl WireRecord for Outcome {
    /// A user may keep any one output for good.
    const MOST_KEPT: usize = 4;

    #[inline]
    fn parts(&self) -> (TaskId, u8, Span, &Payload) {
        (self.id, self.status as u8, self.ran, &self.output)
    }

    #[inline]
    fn from_parts(id: TaskId, kind: u8, ran: Span, output: Payload) -> Option<Self> {
        Some(Self { id, status: *Status::ALL.get(usize::from(kind))?, ran, output })
    }
}

// This loop and the reader's are faster with all the registers to themselves.
#[inline(never)]
pub(super) fn write<R: WireRecord>(records: &[R], out: &mut SplicedBuffer) {
    out.bytes.extend((records.len() as u32).to_le_bytes());
    // Growing by steps would copy the payloads again. The first stands for them all.
    let first_length = records.first().map_or(0, |first| first.parts().3.len());
    let copied = if first_length < LARGE { first_length } else { 0 };
    out.bytes.reserve((records.len() * (LONGEST_HEAD + copied)).min(2 * limits::BATCH_BYTES));
    let mut expected = FIRST_ID;
    for record in records {
        let (id, kind, span, payload) = record.parts();
        let buffer = &mut out.bytes;
        let head = buffer.len();
        buffer.push(kind);
        if id != expected {
            buffer[head] |= HAS_ID;
            buffer.extend(id.index.to_le_bytes());
            buffer.extend(id.generation.to_le_bytes());
        }
        if span > Span::ZERO {
            buffer[head] |= HAS_SPAN;
            buffer.extend(span.0.to_le_bytes());
        }
        if let Some(payload) = payload.bytes() {
            buffer[head] |= HAS_PAYLOAD;
            buffer.extend((payload.len() as u32).to_le_bytes());
            out.add_payload(payload);
        }
        expected = successor(id);
    }
}

/// Reads a list that is all of `list`, which is part of `own_buffer` if there is one.
#[inline(never)]
pub(super) fn read<R: WireRecord>(
    list: &[u8],
    own_buffer: Option<&Bytes>,
    max_payload: usize,
) -> Option<Vec<R>> {
    let (mut rest, mut shared) = (list, own_buffer.map(|buffer| buffer.slice_ref(list)));
    let count = read_length(&mut rest, limits::BATCH)?;
    let (mut records, mut id) = (Vec::with_capacity(count), FIRST_ID);
    while records.len() < count {
        let [head] = take(&mut rest)?;
        let mut span = Span::ZERO;
        if head & HAS_ID != 0 {
            id = TaskId {
                index: u32::from_le_bytes(take(&mut rest)?),
                generation: u32::from_le_bytes(take(&mut rest)?),
            };
        }
        if head & HAS_SPAN != 0 {
            span = Span(u64::from_le_bytes(take(&mut rest)?));
        }
        if head & HAS_PAYLOAD != 0 {
            let length = read_length(&mut rest, max_payload)?;
            let start = list.len() - rest.len();
            rest = rest.get(length..)?;
            let payload = if list.len() <= count * SHARED_BELOW
                || own_buffer.is_some_and(|buffer| buffer.len() <= length * R::MOST_KEPT)
            {
                shared
                    .get_or_insert_with(|| Bytes::copy_from_slice(list))
                    .slice(start..start + length)
            } else {
                Bytes::copy_from_slice(&list[start..start + length])
            };
            records.push(R::from_parts(id, head & KIND, span, payload.into())?);
        } else {
            records.push(R::from_parts(id, head & KIND, span, Payload::EMPTY)?);
        }
        id = successor(id);
    }
    rest.is_empty().then_some(records)
}

#[inline]
fn successor(id: TaskId) -> TaskId {
    TaskId { index: id.index.wrapping_add(1), ..id }
}

#[inline]
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}

fn read_length(bytes: &mut &[u8], most: usize) -> Option<usize> {
    Some(u32::from_le_bytes(take(bytes)?) as usize).filter(|&length| length <= most)
}
