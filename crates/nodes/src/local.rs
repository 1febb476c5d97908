//! A fleet on this machine: on this process's event loops, or with a process for each node.

mod process;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;
use std::time::Duration;

use futures_util::future::try_join_all;
use spadger_client::{Source, Spec, Terms, Trail};
use spadger_core::Time;
use spadger_exec::{Live, WorkerSpec};
use spadger_net::Handle;
use spadger_os::cores;
use spadger_scheduler::Scheduler;
use spadger_wire::{Band, CellName, Outcome};
use spadger_worker::Worker;
use tokio::process::Child;

pub use self::process::{KEEPING, LISTENING, Spawner};
use crate::{Nodes, fleet_wait};

/// How long children get to close their connections before they are killed.
const STOP_WITHIN: Duration = Duration::from_secs(2);
/// Processes that start together. Many more would starve the schedulers of CPU until dials
/// timed out, and each dial again would add to the load.
const WAVE_PER_CORE: usize = 8;
/// More worker processes than this give way to the schedulers. As one among hundreds, a scheduler
/// gets too little CPU to answer them, and their repeated pings then keep it so.
const CROWD_PER_CORE: usize = 128;

/// The schedulers that clients start from, in a fleet of several cells. Each seed is dialled once,
/// whatever its cell.
const MOST_SEEDS: usize = 3;

/// Schedulers and workers that this process has started. None outlives it.
#[derive(Debug)]
pub struct LocalFleet {
    schedulers: Vec<(Instance, SocketAddr)>,
    workers: Vec<(Instance, WorkerSpec)>,
    keeper: Option<Child>,
    cells: usize,
    hosting: Hosting,
    nodes: Nodes,
}

/// Where a local fleet's nodes run.
#[derive(Debug)]
pub enum Hosting {
    /// On these event loops of this process, in turn. There is at least one.
    Loops(Range<usize>),
    /// Each in a child process.
    Processes(Spawner),
}

/// One node of a local fleet, by its index among those of its role.
#[derive(Clone, Copy, Debug)]
pub enum NodeIndex {
    /// A scheduler.
    Scheduler(usize),
    /// A worker.
    Worker(usize),
}

/// One life of a node.
#[derive(Debug)]
enum Instance {
    Scheduler(Handle<Scheduler>),
    Worker(Handle<Worker<Live>>),
    Process(Child),
}

impl LocalFleet {
    /// Where a scheduler listens if any port on loopback will do.
    pub const ANY_PORT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

    /// Starts a scheduler at each address, which joins those before it, and deals them out to so many
    /// `cells`. `nodes` has no seeds yet.
    pub async fn start(
        nodes: Nodes,
        hosting: Hosting,
        addresses: &[SocketAddr],
        cells: usize,
    ) -> io::Result<Self> {
        let mut fleet = Self {
            schedulers: Vec::new(),
            workers: Vec::new(),
            keeper: None,
            cells,
            hosting,
            nodes,
        };
        let seeds = if cells == 1 { addresses.len() } else { MOST_SEEDS };
        let mut addresses = addresses.iter().copied().enumerate();
        for (index, address) in addresses.by_ref().take(seeds) {
            let (instance, bound) = fleet.start_scheduler(index, address).await?;
            fleet.nodes.seeds.push(dialable(bound).to_string());
            fleet.schedulers.push((instance, bound));
        }
        for wave in Vec::from_iter(addresses).chunks(WAVE_PER_CORE * cores()) {
            let starts = wave.iter().map(|&(index, address)| fleet.start_scheduler(index, address));
            let started = try_join_all(starts).await?;
            fleet.schedulers.extend(started);
        }
        Ok(fleet)
    }

    /// Starts workers. If they are processes, it also waits until every scheduler has them.
    pub async fn add_workers(&mut self, specs: &[WorkerSpec]) -> io::Result<()> {
        if let Hosting::Loops(_) = self.hosting {
            return self.start_workers(specs).await;
        }
        let watcher = start_watcher(&self.nodes).await?;
        for wave in specs.chunks(WAVE_PER_CORE * cores()) {
            // A wave starts while the one before it connects, so that no core is idle between them.
            let earlier = self.worker_count();
            self.start_workers(wave).await?;
            fleet_wait::wait_for_all(&watcher, self.scheduler_count(), earlier).await?;
        }
        fleet_wait::wait_for_all(&watcher, self.scheduler_count(), self.worker_count()).await?;
        watcher.drain().await;
        if self.worker_count() > CROWD_PER_CORE * cores() {
            for (instance, _) in &self.workers {
                if let Instance::Process(child) = instance {
                    process::lower_priority(child);
                }
            }
        }
        Ok(())
    }

    /// Takes over the process of a keeper that has joined it.
    pub fn add_keeper(&mut self, keeper: Child) {
        self.keeper = Some(keeper);
    }

    /// What further nodes are started from. Its seeds are schedulers of this fleet.
    pub fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    /// How many schedulers were started.
    pub fn scheduler_count(&self) -> usize {
        self.schedulers.len()
    }

