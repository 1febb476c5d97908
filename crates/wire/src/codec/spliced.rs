//! Encoded bytes, among which large payloads have a place without being copied.

use bytes::Bytes;

use super::LARGE;

#[derive(Debug, Default)]
pub(super) struct SplicedBuffer {
    /// All but the large payloads.
    pub(super) bytes: Vec<u8>,
    /// Each of those, with the place in `bytes` that it comes before.
    spliced: Vec<(usize, Bytes)>,
    spliced_length: usize,
}

impl SplicedBuffer {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.bytes.len() + self.spliced_length
    }

    #[inline]
    pub(super) fn add_payload(&mut self, payload: &Bytes) {
        if payload.len() < LARGE {
            self.bytes.extend_from_slice(payload);
        } else {
            self.spliced_length += payload.len();
            self.spliced.push((self.bytes.len(), payload.clone()));
        }
    }

    /// Passes all of it to `send`, in order, and is then empty.
    #[inline]
    pub(super) fn drain(&mut self, mut send: impl FnMut(Bytes)) {
        let mut rest = match self.bytes.len() {
            0 => return,
            1..LARGE => Bytes::copy_from_slice(&self.bytes),
            _ => std::mem::take(&mut self.bytes).into(),
        };
        let mut sent = 0;
        for (place, payload) in self.spliced.drain(..) {
            send(rest.split_to(place - sent));
            send(payload);
            sent = place;
        }
        if !rest.is_empty() {
            send(rest);
        }
        self.bytes.clear();
        self.spliced_length = 0;
    }
}
