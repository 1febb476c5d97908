//! The fleet under test, and the generators that are connected to it.

use std::net::{Ipv4Addr, SocketAddr};

use spadger_client::{Client, View};
use spadger_loadgen::{Generator, Shard, Victim, WorkerPlan};
use spadger_protocol::{Span, Tenant, TenantId};
use spadger_runtime::{Handle, Listener, Live, Nodes, WorkerSpec, clock, describe};
use spadger_scheduler::Scheduler;
use spadger_worker::Worker;

use super::Venue;
use crate::cli::experiment::Workforce;
use crate::cli::failure::{Failure, Fallible};
use crate::cli::nodes::{self, POLL};
use crate::cli::note;
use crate::cli::processes::Processes;

/// How long a fleet may go without a new connection: one that is starting here, and a running one.
const STARTING: Span = Span::secs(30);
const RUNNING: Span = Span::secs(2);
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

/// The size of a fleet that was started here.
#[derive(Clone, Copy, Debug)]
pub(in crate::cli) struct Expected {
    pub(in crate::cli) schedulers: u32,
    pub(in crate::cli) workers: u32,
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
            let processes = Processes::start(
                &venue.key,
                any_port,
                (schedulers, &workers),
                &Default::default(),
                !venue.network.no_offload,
            )
            .await?;
            nodes.seeds = processes.seeds();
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
        let expected = venue
            .connect
            .is_empty()
            .then_some(Expected { schedulers, workers: workers.len() as u32 });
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
            fleet.schedulers = await_fleet(generator, expected).await?.schedulers as u32;
        }
        if expected.is_none() {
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

/// Waits until `client` sees the expected fleet or, with none expected, all that it can reach.
pub(in crate::cli) async fn await_fleet(
    client: &Source,
    expected: Option<Expected>,
) -> Fallible<View> {
    let (mut last, mut changed) = (View::default(), clock::now());
    loop {
        tokio::time::sleep(POLL).await;
        let look = client.call(|node, _| {
            (node.machine().view(), node.unreachable(), node.schedulers().is_empty())
        });
        let (view, unreachable, alone) = look.await.ok_or_else(nodes::ended)?;
        if std::mem::replace(&mut last, view) != view {
            changed = clock::now();
        }
        let waited = clock::now() - changed;

        if let Some(Expected { schedulers, workers }) = expected {
            if view.uniform
                && view.schedulers >= schedulers as usize
                && view.workers >= workers as usize
            {
                return Ok(view);
            } else if waited > STARTING {
                let View { schedulers: some, workers: others, .. } = view;
                return Err(Failure::run(format!(
                    "only {some} of {schedulers} schedulers and {others} of {workers} workers came up"
                )));
            }
            continue;
        }
        let all_tried = unreachable.iter().all(|missing| missing.cause.is_some());
        if waited < RUNNING && !(all_tried && (alone || (view.workers > 0 && view.uniform))) {
            continue;
        }
        return match view {
            View { schedulers: 0, .. } => {
                Err(Failure::run(format!("cannot reach a scheduler at {}", describe(&unreachable))))
            }
            View { workers: 0, .. } => {
                Err(Failure::run("the fleet has no workers: start one with `spadger worker`"))
            }
            _ => Ok(view),
        };
    }
}
