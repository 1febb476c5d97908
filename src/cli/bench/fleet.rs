//! The fleet under test, and the generators that are connected to it.

use std::net::{Ipv4Addr, SocketAddr};

use spadger_client::{Client, View};
use spadger_loadgen::{Generator, Victim};
use spadger_protocol::Span;
use spadger_runtime::{Handle, Listener, Live, Nodes, WorkerSpec, clock, describe};
use spadger_scheduler::Scheduler;
use spadger_worker::Worker;

use super::Venue;
use crate::cli::failure::{Failure, Outcome};
use crate::cli::nodes::{self, POLL};
use crate::cli::note;
use crate::cli::processes::{Processes, worker_name};

/// How long a fleet may go without a new connection: one that is starting here, and a running one.
const STARTING: Span = Span::secs(30);
const RUNNING: Span = Span::secs(2);
/// How long generators get to take their leave of the schedulers.
const LEAVING: Span = Span::millis(500);

pub(super) type Source = Handle<Client<Generator>>;

pub(super) struct Fleet {
    pub(super) nodes: Nodes,
    pub(super) generators: Vec<Source>,
    pub(super) view: View,
    members: Members,
}

enum Members {
    Threads(Threads),
    Processes(Processes),
    Remote,
}

struct Threads {
    slots: u32,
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
    pub(super) async fn start(
        venue: &Venue,
        size: (u32, u32, u32),
        clients: usize,
        mortal: bool,
    ) -> Outcome<Self> {
        let (schedulers, workers, slots) = size;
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
                size,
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
            let mut threads = Threads { slots, schedulers: Vec::new(), workers: Vec::new() };
            for (index, listener) in listeners.into_iter().enumerate() {
                let address = listener.address();
                threads.schedulers.push((nodes.scheduler(index, listener, None).await?, address));
            }
            for index in 0..workers {
                threads.workers.push(start_worker(&nodes, index, slots).await?);
            }
            Members::Threads(threads)
        };

        let local = matches!(members, Members::Threads(_)) && !mortal;
        let expected = venue.connect.is_empty().then_some(Expected { schedulers, workers });
        let mut fleet = Self { nodes, generators: Vec::new(), view: View::default(), members };
        for index in 0..clients {
            fleet.generators.push(nodes::generator(&fleet.nodes, index, local).await?);
        }
        for generator in &fleet.generators {
            fleet.view = await_fleet(generator, expected).await?;
        }
        let unreachable =
            fleet.generators[0].call(|node, _| node.unreachable()).await.unwrap_or_default();
        if !unreachable.is_empty() {
            note(&format!("note: going on without {}", describe(&unreachable)));
        }
        Ok(fleet)
    }

    pub(super) async fn kill(&mut self, victim: Victim) -> Outcome<()> {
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

    pub(super) async fn restart(&mut self, victim: Victim) -> Outcome<()> {
        match (&mut self.members, victim) {
            (Members::Threads(threads), Victim::Scheduler(index)) => {
                let (handle, address) = &mut threads.schedulers[index as usize];
                *handle =
                    self.nodes.scheduler(index as usize, Listener::bind(*address)?, None).await?;
            }
            (Members::Threads(threads), Victim::Worker(index)) => {
                threads.workers[index as usize] =
                    start_worker(&self.nodes, index, threads.slots).await?;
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

async fn start_worker(nodes: &Nodes, index: u32, slots: u32) -> Outcome<Handle<Worker<Live>>> {
    Ok(nodes.worker(index as usize, WorkerSpec::plain(worker_name(index), slots)).await?)
}

/// Waits until `client` sees the expected fleet or, with none expected, all that it can reach.
pub(in crate::cli) async fn await_fleet(
    client: &Source,
    expected: Option<Expected>,
) -> Outcome<View> {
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
