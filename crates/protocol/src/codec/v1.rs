//! Protocol 1, which the first release speaks, and its conversion to and from today's messages.
//!
//! After its length, a frame has its message in postcard, and then its tasks or outcomes as
//! [`records`], if it is a message that has them.

mod types;

use std::sync::Arc;

use self::types::Message as V1;
use super::{Direction, Frame, records};
use crate::{
    FromClient, FromWorker, Grant, JobId, JobPart, Message, Probe, Span, ToClient, ToWorker, limits,
};

const NO_OPERATIONS: &str = "a peer on protocol 1 lacks the capability for operations";

/// Whether protocol 1 has the frame. It lacks some news, which its clients do without.
pub(super) fn has(frame: &Frame) -> bool {
    !matches!(
        frame,
        Frame::Message(Message::ToClient(
            ToClient::Silent { .. } | ToClient::Answering { .. } | ToClient::Unanswered { .. }
        ))
    )
}

/// The messages that a list of pools stands for, since protocol 1 has no such lists.
pub(super) fn unbundle(frame: &Frame) -> Option<Vec<Message>> {
    let Frame::Message(message) = frame else { return None };
    Some(match message {
        Message::ToWorker(ToWorker::Probes { first, others }) => {
            let pools = std::iter::once(&first.pool).chain(others);
            pools.map(|&pool| ToWorker::Probe(Probe { pool, ..*first }).into()).collect()
        }
        Message::ToWorker(ToWorker::Withdrawals(pools)) => {
            pools.iter().map(|&pool| ToWorker::Withdraw { pool, count: u32::MAX }.into()).collect()
        }
        Message::FromWorker(FromWorker::Asks(pools)) => {
            pools.iter().map(|&pool| FromWorker::Ask { pool, count: 1 }.into()).collect()
        }
        _ => return None,
    })
}

pub(super) fn encode(frame: Frame, buffer: &mut Vec<u8>) {
    let message = match frame {
        Frame::Versions(range) => V1::Versions { oldest: *range.start(), newest: *range.end() },
        Frame::Hello(hello) => V1::Hello(Box::new((*hello).into())),
        Frame::Members { schedulers, keep_alive, .. } => V1::Members { schedulers, keep_alive },
        Frame::Message(Message::FromClient(message)) => message.into(),
        Frame::Message(Message::ToClient(message)) => message.into(),
        Frame::Message(Message::ToWorker(message)) => message.into(),
        Frame::Message(Message::FromWorker(message)) => message.into(),
    };
    postcard::to_io(&message, &mut *buffer).expect("memory takes any message");
    match &message {
        V1::Submit { tasks, .. } | V1::Grant { tasks, .. } | V1::HandBack { tasks, .. } => {
            records::write(tasks, buffer);
        }
        V1::Outcomes { outcomes, .. } | V1::Done { outcomes, .. } => {
            records::write(outcomes, buffer);
        }
        _ => {}
    }
}

pub(super) fn decode(body: &[u8], direction: Option<Direction>) -> Option<Frame> {
    let (mut message, rest) = postcard::take_from_bytes(body).ok()?;
    match &mut message {
        V1::Submit { tasks, .. } | V1::Grant { tasks, .. } | V1::HandBack { tasks, .. } => {
            *tasks = records::read(rest, limits::PAYLOAD)?;
        }
        V1::Outcomes { outcomes, .. } | V1::Done { outcomes, .. } => {
            *outcomes = records::read(rest, limits::PAYLOAD)?;
        }
        _ if !rest.is_empty() => return None,
        _ => {}
    }
    Some(match message {
        V1::Versions { oldest, newest } => Frame::Versions(oldest..=newest),
        V1::Hello(hello) => Frame::Hello(Box::new((*hello).into())),
        V1::Members { schedulers, keep_alive } => {
            Frame::Members { schedulers, keep_alive, lost_after: Span::ZERO }
        }
        message => Frame::Message(match direction? {
            Direction::FromClient => from_client(message)?.into(),
            Direction::ToClient => to_client(message)?.into(),
            Direction::ToWorker => to_worker(message)?.into(),
            Direction::FromWorker => from_worker(message)?.into(),
        }),
    })
}

