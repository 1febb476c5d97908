//! A user who submits a few jobs, cancels some, follows each to its end, retries it and forgets it.

use std::collections::VecDeque;
use std::sync::Arc;

use rand::RngExt;
use spadger_client::Terms;
use spadger_core::{Rng, Span, Time};
use spadger_keeper::calls::{Content, Cursor, Excerpt, Reading, Reply, Request, State};
use spadger_keeper::{
    EndingStatus, Header, JobId, PageWriter, StoredCommand, StoredTask, StoredWork,
};
use spadger_wire::task_io::{CommandLine, CommandTask};
use spadger_wire::{Class, Needs, Runner};

use crate::audit::{PlannedJob, PlannedTask, Shared};
use crate::{pick, some_time};

pub(crate) struct User {
    audit: Shared,
    /// What is still to be asked, each with its job. The first is asked until it has an answer.
    steps: VecDeque<(usize, Request)>,
    /// When the next call may be made, and the mean pause after each job that is submitted.
    pub(crate) due: Time,
    pause: Span,
    /// The task whose output is being read, and that output so far.
    reading: (usize, String),
    rng: Rng,
}

impl User {
    /// A user who submits its jobs over about this `length` of time.
    pub(crate) fn new(audit: Shared, mut rng: Rng, length: Span) -> Self {
        let first = audit.borrow().jobs.len();
        let jobs = first..first + rng.random_range(1..5);
        let mut steps = VecDeque::new();
        for number in jobs.clone() {
            let job = plan(&mut rng, &audit, first..number, length);
            let after =
                job.after.map(|(other, is_by_task)| (audit.borrow().jobs[other].id, is_by_task));
            steps.extend(
                submission(&mut rng, number, &job, after).into_iter().map(|it| (number, it)),
            );
            audit.borrow_mut().jobs.push(job);
        }
        let id = |number: usize| audit.borrow().jobs[number].id;
        if rng.random_bool(0.2) {
            let number = rng.random_range(jobs.clone());
            steps.push_back((number, Request::Cancel(id(number))));
        }
        steps.extend(jobs.clone().map(|number| (number, follow(id(number)))));
        steps.extend(jobs.clone().map(|number| (number, Request::Forget(id(number)))));
        let (due, pause) = (Time::ZERO + Span::millis(500), length / 4);
        Self { audit, steps, due, pause, reading: Default::default(), rng }
    }

    pub(crate) fn has_more(&self) -> bool {
        !self.steps.is_empty()
    }

    pub(crate) fn next_request(&self) -> Option<&Request> {
        let (number, request) = self.steps.front()?;
        let job = &mut self.audit.borrow_mut().jobs[*number];
        match request {
            // Its tasks may start before its submitter hears.
            Request::Store { end: Some(_), .. } => job.is_stored = true,
            Request::Cancel(_) => job.is_cancelled = true,
            _ => {}
        }
        Some(request)
    }

    /// Takes the answer to the first of its steps.
    pub(crate) fn hear(&mut self, now: Time, reply: Reply) {
        let (number, request) = self.steps.pop_front().unwrap();
        let next = match (request, reply) {
            (Request::Store { end, .. }, Reply::Done) => {
                self.due = now + end.map_or(Span::ZERO, |_| self.pause.scale(self.rng.random()));
                None
            }
            (Request::Store { job, .. }, Reply::Failed(_)) => return self.give_up(job, number),
            (Request::Read(reading), Reply::Results(excerpts, next)) => {
                excerpts.into_iter().for_each(|excerpt| self.read(number, excerpt));
                Some(next.map_or(Request::Await(reading.job), |from| {
                    Request::Read(Reading { from, ..reading })
                }))
            }
            (Request::Await(id), Reply::Job(Some(summary))) => {
                let job = &mut self.audit.borrow_mut().jobs[number];
                job.state = Some(summary.state);
                match summary.state {
                    State::Unfinished => Some(Request::Await(id)),
                    State::Failed => {
                        job.retry_orders += 1;
                        Some(Request::Retry { job: id, nonce: self.rng.random() })
                    }
                    State::Succeeded => {
                        Some(Request::Attempts { job: id, tasks: vec![0..1, 1..u32::MAX] })
                    }
                    State::Cancelled => None,
                }
            }
            (Request::Attempts { .. }, Reply::Attempts(log, None)) => {
                let audit = &mut *self.audit.borrow_mut();
                let last = log.attempts.iter().filter(|attempt| !attempt.is_repeated);
                let successes =
                    (1..=audit.jobs[number].tasks.len() as u64).map(|task| (task, None));
                if !last.map(|attempt| (attempt.task, attempt.cause)).eq(successes) {
                    audit.findings.push(format!("job {number} has succeeded, and has {log:?}"));
                }
                None
            }
            (Request::Retry { job, .. }, Reply::Retrying(1..)) => Some(follow(job)),
            (request @ Request::Retry { .. }, Reply::Failed(cause))
                if cause.contains("written") =>
            {
                Some(request)
            }
            (Request::Retry { .. }, Reply::Failed(cause)) if cause.contains("cancelled") => None,
            (Request::Cancel(_) | Request::Forget(_), Reply::Done) => None,
            (request, reply) => {
                self.audit
                    .borrow_mut()
                    .findings
                    .push(format!("{request:?} was answered {reply:?}"));
                None
            }
        };
        if let Some(next) = next {
            self.steps.push_front((number, next));
        }
    }

