//! Where a job's time went, from the log of its attempts.

mod failures;
mod sections;
#[cfg(test)]
mod tests;
mod timeline;
mod trace;
mod workers;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use maud::{Markup, html};
use spadger_core::{Span, printable};
use spadger_jobs::{Attempt, AttemptLog};

use self::failures::Failures;
pub use self::trace::starts_trace;
use self::workers::WorkerTimes;
use crate::html::offline_page;

/// The most stragglers that are named.
const STRAGGLERS: usize = 10;

/// A job's attempts, and what they show.
#[derive(Debug, Default)]
pub struct TaskReport {
    log: AttemptLog,
    tasks: u64,
    failed: u64,
    /// From the first submission to the last outcome, since 1970.
    period: Range<Span>,
    waiting: Times,
    files: Times,
    running: Times,
    /// The running of attempts that did not count.
    in_vain: Times,
    /// The median of how long the successes took at their workers.
    typical: Span,
    /// The slow ones first, and then by name.
    workers: Vec<WorkerTimes>,
    /// The slowest first.
    stragglers: Vec<Attempt>,
    straggler_count: usize,
    /// The commonest first.
    failures: Vec<Failures>,
}

/// Where a page that has a server leads.
pub struct Links<'a> {
    /// The address of a task's page.
    pub task: &'a dyn Fn(u64) -> String,
    /// That of this page, with only so much of its timeline. Times count from the job's start.
    pub zoom: &'a dyn Fn(Option<Range<Span>>) -> String,
    /// The part that is shown now, unless all is.
    pub window: Option<Range<Span>>,
}

/// What some attempts spent on one thing.
#[derive(Clone, Copy, Debug, Default)]
struct Times {
    seconds: f64,
    median: Span,
    p99: Span,
    most: Span,
}

impl TaskReport {
    /// Works out what `log` shows.
    pub fn new(log: AttemptLog) -> Self {
        let all = || log.attempts.iter();
        let last = || all().filter(|attempt| !attempt.is_repeated);
        let successes = || all().filter(|attempt| attempt.cause.is_none());
        let first_submission = all().map(|attempt| attempt.placed() - attempt.waited).min();
        let mut took: Vec<_> = successes().map(Attempt::took).collect();
        took.sort_unstable();

        let fence = straggler_fence(&took);
        let mut stragglers: Vec<_> = last().filter(|attempt| attempt.took() > fence).collect();
        stragglers.sort_by_key(|attempt| Reverse(attempt.took()));
        Self {
            tasks: last().count() as u64,
            failed: last().filter(|attempt| attempt.cause.is_some()).count() as u64,
            period: first_submission.unwrap_or_default()
                ..all().map(Attempt::ended).max().unwrap_or_default(),
            waiting: Times::of(all().map(|attempt| attempt.waited)),
            files: Times::of(all().map(Attempt::files)),
            running: Times::of(last().map(|attempt| attempt.ran)),
            in_vain: Times::of(all().filter(|it| it.is_repeated).map(|attempt| attempt.ran)),
            typical: quantile(&took, 0.5),
            workers: WorkerTimes::of_all(&log, &took),
            straggler_count: stragglers.len(),
            stragglers: stragglers.into_iter().take(STRAGGLERS).copied().collect(),
            failures: Failures::by_cause(&log),
            log,
        }
    }

    /// The attempts.
    pub fn log(&self) -> &AttemptLog {
        &self.log
    }

    /// Adds more attempts, and works it all out again.
    pub fn extend(&mut self, more: &[AttemptLog]) {
        let mut log = std::mem::take(&mut self.log);
        more.iter().for_each(|more| log.append(more));
        *self = Self::new(log);
    }

    /// The tasks whose commands it would show, and lacks.
    pub fn unnamed_tasks(&self) -> Vec<u64> {
        let stragglers = self.stragglers.iter().map(|attempt| attempt.task);
        stragglers.filter(|&task| self.log.command(task).is_none()).collect()
    }

    /// Notes a task's command.
    pub fn set_command(&mut self, task: u64, command: &[u8]) {
        self.log.set_command(task, command);
    }

    /// What the terminal shows.
    pub fn text(&self) -> String {
        let mut text = self.headline() + "\n";
        for section in self.sections(None) {
            text += &format!("\n{}\n", section.title);
            text.extend(section.findings.iter().map(|finding| printable(finding) + "\n"));
            if !section.table.is_empty() {
                text += &format!("\n{}", section.table);
            }
        }
        text
    }

    /// The same with its timeline, as part of a page.
    pub fn html(&self, links: Option<&Links<'_>>) -> Markup {
        html! {
            (timeline::draw(self, links))
            @for section in self.sections(links) {
                section {
                    h2 { (section.title) }
                    @for finding in &section.findings { p { (finding) } }
                    @if !section.table.is_empty() { (section.table.html()) }
                }
            }
        }
    }

    /// A page that works offline, about the job of this `name`.
    pub fn page(&self, name: &str) -> String {
        let body = html! {
            header.failed[self.failed > 0] { h1 { (self.headline()) } p { (name) } }
            (self.html(None))
        };
        offline_page(name, body)
    }

    /// Its attempts in Chrome's trace format, which Perfetto opens.
    pub fn trace(&self) -> String {
        trace::write(self)
    }
}

impl Times {
    fn of(spans: impl Iterator<Item = Span>) -> Self {
        let mut spans: Vec<_> = spans.collect();
        spans.sort_unstable();
        let seconds = spans.iter().fold(0.0, |sum, span| sum + span.as_secs_f64());
        let [median, p99, most] = [0.5, 0.99, 1.0].map(|share| quantile(&spans, share));
        Self { seconds, median, p99, most }
    }
}

/// The least of some `sorted` times that this `share` of them are within.
fn quantile(sorted: &[Span], share: f64) -> Span {
    let rank = (share * sorted.len() as f64).ceil() as usize;
    sorted.get(rank.saturating_sub(1)).copied().unwrap_or_default()
}

/// A straggler takes thrice the median, and is beyond Tukey's outer fence, so that a wide spread has few.
fn straggler_fence(sorted: &[Span]) -> Span {
    let [lower, median, upper] = [0.25, 0.5, 0.75].map(|share| quantile(sorted, share));
    let fence = (upper + (upper - lower) * 3).max(median * 3).max(median + workers::NOTICEABLE);
    if sorted.len() < 4 { Span::FOREVER } else { fence }
}

/// Puts `attempts` in order, and gives each the first lane that is free when it starts.
fn in_lanes(mut attempts: Vec<&Attempt>) -> Vec<(u32, &Attempt)> {
    attempts.sort_by_key(|attempt| attempt.placed());
    let (mut busy, mut free) = (BinaryHeap::<Reverse<(Span, u32)>>::new(), BinaryHeap::new());
    let mut laid = Vec::new();
    for attempt in attempts {
        while let Some(&Reverse((until, lane))) = busy.peek()
            && until <= attempt.placed()
        {
            busy.pop();
            free.push(Reverse(lane));
        }
        let Reverse(lane) = free.pop().unwrap_or(Reverse(busy.len() as u32));
        busy.push(Reverse((attempt.ended(), lane)));
        laid.push((lane, attempt));
    }
    laid
}
