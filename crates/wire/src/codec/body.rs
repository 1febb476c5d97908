//! What a frame has after its length.
//!
//! First come its place among another channel's frames, and a byte for its kind. A message is then
//! its direction's enum in postcard, followed by whatever `serde` skips: a class, by its number on
//! this connection, and then tasks or outcomes, as [`records`].
//!
//! The version has a form of its own, which never changes, so that any two releases can tell each
//! other theirs: a zero, and then the number twice.

use serde::{Deserialize, Serialize};
use spadger_core::Span;

use super::classes::Classes;
use super::values::{read, write};
use super::{Direction, Frame, FrameError, records};
use crate::bounded::at_most;
use crate::limits::{PAYLOAD, SCHEDULERS};
use crate::{FromClient, FromWorker, Grant, Member, Message, ToClient, ToWorker};

const HELLO: u8 = 0;
const MEMBERS: u8 = 1;
const MESSAGE: u8 = 2;

#[derive(Serialize, Deserialize)]
struct Members {
    #[serde(deserialize_with = "at_most::<SCHEDULERS, _, _>")]
    schedulers: Vec<Member>,
    keep_alive: Span,
    lost_after: Span,
}

/// `follows` is how many frames the other channel has had.
#[inline]
pub(super) fn encode(frame: &Frame, follows: u32, classes: &mut Classes, buffer: &mut Vec<u8>) {
    let mut begin = |kind| {
        buffer.extend(follows.to_le_bytes());
        buffer.push(kind);
    };
    match frame {
        Frame::Version(version) => write(&(0u8, version, version), buffer),
        Frame::Hello(hello) => {
            begin(HELLO);
            write(hello, buffer);
        }
        &Frame::Members { ref schedulers, keep_alive, lost_after } => {
            begin(MEMBERS);
            write(&Members { schedulers: schedulers.clone(), keep_alive, lost_after }, buffer);
        }
        Frame::Message(message) => {
            begin(MESSAGE);
            encode_message(message, classes, buffer);
        }
    }
}

pub(super) fn decode_version(body: &[u8]) -> Result<Frame, FrameError> {
    match read_all::<(u8, u16, u16)>(body) {
        Some((0, _, version)) => Ok(Frame::Version(version)),
        _ => Err(FrameError::Malformed),
    }
}

#[inline]
fn encode_message(message: &Message, classes: &mut Classes, buffer: &mut Vec<u8>) {
    match message {
        Message::FromClient(message) => write(message, buffer),
        Message::ToClient(message) => write(message, buffer),
        Message::ToWorker(message) => write(message, buffer),
        Message::FromWorker(message) => write(message, buffer),
    }
    match message {
        Message::FromClient(FromClient::Submit { class, tasks, .. })
        | Message::ToWorker(ToWorker::Grant(Grant { class, tasks, .. }))
        | Message::FromWorker(FromWorker::HandBack { class, tasks, .. }) => {
            classes.write(class, buffer);
            records::write(tasks, buffer);
        }
        Message::ToClient(ToClient::Outcomes { outcomes, .. })
        | Message::FromWorker(FromWorker::Done { outcomes, .. }) => {
            records::write(outcomes, buffer)
        }
        _ => {}
    }
}

#[inline]
pub(super) fn decode(
    body: &[u8],
    direction: Option<Direction>,
    classes: &mut Classes,
) -> Result<Frame, FrameError> {
    let frame =
        match (body.split_first(), direction) {
            (Some((&MESSAGE, body)), Some(direction)) => {
                decode_message(body, direction, classes).map(Frame::Message)
            }
            (Some((&HELLO, body)), _) => read_all(body).map(Frame::Hello),
            (Some((&MEMBERS, body)), _) => {
                read_all(body).map(|Members { schedulers, keep_alive, lost_after }| {
                    Frame::Members { schedulers, keep_alive, lost_after }
                })
            }
            _ => None,
        };
    frame.ok_or(FrameError::Malformed)
}

#[inline]
fn decode_message(body: &[u8], direction: Direction, classes: &mut Classes) -> Option<Message> {
    let (mut message, mut rest) = match direction {
        Direction::FromClient => read(body).map(|(head, rest)| (Message::FromClient(head), rest)),
        Direction::ToClient => read(body).map(|(head, rest)| (Message::ToClient(head), rest)),
        Direction::ToWorker => read(body).map(|(head, rest)| (Message::ToWorker(head), rest)),
        Direction::FromWorker => read(body).map(|(head, rest)| (Message::FromWorker(head), rest)),
    }?;
    match &mut message {
        Message::FromClient(FromClient::Submit { class, tasks, .. })
        | Message::ToWorker(ToWorker::Grant(Grant { class, tasks, .. }))
        | Message::FromWorker(FromWorker::HandBack { class, tasks, .. }) => {
            *class = classes.read(&mut rest)?;
            *tasks = records::read(rest, class.max_payload())?;
        }
        Message::ToClient(ToClient::Outcomes { outcomes, .. })
        | Message::FromWorker(FromWorker::Done { outcomes, .. }) => {
            *outcomes = records::read(rest, PAYLOAD)?
        }
        // A scheduler passes this class on, in pages that must fit a frame.
        Message::FromClient(FromClient::Progress(progress))
            if !progress.class.is_valid() || progress.class != progress.class.in_brief() =>
        {
            return None;
        }
        _ if !rest.is_empty() => return None,
        _ => {}
    }
    Some(message)
}

/// The value that is all of `bytes`.
fn read_all<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Option<T> {
    read(bytes).and_then(|(value, rest)| rest.is_empty().then_some(value))
}
