//! Handlers that are functions of this process.
//!
//! A call runs on its owner's runtime. Handing it over costs a microsecond or two, which is more
//! than some calls take. So once calls have proved to be that quick, they begin within the turn.

use std::any::Any;
use std::fmt;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use spadger_protocol::{Span, Status, Time, limits};
use spadger_worker::{Ending, Start};
use tokio::runtime;

use super::control::TaskHandle;
use super::failure;
use crate::clock;

/// The mean time that a call may take before it first waits, and still begin within the turn.
const QUICK: Span = Span::micros(5);
/// How much longer than that recent calls may have taken, together.
const MOST_DEBT: Span = Span::millis(1);

/// A call in progress, which ends in the handler's output or its error.
pub type Reply = Pin<Box<dyn Future<Output = Result<Bytes, String>> + Send>>;

/// An async function from input to output.
pub struct Function {
    function: Box<dyn Fn(Bytes) -> Reply + Send + Sync>,
    runtime: runtime::Handle,
    /// In nanoseconds. Updates may race, since it is only an estimate.
    debt: AtomicU64,
}

enum Call {
    New(Bytes),
    Begun(Reply),
}

impl Function {
    /// A handler whose calls run on `runtime`.
    pub fn new(
        runtime: runtime::Handle,
        function: Box<dyn Fn(Bytes) -> Reply + Send + Sync>,
    ) -> Self {
        Self { function, runtime, debt: AtomicU64::new(2 * MOST_DEBT.0) }
    }

    /// Starts a call at about `began`.
    #[inline]
    pub(super) fn call(
        self: &Arc<Self>,
        began: Time,
        input: Bytes,
        handle: impl FnOnce() -> TaskHandle,
    ) -> Start {
        let mut call = Call::New(input);
        if self.debt.load(Ordering::Relaxed) < MOST_DEBT.0 {
            let _context = self.runtime.enter();
            if let Poll::Ready(ending) =
                self.poll(&mut call, began, &mut Context::from_waker(Waker::noop()))
            {
                return Start::Ended(ending);
            }
        }
        let (function, mut handle) = (Arc::clone(self), handle());
        self.runtime.spawn(async move {
            if handle.begin() {
                let began = if let Call::New(_) = call { clock::now() } else { began };
                let ending = tokio::select! {
                    biased;
                    ending = poll_fn(|cx| function.poll(&mut call, began, cx)) => ending,
                    () = handle.stopped() => Ending::silent(Status::Cancelled, clock::now() - began),
                };
                drop(call);
                handle.end(ending);
            }
        });
        Start::Running
    }

    #[inline]
    fn poll(&self, call: &mut Call, began: Time, cx: &mut Context<'_>) -> Poll<Ending> {
        let first = matches!(call, Call::New(_));
        let polled = catch_unwind(AssertUnwindSafe(|| {
            loop {
                match call {
                    Call::New(input) => *call = Call::Begun((self.function)(std::mem::take(input))),
                    Call::Begun(reply) => return reply.as_mut().poll(cx),
                }
            }
        }));
        let ran = clock::now() - began;
        if first {
            let debt = Span(self.debt.load(Ordering::Relaxed)) + ran - QUICK;
            self.debt.store(debt.min(MOST_DEBT * 2).0, Ordering::Relaxed);
        }
        polled.unwrap_or_else(|panic| Poll::Ready(Err(panicked(&*panic)))).map(
            |result| match result {
                Ok(output) if output.len() > limits::PAYLOAD => failure(
                    ran,
                    None,
                    format!("the handler answered with over {} bytes", limits::PAYLOAD),
                ),
                Ok(output) => Ending { status: Status::Succeeded, ran, output: output.into() },
                Err(error) => failure(ran, None, error),
            },
        )
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Function").finish_non_exhaustive()
    }
}

fn panicked(panic: &(dyn Any + Send)) -> String {
    let message = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref::<&str>().copied());
    format!("the handler panicked: {}", message.unwrap_or("it gave no message"))
}
