//! Serving a pipeline: finding a process, writing it the calls, and reading its answers.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use rustix::process::Signal;
use spadger_core::{Span, Time};
use spadger_os::clock;
use spadger_os::polling::BusyProcess;
use spadger_wire::Status;
use spadger_wire::task_io::Printed;
use spadger_worker::Ending;
use tokio::net::unix::pipe;
use tokio::time::timeout;

use super::pipeline::Pipeline;
use super::process::{AnswerPipe, FramedProcess, Gone};
use crate::control::Waiter;
use crate::ending::failure;
use crate::frames::{Malformed, Said};
use crate::process_pool::{ended_before, time_to_load};
use crate::stderr::with_last_words;
use crate::store::{FoundFiles, are_intact};
use crate::threads::with_files;
use crate::{Python, stdin};

/// How long a process may take to be ready before the worker says what the cause may be.
const HINT_AFTER: Span = Span::secs(10);
/// How long a process is frozen before it is killed. By then, all that it wrote has been read.
const FREEZE_FOR: Span = Span::millis(5);

pub(super) struct Session<'a> {
    pub(super) pipeline: &'a Pipeline,
    /// When the oldest call began, as far as this side can tell.
    began: Time,
    /// How many parts of its answer have been sent.
    pub(super) parts: u64,
    /// Those that are held back, in case it can be kept.
    pub(super) held: Vec<Bytes>,
    /// False once it has turned out to come in parts.
    is_whole: bool,
    /// An empty buffer for what the process has said.
    said: Vec<Said>,
    pub(super) is_python: bool,
    /// Whether the process will exit after its next answer.
    is_retiring: bool,
}

/// Why a process cannot be used again.
enum SessionFault {
    /// Its oldest call is to end with this status.
    Stopped(Status),
    Gone,
    Malformed(Malformed),
    OutOfTurn {
        answered: u64,
        oldest: u64,
    },
    NotReady(Span),
    /// The file that has its answer cannot be read, for this cause.
    Unreadable(String),
    /// The process exits after this answer.
    Retired(Ending),
}

/// A process is killed to stop one call. If others wait behind that, it must not have gone on to
/// them meanwhile. So it is frozen first, and runs on if it turns out to have answered.
#[derive(Clone, Copy)]
struct Freeze {
    call: u64,
    status: Status,
    until: Time,
}

pub(super) async fn run(pipeline: Rc<Pipeline>) {
    let session = Session {
        pipeline: &pipeline,
        began: clock::now(),
        parts: 0,
        held: Vec::new(),
        is_whole: true,
        said: Vec::new(),
        is_python: pipeline.handler.pool.python().is_some(),
        is_retiring: false,
    };
    if let Err(ending) = session.serve().await {
        pipeline.end_all(ending);
    }
}

/// Has the idle processes of the pipeline's handler exit, and ends its call once they have.
pub(super) async fn end_idle(pipeline: Rc<Pipeline>) {
    let idle = pipeline.handler.pool.take_all_idle();
    let mut trees: Vec<_> = idle.into_iter().map(FramedProcess::close).collect();
    let all_exit = async {
        for tree in &mut trees {
            tree.wait_and_release().await;
        }
        Ending::silent(Status::Succeeded, Span::ZERO)
    };
    let (Ok(ending) | Err(ending)) = pipeline.wait_to_start(all_exit).await;
    pipeline.end_all(ending);
}

