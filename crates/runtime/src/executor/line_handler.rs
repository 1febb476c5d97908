//! Line handlers: processes that take a line, and answer `ok TEXT` or `error TEXT`.
//!
//! `docs/handlers.md` specifies the protocol. An answer does not name its call, so one answer too many
//! gives each later call its neighbour's. Such a surplus shows in one of three ways: an answer comes
//! before its call was read, or between calls, or after the last.

mod process;
mod stderr;

use std::cell::{Cell, RefCell};
use std::ffi::OsStr;
use std::io;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use spadger_protocol::real::Exit;
use spadger_protocol::{Payload, Span, Status, Time, limits};
use spadger_worker::Ending;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::{JoinSet, spawn_local};

use self::process::{Answer, Fault, Process, quote};
pub(super) use self::stderr::start_thread;
use super::control::TaskHandle;
use super::failure;
use super::spawner::Spawner;
use super::throttle::{Permit, Throttle, is_shortage};
use crate::clock;

/// Processes started before the first call. A worker with more slots starts the rest as needed.
const STARTED_AHEAD: u32 = 64;
/// How long a slot rests after a crash. It doubles with each crash in a row.
const FIRST_REST: Span = Span::millis(5);
const LONGEST_REST: Span = Span::secs(1);
/// How long a new process may take to read a call that has a timeout, unless that is longer.
const LOAD_WITHIN: Span = Span::secs(120);
/// How long a handler's first answer may take before the worker says what the cause may be.
const HINT_AFTER: Span = Span::secs(3);

/// How to ask each handler of this process to [finish](finish_handlers).
static HANDLERS: Mutex<Vec<mpsc::UnboundedSender<FinishRequest>>> = Mutex::const_new(Vec::new());

/// Takes whether the handler has ever given a surplus answer.
type FinishRequest = oneshot::Sender<bool>;

/// One handler's processes on one worker.
#[derive(Debug)]
pub(super) struct LineHandler {
    name: String,
    script: Arc<OsStr>,
    throttle: Rc<Throttle>,
    idle: RefCell<Vec<Process>>,
    rest: Cell<Span>,
    /// Until it has answered once, or the hint about flushing has been given.
    may_need_hint: Cell<bool>,
    gave_surplus: Cell<bool>,
}

/// Ends the idle processes of every line handler in this process, and reads what they still print.
///
/// It fails if one has ever given more answers than it had calls. Which answers are in doubt has
/// then been logged.
pub async fn finish_handlers() -> Result<(), SurplusAnswers> {
    let mut result = Ok(());
    for handler in HANDLERS.lock().await.iter() {
        let (request, gave_surplus) = oneshot::channel();
        if handler.send(request).is_ok() && gave_surplus.await == Ok(true) {
            result = Err(SurplusAnswers);
        }
    }
    result
}

/// Some calls may have got the answers to others.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the handler gave more answers than it had calls, so some results may be other tasks'")]
pub struct SurplusAnswers;

impl LineHandler {
    pub(super) fn start(name: String, script: Arc<OsStr>, slots: u32) -> Rc<Self> {
        let handler = Rc::new(Self {
            throttle: Throttle::new(format!("calls of `{name}`"), slots),
            name,
            script,
            idle: RefCell::default(),
            rest: Cell::new(FIRST_REST),
            may_need_hint: Cell::new(true),
            gave_surplus: Cell::new(false),
        });
        spawn_local(Rc::clone(&handler).start_ahead());
        spawn_local(Self::serve_finish_requests(Rc::downgrade(&handler)));
        handler
    }

    async fn start_ahead(self: Rc<Self>) {
        // Calls wait meanwhile, or they would start processes of their own as well.
        let _turn = self.throttle.turn().await;
        for _ in 0..self.throttle.limit().min(STARTED_AHEAD) {
            if !self.add_idle().await {
                break;
            }
        }
    }

    /// Starts a process for a call to come. If that fails, the call finds out why.
    async fn add_idle(&self) -> bool {
        let started = Process::start(Spawner::acquire().await, &self.script, false).await;
        started.map(|process| self.idle.borrow_mut().push(process)).is_ok()
    }

