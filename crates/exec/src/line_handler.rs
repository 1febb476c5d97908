//! Line handlers: processes that take a line, and answer `ok TEXT` or `error TEXT`.
//!
//! `docs/handlers.md` specifies the protocol. An answer does not name its call, so one answer too many
//! would give each later call its neighbour's. An answer is therefore held back until its process is
//! [waiting for input](readers) again, having given no other.
//!
//! A process that reads ahead of its work is always waiting. Its surplus shows in one of three ways:
//! an answer comes before its call was read, or between calls, or after the last.

mod process;
mod readers;

use std::cell::Cell;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use spadger_core::{Span, Time};
use spadger_os::clock;
use spadger_wire::{Payload, Status, limits};
use spadger_worker::Ending;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::JoinSet;

use self::process::{LineAnswer, LineFault, LineProcess, quote};
use crate::control::TaskHandle;
use crate::ending::failure;
use crate::process_pool::{ProcessPool, Recipe, ended_before, time_to_load};
use crate::resource_variables::Variables;
use crate::stderr::with_last_words;
use crate::store::FoundFiles;

/// How long a handler's first answer may take before the worker says what the cause may be.
const HINT_AFTER: Span = Span::secs(3);

/// How to ask each handler of this process to [finish](finish_handlers).
static HANDLERS: Mutex<Vec<mpsc::UnboundedSender<FinishRequest>>> = Mutex::const_new(Vec::new());

/// Takes whether the handler has ever given a surplus answer.
type FinishRequest = oneshot::Sender<bool>;

/// One handler's processes on one worker.
#[derive(Debug)]
pub(crate) struct LineHandler {
    pub(crate) pool: ProcessPool<LineProcess>,
    /// True until a process has answered, or the user has been told to flush.
    may_need_hint: Cell<bool>,
    gave_surplus: Cell<bool>,
    /// Serves requests to finish, until this is dropped.
    _finisher: JoinSet<()>,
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
    pub(crate) fn new(recipe: Recipe) -> Rc<Self> {
        Rc::new_cyclic(|handler| {
            let mut finisher = JoinSet::new();
            finisher.spawn_local(Self::serve_finish_requests(Weak::clone(handler)));
            Self {
                pool: ProcessPool::new(recipe),
                may_need_hint: Cell::new(true),
                gave_surplus: Cell::new(false),
                _finisher: finisher,
            }
        })
    }

    pub(crate) async fn start_ahead(self: Rc<Self>, variables: Variables) {
        self.pool.start_ahead(&variables).await;
    }

    pub(crate) async fn call(
        self: Rc<Self>,
        input: Payload,
        found: Option<Arc<FoundFiles>>,
        devices: Variables,
        mut handle: TaskHandle,
    ) {
        if handle.begin() {
            let (Ok(ending) | Err(ending)) =
                self.answer(&input, found.as_deref(), &devices, &handle).await;
            handle.end(ending);
        }
    }

    /// The error is the ending of a call that reached no process.
    async fn answer(
        &self,
        input: &[u8],
        found: Option<&FoundFiles>,
        devices: &Variables,
        handle: &TaskHandle,
    ) -> Result<Ending, Ending> {
        let refuse = |what| Err(self.pool.failure(Span::ZERO, None, what));
        if input.contains(&b'\n') {
            return refuse("takes lines, and this input has a newline");
        }
        if found.is_some_and(|found| found.input.is_some() || !found.blobs.is_empty()) {
            return refuse("takes lines of up to 1 MiB, and no blobs: a framed handler takes more");
        }
        let (_permit, mut process) = self.pool.acquire(handle, found, devices).await?;
        let mut began = clock::now();
        let result = self.exchange(&mut process, input, handle, &mut began).await;
        let ran = clock::now() - began;

        let ending = match result {
            Ok(answer) => {
                self.may_need_hint.set(false);
                process.count_answer(input, ran);
                self.pool.release(process, devices);
                return Ok(match answer {
                    LineAnswer::Ok(text) => {
                        Ending { status: Status::Succeeded, ran, output: text.into() }
                    }
                    LineAnswer::Error(text) => {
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
                self.pool.rest().await;
                ending
            }
        };
        self.pool.add_idle(devices).await;
        Ok(ending)
    }

    /// Makes the call. The error is `None` if it was stopped. `began` moves past any loading.
    async fn exchange(
        &self,
        process: &mut LineProcess,
        input: &[u8],
        handle: &TaskHandle,
        began: &mut Time,
    ) -> Result<LineAnswer, Option<LineFault>> {
        let line = [input, b"\n"].concat();
        let mut sent = 0;
        if process.is_new() {
            let limit = time_to_load(handle.time_limit());
            let give_up_at = *began + limit;
            sent = tokio::select! {
                biased;
                () = handle.stopped() => return Err(None),
                sent = process.load(&line, began) => sent?,
                () = clock::sleep_until(give_up_at) => return Err(Some(LineFault::NotLoaded(limit))),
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
                "the handler `{}` read a call {HINT_AFTER} ago and has yet to finish with it; unless \
                 it is still at work, make it flush its output after each line, and then read the next",
                self.pool.name()
            );
        }
        std::future::pending().await
    }

    async fn explain(&self, fault: LineFault, mut process: LineProcess, ran: Span) -> Ending {
        let exit = if let LineFault::Gone = fault { process.exit().await } else { None };
        let what = match fault {
            LineFault::Surplus => {
                return self.pool.failure(ran, None, &self.report_surplus(&process));
            }
            LineFault::Twice(first, second) => format!(
                "gave two answers to one call, {} and {}: print logs to standard error",
                quote(first.text()),
                quote(second.text())
            ),
            LineFault::NotLoaded(limit) => format!("did not read its first call within {limit}"),
            LineFault::TooLong => format!("answered with over {} bytes", limits::PAYLOAD),
            LineFault::Stray(line) => format!(
                "printed {}, where an answer starts with `ok`, `error` or `more`",
                quote(&line)
            ),
            LineFault::Gone => ended_before(exit, "answered"),
        };
        self.pool.failure(ran, exit, &with_last_words(what, &process.kill().await))
    }

    /// Logs which answers are in doubt, and returns what a client may be told. That leaves out the
    /// inputs, which may be another tenant's.
    fn report_surplus(&self, process: &LineProcess) -> String {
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
        tracing::warn!(
            "the handler `{}` {what}: {doubtful} in doubt, for {inputs}",
            self.pool.name()
        );
        format!("{what}: {doubtful} in doubt")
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
            for process in handler.pool.take_all_idle() {
                finishing.spawn_local(Rc::clone(&handler).finish(process));
            }
            finishing.join_all().await;
            let _ = request.send(handler.gave_surplus.get());
        }
    }

    async fn finish(self: Rc<Self>, mut process: LineProcess) {
        if process.has_answer_left().await {
            self.report_surplus(&process);
        }
        process.kill().await;
    }
}
