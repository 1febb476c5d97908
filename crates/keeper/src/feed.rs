//! The source of an account's client: it has the tasks that the keeper has sent it, and gathers what
//! becomes of them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use spadger_client::{Source, Spec, Terms, Trail};
use spadger_core::{Attachment, NodeId, Time};
use spadger_wire::task_io::{EarlierAttempt, Printed};
use spadger_wire::{Band, Chunk, ChunkRequest, Outcome, Payload, Profile, Promise, Status};

use crate::tag::{self, TaskKey};

#[derive(Debug, Default)]
pub(crate) struct Feed {
    pub(crate) queue: VecDeque<(Arc<Terms>, Vec<Spec>)>,
    terms: Arc<Terms>,
    cancels: Vec<Range<u64>>,
    pub(crate) reports: Vec<Report>,
    pub(crate) chunk_requests: Vec<(Attachment, ChunkRequest)>,
    pub(crate) chunks: VecDeque<(Attachment, Chunk)>,
    /// Whether the store is out of room. Workers then keep their output, and in the end wait.
    pub(crate) is_backed_up: bool,
    /// The fleet's workers, for explaining why none can run a task.
    workers: BTreeMap<NodeId, Arc<Profile>>,
    pub(crate) has_roster_changed: bool,
}

/// Something that has become of the task with this tag.
#[derive(Debug)]
pub(crate) enum Report {
    /// Part of its output has come.
    Part(u64, Payload),
    /// It starts over.
    Restart(u64),
    /// No worker could run it, for this reason. It goes on waiting for one.
    Stranded(u64, String),
    Ended(u64, Concluded),
}

/// A task's one outcome, and how it came by that.
#[derive(Debug)]
pub(crate) struct Concluded {
    pub(crate) outcome: Outcome,
    pub(crate) retries: u8,
    pub(crate) worker: Option<Arc<Profile>>,
    pub(crate) input_bytes: usize,
    pub(crate) earlier: Vec<EarlierAttempt>,
}

impl Feed {
    /// Cancels the tasks that have these tags. Those that are queued from now on are not affected.
    pub(crate) fn cancel(&mut self, tags: Range<u64>) {
        for (_, tasks) in &mut self.queue {
            for task in tasks.extract_if(.., |task| tags.contains(&task.tag)) {
                let id = spadger_core::TaskId { index: 0, generation: 0 };
                let concluded = Concluded {
                    outcome: Outcome::bare(id, Status::Cancelled),
                    retries: 0,
                    worker: None,
                    input_bytes: task.payload.len(),
                    earlier: Vec::new(),
                };
                self.reports.push(Report::Ended(task.tag, concluded));
            }
        }
        self.queue.retain(|(_, tasks)| !tasks.is_empty());
        self.cancels.push(tags);
    }

    fn no_worker_for(&self, Terms { class, .. }: &Terms) -> String {
        let needs = class.placement.needs.clone().unwrap_or_default();
        needs.explain_lack(self.workers.values().map(Arc::as_ref), class.attempt.timeout)
    }

    /// Queues tasks behind all others of their priority, or of a higher one.
    pub(crate) fn add(&mut self, terms: Arc<Terms>, tasks: Vec<Spec>) {
        let priority = |terms: &Terms| terms.class.placement.priority;
        let place = self.queue.partition_point(|(other, _)| priority(other) >= priority(&terms));
        self.queue.insert(place, (terms, tasks));
    }
}

impl Source for Feed {
    fn next_job(&mut self, _now: Time, tasks: &mut Vec<Spec>) -> Option<&Terms> {
        (self.terms, *tasks) = self.queue.pop_front()?;
        Some(&self.terms)
    }

    fn band_of(&self, tag: u64) -> Band {
        tag::band_of(tag)
    }

    fn complete(&mut self, _now: Time, tag: u64, mut outcome: Outcome, trail: Trail<'_>) {
        if outcome.status == Status::Unplaced {
            outcome.output = Printed::failure(None, self.no_worker_for(trail.terms)).encode();
        }
        let Trail { retries, input_bytes, worker, .. } = trail;
        let (worker, earlier) = (worker.cloned(), trail.earlier.into());
        let concluded = Concluded { outcome, retries, worker, input_bytes, earlier };
        self.reports.push(Report::Ended(tag, concluded));
    }

    fn shunned(&mut self, worker: &Profile, cause: Option<&str>) {
        match cause {
            Some(cause) => tracing::warn!("no longer using worker {:?}: {cause}", worker.name),
            None => tracing::info!("worker {:?} is used again", worker.name),
        }
    }

    fn output(&mut self, tag: u64, part: Payload) {
        self.reports.push(Report::Part(tag, part));
    }

    fn restart(&mut self, tag: u64, _after: Status) {
        self.reports.push(Report::Restart(tag));
    }

    fn stranded(&mut self, tag: u64, terms: &Terms, _promise: Option<&Promise>) {
        let job = |tag| TaskKey::of_tag(tag).job;
        if !matches!(self.reports.last(), Some(Report::Stranded(last, _)) if job(*last) == job(tag))
        {
            self.reports.push(Report::Stranded(tag, self.no_worker_for(terms)));
        }
    }

    fn roster_changed(&mut self, joined: &[(NodeId, Arc<Profile>)], left: &[NodeId]) {
        for id in left {
            self.workers.remove(id);
        }
        self.workers.extend(joined.iter().cloned());
        self.has_roster_changed = true;
    }

    fn queued(&self) -> usize {
        self.queue.iter().map(|(_, tasks)| tasks.len()).sum()
    }

    fn is_backed_up(&self) -> bool {
        self.is_backed_up
    }

    fn read_chunk(&mut self, asked_under: Attachment, request: ChunkRequest) {
        self.chunk_requests.push((asked_under, request));
    }

    fn next_chunk(&mut self) -> Option<(Attachment, Chunk)> {
        self.chunks.pop_front()
    }

    fn next_cancel(&mut self) -> Option<Range<u64>> {
        self.cancels.pop()
    }

    fn deadline(&self, has_credit: bool) -> Option<Time> {
        (has_credit && !self.queue.is_empty()).then_some(Time::ZERO)
    }
}
