//! Handlers that are functions of this process. Their calls run on their owner's Tokio runtime.

use std::any::Any;
use std::fmt;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use spadger_core::{Span, Time};
use spadger_os::clock;
use spadger_wire::{Status, limits};
use spadger_worker::Ending;
use tokio::runtime;

use crate::calls::{Call, CallRunner, Callee};
use crate::ending::failure;
use crate::store::CallBlobs;

/// How long a runner takes call after call before the runtime's other tasks get a turn.
const TIME_SLICE: Span = Span::micros(200);

/// A handler's output, or its error.
type FunctionResult = Result<Bytes, String>;
/// A call in progress.
pub type Reply = Pin<Box<dyn Future<Output = Result<Bytes, String>> + Send>>;

/// A function from input to output.
pub struct Function {
    body: FunctionBody,
    runtime: runtime::Handle,
    most_runners: usize,
}

enum FunctionBody {
    Async(Box<dyn Fn(Bytes, CallBlobs) -> Reply + Send + Sync>),
    Blocking(Box<dyn Fn(Bytes, CallBlobs) -> FunctionResult + Send + Sync>),
}

impl Function {
    /// A handler whose calls are futures on `runtime`.
    pub fn asynchronous(
        runtime: runtime::Handle,
        function: impl Fn(Bytes, CallBlobs) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let most_runners = runtime.metrics().num_workers();
        Self { body: FunctionBody::Async(Box::new(function)), runtime, most_runners }
    }

    /// A handler whose calls run on the blocking threads of `runtime`, as many at once as have slots.
    pub fn blocking(
        runtime: runtime::Handle,
        function: impl Fn(Bytes, CallBlobs) -> FunctionResult + Send + Sync + 'static,
    ) -> Self {
        Self { body: FunctionBody::Blocking(Box::new(function)), runtime, most_runners: usize::MAX }
    }
}

impl Callee for Function {
    fn most_runners(&self) -> usize {
        self.most_runners
    }

    fn spawn(self: Arc<Self>, runner: CallRunner) {
        let runtime = self.runtime.clone();
        match self.body {
            FunctionBody::Async(_) => drop(runtime.spawn(async move {
                let FunctionBody::Async(function) = &self.body else { unreachable!() };
                run_async(function, runner).await;
            })),
            FunctionBody::Blocking(_) => drop(runtime.spawn_blocking(move || {
                let FunctionBody::Blocking(function) = &self.body else { unreachable!() };
                run_blocking(function, runner);
            })),
        }
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Function").finish_non_exhaustive()
    }
}

fn run_blocking(function: &impl Fn(Bytes, CallBlobs) -> FunctionResult, mut runner: CallRunner) {
    let mut now = clock::now();
    let mut ended = None;
    while let Some((id, Call { task, blobs })) = runner.next(now, ended.take()) {
        let began = now;
        let answer = catch(|| function(blobs.load(task.payload.into_bytes())?, blobs)).flatten();
        now = clock::now();
        ended = Some((id, ending(answer, now - began)));
    }
}

/// A call that is ready when first polled needs no task of its own. Any other gets one.
async fn run_async(function: &impl Fn(Bytes, CallBlobs) -> Reply, mut runner: CallRunner) {
    let mut now = clock::now();
    let mut slice_ends = now + TIME_SLICE;
    let mut ended = None;
    while let Some((id, Call { task, blobs })) = runner.next(now, ended.take()) {
        let began = now;
        let first_poll = catch(|| {
            let mut reply = match blobs.load(task.payload.into_bytes()) {
                Ok(input) => function(input, blobs),
                Err(cause) => return Ok(Err(cause)),
            };
            match reply.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(answer) => Ok(answer),
                Poll::Pending => Err(reply),
            }
        });
        now = clock::now();
        match first_poll {
            Ok(Ok(answer)) => ended = Some((id, ending(answer, now - began))),
            Err(panic) => ended = Some((id, ending(Err(panic), now - began))),
            Ok(Err(reply)) => runner.detach(id, |call| {
                tokio::spawn(async move { call.end(finish(reply, began).await) }).abort_handle()
            }),
        }
        if now >= slice_ends {
            runner.pause(ended.take());
            tokio::task::yield_now().await;
            now = clock::now();
            slice_ends = now + TIME_SLICE;
        }
    }
}

async fn finish(mut reply: Reply, began: Time) -> Ending {
    let answer = poll_fn(|cx| match catch(|| reply.as_mut().poll(cx)) {
        Ok(polled) => polled,
        Err(panic) => Poll::Ready(Err(panic)),
    });
    ending(answer.await, clock::now() - began)
}

/// Runs user code. The error is what to report if it panics.
#[inline]
fn catch<T>(code: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(code)).map_err(|panic| describe(&*panic))
}

#[inline]
fn ending(answer: FunctionResult, ran: Span) -> Ending {
    match answer {
        Ok(output) if output.len() as u64 > limits::BLOB => {
            failure(ran, None, format!("the handler answered with over {} bytes", limits::BLOB))
        }
        Ok(output) => Ending { status: Status::Succeeded, ran, output: output.into() },
        Err(error) => failure(ran, None, error),
    }
}

fn describe(panic: &(dyn Any + Send)) -> String {
    let message = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref::<&str>().copied());
    format!("the handler panicked: {}", message.unwrap_or("it gave no message"))
}
