//! `spadger worker`: one worker, until it is told to stop.

use spadger_core::Span;
use spadger_exec::{WorkerSpec, with_discovered};
use spadger_link::Timeouts;
use spadger_nodes::Nodes;
use spadger_os::{clock, cores, default_worker_name};
use spadger_wire::{CellName, Purpose};

use super::daemon::{Daemon, DaemonArgs};
use super::execution_flags::ExecutionArgs;
use super::failure::{Failure, Fallible};
use super::nodes::DEFAULT_ADDRESS;
use super::values;

#[derive(Debug, clap::Args)]
pub(super) struct WorkerArgs {
    /// Schedulers of the fleet. One is enough
    #[arg(long, env = "SPADGER_JOIN", value_name = "ADDRS", default_value = DEFAULT_ADDRESS, value_delimiter = ',', value_parser = values::address)]
    join: Vec<String>,
    /// The cell to be in [default: the one that has fewest workers]
    #[arg(long, env = "SPADGER_CELL", value_name = "NAME")]
    cell: Option<CellName>,
    /// How many one-slot tasks run at once [default: one for each core]
    #[arg(long, env = "SPADGER_SLOTS", value_name = "K", value_parser = values::slots)]
    slots: Option<u32>,
    /// What `status` calls this worker [default: the host's name and a random suffix]
    #[arg(long, env = "SPADGER_NAME", value_parser = values::name)]
    name: Option<String>,
    /// A label that tasks can require. Repeat it, or separate several with commas
    #[arg(long, env = "SPADGER_LABEL", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = values::label)]
    label: Vec<(String, String)>,
    /// Stop a client's tasks, and drop its results, once it has been away this long [default: keep them for 24h, but after 60s give their slots to work that finds no other]
    #[arg(long, env = "SPADGER_GRACE", value_name = "T", value_parser = values::positive_span)]
    grace: Option<Span>,
    /// Drain and exit after this long without a task
    #[arg(long, env = "SPADGER_IDLE_TIMEOUT", value_name = "T", value_parser = values::positive_span)]
    idle_timeout: Option<Span>,
    /// Drain and exit this long after starting. Until then, take no task whose timeout would pass that
    #[arg(long, env = "SPADGER_DEADLINE", value_name = "T", value_parser = values::positive_span)]
    deadline: Option<Span>,
    /// How much faster than they say synthetic tasks run, for a scenario's workers
    #[arg(long, hide = true, default_value_t = 1.0, value_parser = values::speed)]
    speed: f64,
    /// Look for no memory or GPUs, since the supervisor has shared those out
    #[arg(long, hide = true)]
    only_declared_resources: bool,
    #[command(flatten)]
    execution: ExecutionArgs,
    #[command(flatten)]
    daemon: DaemonArgs,
}

pub(super) async fn run(args: WorkerArgs) -> Fallible {
    let plain = WorkerSpec::plain(
        args.name.unwrap_or_else(default_worker_name),
        args.slots.unwrap_or(cores() as u32),
    );
    let config = spadger_worker::WorkerConfig {
        grace: args.grace.unwrap_or(plain.config.grace),
        keep_for: args.grace.unwrap_or(plain.config.keep_for),
        idle_timeout: args.idle_timeout,
        deadline: args.deadline.map(|after| clock::now() + after),
        ..plain.config
    };
    let mut spec = args.execution.add_to(WorkerSpec {
        cell: args.cell,
        labels: args.label,
        speed: args.speed,
        config,
        ..plain
    })?;
    if !args.only_declared_resources {
        spec.resources = with_discovered(&spec.resources, 0, 1).map_err(Failure::usage)?;
    }
    let (mut daemon, network) = Daemon::start(&args.daemon.node, Purpose::Work).await?;
    tracing::info!(
        "worker {:?} with {} slots is joining {}",
        spec.name,
        spec.config.slots,
        args.join.join(",")
    );
    let nodes = Nodes::new(1, network, Timeouts::DEFAULT, args.join)?;
    let worker = nodes.worker(0, spec).await?;
    let draining = worker.until(|node| node.machine().is_draining().then_some(()));
    daemon.serve(worker, draining, args.daemon.drain, config.deadline).await
}
