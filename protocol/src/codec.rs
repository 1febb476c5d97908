//! Frames: messages as bytes on a stream.
//!
//! A frame is a little-endian `u32` length, then the message in postcard, then its payloads, each
//! behind a `u32` length. Keeping payloads out of postcard lets the decoder slice them from the
//! frame without a copy. When all are empty, that last part is left out.

use std::fmt;
use std::marker::PhantomData;

use bytes::{Buf, Bytes, BytesMut};
use serde::de::{self, Deserialize, Deserializer, SeqAccess, Visitor};

use crate::{Message, limits};

const PREFIX: usize = size_of::<u32>();

/// Why bytes are not a frame. The stream cannot be read further.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    /// Known from the length alone, before the frame is buffered.
    #[error("a frame of {0} bytes is over the limit of {max}", max = limits::FRAME)]
    TooLarge(usize),
    /// The frame does not hold exactly one message within the limits.
    #[error("a malformed frame")]
    Malformed,
}

/// Appends `message` to `buffer` as one frame.
pub fn encode(mut message: Message, buffer: &mut Vec<u8>) {
    let start = buffer.len();
    buffer.extend([0; PREFIX]);
    postcard::serialize_with_flavor(&message, Append(buffer)).expect("a message always encodes");

    let mut carries_bytes = false;
    for_each_payload(&mut message, |payload| carries_bytes |= !payload.is_empty());
    if carries_bytes {
        for_each_payload(&mut message, |payload| {
            buffer.extend((payload.len() as u32).to_le_bytes());
            buffer.extend_from_slice(payload);
        });
    }

    let length = buffer.len() - start - PREFIX;
    buffer[start..start + PREFIX].copy_from_slice(&(length as u32).to_le_bytes());
}

/// Turns a stream's bytes, however they are cut, back into messages.
#[derive(Debug, Default)]
pub struct Decoder {
    buffer: BytesMut,
}

impl Decoder {
    /// Adds the stream's next bytes.
    pub fn feed(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// The next message, once all of it has been fed.
    pub fn next_message(&mut self) -> Result<Option<Message>, FrameError> {
        let Some(length) = peek_length(&self.buffer) else { return Ok(None) };
        if length > limits::FRAME {
            return Err(FrameError::TooLarge(length));
        }
        let Some(body) = self.buffer.get(PREFIX..PREFIX + length) else { return Ok(None) };
        let (mut message, payloads) =
            postcard::take_from_bytes(body).map_err(|_| FrameError::Malformed)?;

        let payloads = payloads.len();
        self.buffer.advance(PREFIX + length - payloads);
        if payloads > 0 {
            attach_payloads(&mut message, self.buffer.split_to(payloads).freeze())?;
        }
        Ok(Some(message))
    }
}

fn peek_length(bytes: &[u8]) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.first_chunk()?) as usize)
}

fn attach_payloads(message: &mut Message, mut bytes: Bytes) -> Result<(), FrameError> {
    let mut whole = true;
    for_each_payload(message, |payload| match peek_length(&bytes) {
        Some(length) if length <= limits::PAYLOAD && PREFIX + length <= bytes.len() => {
            bytes.advance(PREFIX);
            *payload = bytes.split_to(length);
        }
        _ => whole = false,
    });
    if whole && bytes.is_empty() { Ok(()) } else { Err(FrameError::Malformed) }
}

fn for_each_payload(message: &mut Message, visit: impl FnMut(&mut Bytes)) {
    match message {
        Message::Submit { tasks, .. }
        | Message::Grant { tasks, .. }
        | Message::HandBack { tasks, .. } => {
            tasks.iter_mut().map(|task| &mut task.payload).for_each(visit);
        }
        Message::Outcomes { outcomes, .. } | Message::Done { outcomes, .. } => {
            outcomes.iter_mut().map(|outcome| &mut outcome.output).for_each(visit);
        }
        _ => {}
    }
}

/// Lets postcard write at the end of a buffer that it does not own.
struct Append<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Append<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    /// Nearly every call is a varint of up to three bytes, which is not worth calling `memcpy` for.
    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match *bytes {
            [a] => self.0.push(a),
            [a, b] => self.0.extend([a, b]),
            [a, b, c] => self.0.extend([a, b, c]),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Reads a list of at most `MAX` items, and refuses a longer one before allocating for it.
pub(crate) fn at_most<'de, const MAX: usize, D, T>(deserializer: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
{
    struct List<const MAX: usize, T>(PhantomData<T>);

    impl<'de, const MAX: usize, T: Deserialize<'de>> Visitor<'de> for List<MAX, T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "at most {MAX} items")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Vec<T>, A::Error> {
            // postcard gives no hint when the claimed length exceeds the bytes that are left.
            let length = seq.size_hint().filter(|&length| length <= MAX);
            let mut items =
                Vec::with_capacity(length.ok_or_else(|| de::Error::custom("too long"))?);
            while let Some(item) = seq.next_element()? {
                items.push(item);
            }
            Ok(items)
        }
    }

    deserializer.deserialize_seq(List::<MAX, T>(PhantomData))
}