    /// The addresses that they have bound.
    pub fn scheduler_addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.schedulers.iter().map(|&(_, address)| address)
    }

    /// How many workers were started.
    pub fn worker_count(&self) -> usize {
        self.workers.len()
    }

    /// The nodes that are processes, each with what people call it.
    pub fn children(&mut self) -> impl Iterator<Item = (String, &mut Child)> {
        let schedulers = self
            .schedulers
            .iter_mut()
            .map(|(node, address)| (format!("scheduler {address}"), node));
        let workers = self.workers.iter_mut().map(|(node, spec)| (spec.name.clone(), node));
        let processes = schedulers.chain(workers).filter_map(|(name, node)| match node {
            Instance::Process(child) => Some((name, child)),
            _ => None,
        });
        processes.chain(self.keeper.iter_mut().map(|child| ("keeper".into(), child)))
    }

    /// Ends a node without a goodbye, as a crash would.
    pub async fn kill(&mut self, node: NodeIndex) -> io::Result<()> {
        let instance = match node {
            NodeIndex::Scheduler(index) => &mut self.schedulers[index].0,
            NodeIndex::Worker(index) => &mut self.workers[index].0,
        };
        match instance {
            Instance::Scheduler(handle) => handle.kill().await,
            Instance::Worker(handle) => handle.kill().await,
            Instance::Process(child) => {
                // Waiting for a child closes its input first, which would let it say goodbye.
                child.start_kill()?;
                child.wait().await?;
            }
        }
        Ok(())
    }

    /// Starts a node that was killed again, at the same address or with the same name.
    pub async fn restart(&mut self, node: NodeIndex) -> io::Result<()> {
        match node {
            NodeIndex::Scheduler(index) => {
                let address = self.schedulers[index].1;
                self.schedulers[index] = self.start_scheduler(index, address).await?;
            }
            NodeIndex::Worker(index) => {
                self.workers[index].0 = self.start_worker(index, &self.workers[index].1).await?;
            }
        }
        Ok(())
    }

    /// Stops the processes, and waits for them. Other nodes end with their event loops.
    pub async fn stop(mut self) {
        for (_, child) in self.children() {
            drop(child.stdin.take());
        }
        let deadline = tokio::time::Instant::now() + STOP_WITHIN;
        for (_, child) in self.children() {
            if tokio::time::timeout_at(deadline, child.wait()).await.is_err() {
                // This can only fail if the child has gone after all.
                let _ = child.kill().await;
            }
        }
    }

    async fn start_scheduler(
        &self,
        index: usize,
        address: SocketAddr,
    ) -> io::Result<(Instance, SocketAddr)> {
        let cell = CellName::dealt(index, self.cells);
        match &self.hosting {
            Hosting::Loops(loops) => {
                let listener = self.nodes.medium.listen(address)?;
                let bound = listener.address();
                let handle =
                    self.nodes.scheduler(in_turn(loops, index), listener, None, cell).await?;
                Ok((Instance::Scheduler(handle), bound))
            }
            Hosting::Processes(spawner) => {
                let (child, bound) = spawner.scheduler(address, &cell, &self.nodes.seeds).await?;
                Ok((Instance::Process(child), bound))
            }
        }
    }

    async fn start_workers(&mut self, specs: &[WorkerSpec]) -> io::Result<()> {
        for spec in specs {
            let instance = self.start_worker(self.workers.len(), spec).await?;
            self.workers.push((instance, spec.clone()));
        }
        Ok(())
    }

    async fn start_worker(&self, index: usize, spec: &WorkerSpec) -> io::Result<Instance> {
        let is_home = |(index, _): &(usize, _)| {
            spec.cell.as_ref().is_none_or(|home| *home == CellName::dealt(*index, self.cells))
        };
        let home = self.schedulers.iter().enumerate().filter(is_home);
        let seeds = home.map(|(_, &(_, address))| dialable(address).to_string()).collect();
        let nodes = Nodes { seeds, ..self.nodes.clone() };
        match &self.hosting {
            Hosting::Loops(loops) => {
                nodes.worker(in_turn(loops, index), spec.clone()).await.map(Instance::Worker)
            }
            Hosting::Processes(spawner) => {
                spawner.worker(spec, &nodes.seeds).await.map(Instance::Process)
            }
        }
    }
}

/// The loop for the node with this index.
fn in_turn(loops: &Range<usize>, index: usize) -> usize {
    loops.start + index % loops.len()
}

/// Where this host reaches a socket that is bound to `address`.
fn dialable(mut address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}

fn start_watcher(nodes: &Nodes) -> crate::Starting<'_, spadger_client::Client<NoTasks>> {
    Box::pin(nodes.surveyor("starting"))
}

/// The source of a client that only watches workers join.
#[derive(Default)]
struct NoTasks;

impl Source for NoTasks {
    fn next_job(&mut self, _now: Time, _tasks: &mut Vec<Spec>) -> Option<&Terms> {
        None
    }

    fn band_of(&self, _tag: u64) -> Band {
        unreachable!("no task was submitted")
    }

    fn complete(&mut self, _now: Time, _tag: u64, _outcome: Outcome, _trail: Trail<'_>) {
        unreachable!("no task was submitted");
    }

    fn deadline(&self, _has_room: bool) -> Option<Time> {
        None
    }
}
