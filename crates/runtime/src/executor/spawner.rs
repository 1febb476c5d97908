//! The threads that start processes and read their input, so that no event loop waits for `exec` or a disk.
//!
//! They are few, and shared by every worker of the process. Tasks wait for one on their event loop,
//! where a cancel can still reach them, so nothing is ever queued at a thread.

use std::io;
use std::sync::LazyLock;

use tokio::sync::{Mutex, mpsc, oneshot};

use crate::{cores, signals};

/// One slow disk must not hold up every start. Beyond the upper bound, the event loop is the limit.
const FEWEST_THREADS: usize = 2;
const MOST_THREADS: usize = 8;

type Job = Box<dyn FnOnce() + Send>;

struct Pool {
    /// A thread sends a `Spawner` here whenever it has nothing to do.
    became_idle: mpsc::UnboundedSender<Spawner>,
    /// Only event loops take this lock, and they do not block on it.
    idle: Mutex<mpsc::UnboundedReceiver<Spawner>>,
    threads: Mutex<usize>,
}

static POOL: LazyLock<Pool> = LazyLock::new(|| {
    let (became_idle, idle) = mpsc::unbounded_channel();
    Pool { became_idle, idle: Mutex::new(idle), threads: Mutex::new(0) }
});

/// The use of an idle thread, for one job.
pub(super) struct Spawner(oneshot::Sender<Job>);

/// Starts the threads, unless they run already. Later, the user's tasks may leave room for none.
pub(super) async fn start_threads() -> io::Result<()> {
    signals::keep_exit_statuses();
    let mut threads = POOL.threads.lock().await;
    let wanted = cores().clamp(FEWEST_THREADS, MOST_THREADS);
    while *threads < wanted {
        std::thread::Builder::new().name("spawner".into()).spawn(serve)?;
        *threads += 1;
    }
    Ok(())
}

fn serve() {
    loop {
        let (sender, job) = oneshot::channel();
        let _ = POOL.became_idle.send(Spawner(sender));
        if let Ok(job) = job.blocking_recv() {
            job();
        }
    }
}

impl Spawner {
    /// Waits for a thread to be idle. Those who wait are served in order.
    pub(super) async fn acquire() -> Self {
        POOL.idle.lock().await.recv().await.expect("the pool keeps a sender")
    }

    /// Runs `job` on the thread.
    pub(super) async fn run<R: Send + 'static>(
        self,
        job: impl FnOnce() -> R + Send + 'static,
    ) -> R {
        let (reply, result) = oneshot::channel();
        let _ = self.0.send(Box::new(move || drop(reply.send(job()))));
        result.await.expect("the threads never end")
    }
}
