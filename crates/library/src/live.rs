//! Commands' output as it comes, on its way from the client's event loop to the user.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use spadger_wire::Status;
use tokio::sync::mpsc;

use crate::Output;

/// How much output may wait to be taken, before workers keep theirs and commands wait.
const MAX_UNTAKEN: usize = 8 << 20;

/// What a job's commands print. All of a task's events are here before its outcome is given.
#[derive(Debug)]
pub struct LiveOutput(mpsc::UnboundedReceiver<Queued>);

/// Something that a running task has done.
#[derive(Debug)]
pub enum LiveEvent {
    /// It has printed more. Either output may be empty.
    Printed {
        /// The next of its standard output.
        stdout: Output,
        /// The next of its standard error.
        stderr: Output,
    },
    /// It starts over.
    Restarted {
        /// How the attempt before ended.
        after: Restart,
    },
}

/// Why a task starts over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Restart {
    /// An attempt has failed.
    Failed,
    /// An attempt was stopped at its timeout.
    TimedOut,
    /// An attempt's worker went away.
    Lost,
    /// An attempt was stopped for other work, which spends no retry.
    Preempted,
}

#[derive(Clone, Debug)]
pub(crate) struct LiveSender {
    events: mpsc::UnboundedSender<Queued>,
    /// Whether outcomes have the standard output too, and whether they have the standard error.
    pub(crate) keeps_output: bool,
    pub(crate) keeps_errors: bool,
}

/// The memory that a client's queued events take.
#[derive(Debug, Default)]
pub(crate) struct UntakenBytes(Arc<AtomicUsize>);

#[derive(Debug)]
struct Queued {
    index: u64,
    event: LiveEvent,
    _counted: CountedBytes,
}

/// An event's part of [`UntakenBytes`], which ends when this is dropped.
#[derive(Debug)]
struct CountedBytes {
    bytes: usize,
    total: Arc<AtomicUsize>,
}

pub(crate) fn channel(keeps_output: bool, keeps_errors: bool) -> (LiveSender, LiveOutput) {
    let (events, receiver) = mpsc::unbounded_channel();
    (LiveSender { events, keeps_output, keeps_errors }, LiveOutput(receiver))
}

impl Restart {
    pub(crate) fn after(status: Status) -> Self {
        match status {
            Status::TimedOut => Self::TimedOut,
            Status::Lost => Self::Lost,
            Status::Preempted => Self::Preempted,
            _ => Self::Failed,
        }
    }
}

impl LiveOutput {
    /// Waits for an event, and gives it with its task's index.
    pub async fn next(&mut self) -> Option<(u64, LiveEvent)> {
        self.0.recv().await.map(|queued| (queued.index, queued.event))
    }

    /// Takes the events that have come by now.
    pub fn take_ready(&mut self) -> Vec<(u64, LiveEvent)> {
        let ready = (0..self.0.len()).map_while(|_| self.0.try_recv().ok());
        ready.map(|queued| (queued.index, queued.event)).collect()
    }
}

impl LiveSender {
    pub(crate) fn send(&self, index: u64, event: LiveEvent, untaken: &UntakenBytes) {
        let output_bytes = match &event {
            LiveEvent::Printed { stdout, stderr } if stdout.is_empty() && stderr.is_empty() => {
                return;
            }
            LiveEvent::Printed { stdout, stderr } => (stdout.len() + stderr.len()) as usize,
            LiveEvent::Restarted { .. } => 0,
        };
        let bytes = output_bytes + size_of::<Queued>();
        untaken.0.fetch_add(bytes, Ordering::Relaxed);
        let counted = CountedBytes { bytes, total: Arc::clone(&untaken.0) };
        // Nobody may be listening any more.
        let _ = self.events.send(Queued { index, event, _counted: counted });
    }
}

impl UntakenBytes {
    pub(crate) fn is_too_much(&self) -> bool {
        self.0.load(Ordering::Relaxed) > MAX_UNTAKEN
    }
}

impl Drop for CountedBytes {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
