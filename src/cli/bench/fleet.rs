//! The fleet under test, and the generators that are connected to it.

use std::net::{Ipv4Addr, SocketAddr};

use spadger_client::Client;
use spadger_loadgen::{Generator, Shard, Victim, WorkerPlan};
use spadger_protocol::{Span, Tenant, TenantId};
use spadger_runtime::{Handle, Listener, Live, Nodes, WorkerSpec, describe};
use spadger_scheduler::Scheduler;
use spadger_worker::Worker;

use super::Venue;
use crate::cli::experiment::Workforce;
use crate::cli::failure::{Failure, Fallible};
use crate::cli::nodes;
use crate::cli::processes::Processes;
use crate::cli::{gathering, note};

/// How long generators get to take their leave of the schedulers.
const LEAVING: Span = Span::millis(500);

pub(super) type Source = Handle<Client<Generator>>;

pub(super) struct Fleet {
    pub(super) nodes: Nodes,
    pub(super) generators: Vec<Source>,
    /// Each generator's stream, and its part of that.
    pub(super) parts: Vec<(usize, Shard)>,
    pub(super) schedulers: u32,
    pub(super) workforce: Workforce,
    members: Members,
}

enum Members {
    Threads(Threads),
    Processes(Processes),
    Remote,
}

struct Threads {
    plans: Vec<WorkerPlan>,
    schedulers: Vec<(Handle<Scheduler>, SocketAddr)>,
    workers: Vec<Handle<Worker<Live>>>,
}

impl Fleet {
    /// Starts or reaches the fleet, and waits until every generator sees all of it.
    ///
    /// Each of `streams` is a tenant and its number of generators.
    pub(super) async fn start(
        venue: &Venue,
        (schedulers, workers): (u32, Vec<WorkerPlan>),
        streams: &[(&Tenant, usize)],
        mortal: bool,
    ) -> Fallible<Self> {
        let mut nodes = Nodes::new(
            venue.threads,
            venue.network.network(&venue.key)?,
            venue.timeouts,
            venue.connect.clone(),
        )?;
        let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let members = if !venue.connect.is_empty() {
            Members::Remote
        } else if venue.processes {
            let mut processes = Processes::start(
                &venue.key,
                any_port,
                schedulers,
                &Default::default(),
                !venue.network.no_offload,
            )
            .await?;
            nodes.seeds = processes.seeds();
            processes.start_workers(&nodes, &workers).await?;
            Members::Processes(processes)
        } else {
            let listeners =
                (0..schedulers).map(|_| Listener::bind(any_port)).collect::<Result<Vec<_>, _>>()?;
            nodes.seeds = listeners.iter().map(|listener| listener.address().to_string()).collect();
            let mut threads =
                Threads { plans: workers.clone(), schedulers: Vec::new(), workers: Vec::new() };
            for (index, listener) in listeners.into_iter().enumerate() {
                let address = listener.address();
                threads.schedulers.push((nodes.scheduler(index, listener, None).await?, address));
            }
            for (index, plan) in workers.iter().enumerate() {
                threads.workers.push(start_worker(&nodes, index, plan).await?);
            }
            Members::Threads(threads)
        };

        let local = matches!(members, Members::Threads(_)) && !mortal;
        let remote = matches!(members, Members::Remote);
        let (generators, parts, workforce) = (Vec::new(), Vec::new(), Workforce::new(&workers));
        let mut fleet = Self { nodes, generators, parts, schedulers, workforce, members };
        for (stream, &(tenant, of)) in streams.iter().enumerate() {
            let mut nodes = fleet.nodes.clone();
            if tenant.id != TenantId::FLEET {
                let key = venue.key.issue(&tenant.name, tenant.weight, tenant.max_priority);
                let key = key.map_err(|cause| {
                    Failure::usage(format!(
                        "cannot make a key for the tenant {}: {cause}",
                        tenant.name
                    ))
                })?;
                nodes.network = venue.network.network(&key)?;
            }
            for index in 0..of {
                fleet.generators.push(nodes::generator(&nodes, fleet.parts.len(), local).await?);
                fleet.parts.push((stream, Shard { index, of }));
            }
        }
        for generator in &fleet.generators {
            let view = match remote {
                true => gathering::reachable(generator).await?,
                false => gathering::whole(generator, schedulers as usize, workers.len()).await?,
            };
            fleet.schedulers = view.schedulers as u32;
        }
        if remote {
            let found = fleet.generators[0]
                .call(|node, _| node.machine().workers())
                .await
                .ok_or_else(nodes::ended)?;
            fleet.workforce = Workforce::new(
                &found
                    .into_iter()
                    .map(|profile| WorkerPlan { profile, speed: 1.0 })
                    .collect::<Vec<_>>(),
            );
        }
        let unreachable =
            fleet.generators[0].call(|node, _| node.unreachable()).await.unwrap_or_default();
        if !unreachable.is_empty() {
            note(&format!("note: going on without {}", describe(&unreachable)));
        }
        Ok(fleet)
    }

    pub(super) async fn kill(&mut self, victim: Victim) -> Fallible<()> {
        match (&mut self.members, victim) {
            (Members::Threads(threads), Victim::Scheduler(index)) => {
                threads.schedulers[index as usize].0.kill().await
            }
            (Members::Threads(threads), Victim::Worker(index)) => {
                threads.workers[index as usize].kill().await
            }
            (Members::Processes(processes), _) => processes.kill(victim).await?,
            (Members::Remote, _) => unreachable!("--chaos conflicts with --connect"),
        }
        Ok(())
    }

    pub(super) async fn restart(&mut self, victim: Victim) -> Fallible<()> {
        match (&mut self.members, victim) {
            (Members::Threads(threads), Victim::Scheduler(index)) => {
                let (handle, address) = &mut threads.schedulers[index as usize];
                *handle =
                    self.nodes.scheduler(index as usize, Listener::bind(*address)?, None).await?;
            }
            (Members::Threads(threads), Victim::Worker(index)) => {
                threads.workers[index as usize] =
                    start_worker(&self.nodes, index as usize, &threads.plans[index as usize])
                        .await?;
            }
            (Members::Processes(processes), _) => processes.restart(victim).await?,
            (Members::Remote, _) => unreachable!("--chaos conflicts with --connect"),
        }
        Ok(())
    }

    /// Has the fleet cancel whatever is left of this run, and stops what was started here.
    pub(super) async fn stop(self) {
        for generator in &self.generators {
            // A scheduler that does not answer finds out when the connection closes.
            let _ = tokio::time::timeout(LEAVING.into(), generator.drain()).await;
            generator.stop().await;
        }
        if let Members::Processes(processes) = self.members {
            processes.stop().await;
        }
    }
}

async fn start_worker(
    nodes: &Nodes,
    index: usize,
    plan: &WorkerPlan,
) -> Fallible<Handle<Worker<Live>>> {
    let WorkerPlan { ref profile, speed } = *plan;
    let plain = WorkerSpec::plain(profile.name.clone(), profile.slots);
    Ok(nodes.worker(index, WorkerSpec { labels: profile.labels.clone(), speed, ..plain }).await?)
}
