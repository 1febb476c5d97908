//! Protocol 2.
//!
//! After its length and its place among another channel's frames, a frame has a byte for its
//! kind. A message is then its direction's enum in postcard, followed by whatever `serde` skips: a
//! class, by its number on this connection; then tasks or outcomes, as [`records`]; or else
//! profiles, progress or a census, in [`tagged`] fields.

mod classes;
mod tagged;

use prost::Message as _;
use serde::{Deserialize, Serialize};

pub(super) use self::classes::Classes;
use super::{Direction, Frame, FrameError, at_most, records};
use crate::limits::{PAYLOAD, SCHEDULERS};
use crate::{FromClient, FromWorker, Grant, Member, Message, Span, ToClient, ToWorker};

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

#[inline]
pub(super) fn encode(frame: &Frame, classes: &mut Classes, buffer: &mut Vec<u8>) {
    match frame {
        Frame::Versions(_) => unreachable!("versions are sent before any is agreed"),
        Frame::Hello(hello) => {
            buffer.push(HELLO);
            buffer.extend(tagged::Hello::from(&**hello).encode_to_vec());
        }
        &Frame::Members { ref schedulers, keep_alive, lost_after } => {
            buffer.push(MEMBERS);
            write(&Members { schedulers: schedulers.clone(), keep_alive, lost_after }, buffer);
        }
        Frame::Message(message) => {
            buffer.push(MESSAGE);
            encode_message(message, classes, buffer);
        }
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
        Message::ToClient(ToClient::Roster { joined, .. }) => {
            buffer.extend(tagged::Joined::from(&joined[..]).encode_to_vec());
        }
        Message::ToClient(ToClient::Census(census)) => {
            buffer.extend(tagged::Census::from(&**census).encode_to_vec());
        }
        Message::FromClient(FromClient::Progress(progress)) => {
            buffer.extend(tagged::Progress::from(&**progress).encode_to_vec());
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
    let frame = match (body.split_first(), direction) {
        (Some((&MESSAGE, body)), Some(direction)) => {
            decode_message(body, direction, classes).map(Frame::Message)
        }
        (Some((&HELLO, body)), _) => tagged::Hello::read(body).map(Box::new).map(Frame::Hello),
        (Some((&MEMBERS, body)), _) => match read(body) {
            Some((Members { schedulers, keep_alive, lost_after }, [])) => {
                Some(Frame::Members { schedulers, keep_alive, lost_after })
            }
            _ => None,
        },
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
        Message::ToClient(ToClient::Roster { joined, .. }) => *joined = tagged::Joined::read(rest)?,
        Message::ToClient(ToClient::Census(census)) => **census = tagged::Census::read(rest)?,
        Message::FromClient(FromClient::Progress(progress)) => {
            **progress = tagged::Progress::read(rest)?
        }
        _ if !rest.is_empty() => return None,
        _ => {}
    }
    Some(message)
}

#[inline]
fn write(value: &impl Serialize, buffer: &mut Vec<u8>) {
    postcard::to_io(value, buffer).expect("memory takes any message");
}

/// The value at the start of `bytes`, and what follows it.
#[inline]
fn read<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Option<(T, &'a [u8])> {
    postcard::take_from_bytes(bytes).ok()
}
