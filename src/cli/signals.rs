//! Requests to stop or to pause, and signals that are neither.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// Ctrl-C and SIGTERM. While this exists, they no longer end the process.
#[derive(Debug)]
pub(super) struct Signals {
    interrupt: Signal,
    terminate: Signal,
    hangup: Option<Signal>,
}

/// Makes SIGUSR1 and SIGUSR2 harmless. Batch systems send them to every process of a job, as a
/// warning that is meant for the user's own.
///
/// They are caught rather than ignored, since children would inherit the ignoring.
pub(super) fn survive_user_signals() -> io::Result<()> {
    // tokio never removes a handler.
    drop(signal(SignalKind::user_defined1())?);
    drop(signal(SignalKind::user_defined2())?);
    Ok(())
}

/// Has Ctrl-Z stop this process's tasks along with it. They are in process groups of their own,
/// which the terminal does not reach.
pub(super) fn suspend_tasks_on_ctrl_z() -> io::Result<()> {
    let mut stops = signal(SignalKind::from_raw(rustix::process::Signal::TSTP.as_raw()))?;
    tokio::spawn(async move {
        while stops.recv().await.is_some() {
            if let Err(cause) = spadger_exec::suspend() {
                tracing::warn!("cannot suspend the tasks: {cause}");
            }
        }
    });
    Ok(())
}

impl Signals {
    pub(super) fn catch() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: None,
        })
    }

    /// Also catches the closing of the terminal, unless `nohup` has ruled that out.
    pub(super) fn and_hangup(mut self) -> io::Result<Self> {
        if !spadger_os::ignores_hangup() {
            self.hangup = Some(signal(SignalKind::hangup())?);
        }
        Ok(self)
    }

    /// The number of the next signal.
    pub(super) async fn next(&mut self) -> u8 {
        let kind = tokio::select! {
            _ = self.interrupt.recv() => SignalKind::interrupt(),
            _ = self.terminate.recv() => SignalKind::terminate(),
            Some(()) = async { self.hangup.as_mut()?.recv().await } => SignalKind::hangup(),
        };
        kind.as_raw_value() as u8
    }

    /// Runs `work`, unless a signal comes first.
    pub(super) async fn unless<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            _ = self.next() => None,
            result = work => Some(result),
        }
    }
}
