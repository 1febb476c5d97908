//! The threads that start processes and handle files, so that no event loop waits for `exec` or a disk.
//!
//! They are few, and shared by every worker of the process. Tasks wait for one on their event loop,
//! where a cancel can still reach them, so nothing is ever queued at a thread.

use std::io;
use std::sync::LazyLock;

use spadger_os::cores;
use tokio::sync::{Mutex, mpsc, oneshot};

/// One slow disk must not hold up every start. Beyond the upper bound, the event loop is the limit.
const FEWEST_THREADS: usize = 2;
const MOST_THREADS: usize = 8;

/// The threads that start processes, and read the files that are their input.
pub(crate) static SPAWNERS: LazyLock<Threads> = LazyLock::new(|| Threads::new("spawner"));
/// They fill and remove scratch folders, which may take far longer than a start.
static FILE_THREADS: LazyLock<Threads> = LazyLock::new(|| Threads::new("files"));

type ThreadWork = Box<dyn FnOnce() + Send>;

pub(crate) struct Threads {
    name: &'static str,
    /// A thread sends here whenever it has nothing to do.
    became_idle: mpsc::UnboundedSender<IdleThread>,
    /// Only event loops take these locks, and they do not block on them.
    idle: Mutex<mpsc::UnboundedReceiver<IdleThread>>,
    count: Mutex<usize>,
}

/// The use of an idle thread, for one job.
pub(crate) struct IdleThread(oneshot::Sender<ThreadWork>);

/// Runs `job` on one of the threads for files, which start when they are first needed.
pub(crate) async fn with_files<R: Send + 'static>(
    job: impl FnOnce() -> R + Send + 'static,
) -> Result<R, String> {
    FILE_THREADS.start().await.map_err(|cause| format!("cannot start a thread: {cause}"))?;
    Ok(FILE_THREADS.acquire().await.run(job).await)
}

impl Threads {
    fn new(name: &'static str) -> Self {
        let (became_idle, idle) = mpsc::unbounded_channel();
        Self { name, became_idle, idle: Mutex::new(idle), count: Mutex::new(0) }
    }

    /// Starts the threads, unless they run already. Later, the user's tasks may leave room for none.
    pub(crate) async fn start(&'static self) -> io::Result<()> {
        static WANTED: LazyLock<usize> =
            LazyLock::new(|| cores().clamp(FEWEST_THREADS, MOST_THREADS));
        let mut count = self.count.lock().await;
        while *count < *WANTED {
            std::thread::Builder::new().name(self.name.into()).spawn(|| self.serve())?;
            *count += 1;
        }
        Ok(())
    }

    /// Waits for a thread to be idle. Those who wait are served in order.
    pub(crate) async fn acquire(&self) -> IdleThread {
        self.idle.lock().await.recv().await.expect("the pool keeps a sender")
    }

    fn serve(&self) {
        loop {
            let (sender, job) = oneshot::channel();
            let _ = self.became_idle.send(IdleThread(sender));
            if let Ok(job) = job.blocking_recv() {
                job();
            }
        }
    }
}

impl IdleThread {
    /// Runs `job` on the thread.
    pub(crate) async fn run<R: Send + 'static>(
        self,
        job: impl FnOnce() -> R + Send + 'static,
    ) -> R {
        let (reply, result) = oneshot::channel();
        let _ = self.0.send(Box::new(move || drop(reply.send(job()))));
        result.await.expect("the threads never end")
    }
}
