//! Orders to stop that have arrived ahead of the tasks that they are about.
//!
//! A machine ignores a cancel of a task that it does not have. So when the task comes after all,
//! the cancel is repeated straight behind it, in the same turn, and the task never starts. Likewise,
//! a grant that was overtaken by the end of its attachment arrives without its tasks.

use std::collections::BTreeSet;

use spadger_core::{Attachment, TaskId};

use super::Frame;
use crate::{FromClient, Message, Task, ToWorker};

/// How many orders are remembered. Past this, control frames wait for their turn.
const CAPACITY: usize = 1 << 17;

#[derive(Debug, Default)]
pub(super) struct Overtakers {
    /// The attachment of this connection's submissions, which do not name it.
    attached: Option<Attachment>,
    cancelled: BTreeSet<(Attachment, TaskId)>,
    ended: BTreeSet<Attachment>,
    /// The count of work frames at which all that were overtaken have come, if any were.
    until: Option<u32>,
    repeat: Option<Message>,
}

impl Overtakers {
    pub(super) fn is_full(&self) -> bool {
        self.cancelled.len() + self.ended.len() >= CAPACITY
    }

    /// Looks at a control frame. If it is early, `until` is the count of work frames sent before it.
    #[inline]
    pub(super) fn note(&mut self, frame: &Frame, until: Option<u32>) {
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
    pub(super) fn apply(&mut self, frame: &mut Frame, count: u32) {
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
                    grant.tasks.clear();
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

    /// The cancel that is to follow the last work frame, if any.
    #[inline]
    pub(super) fn next_repeat(&mut self) -> Option<Message> {
        self.repeat.take()
    }

    fn cancelled_among(&self, attachment: Attachment, tasks: &[Task]) -> Option<Vec<TaskId>> {
        let ids = tasks.iter().map(|task| task.id);
        let ids: Vec<_> = ids.filter(|&id| self.cancelled.contains(&(attachment, id))).collect();
        (!ids.is_empty()).then_some(ids)
    }
}