    pub(super) async fn call(self: Rc<Self>, input: Payload, mut handle: TaskHandle) {
        if handle.begin() {
            let (Ok(ending) | Err(ending)) = self.answer(&input, &handle).await;
            handle.end(ending);
        }
    }

    /// The error is the ending of a call that reached no process.
    async fn answer(&self, input: &[u8], handle: &TaskHandle) -> Result<Ending, Ending> {
        if input.contains(&b'\n') {
            return Err(self.failure(
                Span::ZERO,
                None,
                "takes lines, and this input has a newline",
            ));
        }
        let (_permit, mut process) = self.acquire(handle).await?;
        let mut began = clock::now();
        let result = self.exchange(&mut process, input, handle, &mut began).await;
        let ran = clock::now() - began;

        let ending = match result {
            Ok(answer) => {
                self.rest.set(FIRST_REST);
                self.may_need_hint.set(false);
                process.count_answer(input, ran);
                self.release(process);
                return Ok(match answer {
                    Answer::Ok(text) => {
                        Ending { status: Status::Succeeded, ran, output: text.into() }
                    }
                    Answer::Error(text) => {
                        failure(ran, None, String::from_utf8_lossy(&text).into())
                    }
                });
            }
            Err(None) => {
                drop(process);
                Ending::silent(Status::Cancelled, ran)
            }
            Err(Some(fault)) => {
                let ending = self.explain(fault, process, ran).await;
                self.rest().await;
                ending
            }
        };
        self.add_idle().await;
        Ok(ending)
    }

    /// The call that crashed keeps the slot meanwhile, so the next is not kept waiting.
    async fn rest(&self) {
        let rest = self.rest.replace((self.rest.get() * 2).min(LONGEST_REST));
        clock::sleep_until(clock::now() + rest).await;
    }

    /// An idle process, or else a new one.
    async fn acquire(&self, handle: &TaskHandle) -> Result<(Permit<'_>, Process), Ending> {
        let cause = loop {
            let turn = handle.wait_to_start(self.throttle.turn()).await?;
            if let Some(process) = self.take_idle() {
                return Ok((turn.admit(), process));
            }
            let spawner = handle.wait_to_start(Spawner::acquire()).await?;
            let permit = turn.admit();
            // One may have become idle meanwhile.
            if let Some(process) = self.take_idle() {
                return Ok((permit, process));
            }
            match Process::start(spawner, &self.script, permit.is_alone()).await {
                Ok(process) => return Ok((permit, process)),
                Err(cause) if is_shortage(&cause) => match permit.back_off(cause) {
                    Ok(()) => {}
                    Err(cause) => break cause,
                },
                Err(cause) => break cause,
            }
        };
        self.rest().await;
        Err(self.cannot_start(&cause))
    }

    /// Processes that have died or printed something else since their last answer are passed over.
    /// One that has answered again is not: its next call is to fail, and say so.
    fn take_idle(&self) -> Option<Process> {
        let mut idle = self.idle.borrow_mut();
        while let Some(mut process) = idle.pop() {
            if !process.is_spent() {
                return Some(process);
            }
        }
        None
    }

    /// Keeps `process` for the next call, unless a shortage has made it one too many.
    fn release(&self, process: Process) {
        let mut idle = self.idle.borrow_mut();
        if idle.len() as u32 + self.throttle.running() <= self.throttle.limit() {
            idle.push(process);
        }
    }

    /// Makes the call. The error is `None` if it was stopped. `began` moves past any loading.
    async fn exchange(
        &self,
        process: &mut Process,
        input: &[u8],
        handle: &TaskHandle,
        began: &mut Time,
    ) -> Result<Answer, Option<Fault>> {
        let line = [input, b"\n"].concat();
        let mut sent = 0;
        if process.is_new() {
            let limit = handle.time_limit().map_or(Span::LONGEST, |limit| limit.max(LOAD_WITHIN));
            let give_up_at = *began + limit;
            sent = tokio::select! {
                biased;
                () = handle.stopped() => return Err(None),
                sent = process.load(&line, began) => sent?,
                () = clock::sleep_until(give_up_at) => return Err(Some(Fault::NotLoaded(limit))),
            };
        }
        tokio::select! {
            biased;
            answer = process.call(&line, sent) => Ok(answer?),
            () = handle.stopped_or_out_of_time(*began) => Err(None),
            never = self.hint_at_flushing(*began), if self.may_need_hint.get() => never,
        }
    }

