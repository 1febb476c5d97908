//! Reading a job's results out of the store, in the order of its tasks and an answer's worth at a time.

use std::ops::ControlFlow;

use super::Keeper;
use crate::calls::{self, Content, Cursor, Excerpt, Reading, State};
use crate::marks::Mark;
use crate::store::Stored;
use crate::tag::{Serial, TaskKey};
use crate::{Part, StoreError};

/// What an excerpt counts beside its output.
const EXCERPT_BYTES: usize = 128;

/// An answer that is being gathered.
struct Answer {
    excerpts: Vec<Excerpt>,
    bytes: usize,
    content: Content,
    /// Where the next one is to go on.
    cursor: Cursor,
}

impl Keeper {
    /// The next of a job's results, and where to go on from, if there may be more.
    pub(super) fn read(
        &mut self,
        job: Serial,
        reading: &Reading,
    ) -> Stored<(Vec<Excerpt>, Option<Cursor>)> {
        let &Reading { from, until, only_failed, content, follows, .. } = reading;
        let waits = follows && self.jobs[job].state() == State::Unfinished;
        let mut answer = Answer { excerpts: Vec::new(), bytes: 0, content, cursor: from };
        for task in from.task..until.min(self.jobs[job].tasks()) {
            if task > from.task {
                answer.cursor = Cursor { task, ..Cursor::default() };
            }
            let (key, mark) = (TaskKey { job, task }, self.jobs[job].mark(task));
            let has_ended = !mark.is_unsent() && mark != Mark::Sent;
            let is_wanted = match mark {
                Mark::Failed => true,
                _ if only_failed => false,
                _ => has_ended || (mark == Mark::Sent && content == Content::Printed),
            };
            if answer.bytes >= calls::FULL
                || (is_wanted && self.read_task(key, has_ended, &mut answer)?.is_break())
            {
                return Ok((answer.excerpts, Some(answer.cursor)));
            }
            if waits && !has_ended {
                return Ok((answer.excerpts, Some(answer.cursor)));
            }
            if answer.cursor.part > 0 && !(is_wanted && has_ended) {
                answer.excerpts.push(Excerpt::Unfinished);
            }
        }
        Ok((answer.excerpts, None))
    }

    /// Adds what there is of one task, unless the answer is full before that is all in.
    fn read_task(
        &mut self,
        key: TaskKey,
        has_ended: bool,
        answer: &mut Answer,
    ) -> Stored<ControlFlow<()>> {
        let ending = has_ended.then(|| self.store.ending(key)).transpose()?;
        let parts = ending.as_ref().map(|ending| ending.parts);
        let wants_parts = answer.content != Content::Ending;
        let may_have_parts = wants_parts && parts != Some(0);
        let attempt = if may_have_parts { self.store.attempt(key)? } else { None };
        let has_begun = answer.cursor.part > 0;
        if has_begun && attempt != Some(answer.cursor.attempt) {
            // An attempt that has printed nothing yet is waited for, so that a task is begun only once.
            if attempt.is_none() && !has_ended {
                return Ok(ControlFlow::Continue(()));
            }
            answer.excerpts.push(Excerpt::Restarted);
            answer.cursor.part = 0;
        } else if !has_begun && (has_ended || attempt.is_some()) {
            let open = self.pages.get(&self.store, &self.jobs[key.job].record.upload, key)?;
            let item = open.map(|open| open.page.item(key.task)).unwrap_or_default();
            answer.bytes += EXCERPT_BYTES + item.len();
            answer.excerpts.push(Excerpt::Task { task: key.task, item });
        }

        if let Some(attempt) = attempt {
            answer.cursor.attempt = attempt;
            if self.store.read_parts(key, answer.cursor.part, |part| answer.add(part))?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        if let Some(mut ending) = ending {
            if wants_parts && answer.cursor.part != ending.parts {
                return Err(StoreError::damaged("part of a task's output is missing"));
            }
            ending.last = answer.narrow(ending.last);
            answer.bytes += ending.last.size() + ending.error.as_ref().map_or(0, String::len);
            answer.excerpts.push(Excerpt::Ended(ending));
        }
        Ok(ControlFlow::Continue(()))
    }
}

impl Answer {
    fn add(&mut self, part: Part) -> ControlFlow<()> {
        self.bytes += EXCERPT_BYTES + part.size();
        self.cursor.part += 1;
        self.excerpts.push(Excerpt::Part(self.narrow(part)));
        if self.bytes < calls::FULL { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    /// As much of a part as is wanted.
    fn narrow(&self, part: Part) -> Part {
        match self.content {
            Content::Ending => Part::default(),
            Content::Printed => Part { returned: Vec::new(), ..part },
            Content::Whole => part,
        }
    }
}
