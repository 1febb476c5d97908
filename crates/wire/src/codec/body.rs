//! What a frame has after its length.
//!
//! First come its place among another channel's frames, and a byte for its kind. A message is then
//! its direction's enum in postcard, followed by whatever `serde` skips: a class, by its number on
//! this connection, and then tasks or outcomes, as [`records`].
//!
//! The version has a form of its own, which never changes, so that any two releases can tell each
//! other theirs: a zero, and then the number twice.

use bytes::Bytes;
use serde::Deserialize;
use spadger_core::Span;

use super::classes::Classes;
use super::spliced::SplicedBuffer;
use super::values::{read, write};
use super::{Direction, Frame, FrameError, records};
use crate::bounded::at_most;
use crate::limits::{DIRECTORY_PAGE, PAYLOAD, SCHEDULERS};
use crate::{DirectoryEntry, FromClient, FromWorker, Grant, Member, Message, ToClient, ToWorker};

const HELLO: u8 = 0;
const MEMBERS: u8 = 1;
const MESSAGE: u8 = 2;
const INQUIRE: u8 = 3;
const DIRECTORY: u8 = 4;

#[derive(Deserialize)]
struct Members {
    #[serde(deserialize_with = "at_most::<SCHEDULERS, _, _>")]
    schedulers: Vec<Member>,
    keep_alive: Span,
    lost_after: Span,
    has_other_cells: bool,
}

#[derive(Deserialize)]
struct Directory {
    is_fresh: bool,
    #[serde(deserialize_with = "at_most::<DIRECTORY_PAGE, _, _>")]
    entries: Vec<DirectoryEntry>,
}

/// `follows` is how many frames the other channel has had.
#[inline]
pub(super) fn encode(frame: &Frame, follows: u32, classes: &mut Classes, out: &mut SplicedBuffer) {
    let buffer = &mut out.bytes;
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
        Frame::Members { schedulers, keep_alive, lost_after, has_other_cells } => {
            begin(MEMBERS);
            write(&(schedulers, keep_alive, lost_after, has_other_cells), buffer);
        }
        Frame::Inquire(home) => {
            begin(INQUIRE);
            write(home, buffer);
        }
        Frame::Directory { is_fresh, entries } => {
            begin(DIRECTORY);
            write(&(is_fresh, entries), buffer);
        }
        Frame::Message(message) => {
            begin(MESSAGE);
            encode_message(message, classes, out);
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
fn encode_message(message: &Message, classes: &mut Classes, out: &mut SplicedBuffer) {
    let buffer = &mut out.bytes;
    match message {
        Message::FromClient(message) => write(message, buffer),
        Message::ToClient(message) => write(message, buffer),
        Message::ToWorker(message) => write(message, buffer),
        Message::FromWorker(message) => write(message, buffer),
        Message::Lending(message) => write(message, buffer),
    }
    match message {
        Message::FromClient(FromClient::Submit { class, tasks, .. })
        | Message::ToWorker(ToWorker::Grant(Grant { class, tasks, .. }))
        | Message::FromWorker(FromWorker::HandBack { class, tasks, .. }) => {
            classes.write(class, buffer);
            records::write(tasks, out);
        }
        Message::ToClient(ToClient::Outcomes { outcomes, .. })
        | Message::FromWorker(FromWorker::Done { outcomes, .. }) => records::write(outcomes, out),
        _ => {}
    }
}

/// `own_buffer` is that of a frame which has one. Payloads may then share it.
#[inline]
pub(super) fn decode(
    body: &[u8],
    own_buffer: Option<&Bytes>,
    direction: Option<Direction>,
    classes: &mut Classes,
) -> Result<Frame, FrameError> {
    let frame = match (body.split_first(), direction) {
        (Some((&MESSAGE, body)), Some(direction)) => {
            decode_message(body, own_buffer, direction, classes).map(Frame::Message)
        }
        (Some((&HELLO, body)), _) => read_all(body).map(Frame::Hello),
        (Some((&MEMBERS, body)), _) => {
            read_all(body).map(|Members { schedulers, keep_alive, lost_after, has_other_cells }| {
                Frame::Members { schedulers, keep_alive, lost_after, has_other_cells }
            })
        }
        (Some((&INQUIRE, body)), _) => read_all(body).map(Frame::Inquire),
        (Some((&DIRECTORY, body)), _) => read_all(body)
            .filter(|page: &Directory| page.entries.iter().all(DirectoryEntry::is_valid))
            .map(|Directory { is_fresh, entries }| Frame::Directory { is_fresh, entries }),
        _ => None,
    };
    frame.ok_or(FrameError::Malformed)
}

#[inline]
fn decode_message(
    body: &[u8],
    own_buffer: Option<&Bytes>,
    direction: Direction,
    classes: &mut Classes,
) -> Option<Message> {
    let (mut message, mut rest) = match direction {
        Direction::FromClient => read(body).map(|(head, rest)| (Message::FromClient(head), rest)),
        Direction::ToClient => read(body).map(|(head, rest)| (Message::ToClient(head), rest)),
        Direction::ToWorker => read(body).map(|(head, rest)| (Message::ToWorker(head), rest)),
        Direction::FromWorker => read(body).map(|(head, rest)| (Message::FromWorker(head), rest)),
        Direction::Lending => read(body).map(|(head, rest)| (Message::Lending(head), rest)),
    }?;
    match &mut message {
        Message::FromClient(FromClient::Submit { class, tasks, .. })
        | Message::ToWorker(ToWorker::Grant(Grant { class, tasks, .. }))
        | Message::FromWorker(FromWorker::HandBack { class, tasks, .. }) => {
            *class = classes.read(&mut rest)?;
            *tasks = records::read(rest, own_buffer, class.max_payload())?;
        }
        Message::ToClient(ToClient::Outcomes { outcomes, .. })
        | Message::FromWorker(FromWorker::Done { outcomes, .. }) => {
            *outcomes = records::read(rest, own_buffer, PAYLOAD)?
        }
        // A scheduler passes this class on, in pages that must fit a frame.
        Message::FromClient(FromClient::Progress(progress)) if !progress.is_valid() => {
            return None;
        }
        Message::FromClient(FromClient::Promise(promise))
        | Message::ToClient(ToClient::Promised(promise))
            if !promise.is_valid() =>
        {
            return None;
        }
        Message::FromClient(FromClient::Go { go, .. }) | Message::ToWorker(ToWorker::Go(go))
            if !go.is_valid() =>
        {
            return None;
        }
        Message::FromWorker(FromWorker::Holding(holding))
            if !(holding.held.is_valid() && holding.received.is_valid()) =>
        {
            return None;
        }
        Message::FromClient(FromClient::Challenge { class, .. })
        | Message::ToWorker(ToWorker::Challenge { class, .. })
            if class.gang().is_none() =>
        {
            return None;
        }
        Message::FromClient(
            FromClient::Seek { class, .. } | FromClient::Challenge { class, .. },
        )
        | Message::ToWorker(ToWorker::Challenge { class, .. })
        | Message::ToClient(ToClient::Overdue { class, .. })
            if !class.is_valid() || class.data.is_some() =>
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
