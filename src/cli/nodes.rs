//! Starting each kind of node on an event loop.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use spadger_client::{Client, Observer};
use spadger_link::{Timeouts, Unreachable};
use spadger_loadgen::Generator;
use spadger_protocol::{Hello, NodeId, Role};
use spadger_runtime::{EventLoops, Handle, Listener, Live, Network, NodeOptions, entropy};
use spadger_scheduler::Scheduler;
use spadger_worker::Worker;

use super::failure::{Failure, Outcome};

/// Where a scheduler listens, and where others look for one, unless told otherwise.
pub(super) const DEFAULT_ADDRESS: &str = "127.0.0.1:7400";
/// How often a command that waits for its nodes looks at them.
pub(super) const POLL: Duration = Duration::from_millis(5);

/// What the nodes of one process share.
#[derive(Debug)]
pub(super) struct Nodes {
    pub(super) loops: EventLoops,
    pub(super) network: Network,
    pub(super) timeouts: Timeouts,
    pub(super) seeds: Vec<String>,
}

/// A worker's settings.
#[derive(Debug)]
pub(super) struct WorkerSpec {
    pub(super) name: String,
    pub(super) labels: Vec<(String, String)>,
    pub(super) config: spadger_worker::Config,
}

impl Nodes {
    pub(super) fn new(
        threads: usize,
        network: Network,
        timeouts: Timeouts,
        seeds: Vec<String>,
    ) -> io::Result<Self> {
        Ok(Self { loops: EventLoops::start(threads)?, network, timeouts, seeds })
    }

    pub(super) async fn scheduler(
        &self,
        on_loop: usize,
        listener: Listener,
        advertise: Option<String>,
    ) -> io::Result<Handle<Scheduler>> {
        let address = advertise.unwrap_or_else(|| listener.address().to_string());
        let options =
            NodeOptions { listener: Some(listener), ..self.options(Role::Scheduler { address }) };
        let config = spadger_scheduler::Config { worker_timeout: self.timeouts.worker };
        self.loops
            .spawn(on_loop, options, move |host| Scheduler::new(host.now, config, host.rng))
            .await
    }

    pub(super) async fn worker(
        &self,
        on_loop: usize,
        spec: WorkerSpec,
    ) -> io::Result<Handle<Worker<Live>>> {
        let WorkerSpec { name, labels, config } = spec;
        let options = self.options(Role::Worker { name, slots: config.slots, labels });
        self.loops
            .spawn(on_loop, options, move |host| {
                Worker::new(config, Live::new(host.waker), host.rng)
            })
            .await
    }

    /// A client with a load generator. It is `local` if no worker can die without it.
    pub(super) async fn generator(
        &self,
        on_loop: usize,
        local: bool,
    ) -> io::Result<Handle<Client<Generator>>> {
        let config = spadger_client::Config { tenant: self.network.tenant(), local };
        self.loops
            .spawn(on_loop, self.options(Role::Client), move |host| {
                Client::new(config, Generator::default(), host.rng)
            })
            .await
    }

    pub(super) async fn observer(&self) -> io::Result<Handle<Observer>> {
        self.loops.spawn(0, self.options(Role::Client), |_| Observer::default()).await
    }

    fn options(&self, role: Role) -> NodeOptions {
        let hello = Hello { id: NodeId(entropy()), role };
        let link =
            spadger_link::Config { hello, seeds: self.seeds.clone(), timeouts: self.timeouts };
        NodeOptions { network: self.network.clone(), listener: None, link }
    }
}

/// Binds the first of a name's addresses that this host has.
pub(super) fn listen(address: &str) -> Outcome<Listener> {
    let bind = |addresses: std::vec::IntoIter<SocketAddr>| {
        let mut result = Err(io::ErrorKind::AddrNotAvailable.into());
        for address in addresses {
            result = Listener::bind(address);
            if !result.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::AddrInUse) {
                break;
            }
        }
        result
    };
    address
        .to_socket_addrs()
        .and_then(bind)
        .map_err(|cause| Failure::run(format!("cannot listen on {address}: {cause}")))
}

/// Each address, and why it was not reached.
pub(super) fn describe(unreachable: &[Unreachable]) -> String {
    let each =
        unreachable.iter().map(|missing| format!("{} ({})", missing.address, cause(missing)));
    each.collect::<Vec<_>>().join(", ")
}

pub(super) fn cause(unreachable: &Unreachable) -> &str {
    unreachable.cause.as_deref().unwrap_or("nothing answers there")
}

/// The failure for a node of this process that has ended by itself.
pub(super) fn ended() -> Failure {
    Failure::run("a node of this process stopped unexpectedly")
}