impl Session<'_> {
    /// Returns once every call is answered. The error is the ending of the oldest that is not.
    async fn serve(mut self) -> Result<(), Ending> {
        let pipeline = self.pipeline;
        let (pool, devices) = (&pipeline.handler.pool, &pipeline.devices);
        let has_files = |found: &&Arc<FoundFiles>| !found.blobs.is_empty() || found.input.is_some();
        if let Some(found) = pipeline.found.as_ref().filter(has_files) {
            check_intact(Arc::clone(found)).await?;
        }
        let (_permit, mut process) =
            pool.acquire(pipeline, pipeline.found.as_deref(), devices).await?;
        let has_blobs = pipeline.found.as_ref().is_some_and(|found| !found.blobs.is_empty());
        let fault = match self.load(&mut process).await {
            Ok(false) if has_blobs => {
                pool.release(process, devices);
                return Err(pool.failure(Span::ZERO, None, "takes no blobs: it says only `ready`"));
            }
            Ok(_) => match self.exchange(&mut process).await {
                Ok(has_read_all) => {
                    if has_read_all {
                        pool.release(process, devices);
                    }
                    return Ok(());
                }
                Err(fault) => fault,
            },
            // The process may be needed soon, and loading again would take as long.
            Err(SessionFault::Stopped(status)) => {
                pool.release(process, devices);
                return Err(Ending::silent(status, Span::ZERO));
            }
            Err(fault) => fault,
        };
        pipeline.close();
        let ending = self.explain(fault, process).await;
        // A Python process runs its caller's initializer, which must be only for a call.
        if !self.is_python {
            pool.add_idle(devices).await;
        }
        Err(ending)
    }

    /// Waits until the process is ready, and returns whether it takes blobs.
    async fn load(&mut self, process: &mut FramedProcess) -> Result<bool, SessionFault> {
        if let Some(takes_blobs) = process.takes_blobs {
            return Ok(takes_blobs);
        }
        let handler = &self.pipeline.handler;
        let limit = time_to_load(self.pipeline.class.attempt.timeout);
        let (hint_at, give_up_at) = (self.began + HINT_AFTER, self.began + limit);
        loop {
            if let Some(Said::Ready { takes_blobs }) =
                process.answers.next().map_err(SessionFault::Malformed)?
            {
                handler.may_need_hint.set(false);
                process.takes_blobs = Some(takes_blobs);
                return Ok(takes_blobs);
            }
            tokio::select! {
                read = self.pipeline.wait_to_start(process.answers.read()) => match read {
                    Ok(read) => read.map_err(|Gone| SessionFault::Gone)?,
                    Err(ending) => return Err(SessionFault::Stopped(ending.status)),
                },
                () = clock::sleep_until(give_up_at) => return Err(SessionFault::NotReady(limit)),
                () = clock::sleep_until(hint_at), if handler.may_need_hint.get() => {
                    if handler.may_need_hint.replace(false) {
                        tracing::warn!(
                            "the handler `{}` has not sent `ready` on descriptor 4 within {HINT_AFTER}; \
                             unless it is still loading, make it flush what it writes there",
                            handler.pool.name()
                        );
                    }
                }
            }
        }
    }

    /// Writes calls and reads answers, until none is unanswered. Returns whether the process can
    /// have read all that it was sent.
    async fn exchange(&mut self, process: &mut FramedProcess) -> Result<bool, SessionFault> {
        let pipeline = self.pipeline;
        let FramedProcess { calls, answers, .. } = process;
        let _busy = BusyProcess::count();
        let is_writing = Cell::new(false);
        let mut writing = pin!(write_calls(pipeline, calls, &is_writing));
        let mut can_write = true;
        let mut freeze: Option<Freeze> = None;
        self.began = clock::now();
        while let Some(oldest) = pipeline.oldest() {
            let time_up = pipeline.class.attempt.timeout.map(|limit| self.began + limit);
            let status = tokio::select! {
                biased;
                // A process that has closed its input may still have answers on their way.
                () = &mut writing, if can_write => {
                    can_write = false;
                    continue;
                }
                read = answers.read() => {
                    read.map_err(|Gone| SessionFault::Gone)?;
                    self.take_answers(answers).await?;
                    if freeze.take_if(|freeze| pipeline.oldest() != Some(freeze.call)).is_some() {
                        answers.tree.signal_group(Signal::CONT);
                    }
                    if freeze.is_none() && pipeline.handler.may_rest(pipeline.unanswered()) && answers.has_kept_up() {
                        answers.rest();
                    }
                    continue;
                }
                status = frozen(freeze) => return Err(SessionFault::Stopped(status)),
                () = pipeline.oldest_is_stopped(), if freeze.is_none() => Status::Cancelled,
                () = until(time_up), if freeze.is_none() => Status::TimedOut,
            };
            if pipeline.unanswered() == 1 {
                return Err(SessionFault::Stopped(status));
            }
            answers.tree.signal_group(Signal::STOP);
            freeze = Some(Freeze { call: oldest, status, until: clock::now() + FREEZE_FOR });
        }
        Ok(!is_writing.get() && !pipeline.has_unwritten())
    }

    /// Reports all that has been read. Calls that are answered together share the time evenly.
    async fn take_answers(&mut self, answers: &mut AnswerPipe) -> Result<(), SessionFault> {
        let mut all = std::mem::take(&mut self.said);
        let malformed = loop {
            match answers.next() {
                Ok(Some(said)) => all.push(said),
                Ok(None) => break None,
                Err(malformed) => break Some(malformed),
            }
        };
        let now = clock::now();
        let is_ending = |said: &&Said| match said {
            Said::Error(..) => !self.is_python,
            said => matches!(said, Said::Answer(..)),
        };
        let ended = all.iter().filter(is_ending).count();
        let ran = (now - self.began) / ended.max(1) as u64;
        for said in all.drain(..) {
            self.take(said, now, ran).await?;
        }
        self.said = all;
        malformed.map_or(Ok(()), |malformed| Err(SessionFault::Malformed(malformed)))
    }

    #[inline]
    async fn take(&mut self, said: Said, now: Time, ran: Span) -> Result<(), SessionFault> {
        let pipeline = self.pipeline;
        let (Said::Part(answered, _) | Said::Answer(answered, _) | Said::Error(answered, _)) = said
        else {
            unreachable!("a handler is ready only once");
        };
        if self.is_python && answered == 0 {
            self.is_retiring = true;
            return Ok(());
        }
        let oldest = pipeline.oldest().unwrap_or(0);
        if answered != oldest || oldest == 0 {
            return Err(SessionFault::OutOfTurn { answered, oldest });
        }
        let ending = match said {
            Said::Part(_, part) => {
                self.is_whole = false;
                self.take_part(part).await;
                return Ok(());
            }
            Said::Error(_, stderr) if self.is_python => {
                self.send_part(Printed { stderr, ..Printed::default() }).await;
                return Ok(());
            }
            Said::Answer(_, last) if !self.held.is_empty() => self.end_held(last, ran).await,
            Said::Answer(_, answer)
                if self.is_python && self.is_whole && answer.starts_with(Python::IN_FILE) =>
            {
                let ending = self.end_with_file(answer.slice(Python::IN_FILE.len()..), ran).await;
                ending.map_err(SessionFault::Unreadable)?
            }
            Said::Answer(_, output) => {
                Ending { status: Status::Succeeded, ran, output: output.into() }
            }
            Said::Error(_, text) => failure(ran, None, String::from_utf8_lossy(&text).into()),
            Said::Ready { .. } => unreachable!("a handler is ready only once"),
        };
        pipeline.handler.count_answer(ran);
        if self.is_retiring {
            return Err(SessionFault::Retired(ending));
        }
        pipeline.end_oldest(ending);
        self.began = now;
        (self.parts, self.is_whole) = (0, true);
        Ok(())
    }

    pub(super) async fn send_part(&mut self, printed: Printed) {
        let output = Printed { part: self.parts, ..printed }.encode();
        self.parts += 1;
        let waiting_since = clock::now();
        self.pipeline.send_part(Ending { status: Status::Running, ran: Span::ZERO, output }).await;
        // Waiting for the client is not the call's own time.
        self.began = self.began + (clock::now() - waiting_since);
    }

    /// Ends the process, and gives the ending of its oldest call.
    async fn explain(&self, fault: SessionFault, mut process: FramedProcess) -> Ending {
        let handler = &self.pipeline.handler;
        let ran = clock::now() - self.began;
        let exit = if let SessionFault::Gone = fault { process.exit().await } else { None };
        let what = match fault {
            SessionFault::Stopped(status) => {
                handler.count_answer(ran);
                if self.is_python && status == Status::Cancelled {
                    process.answers.tree.signal_group(Signal::INT);
                    process.answers.tree.signal_group(Signal::CONT);
                    let _ = timeout(Python::STOPS_WITHIN, process.close().wait()).await;
                }
                return Ending::silent(status, ran);
            }
            SessionFault::Retired(ending) => {
                process.answers.tree.signal_group(Signal::CONT);
                let _ = timeout(Python::EXITS_WITHIN, process.close().wait_and_release()).await;
                return ending;
            }
            SessionFault::Gone if process.takes_blobs.is_none() => ended_before(exit, "was ready"),
            SessionFault::Gone => ended_before(exit, "answered"),
            SessionFault::Malformed(malformed) => malformed.to_string(),
            SessionFault::OutOfTurn { answered, oldest: 0 } => {
                format!("answered {answered}, which was no call")
            }
            SessionFault::OutOfTurn { answered, oldest } => {
                format!("answered {answered}, where call {oldest} was next")
            }
            SessionFault::Unreadable(cause) => {
                format!("left an answer that cannot be read: {cause}")
            }
            SessionFault::NotReady(limit) => format!("was not ready within {limit}"),
        };
        // A process that was never ready has not seen the call.
        let status = if process.takes_blobs.is_none() { Status::Unstarted } else { Status::Failed };
        let what = with_last_words(what, &process.kill().await);
        let error = format!("the handler `{}` {what}", handler.pool.name());
        if self.pipeline.oldest().is_none() {
            tracing::warn!("{error}");
        }
        handler.pool.check_scratch().await;
        handler.pool.rest().await;
        let printed = Printed { part: self.parts, ..Printed::failure(exit, error) };
        Ending { status, ran, output: printed.encode() }
    }
}

/// Ends only if the pipe fails, which leaves `is_writing` set.
async fn write_calls(pipeline: &Pipeline, pipe: &mut pipe::Sender, is_writing: &Cell<bool>) {
    loop {
        let pieces = pipeline.take_unwritten().await;
        is_writing.set(true);
        if stdin::write(pipe, pieces).await.is_err() {
            return;
        }
        is_writing.set(false);
    }
}

/// The error has the call go round again, and the worker fetch the file anew.
async fn check_intact(found: Arc<FoundFiles>) -> Result<(), Ending> {
    let check = move || are_intact(found.blobs.iter().map(|blob| &blob.file).chain(&found.input));
    match with_files(check).await {
        Ok(true) => Ok(()),
        Ok(false) => Err(Ending::silent(Status::Preempted, Span::ZERO)),
        Err(cause) => Err(failure(Span::ZERO, None, cause)),
    }
}

async fn frozen(freeze: Option<Freeze>) -> Status {
    let Some(Freeze { status, until, .. }) = freeze else { return std::future::pending().await };
    clock::sleep_until(until).await;
    status
}

async fn until(time: Option<Time>) {
    match time {
        Some(time) => clock::sleep_until(time).await,
        None => std::future::pending().await,
    }
}