impl From<FromClient> for V1 {
    fn from(message: FromClient) -> Self {
        match message {
            FromClient::Attach(attachment) => Self::Attach(attachment),
            FromClient::Submit { class, tasks, .. } => Self::Submit { class: class.into(), tasks },
            FromClient::Ack { outcomes, roster } => Self::Ack { outcomes, roster },
            FromClient::Adopt { attachment, epoch, roster } => {
                Self::Adopt { attachment, epoch, roster }
            }
            FromClient::Cancel { attachment, ids } => Self::Cancel { attachment, ids },
            FromClient::Close(attachment) => Self::Close(attachment),
            FromClient::CountTraffic => Self::CountTraffic,
            FromClient::TakeCensus => Self::TakeCensus,
            FromClient::Noted => unreachable!("protocol 1 has no notice to answer"),
            FromClient::Chunk(_) => unreachable!("protocol 1 has no blobs"),
            FromClient::ListClients(_)
            | FromClient::Progress(_)
            | FromClient::CancelClients(_)
            | FromClient::DrainWorkers(_) => unreachable!("{NO_OPERATIONS}"),
        }
    }
}

fn from_client(message: V1) -> Option<FromClient> {
    Some(match message {
        V1::Attach(attachment) => FromClient::Attach(attachment),
        V1::Submit { class, tasks } => {
            // It does not say where jobs end. `sparrow` has one a message, and `run` has only one.
            let whole = JobPart { job: JobId(0), tasks: 0..tasks.len() as u32 };
            let jobs = if tasks.is_empty() { Vec::new() } else { vec![whole] };
            FromClient::Submit { class: class.into(), jobs, tasks }
        }
        V1::Ack { outcomes, roster } => FromClient::Ack { outcomes, roster },
        V1::Adopt { attachment, epoch, roster } => FromClient::Adopt { attachment, epoch, roster },
        V1::Cancel { attachment, ids } => FromClient::Cancel { attachment, ids },
        V1::Close(attachment) => FromClient::Close(attachment),
        V1::CountTraffic => FromClient::CountTraffic,
        V1::TakeCensus => FromClient::TakeCensus,
        _ => return None,
    })
}

impl From<ToClient> for V1 {
    fn from(message: ToClient) -> Self {
        match message {
            ToClient::Roster { version, joined, left } => {
                let joined = joined.iter().map(|(id, profile)| (*id, (&**profile).into()));
                Self::Roster { version, joined: joined.collect(), left }
            }
            ToClient::Credit { tasks, bytes } => Self::Credit { tasks, bytes },
            ToClient::Outcomes { attachment, worker, outcomes } => {
                Self::Outcomes { attachment, worker, outcomes }
            }
            ToClient::Started { attachment, epoch, ids } => {
                Self::Started { attachment, epoch, ids }
            }
            ToClient::Adopted { attachment, certain } => Self::Adopted { attachment, certain },
            ToClient::Traffic(traffic) => Self::Traffic(traffic),
            ToClient::Census(census) => Self::Census(Box::new((*census).into())),
            ToClient::Leaving => Self::Leaving,
            ToClient::ReportProgress | ToClient::Dismissed(_) => unreachable!("{NO_OPERATIONS}"),
            ToClient::Notice { .. } => unreachable!("protocol 1 has no tracked tasks"),
            ToClient::SendChunk(_) => unreachable!("only a client that has listed blobs is asked"),
            ToClient::Silent { .. } | ToClient::Answering { .. } | ToClient::Unanswered { .. } => {
                unreachable!("news that protocol 1 lacks is left out")
            }
        }
    }
}

fn to_client(message: V1) -> Option<ToClient> {
    Some(match message {
        V1::Roster { version, joined, left } => {
            let joined = joined.into_iter().map(|(id, profile)| (id, Arc::new(profile.into())));
            ToClient::Roster { version, joined: joined.collect(), left }
        }
        V1::Credit { tasks, bytes } => ToClient::Credit { tasks, bytes },
        V1::Outcomes { attachment, worker, outcomes } => {
            ToClient::Outcomes { attachment, worker, outcomes }
        }
        V1::Started { attachment, epoch, ids } => ToClient::Started { attachment, epoch, ids },
        V1::Adopted { attachment, certain } => ToClient::Adopted { attachment, certain },
        V1::Traffic(traffic) => ToClient::Traffic(traffic),
        V1::Census(census) => ToClient::Census(Box::new((*census).into())),
        V1::Leaving => ToClient::Leaving,
        _ => return None,
    })
}