    /// Does without a job that was refused, and those that were to follow it.
    fn give_up(&mut self, id: JobId, number: usize) {
        self.steps.retain(|&(other, _)| other < number);
        self.audit.borrow_mut().jobs[number].is_stored = false;
        self.steps.push_front((number, Request::Forget(id)));
    }

    fn read(&mut self, number: usize, excerpt: Excerpt) {
        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
        match excerpt {
            Excerpt::Task { task, .. } => self.reading = (task as usize, String::new()),
            Excerpt::Part(part) => self.reading.1 += &text(&part.stdout),
            Excerpt::Restarted | Excerpt::Unfinished => self.reading.1.clear(),
            Excerpt::Ended(ending) => {
                let (task, output) = std::mem::take(&mut self.reading);
                let job = &mut self.audit.borrow_mut().jobs[number];
                job.has_lost_any |= ending.status == EndingStatus::Lost;
                job.tasks[task].read = Some((ending.status, output + &text(&ending.last.stdout)));
            }
        }
    }
}

/// A job, which may come after one of the `earlier`.
fn plan(
    rng: &mut Rng,
    audit: &Shared,
    earlier: std::ops::Range<usize>,
    length: Span,
) -> PlannedJob {
    let after =
        (!earlier.is_empty() && rng.random()).then(|| (rng.random_range(earlier), rng.random()));
    let tasks = match after {
        Some((other, true)) => audit.borrow().jobs[other].tasks.len(),
        _ => pick(rng, &[0, 1, 1, 5, 30, 300]),
    };
    let longest = if tasks > 30 { Span::millis(5) } else { length };
    let is_faulty = rng.random_bool(0.3);
    let task = |_| PlannedTask {
        length: some_time(rng, longest),
        parts: pick(rng, &[0, 0, 1, 4]),
        is_faulty: is_faulty && rng.random_bool(0.2),
        ..PlannedTask::default()
    };
    PlannedJob {
        tasks: (0..tasks).map(task).collect(),
        id: JobId::from_random(rng.random()),
        retries: pick(rng, &[0, 0, 2]),
        after,
        is_stored: false,
        is_cancelled: false,
        retry_orders: 0,
        has_lost_any: false,
        state: None,
    }
}

/// The calls that store a job: one for each page, and then its end.
fn submission(
    rng: &mut Rng,
    number: usize,
    job: &PlannedJob,
    after: Option<(JobId, bool)>,
) -> Vec<Request> {
    let mut class = Class::default();
    class.placement.needs = Needs { runner: Runner::Command, ..Needs::default() }.shared();
    class.attempt.prefetch = true;
    let terms =
        Arc::new(Terms { class: class.clone(), retries: job.retries, patience: Span::FOREVER });
    let (mut writer, mut calls) = (PageWriter::default(), Vec::new());
    for task in 0..job.tasks.len() {
        let arguments = vec![number.to_string().into(), task.to_string().into()];
        let line = CommandLine { arguments, ..CommandLine::default() };
        let payload = CommandTask { line, ..CommandTask::default() }.encode().into_bytes();
        let work = StoredWork::Command(StoredCommand::of(&payload).unwrap().into());
        calls.push(writer.add(&terms, StoredTask { work, item: Default::default() }));
    }
    calls.retain(|pieces| !pieces.is_empty());
    calls.push(writer.finish());

    let ids = |wanted| after.filter(|&(_, is_by_task)| is_by_task == wanted).map(|(id, _)| id);
    let header = Header {
        after: Vec::from_iter(ids(false)),
        after_each: Vec::from_iter(ids(true)),
        class,
        is_uniform: rng.random(),
        numbers_slots: rng.random_bool(0.2),
        ..Header::default()
    };
    let (last, nonce) = (calls.len() as u64 - 1, rng.random());
    let call = |(number, pieces)| {
        let end = (number == last).then(|| Box::new((header.clone(), Default::default())));
        Request::Store { job: job.id, nonce, number, pieces, end }
    };
    (0..).zip(calls).map(call).collect()
}

fn follow(job: JobId) -> Request {
    let (from, content) = (Cursor::default(), Content::Printed);
    Request::Read(Reading {
        job,
        from,
        until: u32::MAX,
        only_failed: false,
        content,
        follows: true,
    })
}
