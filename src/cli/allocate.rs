//! `spadger allocate`: asks Slurm for workers while tasks wait.

mod waiting;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::time::Duration;

use spadger_allocate::{Planner, Queues, Slurm, Step, WorkerSettings};
use spadger_core::{Span, counted, printable};
use spadger_exec::WorkerSpec;
use spadger_net::Key;
use spadger_os::{clock, hostname, invocation, key_files};
use spadger_wire::{Class, FromClient, Label, Listing, limits};
use tracing::{info, warn};

use super::execution_flags::ExecutionArgs;
use super::failure::{Failure, Fallible, SUCCESS};
use super::missing::report_missing;
use super::observer::{FleetArgs, FleetObserver, Observation};
use super::signals::Signals;
use super::{logs, values};

/// How often the fleet is asked what waits. Each look costs every worker a packet.
const LOOK_EVERY: Duration = Duration::from_millis(500);

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Each job is one worker on one node. It runs commands, unless it is given only handlers or --python.

Example:
  spadger allocate --max-workers 20 -- --exclusive --time=4:00:00 --partition=batch"
)]
pub(super) struct AllocateArgs {
    /// Options of sbatch, for each job
    #[arg(value_name = "SBATCH_ARGS", last = true)]
    options: Vec<OsString>,
    /// The most jobs at once, whether they wait or run
    #[arg(long, value_name = "N", value_parser = values::count::<{ limits::WORKERS }>)]
    max_workers: u32,
    /// How long a worker keeps its node without a task
    #[arg(long, env = "SPADGER_IDLE_TIMEOUT", value_name = "T", default_value = "1m", value_parser = values::positive_span)]
    idle_timeout: Span,
    /// Call its jobs spadger-NAME, by which it finds them after a restart [default: from the fleet's address and SBATCH_ARGS]
    #[arg(long, value_name = "NAME", value_parser = job_name)]
    job_name: Option<String>,
    /// The schedulers, as the nodes reach them [default: those of --connect]
    #[arg(long, value_name = "ADDRS", value_delimiter = ',', value_parser = values::address)]
    join: Vec<String>,
    /// Slots on each worker [default: one for each CPU that Slurm grants]
    #[arg(long, env = "SPADGER_SLOTS", value_name = "K", value_parser = values::slots)]
    slots: Option<u32>,
    /// A label of each worker. Repeat it, or separate several with commas
    #[arg(long, env = "SPADGER_LABEL", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = values::label)]
    label: Vec<Label>,
    #[command(flatten)]
    execution: ExecutionArgs,
    #[command(flatten)]
    fleet: FleetArgs,
    #[command(flatten)]
    log: logs::LogArgs,
}

struct Allocator {
    slurm: Slurm,
    planner: Planner,
    queues: Queues,
    observer: FleetObserver,
    /// What has been said, and is said again only once it has stopped being so.
    complaints: BTreeSet<String>,
}

pub(super) async fn run(mut args: AllocateArgs) -> Fallible {
    args.execution.allow_commands |= !args.execution.any();
    let key = args.fleet.network.fleet_key()?;
    let plain = WorkerSpec::plain(String::new(), args.slots.unwrap_or(1));
    let profile =
        args.execution.profile_elsewhere(WorkerSpec { labels: args.label.clone(), ..plain })?;
    let worker = args.worker_settings(&key)?;
    let mut slurm = Slurm::new(args.job_name, args.options, &worker).map_err(Failure::usage)?;
    let grants = slurm.survey(&profile, args.slots.is_some()).await.map_err(Failure::usage)?;

    let observer = FleetObserver::start(&args.fleet, &key, "allocate", Some(Listing::All)).await?;
    let view = observer.look().await?;
    if view.censuses().next().is_none() {
        return Ok(report_missing(&view.missing));
    }
    args.log.start()?;
    let most = counted(args.max_workers.into(), "worker");
    info!("asking Slurm for up to {most} while tasks wait, in jobs called {}", slurm.name());

    let planner = Planner::new(grants, args.max_workers as usize);
    let mut allocator = Allocator {
        slurm,
        planner,
        queues: Queues::default(),
        observer,
        complaints: BTreeSet::new(),
    };
    let mut signals = Signals::catch()?.and_hangup()?;
    // A signal waits for the end of a turn, so that no job is submitted after the others are withdrawn.
    let served = loop {
        if let Err(failure) = allocator.turn().await {
            break Err(failure);
        } else if signals.unless(tokio::time::sleep(LOOK_EVERY)).await.is_none() {
            break Ok(SUCCESS);
        }
    };
    allocator.observer.stop().await;
    allocator.slurm.withdraw(None).await.map_err(Failure::other)?;
    info!("the jobs that were waiting are cancelled, and workers leave when they are idle");
    served
}

