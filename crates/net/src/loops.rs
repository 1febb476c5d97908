//! Event loops: a thread each, with its own single-threaded runtime. A node stays on one for life.

use std::io;

use spadger_core::Span;
use spadger_os::{clock, system};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::LocalSet;

use crate::polling;

type LoopErrand = Box<dyn FnOnce() + Send>;

/// Some event loops. Dropping the last clone ends them, and every node on them.
#[derive(Clone, Debug)]
pub struct EventLoops {
    errands: Vec<mpsc::UnboundedSender<LoopErrand>>,
    /// Nothing is sent on this. Each loop holds a sender until it has ended.
    running: watch::Receiver<()>,
}

/// The CPU time that one loop has used.
#[derive(Clone, Copy, Debug)]
pub struct LoopTime {
    /// All of it.
    pub in_all: Span,
    /// The part for which it was idle, and polled.
    pub polling: Span,
}

impl EventLoops {
    /// Starts `count` loops.
    pub fn start(count: usize) -> io::Result<Self> {
        system::keep_freed_memory();
        let (is_running, running) = watch::channel(());
        let start = |index| {
            let is_running = is_running.clone();
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let (sender, mut errands) = mpsc::unbounded_channel::<LoopErrand>();
            std::thread::Builder::new().name(format!("loop-{index}")).spawn(move || {
                LocalSet::new().block_on(&runtime, async {
                    tokio::task::spawn_local(polling::poll_when_busy());
                    while let Some(errand) = errands.recv().await {
                        errand();
                    }
                });
                runtime.shutdown_background();
                drop(is_running);
            })?;
            Ok(sender)
        };
        Ok(Self { errands: (0..count).map(start).collect::<io::Result<_>>()?, running })
    }

    /// How many loops there are.
    pub fn count(&self) -> usize {
        self.errands.len()
    }

    /// Resolves once all have ended. It does not keep them running.
    pub fn ended(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut running = self.running.clone();
        async move { drop(running.changed().await) }
    }

    /// The CPU time that each has used.
    pub async fn cpu_times(&self) -> Vec<LoopTime> {
        let mut times = Vec::new();
        for index in 0..self.count() {
            let read =
                || LoopTime { in_all: clock::thread_cpu(), polling: polling::time_in_vain() };
            times.push(self.run(index, read).await);
        }
        times
    }

    /// Keeps the loops running until `farewell` is over, without waiting for it.
    pub fn linger(&self, farewell: impl Future<Output = ()> + Send + 'static) {
        let loops = self.clone();
        let linger = async move {
            farewell.await;
            drop(loops);
        };
        let _ = self.errands[0].send(Box::new(move || drop(tokio::task::spawn_local(linger))));
    }

    /// Runs `errand` on loop `index`, modulo their number.
    pub(crate) async fn run<R: Send + 'static>(
        &self,
        index: usize,
        errand: impl FnOnce() -> R + Send + 'static,
    ) -> R {
        let (reply, result) = oneshot::channel();
        let _ =
            self.errands[index % self.count()].send(Box::new(move || drop(reply.send(errand()))));
        result.await.expect("a loop runs until it is dropped")
    }
}
