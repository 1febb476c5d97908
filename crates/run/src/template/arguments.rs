//! A program's arguments, put together in one buffer, since there may be tens of thousands.

use bytes::Bytes;

#[derive(Default)]
pub(super) struct Arguments {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    /// Whether one has been begun, though it may be empty.
    is_open: bool,
}

impl Arguments {
    /// Adds to the last argument, or begins one.
    pub(super) fn extend(&mut self, text: &[u8]) {
        self.bytes.extend_from_slice(text);
        self.is_open = true;
    }

    /// Ends the last argument, if one has been begun.
    pub(super) fn end(&mut self) {
        if std::mem::take(&mut self.is_open) {
            self.ends.push(self.bytes.len());
        }
    }

    pub(super) fn finish(self) -> Vec<Bytes> {
        let bytes = Bytes::from(self.bytes);
        let starts = std::iter::once(&0).chain(&self.ends);
        starts.zip(&self.ends).map(|(&start, &end)| bytes.slice(start..end)).collect()
    }
}
