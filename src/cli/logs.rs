//! Writing the log from a thread of its own.
//!
//! Event loops log too, and one that waited for a slow disk or a paused reader would look dead.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use tracing::Level;
use tracing::level_filters::LevelFilter;

/// Lines that may wait to be written. More are dropped, and counted.
const QUEUED_LINES: usize = 4096;
/// How long the end of the process waits for them.
const FLUSH_WITHIN: Duration = Duration::from_secs(1);

static QUEUE: OnceLock<LogQueue> = OnceLock::new();

// The flags of a command that keeps a log. A doc comment would replace each command's help.
#[derive(Debug, clap::Args)]
pub(super) struct LogArgs {
    /// The least that is logged: off, error, warn, info or debug
    #[arg(long, env = "SPADGER_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
    /// How each line of the log is written
    #[arg(long, env = "SPADGER_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// Takes whole lines, and never blocks.
#[derive(Clone)]
pub(super) struct LogQueue {
    requests: mpsc::SyncSender<LogRequest>,
    dropped: Arc<AtomicU64>,
}

enum LogRequest {
    Write(Vec<u8>),
    Flush(mpsc::Sender<()>),
}

impl LogArgs {
    /// Starts the log, on standard error.
    pub(super) fn start(&self) -> io::Result<()> {
        let log = start(io::stderr())?;
        let logger = tracing_subscriber::fmt()
            .with_writer(move || log.clone())
            .with_max_level(self.log_level);
        let logger = logger.with_target(false).log_internal_errors(false);
        match self.log_format {
            LogFormat::Text => logger.init(),
            LogFormat::Json => logger.json().flatten_event(true).init(),
        }
        Ok(())
    }
}

/// Starts the thread that writes to `destination`. A process has one log.
pub(super) fn start(mut destination: impl Write + Send + 'static) -> io::Result<LogQueue> {
    let (requests, queued) = mpsc::sync_channel(QUEUED_LINES);
    let queue = LogQueue { requests, dropped: Arc::default() };
    let dropped = Arc::clone(&queue.dropped);
    std::thread::Builder::new().name("log".into()).spawn(move || {
        for request in queued {
            match request {
                // There is nowhere to report a failure to.
                LogRequest::Write(line) => drop(destination.write_all(&line)),
                LogRequest::Flush(done) => drop(done.send(())),
            }
            if let lines @ 1.. = dropped.swap(0, Ordering::Relaxed) {
                tracing::warn!("{lines} lines were dropped, because the log was not being read");
            }
        }
    })?;
    Ok(QUEUE.get_or_init(|| queue).clone())
}

/// Has what is logged at `level` or above written to `destination`, with nothing around it.
pub(super) fn show_bare(destination: impl Write + Send + 'static, level: Level) -> io::Result<()> {
    let log = start(destination)?;
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_writer(move || log.clone())
        .without_time()
        .with_level(false)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    Ok(())
}

/// Waits a moment for what has been logged so far to be written.
pub(super) fn flush() {
    let (done, flushed) = mpsc::channel();
    if QUEUE.get().is_some_and(|queue| queue.requests.try_send(LogRequest::Flush(done)).is_ok()) {
        let _ = flushed.recv_timeout(FLUSH_WITHIN);
    }
}

impl Write for LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.requests.try_send(LogRequest::Write(line.into())).is_err() {
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