impl AllocateArgs {
    fn worker_settings(&self, key: &Key) -> Fallible<WorkerSettings> {
        let mut flags = self.execution.words();
        let python = self.execution.interpreter();
        flags.extend(python.map(|python| OsString::from_iter(["--python=".into(), python])));
        flags.push(format!("--idle-timeout={}", self.idle_timeout).into());
        flags.extend(self.slots.map(|slots| format!("--slots={slots}").into()));
        flags.extend(self.label.iter().map(|(key, value)| format!("--label={key}={value}").into()));
        let hidden = key_files::loaded().into_iter().filter(|_| !self.execution.trust_tenants);
        Ok(WorkerSettings {
            program: invocation::program()?,
            join: if self.join.is_empty() {
                from_nodes(&self.fleet.connect)
            } else {
                self.join.clone()
            },
            key: key.issue_for_workers(None).map_err(Failure::other)?,
            flags,
            hidden: hidden.collect(),
        })
    }
}

impl Allocator {
    async fn turn(&mut self) -> Fallible<()> {
        let mut complaints = BTreeSet::new();
        if self.planner.wants_listing(clock::now()) {
            match self.slurm.list().await {
                Ok(listed) => {
                    let steps = self.planner.take_listing(clock::now(), &listed);
                    self.carry_out(steps).await;
                }
                Err(cause) => _ = complaints.insert(cause),
            }
        }
        let promise = self.planner.promise(clock::now());
        self.observer.order(FromClient::Promise(promise.clone())).await;
        let view = self.observer.look().await?;
        // With no scheduler, it cannot tell what is needed. Its jobs keep their places meanwhile.
        if view.censuses().next().is_some() {
            self.plan(&view).await;
            let is_hopeless =
                |class: &&Class| !promise.prospects.is_empty() && !promise.could_run(class);
            complaints.extend(waiting::unawaited(&view).filter(is_hopeless).map(|class| {
                format!(
                    "some tasks cannot run on what Slurm would give: {}",
                    promise.explain_lack(class)
                )
            }));
        }
        complaints.difference(&self.complaints).for_each(|it| warn!("{}", printable(it)));
        self.complaints = complaints;
        Ok(())
    }

    async fn plan(&mut self, view: &Observation) {
        let demands = waiting::demands(view, &mut self.queues, clock::now());
        let workers = waiting::workers(view);
        let steps = self.planner.take_workers(clock::now(), &workers, view.missing.is_empty());
        self.carry_out(steps).await;
        while let steps = self.planner.plan(clock::now(), &demands, &workers)
            && !steps.is_empty()
        {
            self.carry_out(steps).await;
        }
    }

    async fn carry_out(&mut self, steps: Vec<Step>) {
        for step in steps {
            match step {
                Step::Submit(excluded) => {
                    let job = self.slurm.submit(excluded).await;
                    let wait = self.planner.submitted(clock::now(), job.as_ref().ok().copied());
                    match job {
                        Ok(id) => info!("job {id} is submitted"),
                        Err(cause) => warn!("{cause}; trying again in {}", whole_seconds(wait)),
                    }
                }
                Step::Withdraw(id) => match self.slurm.withdraw(Some(id)).await {
                    Ok(()) => info!("job {id} is no longer needed, and is cancelled"),
                    Err(cause) => warn!("{cause}"),
                },
                Step::Cancel(id) => {
                    _ = self.slurm.cancel(id).await.inspect_err(|cause| warn!("{cause}"))
                }
                Step::Drain(worker) => {
                    let order = FromClient::DrainWorkers { workers: vec![worker], timeout: None };
                    self.observer.order(order).await;
                }
                Step::Joined(id, name) => info!("job {id} is the worker {name:?}"),
                Step::Finished(id) => {
                    self.slurm.take_log(id);
                    info!("job {id} has ended");
                }
                Step::Failed(id, cause, wait) => {
                    let log = self
                        .slurm
                        .take_log(id)
                        .map(|line| format!(" ({line})"))
                        .unwrap_or_default();
                    warn!(
                        "job {id} has failed: {cause}{log}; submitting none for {}",
                        whole_seconds(wait)
                    );
                }
            }
        }
    }
}

/// The schedulers at `connect`, as other hosts reach them. A loopback address holds only on this one.
fn from_nodes(connect: &[String]) -> Vec<String> {
    let by_name = connect.iter().filter_map(|address| {
        let (host, port) = address.rsplit_once(':')?;
        let is_here = address.parse().is_ok_and(|it: SocketAddr| it.ip().is_loopback());
        (is_here || host == "localhost").then(|| format!("{}:{port}", hostname()))
    });
    BTreeSet::from_iter(connect.iter().cloned().chain(by_name)).into_iter().collect()
}

fn whole_seconds(span: Span) -> Span {
    Span::secs(span.as_secs_f64().ceil() as u64)
}

/// It is part of a file's name, and of a batch script.
fn job_name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let is_valid = is_plain && (1..=64).contains(&text.len());
    is_valid.then(|| text.into()).ok_or("a name has up to 64 letters, digits, `-`, `_` and `.`")
}
