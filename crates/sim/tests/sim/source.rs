//! The clients' source, which writes down what it is told.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use spadger_client::{Source, Spec, Terms, Trail, ValueWish, stand_in_for};
use spadger_core::{Attachment, Span, Time};
use spadger_wire::{Band, Chunk, ChunkFault, ChunkRequest, Outcome, Payload, Profile, Status};

use crate::audit::{PART, Shared, last_words};
use crate::blobs;
use crate::graphs::Graphs;

/// A source that sends what a test has queued.
#[derive(Default)]
pub(crate) struct Script {
    pub(crate) audit: Shared,
    pub(crate) jobs: VecDeque<(Terms, Vec<Spec>)>,
    pub(crate) cancels: Vec<u64>,
    pub(crate) graphs: Graphs,
    pub(crate) terms: Terms,
    pub(crate) chunks: Vec<(Attachment, Chunk)>,
}

impl Source for Script {
    fn next_job(&mut self, now: Time, tasks: &mut Vec<Spec>) -> Option<&Terms> {
        let (terms, specs) =
            self.jobs.pop_front().or_else(|| self.graphs.take_ready(&self.audit.borrow()))?;
        for spec in &specs {
            self.audit.borrow_mut().tasks[spec.tag as usize].sent = Some(now);
        }
        tasks.extend(specs);
        self.terms = terms;
        Some(&self.terms)
    }

    fn band_of(&self, tag: u64) -> Band {
        self.audit.borrow().tasks[tag as usize].band
    }

    fn complete(
        &mut self,
        now: Time,
        tag: u64,
        outcome: Outcome,
        Trail { retries, .. }: Trail<'_>,
    ) {
        let mut audit = self.audit.borrow_mut();
        if audit.tasks[tag as usize].outcome.replace((now, outcome.status, retries)).is_some() {
            audit.findings.push(format!("task {tag} had two outcomes"));
        }
        let task = &audit.tasks[tag as usize];
        let is_fetched =
            task.value.is_kept && task.value.chunks == stand_in_for(tag, task.value_len()).chunks();
        let expected = if is_fetched { Payload::EMPTY } else { last_words(tag, task.parts) };
        if outcome.status == Status::Succeeded && outcome.output != expected {
            audit
                .findings
                .push(format!("task {tag} had another task's outcome, or part of its output"));
        }
        self.graphs.note_end(&audit, tag as usize);
    }

    fn kept(&mut self, tag: u64, len: u64, _: Span, _: Trail<'_>) {
        let mut audit = self.audit.borrow_mut();
        let task = &mut audit.tasks[tag as usize];
        if std::mem::replace(&mut task.value.is_kept, true)
            || task.outcome.is_some()
            || len != task.value_len()
        {
            audit.findings.push(format!("task {tag} was kept twice, or with another's answer"));
        }
        self.graphs.note_end(&audit, tag as usize);
    }

    fn next_wish(&mut self) -> Option<(u64, ValueWish)> {
        self.graphs.wishes.pop_front()
    }

    fn value_part(&mut self, tag: u64, bytes: Bytes) {
        let mut audit = self.audit.borrow_mut();
        let task = &mut audit.tasks[tag as usize];
        let expected =
            blobs::value_chunk(tag, stand_in_for(tag, task.value_len()), task.value.chunks);
        task.value.chunks += 1;
        if bytes != expected {
            audit.findings.push(format!("task {tag} had a wrong chunk of its answer"));
        }
    }

    fn answer_len(&self, tag: u64) -> Result<u64, String> {
        let task = &self.audit.borrow().tasks[tag as usize];
        if task.has_failed() { Err("it has failed".into()) } else { Ok(task.value_len()) }
    }

    fn forget(&mut self, tag: u64) {
        self.audit.borrow_mut().tasks[tag as usize].value.is_forgotten = true;
    }

    fn output(&mut self, tag: u64, part: Payload) {
        let parts = &mut self.audit.borrow_mut().tasks[tag as usize].parts;
        *parts += usize::from(PART - part.len() == *parts);
    }

    fn restart(&mut self, tag: u64, _after: Status) {
        let task = &mut self.audit.borrow_mut().tasks[tag as usize];
        (task.parts, task.value.chunks) = (0, 0);
    }

    fn shunned(&mut self, worker: &Profile, cause: Option<&str>) {
        self.audit.borrow_mut().shunned.insert(worker.name.clone(), cause.is_some());
    }

    fn read_chunk(&mut self, attachment: Attachment, request: ChunkRequest) {
        let ChunkRequest { number, blob, index } = request;
        let content = match blob.value() {
            Some(stand_in) => Ok(blobs::value_chunk(stand_in.serial, blob, index)),
            None => blobs::chunk(blob, index).map_err(ChunkFault::Unreadable),
        };
        self.chunks.push((attachment, Chunk { number, content: content.map(Into::into) }));
    }

    /// The latest comes first, since a worker must not rely on their order.
    fn next_chunk(&mut self) -> Option<(Attachment, Chunk)> {
        self.chunks.pop()
    }

    fn next_cancel(&mut self) -> Option<Range<u64>> {
        self.cancels.pop().map(|tag| tag..tag + 1)
    }

    fn deadline(&self, has_room: bool) -> Option<Time> {
        let has_job = !self.jobs.is_empty() || self.graphs.has_ready(&self.audit.borrow());
        (has_room && has_job || !self.graphs.wishes.is_empty()).then_some(Time::ZERO)
    }
}

impl std::fmt::Debug for Script {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Script").field("jobs", &self.jobs).finish_non_exhaustive()
    }
}