impl From<ToWorker> for V1 {
    fn from(message: ToWorker) -> Self {
        match message {
            ToWorker::Probe(probe) => Self::Probe(probe.into()),
            ToWorker::Knock(probe) => Self::Knock(probe.into()),
            ToWorker::Withdraw { pool, count } => Self::Withdraw { pool, count },
            ToWorker::Grant(Grant { attachment, class, weight, answers, tasks }) => {
                Self::Grant { attachment, class: class.into(), weight, answers, tasks }
            }
            ToWorker::Refuse { count } => Self::Refuse { count },
            ToWorker::Gauge { query } => Self::Gauge { query },
            ToWorker::Cancel { attachment, ids } => Self::Cancel { attachment, ids },
            ToWorker::Close(attachment) => Self::Close(attachment),
            ToWorker::Release { attachment, count } => Self::Release { attachment, count },
            ToWorker::Orphan(attachment) => Self::Orphan(attachment),
            ToWorker::Reclaim(attachment) => Self::Reclaim(attachment),
            ToWorker::Fence { attachment, epoch } => Self::Fence { attachment, epoch },
            ToWorker::Farewell => Self::Farewell,
            ToWorker::ListOccupants | ToWorker::Drain { .. } => unreachable!("{NO_OPERATIONS}"),
            ToWorker::Bid { .. } => unreachable!("protocol 1 has no auction to answer"),
            ToWorker::ResourceProbe { .. } => unreachable!("protocol 1 has no resources"),
            ToWorker::Chunk(_) => unreachable!("protocol 1 has no blobs"),
            ToWorker::Probes { .. } | ToWorker::Withdrawals(_) => {
                unreachable!("lists are unbundled")
            }
        }
    }
}

fn to_worker(message: V1) -> Option<ToWorker> {
    Some(match message {
        V1::Probe(probe) => ToWorker::Probe(probe.into()),
        V1::Knock(probe) => ToWorker::Knock(probe.into()),
        V1::Withdraw { pool, count } => ToWorker::Withdraw { pool, count },
        V1::Grant { attachment, class, weight, answers, tasks } => {
            ToWorker::Grant(Grant { attachment, class: class.into(), weight, answers, tasks })
        }
        V1::Refuse { count } => ToWorker::Refuse { count },
        V1::Gauge { query } => ToWorker::Gauge { query },
        V1::Cancel { attachment, ids } => ToWorker::Cancel { attachment, ids },
        V1::Close(attachment) => ToWorker::Close(attachment),
        V1::Release { attachment, count } => ToWorker::Release { attachment, count },
        V1::Orphan(attachment) => ToWorker::Orphan(attachment),
        V1::Reclaim(attachment) => ToWorker::Reclaim(attachment),
        V1::Fence { attachment, epoch } => ToWorker::Fence { attachment, epoch },
        V1::Farewell => ToWorker::Farewell,
        _ => return None,
    })
}

impl From<FromWorker> for V1 {
    fn from(message: FromWorker) -> Self {
        match message {
            FromWorker::Ask { pool, count } => Self::Ask { pool, count },
            FromWorker::Offer { slots } => Self::Offer { slots },
            FromWorker::Done { attachment, window, outcomes } => {
                Self::Done { attachment, window, outcomes }
            }
            FromWorker::HandBack { attachment, class, tasks } => {
                Self::HandBack { attachment, class: class.into(), tasks }
            }
            FromWorker::Load { query, load } => Self::Load { query, load },
            FromWorker::Started { attachment, epoch, ids } => {
                Self::Started { attachment, epoch, ids }
            }
            FromWorker::Fenced { attachment, epoch, certain } => {
                Self::Fenced { attachment, epoch, certain }
            }
            FromWorker::Leaving => Self::Leaving,
            FromWorker::Cleared { certain } => Self::Cleared { certain },
            FromWorker::Auction { .. } => unreachable!("a scheduler on protocol 1 is not invited"),
            FromWorker::Occupants(_) | FromWorker::Deadline { .. } => {
                unreachable!("{NO_OPERATIONS}")
            }
            FromWorker::InUse(_) => unreachable!("a scheduler on protocol 1 is not told"),
            FromWorker::Asks(_) => unreachable!("lists are unbundled"),
            FromWorker::SendChunk { .. } | FromWorker::ChunkReceived => {
                unreachable!("protocol 1 has no blobs")
            }
        }
    }
}

fn from_worker(message: V1) -> Option<FromWorker> {
    Some(match message {
        V1::Ask { pool, count } => FromWorker::Ask { pool, count },
        V1::Offer { slots } => FromWorker::Offer { slots },
        V1::Done { attachment, window, outcomes } => {
            FromWorker::Done { attachment, window, outcomes }
        }
        V1::HandBack { attachment, class, tasks } => {
            FromWorker::HandBack { attachment, class: class.into(), tasks }
        }
        V1::Load { query, load } => FromWorker::Load { query, load },
        V1::Started { attachment, epoch, ids } => FromWorker::Started { attachment, epoch, ids },
        V1::Fenced { attachment, epoch, certain } => {
            FromWorker::Fenced { attachment, epoch, certain }
        }
        V1::Leaving => FromWorker::Leaving,
        V1::Cleared { certain } => FromWorker::Cleared { certain },
        _ => return None,
    })
}
