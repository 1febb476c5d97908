//! Users' jobs as the client's state machine sees them: a source of tasks.

mod kept;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;
use slab::Slab;
use spadger_client::{Source, Spec, Terms, Trail, ValueWish};
use spadger_core::{Attachment, NodeId, Span, Time};
use spadger_wire as protocol;
use spadger_wire::task_io::Printed;
use spadger_wire::{Band, Chunk, ChunkRequest, Needs, Payload, Profile, Promise, Runner};

use self::kept::KeptTasks;
use crate::blob_server::BlobServer;
use crate::capture::Capture;
use crate::exchange::{Exchange, JobRequest, Submission, input_bytes_of};
use crate::live::{LiveEvent, Restart, UntakenBytes};
use crate::mailbox::Mailbox;
use crate::outcome::Details;
use crate::spool::{Pressure, SMALL, Spool};
use crate::{Blob, Outcome, Output, Status};

/// How many of the workers that have left are remembered.
const MOST_DEPARTED: usize = 1024;
/// A tag holds the job's key above this many bits of the task's index, which may wrap.
const INDEX_BITS: u32 = 40;
const INDEX_MASK: u64 = (1 << INDEX_BITS) - 1;

#[derive(Debug)]
pub(crate) struct JobSource {
    exchange: Arc<Exchange>,
    /// The jobs that have tasks without outcomes, and their keys by their mailboxes' addresses.
    open: Slab<OpenJob>,
    keys: BTreeMap<usize, usize>,
    /// The keys of the jobs that have outcomes to hand over.
    changed: Vec<usize>,
    queue: VecDeque<(Arc<Terms>, Vec<Spec>)>,
    terms: Arc<Terms>,
    cancels: Vec<Range<u64>>,
    /// What running tasks have printed so far, by tag.
    captures: BTreeMap<u64, Capture>,
    /// The blobs that a task lists and its job does not, by tag.
    task_blobs: BTreeMap<u64, Arc<[Blob]>>,
    blob_server: BlobServer,
    kept: KeptTasks,
    /// The fleet's workers, for explaining why none can run a task.
    workers: BTreeMap<NodeId, Arc<Profile>>,
    /// The latest workers to have left, which may be restarting.
    departed: VecDeque<Arc<Profile>>,
    spool: Spool,
    untaken: UntakenBytes,
    dismissal: Option<String>,
}

#[derive(Debug)]
struct OpenJob {
    mailbox: Arc<Mailbox>,
    band: Band,
    newest_index: u64,
    outstanding: usize,
    ready: Vec<Outcome>,
    freed_bytes: usize,
    has_changed: bool,
    warned: bool,
}

impl JobSource {
    pub(crate) fn new(exchange: Arc<Exchange>, spool: Spool, waker: Waker) -> Self {
        exchange.lock().waker = Some(waker.clone());
        Self {
            exchange,
            open: Slab::new(),
            keys: BTreeMap::new(),
            changed: Vec::new(),
            queue: VecDeque::new(),
            terms: Arc::default(),
            cancels: Vec::new(),
            captures: BTreeMap::new(),
            task_blobs: BTreeMap::new(),
            blob_server: BlobServer::new(waker.clone()),
            kept: KeptTasks::new(waker),
            workers: BTreeMap::new(),
            departed: VecDeque::new(),
            spool,
            untaken: UntakenBytes::default(),
            dismissal: None,
        }
    }

    fn no_worker_for(&self, terms: &Terms) -> String {
        let needs = terms.class.placement.needs.clone().unwrap_or_default();
        needs.explain_lack(self.workers.values().map(Arc::as_ref), terms.class.attempt.timeout)
    }

    fn is_awaited(&self) -> bool {
        self.open.iter().any(|(_, job)| job.mailbox.is_awaited())
    }

    /// Why no more output can be kept, if waiting would not help.
    fn overflow(&self) -> Option<String> {
        self.spool.overflow().filter(|_| self.is_awaited())
    }

