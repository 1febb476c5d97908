//! The fleet under test, and the generators that are connected to it.

use std::io;
use std::sync::{Arc, OnceLock};

use spadger_client::Client;
use spadger_core::{Span, TenantId};
use spadger_exec::WorkerSpec;
use spadger_link::Timeouts;
use spadger_loadgen::{Generator, Shard, Victim, WorkerPlan};
use spadger_net::{Handle, Key, Network};
use spadger_nodes::{
    Hosting, LocalFleet, NodeIndex, Nodes, Spawner, Starting, describe, fleet_wait, node_ended,
};
use spadger_wire::Tenant;

use crate::FleetSize;
use crate::case::Workforce;
use crate::error::{ExperimentError, Result};

/// How long generators get to take their leave of the schedulers.
const LEAVE_WITHIN: Span = Span::millis(500);

/// Where the fleet is, and how this process is laid out.
#[derive(Debug)]
pub struct Testbed {
    /// The fleet's own key, or for a running fleet any key to it.
    pub key: Key,
    /// Whether to use UDP segmentation offload.
    pub offload: bool,
    /// How soon this process's nodes give up on a silent peer.
    pub timeouts: Timeouts,
    /// Event loops in this process.
    pub threads: usize,
    /// Schedulers of a running fleet. Without any, a fleet is started here.
    pub connect: Vec<String>,
    /// Whether a fleet that is started here has a process for each node.
    pub processes: bool,
}

/// The generators that one stream needs.
pub(super) struct Generators<'a> {
    pub(super) tenant: &'a Tenant,
    pub(super) count: usize,
}

/// One generator, and its part of the load.
pub(super) struct GeneratorNode {
    pub(super) client: Handle<Client<Generator>>,
    pub(super) stream: usize,
    pub(super) shard: Shard,
}

pub(super) struct BenchFleet {
    pub(super) nodes: Nodes,
    pub(super) generators: Vec<GeneratorNode>,
    /// A client of every cell, which sends no load. A fleet of one cell needs none.
    surveyor: Option<Handle<Client<Generator>>>,
    pub(super) cells: u32,
    pub(super) schedulers: u32,
    pub(super) workforce: Workforce,
    /// `None` for a fleet that was running already.
    local: Option<LocalFleet>,
    /// Why a running fleet takes no more of the load, once it does not.
    dismissal: Arc<OnceLock<String>>,
}

impl Testbed {
    pub(super) fn is_remote(&self) -> bool {
        !self.connect.is_empty()
    }

    fn network(&self, key: &Key) -> Result<Network> {
        Network::new(key, self.offload)
            .map_err(|cause| ExperimentError::usage(format!("cannot use the key: {cause}")))
    }

    /// The network of a generator that submits as `tenant`.
    fn network_of(&self, tenant: &Tenant) -> Result<Network> {
        let key = self.key.issue(tenant, None);
        self.network(&key.map_err(|cause| {
            ExperimentError::usage(format!(
                "cannot make a key for the tenant {}: {cause}",
                tenant.name
            ))
        })?)
    }

    fn hosting(&self) -> Hosting {
        if self.processes {
            Hosting::Processes(Spawner::new(&self.key, self.offload))
        } else {
            Hosting::Loops(0..self.threads)
        }
    }
}

