//! Starting each kind of node on an event loop.

use std::io;
use std::pin::Pin;
use std::sync::Arc;

use spadger_client::{Client, Observer, Source};
use spadger_core::NodeId;
use spadger_exec::{Live, WorkerSpec};
use spadger_link::{Timeouts, Unreachable};
use spadger_net::NodeOptions;
use spadger_net::{EventLoops, Handle, Host, Listener, Medium};
use spadger_os::{entropy, system};
use spadger_scheduler::Scheduler;
use spadger_wire::{CellName, ClientProfile, Hello, Listing, Role, limits};
use spadger_worker::Worker;
use tokio::sync::watch;

/// A node that is starting.
///
/// An `async fn` is compiled again in every crate that awaits it, and with it here a whole state machine
/// and its driver. A function that returns this is compiled once, which saves minutes of a build.
pub type Starting<'a, M> = Pin<Box<dyn Future<Output = io::Result<Handle<M>>> + Send + 'a>>;

/// What the nodes of one process share.
#[derive(Clone, Debug)]
pub struct Nodes {
    /// Where they run.
    pub loops: EventLoops,
    /// What they talk over.
    pub medium: Medium,
    /// How soon they give up on a silent peer.
    pub timeouts: Timeouts,
    /// The schedulers that they start from.
    pub seeds: Vec<String>,
    /// The seeds that take their place, if the fleet's schedulers can move.
    pub later_seeds: Option<watch::Receiver<Vec<String>>>,
}

impl Nodes {
    /// Starts `threads` event loops for nodes to run on.
    pub fn new(
        threads: usize,
        medium: impl Into<Medium>,
        timeouts: Timeouts,
        seeds: Vec<String>,
    ) -> io::Result<Self> {
        let loops = EventLoops::start(threads)?;
        Ok(Self { loops, medium: medium.into(), timeouts, seeds, later_seeds: None })
    }

    /// Starts a scheduler.
    pub fn scheduler(
        &self,
        on_loop: usize,
        listener: Listener,
        advertise: Option<String>,
        cell: CellName,
    ) -> Starting<'_, Scheduler> {
        let address = advertise.unwrap_or_else(|| listener.address().to_string());
        let options = NodeOptions {
            listener: Some(listener),
            ..self.options(Role::scheduler_in(cell, address))
        };
        let config = spadger_scheduler::SchedulerConfig {
            worker_timeout: self.timeouts.worker,
            lost_after: self.timeouts.lost_after,
        };
        let build = move |host: Host| Scheduler::new(host.now, config, host.rng);
        Box::pin(self.loops.spawn(on_loop, options, build))
    }

    /// Starts a worker.
    pub fn worker(&self, on_loop: usize, spec: WorkerSpec) -> Starting<'_, Worker<Live>> {
        Box::pin(self.start_worker(on_loop, spec))
    }

    async fn start_worker(
        &self,
        on_loop: usize,
        spec: WorkerSpec,
    ) -> io::Result<Handle<Worker<Live>>> {
        let profile =
            spec.profile().map_err(|cause| io::Error::new(io::ErrorKind::InvalidInput, cause))?;
        Live::prepare(&spec).await?;
        let options = self.options(Role::Worker(Arc::new(profile)));
        let id = options.link.hello.id;
        let build = move |host: Host| {
            let WorkerSpec { config, cache_size, .. } = spec;
            let resources = spec.resources.clone();
            let (executor, store) = Live::new(spec, id, host.waker);
            Worker::new(config, executor, host.rng)
                .with_resources(resources)
                .with_store(Box::new(store), cache_size)
        };
        self.loops.spawn(on_loop, options, build).await
    }

    /// Starts a client, whose work is called `name`. It is `local` if no worker can die without it.
    pub async fn client<S: Source + 'static>(
        &self,
        on_loop: usize,
        name: &str,
        local: bool,
        source: impl FnOnce(&Host) -> S + Send + 'static,
    ) -> io::Result<Handle<Client<S>>> {
        let config = spadger_client::ClientConfig { tenant: self.medium.tenant().id, local };
        let build = move |host: Host| {
            let mut client = Client::new(config, source(&host), host.rng);
            client.set_date(host.now, spadger_os::clock::date());
            client
        };
        self.loops.spawn(on_loop, self.options(client_role(name)), build).await
    }

    /// Starts a client that is connected to every cell, and so has every worker on its rosters.
    pub async fn surveyor<S: Source + Default + 'static>(
        &self,
        name: &str,
    ) -> io::Result<Handle<Client<S>>> {
        let config = spadger_client::ClientConfig { tenant: self.medium.tenant().id, local: false };
        let build = move |host: Host| {
            Client::new(config, S::default(), host.rng).using_cells(limits::CELLS)
        };
        self.loops.spawn(0, self.options(client_role(name)), build).await
    }

    /// Starts a client that submits nothing, and whose censuses list these clients, if any.
    pub fn observer(&self, name: &str, listing: Option<Listing>) -> Starting<'_, Observer> {
        let options = self.options(client_role(name));
        Box::pin(self.loops.spawn(0, options, move |_| Observer::new(listing)))
    }

    /// The options of a new node that listens nowhere.
    pub fn options(&self, role: Role) -> NodeOptions {
        let hello = Hello { id: NodeId(entropy::seed()), role };
        let link =
            spadger_link::LinkConfig { hello, seeds: self.seeds.clone(), timeouts: self.timeouts };
        let later_seeds = self.later_seeds.clone();
        NodeOptions { medium: self.medium.clone(), listener: None, link, later_seeds }
    }
}

fn client_role(name: &str) -> Role {
    Role::Client(Arc::new(client_profile(name)))
}

/// How a client of this process describes itself, if its work is called `name`.
pub fn client_profile(name: &str) -> ClientProfile {
    let shorten = |text: &str| text[..text.floor_char_boundary(limits::NAME)].to_owned();
    ClientProfile {
        name: shorten(name),
        user: shorten(&system::user_name()),
        host: shorten(&system::hostname()),
        runs_stored_jobs: false,
    }
}

/// Each address, and why it was not reached.
pub fn describe(unreachable: &[Unreachable]) -> String {
    let each = unreachable.iter().map(|missing| format!("{} ({})", missing.address, missing.why()));
    each.collect::<Vec<_>>().join(", ")
}

/// The error for a node of this process that has ended by itself.
pub fn node_ended() -> io::Error {
    io::Error::other("a node of this process stopped unexpectedly")
}