    /// Whether tasks should not wait for a worker, because their job has just waited in vain.
    fn is_wait_over(&self, now: Time, mailbox: &Mailbox, submission: &Submission) -> bool {
        let may_return =
            |needs: &Arc<Needs>| self.departed.iter().any(|worker| worker.meets(needs));
        mailbox.gives_up_together
            && mailbox.lock().engine.patience.has_run_out(now)
            && !(submission.has_own_needs
                && submission.terms.class.placement.needs.as_ref().is_some_and(may_return))
    }

    fn submit(&mut self, now: Time, mailbox: Arc<Mailbox>, mut submission: Submission) {
        if self.is_wait_over(now, &mailbox, &submission) {
            Arc::make_mut(&mut submission.terms).patience = Span::ZERO;
        }
        let Submission { terms, mut tasks, blobs, .. } = submission;
        let key = *self.keys.entry(Arc::as_ptr(&mailbox).addr()).or_insert_with(|| {
            let band =
                mailbox.most_tasks.map_or(Band::of_stream(self.open.vacant_key()), Band::of_size);
            self.blob_server.add(&mailbox.blobs);
            self.open.insert(OpenJob {
                mailbox,
                band,
                newest_index: 0,
                outstanding: 0,
                ready: Vec::new(),
                freed_bytes: 0,
                has_changed: false,
                warned: false,
            })
        });
        let job = &mut self.open[key];
        job.outstanding += tasks.len();
        for task in &mut tasks {
            job.newest_index = job.newest_index.max(task.tag);
            task.tag = tag(key, task.tag);
        }
        if !blobs.is_empty() {
            let blobs = Arc::<[Blob]>::from(blobs);
            for task in &tasks {
                self.blob_server.add(&blobs);
                self.task_blobs.insert(task.tag, Arc::clone(&blobs));
            }
        }
        let place = self.queue.partition_point(|(other, _)| {
            other.class.placement.priority >= terms.class.placement.priority
        });
        self.queue.insert(place, (terms, tasks));
    }

    fn cancel(&mut self, mailbox: &Arc<Mailbox>, index: Option<u64>) {
        let Some(&key) = self.keys.get(&Arc::as_ptr(mailbox).addr()) else { return };
        let tags = tag(key, index.unwrap_or(0))..tag(key, index.unwrap_or(INDEX_MASK)) + 1;
        let queued = self
            .queue
            .iter_mut()
            .flat_map(|(_, tasks)| tasks.extract_if(.., |task| tags.contains(&task.tag)));
        for task in queued.collect::<Vec<_>>() {
            let cause = self.dismissal.clone();
            self.deliver(task.tag, task.payload.len(), |index| {
                Outcome::unsent(index, Status::Cancelled, cause)
            });
        }
        self.cancels.push(tags);
    }

    /// Cancels a job's tasks, and has it take no more.
    fn end_job(&mut self, mailbox: &Arc<Mailbox>) {
        mailbox.mark_cancelled();
        self.cancel(mailbox, None);
    }

    #[inline]
    fn deliver(&mut self, tag: u64, input_bytes: usize, outcome: impl FnOnce(u64) -> Outcome) {
        let key = (tag >> INDEX_BITS) as usize;
        let job = &mut self.open[key];
        if !std::mem::replace(&mut job.has_changed, true) {
            self.changed.push(key);
        }
        job.ready.push(outcome(job.index(tag)));
        job.freed_bytes += input_bytes;
        job.outstanding -= 1;
        if !self.task_blobs.is_empty()
            && let Some(blobs) = self.task_blobs.remove(&tag)
        {
            job.freed_bytes += input_bytes_of(&blobs);
            self.blob_server.remove(&blobs);
        }
    }

    fn hand_over(&mut self) {
        for key in self.changed.drain(..) {
            let OpenJob { mailbox, ready, freed_bytes, outstanding, has_changed, .. } =
                &mut self.open[key];
            *has_changed = false;
            mailbox.deliver(ready, std::mem::take(freed_bytes));
            if *outstanding == 0 {
                let job = self.open.remove(key);
                self.keys.remove(&Arc::as_ptr(&job.mailbox).addr());
                self.blob_server.remove(&job.mailbox.blobs);
                // Its cancels would hit whichever job has the key next.
                self.cancels.retain(|tags| (tags.start >> INDEX_BITS) as usize != key);
            }
        }
    }