impl BenchFleet {
    /// Starts or reaches the fleet, and waits until every generator sees all of it.
    pub(super) async fn start(
        testbed: &Testbed,
        FleetSize { cells, schedulers, .. }: FleetSize,
        workers: &[WorkerPlan],
        streams: &[Generators<'_>],
        chaos: bool,
    ) -> Result<Self> {
        let network = testbed.network(&testbed.key)?;
        let mut nodes =
            Nodes::new(testbed.threads, network, testbed.timeouts, testbed.connect.clone())?;
        let mut local = None;
        if !testbed.is_remote() {
            let addresses = vec![LocalFleet::ANY_PORT; schedulers as usize];
            let mut started =
                LocalFleet::start(nodes, testbed.hosting(), &addresses, cells as usize).await?;
            started.add_workers(&workers.iter().map(worker_spec).collect::<Vec<_>>()).await?;
            nodes = started.nodes().clone();
            local = Some(started);
        }
        let workforce = Workforce::new(workers);
        let mut fleet = Self {
            nodes,
            generators: Vec::new(),
            surveyor: None,
            cells,
            schedulers,
            workforce,
            local,
            dismissal: Arc::default(),
        };

        // No worker can die unless the generators do too.
        let shares_fate = !testbed.is_remote() && !testbed.processes && !chaos;
        for (stream, wanted) in streams.iter().enumerate() {
            let mut nodes = fleet.nodes.clone();
            if wanted.tenant.id != TenantId::FLEET {
                nodes.medium = testbed.network_of(wanted.tenant)?.into();
            }
            for index in 0..wanted.count {
                let on_loop = fleet.generators.len();
                let client = start_generator(&nodes, on_loop, shares_fate).await?;
                let shard = Shard { index, of: wanted.count };
                fleet.generators.push(GeneratorNode { client, stream, shard });
            }
        }

        if testbed.is_remote() {
            fleet.discover().await?;
        } else {
            for generator in &fleet.generators {
                fleet_wait::wait_for_all(&generator.client, schedulers as usize, workers.len())
                    .await?;
            }
            fleet.survey().await?;
        }
        Ok(fleet)
    }

    /// Connects to every cell, if there are several.
    async fn survey(&mut self) -> Result<()> {
        if self.cells > 1 {
            let surveyor = start_surveyor(&self.nodes).await?;
            fleet_wait::wait_for_reachable(&surveyor).await?;
            self.surveyor = Some(surveyor);
        }
        Ok(())
    }

    /// A client that is connected to every scheduler.
    pub(super) fn overseer(&self) -> &Handle<Client<Generator>> {
        self.surveyor.as_ref().unwrap_or(&self.generators[0].client)
    }

    /// Learns which schedulers and workers a running fleet has.
    async fn discover(&mut self) -> Result<()> {
        for generator in &self.generators {
            let view = fleet_wait::wait_for_reachable(&generator.client).await?;
            (self.cells, self.schedulers) = (view.cells as u32, view.schedulers as u32);
            let dismissal = Arc::clone(&self.dismissal);
            tokio::spawn(generator.client.until(move |node| {
                node.machine().dismissal().map(|reason| dismissal.set(reason.into()))
            }));
        }
        self.survey().await?;
        let profiles = self.overseer().call(|node, _| node.machine().workers());
        let profiles = profiles.await.ok_or_else(node_ended)?;
        let workers: Vec<_> =
            profiles.into_iter().map(|profile| WorkerPlan { profile, speed: 1.0 }).collect();
        self.workforce = Workforce::new(&workers);
        Ok(())
    }

    /// Why a generator has ended by itself.
    pub(super) fn ended(&self) -> io::Error {
        self.dismissal.get().map_or_else(node_ended, |reason| io::Error::other(reason.clone()))
    }

    /// The schedulers that do not answer, and why, if there are any.
    pub(super) async fn unreachable(&self) -> Option<String> {
        let missing = self.overseer().call(|node, _| node.unreachable()).await?;
        (!missing.is_empty()).then(|| describe(&missing))
    }

    /// The cores that the workers share, unless they may be on other hosts.
    pub(super) fn cores(&self) -> Option<usize> {
        self.local.is_some().then(spadger_os::cores)
    }

    /// The ids of the nodes that were started here as processes.
    pub(super) fn process_ids(&mut self) -> Vec<u32> {
        let children = self.local.iter_mut().flat_map(LocalFleet::children);
        children.filter_map(|(_, child)| child.id()).collect()
    }

    pub(super) async fn kill(&mut self, victim: Victim) -> Result<()> {
        Ok(self.local().kill(node_index(victim)).await?)
    }

    pub(super) async fn restart(&mut self, victim: Victim) -> Result<()> {
        Ok(self.local().restart(node_index(victim)).await?)
    }

    fn local(&mut self) -> &mut LocalFleet {
        self.local.as_mut().expect("--chaos conflicts with --connect")
    }

    /// Has the fleet cancel whatever is left of this run, and stops what was started here.
    pub(super) async fn stop(self) {
        for client in self.generators.iter().map(|it| &it.client).chain(&self.surveyor) {
            // A scheduler that does not answer finds out when the connection closes.
            let _ = tokio::time::timeout(LEAVE_WITHIN.into(), client.drain()).await;
            client.stop().await;
        }
        if let Some(local) = self.local {
            local.stop().await;
        }
    }
}

fn worker_spec(WorkerPlan { profile, speed }: &WorkerPlan) -> WorkerSpec {
    let plain = WorkerSpec::plain(profile.name.clone(), profile.slots);
    WorkerSpec {
        cell: profile.cell.clone(),
        labels: profile.labels.clone(),
        resources: profile.resources.clone(),
        speed: *speed,
        ..plain
    }
}

fn node_index(victim: Victim) -> NodeIndex {
    match victim {
        Victim::Scheduler(index) => NodeIndex::Scheduler(index as usize),
        Victim::Worker(index) => NodeIndex::Worker(index as usize),
    }
}

fn start_generator(
    nodes: &Nodes,
    on_loop: usize,
    is_local: bool,
) -> Starting<'_, Client<Generator>> {
    Box::pin(nodes.client(on_loop, "bench", is_local, |_| Generator::default()))
}

fn start_surveyor(nodes: &Nodes) -> Starting<'_, Client<Generator>> {
    Box::pin(nodes.surveyor("bench"))
}
