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
mod records;
mod spliced;
mod values;

use spadger_core::Span;

pub use self::decoder::{Arrival, Decoder};
pub use self::encoder::Encoder;
pub use crate::channel::Channel;
use crate::{CellName, DirectoryEntry, Hello, Member, Message, Role};

/// The protocol version. Raise it in any release that changes the bytes of a frame or their meaning.
pub const VERSION: u16 = 4;

/// The bytes of a frame's length.
const PREFIX: usize = size_of::<u32>();
/// From this many bytes, a payload or a frame is passed on as a buffer of its own, and not copied.
/// Smaller ones cost QUIC more as pieces than they take to copy.
const LARGE: usize = 16 << 10;

/// All that one end of a connection can say.
#[derive(Clone, Debug, PartialEq)]
pub enum Frame {
    /// Opens a connection: the sender's protocol version.
    Version(u16),
    /// Follows `Version`. The listener speaks first.
    Hello(Box<Hello>),
    /// From a scheduler's link layer.
    Members {
        /// The schedulers of its cell that it can reach.
        schedulers: Vec<Member>,
        /// How often to ping it while idle.
        keep_alive: Span,
        /// How long it waits for a silent worker.
        lost_after: Span,
        /// Whether it has heard of any other cell.
        has_other_cells: bool,
    },
    /// Asks a scheduler for its directory, and once the sender is up, for the changes to that.
    ///
    /// A worker names its home, and is sent only the next few cells of the ring from there. If it
    /// names none, they begin with a cell that is short of workers.
    Inquire(Option<CellName>),
    /// From a scheduler's link layer.
    Directory {
        /// Whether it begins a whole answer, rather than going on with one or revising it.
        is_fresh: bool,
        /// Schedulers, of any cell.
        entries: Vec<DirectoryEntry>,
    },
    /// From one machine to the other.
    Message(Message),
}

/// Which of the message types a connection brings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is named after its message type")]
pub enum Direction {
    FromClient,
    ToClient,
    ToWorker,
    FromWorker,
    Lending,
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

impl Direction {
    /// That of messages from `sender` to `receiver`, if their machines talk at all.
    pub fn between(sender: &Role, receiver: &Role) -> Option<Self> {
        match (sender, receiver) {
            (Role::Client(_), Role::Scheduler { .. }) => Some(Self::FromClient),
            (Role::Scheduler { .. }, Role::Client(_)) => Some(Self::ToClient),
            (Role::Scheduler { .. }, Role::Worker(_)) => Some(Self::ToWorker),
            (Role::Worker(_), Role::Scheduler { .. }) => Some(Self::FromWorker),
            (Role::Scheduler { .. }, Role::Scheduler { .. }) => Some(Self::Lending),
            _ => None,
        }
    }
}
