//! Frames as bytes on a connection.
//!
//! Every frame starts with its length, as a little-endian `u32`. Each end first sends
//! [`Frame::Version`], and the two go on only if they have the same one.
//!
//! A connection has a stream each way for each [`Channel`], so that a cancel, a fence or a goodbye
//! does not queue behind megabytes of payload, nor a task behind a blob.

mod body;
mod classes;
mod decoder;
mod encoder;
mod overtakers;
mod records;

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, Deserialize, Deserializer, SeqAccess, Visitor};
use spadger_core::Span;

pub use self::decoder::Decoder;
pub use self::encoder::Encoder;
use crate::{Hello, Member, Message, Role};

/// The protocol version. Raise it in any release that changes the bytes of a frame or their meaning.
pub const VERSION: u16 = 3;

/// The bytes of a frame's length.
const PREFIX: usize = size_of::<u32>();

/// All that one end of a connection can say.
#[derive(Clone, Debug, PartialEq)]
pub enum Frame {
    /// Opens a connection: the sender's protocol version.
    Version(u16),
    /// Follows `Version`. The listener speaks first.
    Hello(Box<Hello>),
    /// From a scheduler's link layer.
    Members {
        /// The schedulers that it can reach.
        schedulers: Vec<Member>,
        /// How often to ping it while idle.
        keep_alive: Span,
        /// How long it waits for a silent worker.
        lost_after: Span,
    },
    /// From one machine to the other.
    Message(Message),
}

/// One of a connection's streams. Its number is that of the QUIC stream, among the sender's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    /// Small frames, which are sent first.
    Control = 0,
    /// Tasks, outcomes, and whatever must keep its place among them.
    Work = 1,
    /// Chunks of blobs, which are sent last.
    Data = 2,
}

/// Which of the four message types a connection brings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is named after its message type")]
pub enum Direction {
    FromClient,
    ToClient,
    ToWorker,
    FromWorker,
}

/// Why bytes are not a frame. The connection cannot be read further.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    /// Known from the length alone, before the frame is buffered.
    #[error("a frame of {0} bytes is over the limit")]
    TooLarge(usize),
    /// It does not hold exactly one thing, within the limits, that this peer may send.
    #[error("a malformed or unexpected frame")]
    Malformed,
}

impl Channel {
    /// All, the most urgent first.
    pub const ALL: [Self; 3] = [Self::Control, Self::Work, Self::Data];
}

impl Direction {
    /// That of messages from `sender` to `receiver`, if their machines talk at all.
    pub fn between(sender: &Role, receiver: &Role) -> Option<Self> {
        match (sender, receiver) {
            (Role::Client(_), Role::Scheduler { .. }) => Some(Self::FromClient),
            (Role::Scheduler { .. }, Role::Client(_)) => Some(Self::ToClient),
            (Role::Scheduler { .. }, Role::Worker(_)) => Some(Self::ToWorker),
            (Role::Worker(_), Role::Scheduler { .. }) => Some(Self::FromWorker),
            _ => None,
        }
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