    /// Warns if the handler's very first answer is slow to come. It never returns.
    async fn hint_at_flushing<T>(&self, began: Time) -> T {
        clock::sleep_until(began + HINT_AFTER).await;
        if self.may_need_hint.replace(false) {
            tracing::warn!(
                "the handler `{}` read a call {HINT_AFTER} ago and has yet to give any answer; \
                 unless it is still at work, make it flush its output after each line",
                self.name
            );
        }
        std::future::pending().await
    }

    async fn explain(&self, fault: Fault, mut process: Process, ran: Span) -> Ending {
        let exit = if let Fault::Gone = fault { process.exit().await } else { None };
        let mut what = match (fault, exit) {
            (Fault::Surplus, _) => return self.failure(ran, None, &self.report_surplus(&process)),
            (Fault::NotLoaded(limit), _) => format!("did not read its first call within {limit}"),
            (Fault::TooLong, _) => format!("answered with over {} bytes", limits::PAYLOAD),
            (Fault::Stray(line), _) => format!(
                "printed {}, where an answer starts with `ok`, `error` or `more`",
                quote(&line)
            ),
            (Fault::Gone, Some(Exit::Code(code))) => {
                format!("exited with status {code} before it answered")
            }
            (Fault::Gone, Some(Exit::Signal(signal))) => {
                format!("was killed by signal {signal} before it answered")
            }
            (Fault::Gone, None) => "closed its input or output before it answered".into(),
        };
        let last_words = process.kill().await;
        if !last_words.is_empty() {
            what += &format!("; its standard error ended with:\n{last_words}");
        }
        self.failure(ran, exit, &what)
    }

    /// Logs which answers are in doubt, and returns what a client may be told. That leaves out the
    /// inputs, which may be another tenant's.
    fn report_surplus(&self, process: &Process) -> String {
        let Some(answered) = process.answered() else {
            return "printed an answer before it had read any call".into();
        };
        self.gave_surplus.set(true);
        let what = "gave more answers than it had calls";
        let (first, last) = (quote(&answered.first_input), quote(&answered.last_input));
        let (doubtful, inputs) = match answered.count {
            1 => ("the only answer of that process is".into(), first),
            count => {
                (format!("all {count} answers of that process are"), format!("{first} to {last}"))
            }
        };
        tracing::warn!("the handler `{}` {what}: {doubtful} in doubt, for {inputs}", self.name);
        format!("{what}: {doubtful} in doubt")
    }

    fn cannot_start(&self, cause: &io::Error) -> Ending {
        self.failure(Span::ZERO, None, &format!("cannot be started: {cause}"))
    }

    fn failure(&self, ran: Span, exit: Option<Exit>, what: &str) -> Ending {
        failure(ran, exit, format!("the handler `{}` {what}", self.name))
    }

    async fn serve_finish_requests(handler: Weak<Self>) {
        let (sender, mut requests) = mpsc::unbounded_channel();
        let mut handlers = HANDLERS.lock().await;
        handlers.retain(|other| !other.is_closed());
        handlers.push(sender);
        drop(handlers);

        while let Some(request) = requests.recv().await
            && let Some(handler) = handler.upgrade()
        {
            let mut finishing = JoinSet::new();
            for process in handler.idle.take() {
                finishing.spawn_local(Rc::clone(&handler).finish(process));
            }
            finishing.join_all().await;
            let _ = request.send(handler.gave_surplus.get());
        }
    }

    async fn finish(self: Rc<Self>, mut process: Process) {
        if process.has_answer_left().await {
            self.report_surplus(&process);
        }
        process.kill().await;
    }
}
