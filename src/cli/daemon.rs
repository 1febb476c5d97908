//! What schedulers, workers and keepers share as processes: their key, metrics, signals and drain.

use std::future::pending;
use std::io::{self, BufRead};
use std::sync::Arc;

use spadger_core::{Span, Time};
use spadger_experiment::host;
use spadger_net::{Handle, Key, Network};
use spadger_os::clock;
use spadger_wire::Purpose;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use super::failure::{Failure, Fallible, SUCCESS};
use super::metrics::Metered;
use super::network_flags::NetworkArgs;
use super::nodes::{self};
use super::signals::{Signals, survive_user_signals};
use super::{http, logs, values};

#[derive(Debug, clap::Args)]
pub(super) struct DaemonArgs {
    /// Stop this long after SIGTERM, Ctrl-C or a worker's --deadline, even if work is unfinished [default: wait for the work]
    #[arg(long, env = "SPADGER_DRAIN", value_name = "T")]
    pub(super) drain: Option<Span>,
    #[command(flatten)]
    pub(super) node: NodeArgs,
}

// The flags of every process that serves a fleet. A doc comment would replace each command's help.
#[derive(Debug, clap::Args)]
pub(super) struct NodeArgs {
    #[command(flatten)]
    log: logs::LogArgs,
    /// Serve /metrics for Prometheus, /healthz and /readyz at this TCP address, to anyone
    #[arg(long, env = "SPADGER_METRICS", value_name = "ADDR", value_parser = values::listen_address)]
    metrics: Option<String>,
    /// Take the key from standard input, up to a blank line, and stop when that input ends
    #[arg(long)]
    pub(super) supervised: bool,
    #[command(flatten)]
    pub(super) network: NetworkArgs,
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
        args.log.start()?;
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
    pub(super) async fn serve<M: Metered>(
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
