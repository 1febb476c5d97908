//! `spadger scheduler`: one scheduler, until it is told to stop.

use std::future::pending;
use std::path::PathBuf;

use spadger_core::Span;
use spadger_link::Timeouts;
use spadger_nodes::{LISTENING, Nodes};
use spadger_wire::{CellName, Purpose};

use super::daemon::{Daemon, DaemonArgs};
use super::failure::{Failure, Fallible};
use super::nodes::{self, DEFAULT_ADDRESS};
use super::values;

#[derive(Debug, clap::Args)]
pub(super) struct SchedulerArgs {
    /// The UDP address to listen on. Port 0 picks a free one
    #[arg(long, env = "SPADGER_LISTEN", value_name = "ADDR", default_value = DEFAULT_ADDRESS, value_parser = values::listen_address)]
    listen: String,
    /// The address that others are told to dial [default: where they see this scheduler]
    #[arg(long, env = "SPADGER_ADVERTISE", value_name = "ADDR", value_parser = values::address)]
    advertise: Option<String>,
    /// Other schedulers of the fleet. One is enough, and the list may include this one
    #[arg(long, env = "SPADGER_JOIN", value_name = "ADDRS", value_delimiter = ',', value_parser = values::address)]
    join: Vec<String>,
    /// The cell to be in. A fleet of up to a few thousand workers needs only one
    #[arg(long, env = "SPADGER_CELL", value_name = "NAME", default_value_t)]
    cell: CellName,
    /// How long a worker may be silent before it gets no more tasks, and its short ones are retried
    #[arg(long, env = "SPADGER_WORKER_TIMEOUT", value_name = "T", default_value_t = Timeouts::DEFAULT.worker, value_parser = values::period)]
    worker_timeout: Span,
    /// How long a worker may be silent before its tasks are lost
    #[arg(long, env = "SPADGER_LOST_AFTER", value_name = "T", default_value_t = Timeouts::DEFAULT.lost_after, value_parser = values::period)]
    lost_after: Span,
    /// Refuse the keys in this file: a key's id, or `tenant NAME`, on each line. It is read again when it changes
    #[arg(long, env = "SPADGER_REVOKED_KEYS", value_name = "FILE")]
    revoked_keys: Option<PathBuf>,
    #[command(flatten)]
    daemon: DaemonArgs,
}

pub(super) async fn run(args: SchedulerArgs) -> Fallible {
    let (mut daemon, network) = Daemon::start(&args.daemon.node, Purpose::Manage).await?;
    if let Some(path) = &args.revoked_keys {
        network.follow_revoked(path).map_err(|cause| {
            Failure::usage(format!("cannot use --revoked-keys {}: {cause}", path.display()))
        })?;
    }
    let timeouts =
        Timeouts { worker: args.worker_timeout, lost_after: args.lost_after, ..Timeouts::DEFAULT };
    let nodes = Nodes::new(1, network, timeouts, args.join)?;
    let listener = nodes::listen(&args.listen)?;
    super::print(&format!("{LISTENING}{}\n", listener.address()))?;
    let scheduler = nodes.scheduler(0, listener, args.advertise, args.cell).await?;
    daemon.serve(scheduler, pending(), args.daemon.drain, None).await
}
