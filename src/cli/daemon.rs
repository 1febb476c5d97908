//! `spadger scheduler` and `spadger worker`: one node, until it is told to stop.

use std::future::pending;
use std::io::{self, BufRead};
use std::path::PathBuf;
use std::sync::Arc;

use spadger_core::{Span, Time};
use spadger_exec::{WorkerSpec, with_discovered};
use spadger_experiment::host;
use spadger_link::Timeouts;
use spadger_net::{Handle, Key, Network};
use spadger_nodes::{LISTENING, Nodes};
use spadger_os::{clock, cores, default_worker_name};
use spadger_wire::{CellName, Purpose};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tracing::level_filters::LevelFilter;

use super::execution_flags::ExecutionArgs;
use super::failure::{Failure, Fallible, SUCCESS};
use super::metrics::Metered;
use super::network_flags::NetworkArgs;
use super::nodes::{self, DEFAULT_ADDRESS};
use super::signals::{Signals, survive_user_signals};
use super::{http, logs, values};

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

#[derive(Debug, clap::Args)]
struct DaemonArgs {
    /// Stop this long after SIGTERM, Ctrl-C or a worker's --deadline, even if work is unfinished [default: wait for the work]
    #[arg(long, env = "SPADGER_DRAIN", value_name = "T")]
    drain: Option<Span>,
    #[command(flatten)]
    node: NodeArgs,
}

// The flags of every process that serves a fleet. A doc comment would replace each command's help.
#[derive(Debug, clap::Args)]
pub(super) struct NodeArgs {
    /// The least that is logged: off, error, warn, info or debug
    #[arg(long, env = "SPADGER_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
    /// How each line of the log is written
    #[arg(long, env = "SPADGER_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// Serve /metrics for Prometheus, /healthz and /readyz at this TCP address, to anyone
    #[arg(long, env = "SPADGER_METRICS", value_name = "ADDR", value_parser = values::listen_address)]
    metrics: Option<String>,
    /// Take the key from standard input, up to a blank line, and stop when that input ends
    #[arg(long)]
    pub(super) supervised: bool,
    #[command(flatten)]
    pub(super) network: NetworkArgs,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

pub(super) async fn scheduler(args: SchedulerArgs) -> Fallible {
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

pub(super) async fn worker(args: WorkerArgs) -> Fallible {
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

pub(super) struct Daemon {
    /// The key that it started with.
    pub(super) key: Arc<Key>,
    signals: Signals,
    metrics: Option<TcpListener>,
    /// Resolves when the supervisor has gone, if there is one.
    orphaned: Option<oneshot::Receiver<()>>,
}

impl Daemon {
    pub(super) async fn start(args: &NodeArgs, purpose: Purpose) -> Fallible<(Self, Network)> {
        let log = logs::start(io::stderr())?;
        let logger = tracing_subscriber::fmt()
            .with_writer(move || log.clone())
            .with_max_level(args.log_level);
        let logger = logger.with_target(false).log_internal_errors(false);
        match args.log_format {
            LogFormat::Text => logger.init(),
            LogFormat::Json => logger.json().flatten_event(true).init(),
        }
        survive_user_signals()?;
        let (signals, mut metrics) = (Signals::catch()?, None);
        if let Some(address) = &args.metrics {
            let bound = TcpListener::bind(address).await;
            let listener = bound.map_err(|cause| {
                Failure::other(format!("cannot serve metrics on {address}: {cause}"))
            })?;
            tracing::info!("serving metrics at http://{}/metrics", listener.local_addr()?);
            metrics = Some(listener);
        }
        if let Some(advice) = host::socket_buffer_advice() {
            tracing::warn!("{advice}");
        }
        if !args.supervised {
            let key = match purpose {
                Purpose::Manage => args.network.fleet_key_or_new()?,
                _ => args.network.key_for(purpose)?,
            };
            let network = args.network.following(&key)?;
            return Ok((Self { key: key.into(), signals, metrics, orphaned: None }, network));
        }

        let lines =
            io::stdin().lock().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let key = Key::from_pem(lines.collect::<Vec<_>>().join("\n").as_bytes());
        let (alive, orphaned) = oneshot::channel();
        std::thread::spawn(move || drop((io::copy(&mut io::stdin(), &mut io::sink()), alive)));
        let key = key.ok_or_else(|| Failure::usage("the supervisor sent no key"))?;
        key.check_purpose(purpose)
            .map_err(|cause| Failure::usage(format!("cannot use the supervisor's key: {cause}")))?;
        let network = args.network.network(&key)?;
        Ok((Self { key: key.into(), signals, metrics, orphaned: Some(orphaned) }, network))
    }

    pub(super) async fn serve_metrics<M: Metered>(&mut self, node: &Handle<M>) {
        if let Some(listener) = self.metrics.take() {
            // A worker counts from its first reading on.
            node.call(|node, _| drop(M::read(node))).await;
            tokio::spawn(http::serve(listener, node.clone()));
        }
    }

    /// Waits for a signal, or for the supervisor to go.
    pub(super) async fn told_to_stop(&mut self) {
        tokio::select! {
            _ = self.signals.next() => {}
            Some(_) = async { Some(self.orphaned.as_mut()?.await) } => {}
        }
    }

    /// Serves until the node has drained. `draining` says when it begins to, and it is told to on a
    /// signal. Only a signal or the `deadline` starts the time that `drain` allows.
    async fn serve<M: Metered>(
        &mut self,
        node: Handle<M>,
        draining: impl Future<Output = Option<()>>,
        drain: Option<Span>,
        deadline: Option<Time>,
    ) -> Fallible {
        self.serve_metrics(&node).await;
        let Self { signals, orphaned, .. } = self;
        let drained = async {
            let has_drained = tokio::select! {
                biased;
                began = draining => began.is_some(),
                () = node.ended() => false,
            };
            node.ended().await;
            has_drained
        };
        let until_stopped = async {
            let is_signalled = tokio::select! {
                _ = signals.next() => true,
                () = after(deadline.filter(|_| drain.is_some()).map(|at| at - clock::now())) => false,
                has_drained = drained => return has_drained.then_some(true).ok_or_else(nodes::ended),
            };
            let how_long =
                drain.map_or("until its work is done".into(), |t| format!("for up to {t}"));
            let which = if is_signalled { "another" } else { "a" };
            tracing::info!("draining {how_long}; {which} signal stops it at once");
            tokio::select! {
                () = node.drain() => Ok(true),
                _ = signals.next() => Ok(false),
                () = after(drain) => Ok(false),
            }
        };
        tokio::select! {
            has_drained = until_stopped => if has_drained? {
                tracing::info!("drained");
            } else {
                tracing::warn!("stopping with work unfinished");
            },
            Some(_) = async { Some(orphaned.as_mut()?.await) } => {}
        }
        node.stop().await;
        Ok(SUCCESS)
    }
}

/// Waits so long, or for ever.
async fn after(span: Option<Span>) {
    match span {
        Some(span) => tokio::time::sleep(span.into()).await,
        None => pending().await,
    }
}
