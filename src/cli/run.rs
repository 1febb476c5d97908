//! `spadger run`: a command or a handler's call for each item of the input.

mod file_flags;
mod flags;
mod input_flags;
mod left_behind;
mod on_hosts;
mod output_flags;
mod parsers;
mod replacement_flags;
mod stall_reason;
mod unsupported;

use std::io;
use std::time::Duration;

use spadger_library::Fleet;
use spadger_nodes::Nodes;
use spadger_run::{Console, PreparedWork, Settings};
use tracing::Level;

pub(super) use self::flags::RunArgs;
pub(super) use self::unsupported::explain;
use super::failure::{Failure, Fallible};
use super::logs;
use super::observer::FleetArgs;
use super::signals::{Signals, suspend_tasks_on_ctrl_z};

/// How long an interrupted run waits for its tasks to stop, and for its output to be taken.
const STOP_WITHIN: Duration = Duration::from_secs(2);

pub(super) async fn run(args: RunArgs) -> Fallible {
    let settings = args.settings()?;
    let name = args.name.clone().unwrap_or_else(|| settings.default_name());
    if args.hosts.any() {
        return on_hosts::run(&args, settings, &name).await;
    }
    let remote = settings.remote;
    let slots = slots_for(&args, &settings, &name).await?;
    let work = PreparedWork::prepare(settings, slots).map_err(Failure::usage)?;
    if args.dry_run {
        return work.print_commands().map_err(Failure::other);
    }

    let console = open_console(&args)?;
    stop_left_behind(&work, &args, &console).await?;
    let fleet = if remote {
        remote_fleet(&args, &name)?
    } else {
        suspend_tasks_on_ctrl_z()?;
        work.local_fleet().await.map_err(Failure::other)?
    };
    let named = FleetArgs { connect: args.schedulers(), network: args.network.clone() };
    let watched = remote.then_some(move || named.nodes(&named.network.any_key()?));
    carry_out(work, &fleet, args.schedulers(), console, watched).await
}

/// Has the library's warnings appear as notes.
fn open_console(args: &RunArgs) -> io::Result<Console> {
    let console = Console::new(args.progress());
    logs::show_bare(console.clone(), Level::WARN).map(|()| console)
}

async fn stop_left_behind(work: &PreparedWork, args: &RunArgs, console: &Console) -> Fallible<()> {
    match work.left_behind() {
        Some(job) => left_behind::stop(job, args.schedulers(), &args.network, console).await,
        None => Ok(()),
    }
}

/// Runs `work` on `fleet`, which has `schedulers` if it outlives this process. `watched` gives a way to
/// ask it why tasks wait.
async fn carry_out(
    work: PreparedWork,
    fleet: &Fleet,
    schedulers: Vec<String>,
    console: Console,
    watched: Option<impl FnOnce() -> Fallible<Nodes> + Send + 'static>,
) -> Fallible {
    let connected =
        work.connect(fleet, schedulers, console.clone()).await.map_err(Failure::other)?;
    if let Some(nodes) = watched
        && console.shows_progress()
        && let Some(client) = connected.client_id().await
    {
        tokio::spawn(stall_reason::watch(nodes, client, console));
    }

    let mut signals = Signals::catch()?.and_hangup()?;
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
    status.map_err(Failure::other)
}

fn remote_fleet(args: &RunArgs, job_name: &str) -> Fallible<Fleet> {
    Ok(Fleet::at(&args.schedulers().join(","))
        .key_file(args.network.existing_path()?)
        .client_name(job_name)
        .offload(!args.network.no_offload)
        .failover_timeout(args.failover_timeout.into()))
}

/// The slots that the input is cut into tasks for. A fleet is asked only if that matters.
pub(super) async fn slots_for(
    args: &RunArgs,
    settings: &Settings,
    job_name: &str,
) -> Fallible<u64> {
    if !settings.remote || !settings.depends_on_slots() {
        return Ok(spadger_os::cores() as u64);
    }
    let client = remote_fleet(args, job_name)?.connect().await.map_err(Failure::other)?;
    let slots = client.slots().await;
    client.close().await;
    Ok(slots)
}
