//! A source that sends what a test queues, and writes down what it is told.

use std::collections::VecDeque;
use std::ops::Range;

use spadger_client::{Source, Spec, Terms, Trail, ValueWish};
use spadger_core::{Attachment, Span, Time};
use spadger_transcript::Page;
use spadger_wire::{Band, Chunk, ChunkRequest, Outcome, Payload, Profile, Promise, Work};

#[derive(Default)]
pub(crate) struct Script {
    pub(crate) page: Page,
    pub(crate) jobs: VecDeque<(Terms, Range<u64>)>,
    pub(crate) cancels: Vec<Range<u64>>,
    pub(crate) is_backed_up: bool,
    pub(crate) are_answers_lost: bool,
    /// Chunks that have been asked for, and those that the test has let it finish reading.
    pub(crate) reading: Vec<(Attachment, Chunk)>,
    pub(crate) read: Vec<(Attachment, Chunk)>,
    pub(crate) wishes: Vec<(u64, ValueWish)>,
    terms: Terms,
    sent: Vec<Range<u64>>,
}

impl Script {
    /// Knows these tasks as one job, which an earlier life has sent.
    pub(crate) fn know(&mut self, tags: Range<u64>) {
        self.sent.push(tags);
    }
}

impl Source for Script {
    fn next_job(&mut self, _now: Time, tasks: &mut Vec<Spec>) -> Option<&Terms> {
        let (terms, tags) = self.jobs.pop_front()?;
        self.sent.push(tags.clone());
        tasks.extend(tags.map(|tag| Spec { tag, work: Work::Noop, payload: Payload::EMPTY }));
        self.terms = terms;
        Some(&self.terms)
    }

    fn band_of(&self, tag: u64) -> Band {
        let tags = self.sent.iter().find(|tags| tags.contains(&tag)).unwrap();
        Band::of_size((tags.end - tags.start) as u32)
    }

    fn error_in(&self, _tag: u64, answer: &Outcome) -> Option<String> {
        (answer.output[..] == *b"error").then(|| "it has raised".into())
    }

    fn shunned(&mut self, worker: &Profile, cause: Option<&str>) {
        self.page.line(format!("    the user hears of {}: {cause:?}", worker.name));
    }

    fn complete(&mut self, _now: Time, tag: u64, outcome: Outcome, trail: Trail<'_>) {
        let (status, retries) = (outcome.status, trail.retries);
        self.page
            .line(format!("    the user's task {tag}: {status:?}, with {retries} retries spent"));
        for attempt in trail.earlier {
            self.page.line(format!("        after {attempt:?}"));
        }
    }

    fn kept(&mut self, tag: u64, len: u64, _ran: Span, _trail: Trail<'_>) {
        self.page.line(format!("    the user's task {tag} has its {len} bytes kept"));
    }

    fn next_wish(&mut self) -> Option<(u64, ValueWish)> {
        self.wishes.pop()
    }

    fn value_part(&mut self, tag: u64, bytes: bytes::Bytes) {
        self.page.line(format!("    the user gets {} bytes of value {tag}", bytes.len()));
    }

    fn answer_len(&self, _tag: u64) -> Result<u64, String> {
        if self.are_answers_lost { Err("it is lost".into()) } else { Ok(3) }
    }

    fn forget(&mut self, tag: u64) {
        self.page.line(format!("    the user forgets task {tag}"));
    }

    fn stranded(&mut self, tag: u64, terms: &Terms, promise: Option<&Promise>) {
        let is_promised = promise.is_some_and(|it| it.could_run(&terms.class));
        let hope = if is_promised { ", but one is promised" } else { "" };
        let needs = terms.class.placement.needs.as_ref().unwrap();
        self.page.line(format!("    the user's task {tag} waits: no worker {needs}{hope}"));
    }

    fn waiting_for(&mut self, worker: &Profile, tasks: usize) {
        self.page.line(format!("    {tasks} of the user's tasks wait for {}", worker.name));
    }

    fn dismissed(&mut self, reason: &str) {
        self.page.line(format!("    the user hears: {reason}"));
    }

    fn is_backed_up(&self) -> bool {
        self.is_backed_up
    }

    fn read_chunk(&mut self, attachment: Attachment, request: ChunkRequest) {
        self.reading
            .push((attachment, Chunk { number: request.number, content: Ok("abc".into()) }));
    }

    fn next_chunk(&mut self) -> Option<(Attachment, Chunk)> {
        self.read.pop()
    }

    fn next_cancel(&mut self) -> Option<Range<u64>> {
        self.cancels.pop()
    }

    fn deadline(&self, has_credit: bool) -> Option<Time> {
        (has_credit && !self.jobs.is_empty()).then_some(Time::ZERO)
    }
}