    /// Keeps a part of a task's output, or passes it on if its job is live.
    fn take_part(&self, tag: u64, capture: &mut Capture, part: &[u8]) {
        let Some(printed) = capture.accept(part, &self.spool) else { return };
        let job = &self.open[(tag >> INDEX_BITS) as usize];
        if let Some(read) = job.mailbox.error_reader.filter(|_| capture.stdout.is_empty()) {
            capture.reported_error = read(&printed.stdout);
        }
        let Some(live) = &job.mailbox.live else {
            capture.stdout.append(printed.stdout, &self.spool);
            capture.details.stderr.append(printed.stderr, &self.spool);
            return;
        };
        let (mut stdout, mut stderr) = (Output::default(), Output::default());
        stdout.append(printed.stdout, &self.spool);
        stderr.append(printed.stderr, &self.spool);
        if live.keeps_output {
            capture.stdout.extend(&stdout);
        }
        if live.keeps_errors {
            capture.details.stderr.extend(&stderr);
        }
        live.send(job.index(tag), LiveEvent::Printed { stdout, stderr }, &self.untaken);
    }

    /// Puts together all that a task's last attempt printed.
    fn conclude(
        &mut self,
        tag: u64,
        last: protocol::Outcome,
        terms: &Terms,
    ) -> (Status, Output, Details) {
        let mut capture = self.captures.remove(&tag).unwrap_or_default();
        let last_status = last.status;
        if last_status == protocol::Status::Lost {
            // Its output is only the cause, if that is not the loss of its worker.
            capture.details.error = Printed::decode(&last.output).and_then(|last| last.error);
        } else if last.output.len() > SMALL
            && let Some(cause) = self.overflow()
        {
            capture.fail(cause);
        } else if is_answer(&last, terms) {
            capture.stdout.append(last.output.into_bytes(), &self.spool);
        } else if !last.output.is_empty() {
            self.take_part(tag, &mut capture, &last.output);
        }
        let Capture { mut stdout, mut details, write_error, .. } = capture;
        if last_status != protocol::Status::Succeeded && calls_handler(terms) {
            // Half an answer is none.
            stdout = Output::default();
        }
        let status = match last_status {
            _ if write_error.is_some() => Status::Failed,
            protocol::Status::Succeeded => Status::Succeeded,
            protocol::Status::TimedOut => Status::TimedOut,
            protocol::Status::Cancelled => {
                details.error = self.dismissal.clone().or(details.error);
                Status::Cancelled
            }
            protocol::Status::Lost => Status::Lost,
            protocol::Status::Unplaced => {
                details.error = Some(self.no_worker_for(terms));
                Status::Unplaced
            }
            _ => Status::Failed,
        };
        (status, stdout, Details { error: write_error.or(details.error), ..details })
    }
}

impl OpenJob {
    /// The tag has only the low bits of the index, which is at most the newest.
    #[inline]
    fn index(&self, tag: u64) -> u64 {
        self.newest_index - (self.newest_index.wrapping_sub(tag) & INDEX_MASK)
    }
}

impl Source for JobSource {
    fn next_job(&mut self, _now: Time, tasks: &mut Vec<Spec>) -> Option<&Terms> {
        (self.terms, *tasks) = self.queue.pop_front()?;
        Some(&self.terms)
    }

    fn band_of(&self, tag: u64) -> Band {
        self.open[(tag >> INDEX_BITS) as usize].band
    }

    #[inline]
    fn error_in(&self, tag: u64, answer: &protocol::Outcome) -> Option<String> {
        let read = self.open[(tag >> INDEX_BITS) as usize].mailbox.error_reader?;
        match self.captures.get(&tag).filter(|capture| !capture.stdout.is_empty()) {
            Some(long) => long.reported_error.clone(),
            None => read(&answer.output),
        }
    }

