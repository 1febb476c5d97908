//! Frames: messages as bytes on a stream.
//!
//! A frame is a little-endian `u32` length, then the message in postcard, then its tasks or
//! outcomes, if it is a message that has them. Those have an encoding of their own, which is
//! several times faster, and takes one allocation for many small payloads.

mod records;

use std::fmt;
use std::marker::PhantomData;

use bytes::{Buf, BytesMut};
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
pub fn encode(message: Message, buffer: &mut Vec<u8>) {
    let start = buffer.len();
    buffer.extend([0; PREFIX]);
    postcard::to_io(&message, &mut *buffer).expect("a message always encodes");
    match &message {
        Message::Submit { tasks, .. }
        | Message::Grant { tasks, .. }
        | Message::HandBack { tasks, .. } => records::write(tasks, buffer),
        Message::Outcomes { outcomes, .. } | Message::Done { outcomes, .. } => {
            records::write(outcomes, buffer)
        }
        _ => {}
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
        let Some(&prefix) = self.buffer.first_chunk() else { return Ok(None) };
        let length = u32::from_le_bytes(prefix) as usize;
        if length > limits::FRAME {
            return Err(FrameError::TooLarge(length));
        }
        let Some(body) = self.buffer.get(PREFIX..PREFIX + length) else { return Ok(None) };
        let message = decode(body).ok_or(FrameError::Malformed)?;
        self.buffer.advance(PREFIX + length);
        Ok(Some(message))
    }
}

fn decode(body: &[u8]) -> Option<Message> {
    let (mut message, rest) = postcard::take_from_bytes(body).ok()?;
    match &mut message {
        Message::Submit { tasks, .. }
        | Message::Grant { tasks, .. }
        | Message::HandBack { tasks, .. } => *tasks = records::read(rest)?,
        Message::Outcomes { outcomes, .. } | Message::Done { outcomes, .. } => {
            *outcomes = records::read(rest)?
        }
        _ if !rest.is_empty() => return None,
        _ => {}
    }
    Some(message)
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
