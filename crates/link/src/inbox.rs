//! One connection's frames, with any order to stop applied to the tasks that it has overtaken.
//!
//! A machine ignores a cancel of a task that it does not have. So when the task comes after all,
//! the cancel is repeated straight behind it, in the same turn, and the task never starts. Likewise,
//! a grant that was overtaken by the end of its attachment arrives without its tasks.

use std::collections::BTreeSet;

use spadger_core::{Attachment, TaskId};
use spadger_wire::codec::{Arrival, Decoder, Frame, FrameError};
use spadger_wire::{FromClient, Message, Task, ToWorker};

/// How many orders are remembered. Past this, control frames wait for their turn.
const CAPACITY: usize = 1 << 17;

#[derive(Debug, Default)]
pub(crate) struct Inbox {
    pub(crate) decoder: Decoder,
    /// The attachment of this connection's submissions, which do not name it.
    attached: Option<Attachment>,
    cancelled: BTreeSet<(Attachment, TaskId)>,
    ended: BTreeSet<Attachment>,
    /// The count of work frames at which all that were overtaken have come, if any were.
    until: Option<u32>,
    /// The cancel that is to follow the last work frame.
    repeat: Option<Message>,
}

impl Inbox {
    #[inline]
    pub(crate) fn next_frame(&mut self) -> Result<Option<Frame>, FrameError> {
        if let Some(cancel) = self.repeat.take() {
            return Ok(Some(Frame::Message(cancel)));
        }
        let has_room = self.cancelled.len() + self.ended.len() < CAPACITY;
        let Some((mut frame, arrival)) = self.decoder.next_arrival(has_room)? else {
            return Ok(None);
        };
        match arrival {
            Arrival::Work(count) => self.apply(&mut frame, count),
            Arrival::Early(until) => self.note(&frame, Some(until)),
            Arrival::InOrder => self.note(&frame, None),
        }
        Ok(Some(frame))
    }

    /// Looks at a control frame. If it is early, `until` is the count of work frames sent before it.
    #[inline]
    fn note(&mut self, frame: &Frame, until: Option<u32>) {
        let Frame::Message(message) = frame else { return };
        match message {
            Message::FromClient(FromClient::Attach(attachment)) => {
                self.attached = Some(*attachment);
            }
            _ if until.is_none() => {}
            Message::FromClient(FromClient::Cancel { attachment, ids })
            | Message::ToWorker(ToWorker::Cancel { attachment, ids }) => {
                self.cancelled.extend(ids.iter().map(|&id| (*attachment, id)));
                self.until = until;
            }
            Message::ToWorker(
                ToWorker::Close(attachment)
                | ToWorker::Dismiss(attachment)
                | ToWorker::Orphan(attachment),
            ) => {
                self.ended.insert(*attachment);
                self.until = until;
            }
            _ => {}
        }
    }

    /// Holds a work frame, which brings the count to `count`, to the orders that overtook it.
    #[inline]
    fn apply(&mut self, frame: &mut Frame, count: u32) {
        if self.until.is_none() {
            return;
        }
        match frame {
            Frame::Message(Message::FromClient(FromClient::Submit { tasks, .. })) => {
                if let Some(attachment) = self.attached
                    && let Some(ids) = self.cancelled_among(attachment, tasks)
                {
                    self.repeat = Some(FromClient::Cancel { attachment, ids }.into());
                }
            }
            Frame::Message(Message::ToWorker(ToWorker::Grant(grant))) => {
                let attachment = grant.attachment;
                if self.ended.contains(&attachment) {
                    *frame = Frame::Message(ToWorker::VoidGrant(grant.clone()).into());
                } else if let Some(ids) = self.cancelled_among(attachment, &grant.tasks) {
                    self.repeat = Some(ToWorker::Cancel { attachment, ids }.into());
                }
            }
            _ => {}
        }
        if self.until == Some(count) {
            self.until = None;
            self.cancelled.clear();
            self.ended.clear();
        }
    }

    fn cancelled_among(&self, attachment: Attachment, tasks: &[Task]) -> Option<Vec<TaskId>> {
        let ids = tasks.iter().map(|task| task.id);
        let ids: Vec<_> = ids.filter(|&id| self.cancelled.contains(&(attachment, id))).collect();
        (!ids.is_empty()).then_some(ids)
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use spadger_core::{NodeId, TenantId};
    use spadger_transcript::{id, tasks};
    use spadger_wire::codec::{Channel, Direction, Encoder, VERSION};
    use spadger_wire::{Class, Grant, Work};

    use super::*;

    const ATTACHMENT: Attachment = Attachment { tenant: TenantId(1), id: 2 };

    fn grant(indices: Range<u32>) -> ToWorker {
        ToWorker::Grant(Grant {
            is_capped: false,
            attachment: ATTACHMENT,
            client: NodeId(3),
            class: Class::default(),
            weight: 1,
            answers: 1,
            tasks: tasks(indices, Work::Noop),
        })
    }

    fn cancel(indices: Range<u32>) -> ToWorker {
        let ids = indices.map(id).collect();
        ToWorker::Cancel { attachment: ATTACHMENT, ids }
    }

    /// What comes out if the whole control channel arrives before the work channel.
    fn check(sent: &[ToWorker], expected: &[ToWorker]) {
        let frame = |message: &ToWorker| Frame::Message(message.clone().into());
        let (mut encoder, mut inbox) = (Encoder::default(), Inbox::default());
        inbox.decoder.set_direction(Some(Direction::ToWorker));
        encoder.encode(Frame::Version(VERSION));
        sent.iter().for_each(|message| encoder.encode(frame(message)));
        let mut received = Vec::new();
        for channel in [Channel::Control, Channel::Work] {
            inbox.decoder.feed(channel, &encoder.take(channel).unwrap());
            received.extend(std::iter::from_fn(|| inbox.next_frame().unwrap()));
        }
        assert_eq!(received[1..], expected.iter().map(frame).collect::<Vec<_>>());
    }

    #[test]
    fn a_cancel_is_repeated_behind_the_tasks_that_it_passed() {
        check(
            &[grant(0..2), grant(2..4), cancel(3..9)],
            &[cancel(3..9), grant(0..2), grant(2..4), cancel(3..4)],
        );
    }

    #[test]
    fn a_grant_that_the_end_of_its_attachment_overtook_is_void() {
        let ToWorker::Grant(late) = grant(0..2) else { unreachable!() };
        for end in [ToWorker::Close(ATTACHMENT), ToWorker::Orphan(ATTACHMENT)] {
            check(&[grant(0..2), end.clone()], &[end, ToWorker::VoidGrant(late.clone())]);
        }
    }
}