    fn shunned(&mut self, worker: &Profile, cause: Option<&str>) {
        let Some(cause) = cause else {
            return tracing::warn!(
                "worker {:?} has completed a task, and is used again",
                worker.name
            );
        };
        tracing::warn!("no longer using worker {:?}: {cause}", worker.name);
        self.exchange.lock().sick.insert(worker.name.clone(), cause.into());
    }

    #[inline]
    fn complete(&mut self, now: Time, tag: u64, last: protocol::Outcome, trail: Trail<'_>) {
        if last.status == protocol::Status::Unplaced {
            let mut state = self.open[(tag >> INDEX_BITS) as usize].mailbox.lock();
            state.engine.patience.give_up(now, trail.terms.patience > Span::ZERO);
        }
        let is_kept = self.kept.contains(tag);
        let reported_error = if is_kept { self.error_in(tag, &last) } else { None };
        let ran = last.ran;
        let retries = trail.retries;
        let worker = trail.worker.cloned();
        let preferred = trail.was_preferred();
        let (status, output, details) = if is_answer(&last, trail.terms)
            && last.output.len() <= SMALL
            && !self.captures.contains_key(&tag)
            && trail.earlier.is_empty()
        {
            (Status::Succeeded, Output::small(last.output.into_bytes()), None)
        } else {
            let (status, output, details) = self.conclude(tag, last, trail.terms);
            (status, output, Some(Box::new(Details { earlier: trail.earlier.into(), ..details })))
        };
        let outcome =
            |index| Outcome { index, status, retries, preferred, ran, worker, output, details };
        if is_kept {
            return self.complete_kept(tag, outcome(0), reported_error);
        }
        self.deliver(tag, trail.input_bytes, outcome);
    }

    fn kept(&mut self, tag: u64, len: u64, ran: Span, trail: Trail<'_>) {
        self.keep(tag, len, ran, trail);
    }

    fn next_wish(&mut self) -> Option<(u64, ValueWish)> {
        self.kept.next_wish()
    }

    fn value_part(&mut self, tag: u64, bytes: Bytes) {
        let overflow = self.overflow();
        let capture = self.captures.entry(tag).or_default();
        match overflow {
            _ if capture.write_error.is_some() => {}
            Some(cause) => capture.fail(cause),
            None => capture.stdout.append(bytes, &self.spool),
        }
    }

    fn answer_len(&self, tag: u64) -> Result<u64, String> {
        self.kept.answer_len(tag)
    }

    fn forget(&mut self, tag: u64) {
        self.forget_kept(tag);
    }

    fn output(&mut self, tag: u64, part: Payload) {
        let mut capture = self.captures.remove(&tag).unwrap_or_default();
        if capture.write_error.is_none() {
            match self.overflow() {
                Some(cause) => capture.fail(cause),
                None => self.take_part(tag, &mut capture, &part),
            }
            if capture.write_error.is_some() {
                self.cancels.push(tag..tag + 1);
            }
        }
        self.captures.insert(tag, capture);
    }

    fn restart(&mut self, tag: u64, after: protocol::Status) {
        self.captures.remove(&tag);
        let job = &self.open[(tag >> INDEX_BITS) as usize];
        if let Some(live) = &job.mailbox.live {
            live.send(
                job.index(tag),
                LiveEvent::Restarted { after: Restart::after(after) },
                &self.untaken,
            );
        }
    }

    fn stranded(&mut self, tag: u64, terms: &Terms, promise: Option<&Promise>) {
        if std::mem::replace(&mut self.open[(tag >> INDEX_BITS) as usize].warned, true) {
            return;
        }
        let lack = self.no_worker_for(terms);
        let patience = terms.patience;
        match promise {
            Some(promise) if promise.could_run(&terms.class) => {
                tracing::warn!("{lack}; waiting for one that the fleet has asked for")
            }
            Some(promise) => tracing::warn!(
                "{lack}; waiting up to {patience} for one. Of those that it can get, {}",
                promise.explain_lack(&terms.class)
            ),
            None => tracing::warn!("{lack}; waiting up to {patience} for one"),
        }
    }

