//! `spadger run`: a command or a handler's call for each item of the input.

mod flags;

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use spadger::Fleet;
use spadger_run::{Console, Work};
use tracing::Level;

pub(super) use self::flags::Args;
use super::failure::{Failure, Fallible};
use super::logs;
use super::signals::{Signals, suspend_tasks_on_ctrl_z};

/// How long an interrupted run waits for its tasks to stop, and for its output to be taken.
const STOP_WITHIN: Duration = Duration::from_secs(2);

pub(super) async fn run(args: Args) -> Fallible {
    let work = Work::prepare(args.settings()?).map_err(Failure::usage)?;
    if args.dry_run {
        return work.print_commands().map(ExitCode::from).map_err(Failure::other);
    }

    let console = Console::new(!args.no_progress);
    show_warnings(console.clone())?;
    let fleet = if args.connect.is_empty() {
        suspend_tasks_on_ctrl_z()?;
        work.local_fleet().await.map_err(Failure::other)?
    } else {
        Fleet::at(&args.connect.join(","))
            .key_file(args.network.existing_path()?)
            .offload(!args.network.no_offload)
            .failover_timeout(args.failover_timeout.into())
    };
    let connected = work.connect(&fleet, console).await.map_err(Failure::other)?;

    let mut signals = Signals::catch()?;
    let mut running = connected.start()?;
    let status = tokio::select! {
        status = running.wait() => status,
        signal = signals.next() => {
            running.interrupt();
            signals.unless(tokio::time::timeout(STOP_WITHIN, running.wait())).await;
            Ok(128 + signal)
        }
    };
    logs::flush();
    running.close().await;
    status.map(ExitCode::from).map_err(Failure::other)
}

/// Has the library's warnings appear as notes.
fn show_warnings(console: Console) -> io::Result<()> {
    let log = logs::start(console)?;
    tracing_subscriber::fmt()
        .with_max_level(Level::WARN)
        .with_writer(move || log.clone())
        .without_time()
        .with_level(false)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    Ok(())
}
