//! Event loops: a thread each, with its own single-threaded runtime. A node stays on one for life.

use std::io;

use spadger_protocol::Span;
use tokio::sync::{mpsc, oneshot};
use tokio::task::LocalSet;

use crate::clock;

type Errand = Box<dyn FnOnce() + Send>;

/// Some event loops. Dropping the last clone ends them, and every node on them.
#[derive(Clone, Debug)]
pub struct EventLoops(Vec<mpsc::UnboundedSender<Errand>>);

impl EventLoops {
    /// Starts `count` loops.
    pub fn start(count: usize) -> io::Result<Self> {
        let start = |index| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let (sender, mut errands) = mpsc::unbounded_channel::<Errand>();
            std::thread::Builder::new().name(format!("loop-{index}")).spawn(move || {
                LocalSet::new().block_on(&runtime, async {
                    while let Some(errand) = errands.recv().await {
                        errand();
                    }
                });
                runtime.shutdown_background();
            })?;
            Ok(sender)
        };
        (0..count).map(start).collect::<io::Result<_>>().map(Self)
    }

    /// How many loops there are.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The CPU time that each has used.
    pub async fn cpu_times(&self) -> Vec<Span> {
        let mut times = Vec::new();
        for index in 0..self.count() {
            times.push(self.run(index, clock::thread_cpu).await);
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
        let _ = self.0[0].send(Box::new(move || drop(tokio::task::spawn_local(linger))));
    }

    /// Runs `errand` on loop `index`, modulo their number.
    pub(crate) async fn run<R: Send + 'static>(
        &self,
        index: usize,
        errand: impl FnOnce() -> R + Send + 'static,
    ) -> R {
        let (reply, result) = oneshot::channel();
        let _ = self.0[index % self.count()].send(Box::new(move || drop(reply.send(errand()))));
        result.await.expect("a loop runs until it is dropped")
    }
}