    fn roster_changed(&mut self, joined: &[(NodeId, Arc<Profile>)], left: &[NodeId]) {
        self.departed.extend(left.iter().filter_map(|id| self.workers.remove(id)));
        self.departed.drain(..self.departed.len().saturating_sub(MOST_DEPARTED));
        self.workers.extend(joined.iter().cloned());
    }

    fn dismissed(&mut self, reason: &str) {
        self.dismissal = Some(reason.into());
        self.exchange.lock().dismissal = Some(reason.into());
        let mailboxes: Vec<_> = self.open.iter().map(|(_, job)| Arc::clone(&job.mailbox)).collect();
        for mailbox in mailboxes {
            self.end_job(&mailbox);
        }
    }

    fn queued(&self) -> usize {
        self.queue.iter().map(|(_, tasks)| tasks.len()).sum()
    }

    fn is_backed_up(&self) -> bool {
        match self.spool.pressure() {
            _ if self.untaken.is_too_much() => true,
            None => false,
            Some(Pressure::Behind) => true,
            // A user who waits for an outcome may free nothing until it has come.
            Some(Pressure::Full) => !self.is_awaited(),
        }
    }

    fn waiting_for(&mut self, worker: &Profile, tasks: usize) {
        let tasks = if tasks == 1 { "1 task waits".into() } else { format!("{tasks} tasks wait") };
        tracing::warn!("worker {:?} has stopped answering; {tasks} for it", worker.name);
    }

    fn cut_off(&mut self, wait: Span) {
        tracing::warn!(
            "no scheduler has answered for a minute; waiting up to {wait} more for one, since \
             the workers keep running tasks and results that long"
        );
    }

    fn read_chunk(&mut self, asked_under: Attachment, request: ChunkRequest) {
        self.blob_server.read(asked_under, request);
    }

    fn next_chunk(&mut self) -> Option<(Attachment, Chunk)> {
        self.blob_server.next_chunk()
    }

    fn advance(&mut self, now: Time) {
        self.hand_over();
        let requests = std::mem::take(&mut self.exchange.lock().requests);
        for (mailbox, request) in requests {
            match request {
                JobRequest::Submit(submission) if self.dismissal.is_some() => {
                    self.submit(now, Arc::clone(&mailbox), submission);
                    self.end_job(&mailbox);
                }
                JobRequest::Submit(submission) => self.submit(now, mailbox, submission),
                JobRequest::Cancel(index) => self.cancel(&mailbox, index),
            }
        }
    }

    fn next_cancel(&mut self) -> Option<Range<u64>> {
        self.cancels.pop()
    }

    fn deadline(&self, has_room: bool) -> Option<Time> {
        (!self.changed.is_empty() || (has_room && !self.queue.is_empty())).then_some(Time::ZERO)
    }
}

impl Drop for JobSource {
    fn drop(&mut self) {
        self.hand_over();
        self.kept.abandon(self.dismissal.as_deref().unwrap_or("its client has been closed"));
        let mut inbox = self.exchange.lock();
        inbox.closed = true;
        inbox.requests.drain(..).for_each(|(mailbox, _)| mailbox.close());
        self.open.iter().for_each(|(_, job)| job.mailbox.close());
    }
}

#[inline]
fn tag(key: usize, index: u64) -> u64 {
    (key as u64) << INDEX_BITS | index & INDEX_MASK
}

/// Whether the output is a handler's own bytes, rather than a [`Printed`].
#[inline]
fn is_answer(outcome: &protocol::Outcome, terms: &Terms) -> bool {
    outcome.status == protocol::Status::Succeeded && calls_handler(terms)
}

#[inline]
fn calls_handler(terms: &Terms) -> bool {
    terms.class.placement.needs.as_ref().is_some_and(|needs| needs.runner != Runner::Command)
}
