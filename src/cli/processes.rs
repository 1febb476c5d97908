//! A local fleet with a process for each node.
//!
//! Each child gets the key through a pipe, and stops when that pipe closes. So the key touches no
//! disk, and no child outlives this process, however it ends.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::Stdio;
use std::time::Duration;

use spadger_loadgen::{Victim, WorkerPlan};
use spadger_runtime::{Key, Nodes, cores};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use super::daemon::{LISTENING, RunsArgs};
use super::failure::{Failure, Fallible};
use super::{gathering, nodes};

/// How long children get to close their connections before they are killed.
const STOP_WITHIN: Duration = Duration::from_secs(2);
/// Workers that start together. Many more would starve the schedulers of CPU until dials timed out,
/// and each dial again would add to the load.
const WAVE_PER_CORE: usize = 8;

pub(super) struct Processes {
    key: String,
    plans: Vec<WorkerPlan>,
    runs: RunsArgs,
    offload: bool,
    /// Each scheduler, and the address that it has bound.
    pub(super) schedulers: Vec<(Child, SocketAddr)>,
    pub(super) workers: Vec<Child>,
}

impl Processes {
    /// Starts the schedulers. They listen from `first` upwards, or on free ports if its port is 0.
    pub(super) async fn start(
        key: &Key,
        first: SocketAddr,
        schedulers: u32,
        runs: &RunsArgs,
        offload: bool,
    ) -> Fallible<Self> {
        let mut fleet = Self {
            key: key.to_pem(),
            plans: Vec::new(),
            runs: runs.clone(),
            offload,
            schedulers: Vec::new(),
            workers: Vec::new(),
        };
        for index in 0..schedulers {
            let port = if first.port() == 0 {
                Ok(0)
            } else {
                u16::try_from(u32::from(first.port()) + index)
            };
            let port = port.map_err(|_| {
                Failure::usage(format!("there are not {schedulers} ports from {first} up"))
            })?;
            let scheduler = fleet.spawn_scheduler(SocketAddr::new(first.ip(), port)).await?;
            fleet.schedulers.push(scheduler);
        }
        Ok(fleet)
    }

    /// Starts the workers, and waits until a client among `nodes` sees them at every scheduler.
    pub(super) async fn start_workers(
        &mut self,
        nodes: &Nodes,
        plans: &[WorkerPlan],
    ) -> Fallible<()> {
        self.plans = plans.to_vec();
        let watcher = nodes::generator(nodes, 0, false).await?;
        while self.workers.len() < self.plans.len() {
            for index in (self.workers.len()..self.plans.len()).take(WAVE_PER_CORE * cores()) {
                let worker = self.spawn_worker(index as u32).await?;
                self.workers.push(worker);
            }
            gathering::whole(&watcher, self.schedulers.len(), self.workers.len()).await?;
        }
        watcher.drain().await;
        Ok(())
    }

    /// The schedulers' addresses, to dial from this host.
    pub(super) fn seeds(&self) -> Vec<String> {
        let local = |&(_, address): &(Child, SocketAddr)| match address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => {
                SocketAddr::new(Ipv4Addr::LOCALHOST.into(), address.port())
            }
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => {
                SocketAddr::new(Ipv6Addr::LOCALHOST.into(), address.port())
            }
            _ => address,
        };
        self.schedulers.iter().map(|scheduler| local(scheduler).to_string()).collect()
    }

    pub(super) fn children(&mut self) -> impl Iterator<Item = (String, &mut Child)> {
        let schedulers = self
            .schedulers
            .iter_mut()
            .map(|(child, address)| (format!("scheduler {address}"), child));
        schedulers
            .chain(self.plans.iter().map(|plan| plan.profile.name.clone()).zip(&mut self.workers))
    }

    pub(super) async fn kill(&mut self, victim: Victim) -> Fallible<()> {
        let child = match victim {
            Victim::Scheduler(index) => &mut self.schedulers[index as usize].0,
            Victim::Worker(index) => &mut self.workers[index as usize],
        };
        // Waiting for a child closes its input first, which would let it say goodbye.
        child.start_kill()?;
        child.wait().await?;
        Ok(())
    }

    pub(super) async fn restart(&mut self, victim: Victim) -> Fallible<()> {
        match victim {
            Victim::Scheduler(index) => {
                self.schedulers[index as usize] =
                    self.spawn_scheduler(self.schedulers[index as usize].1).await?
            }
            Victim::Worker(index) => {
                self.workers[index as usize] = self.spawn_worker(index).await?
            }
        }
        Ok(())
    }

    pub(super) async fn stop(mut self) {
        self.children().for_each(|(_, child)| drop(child.stdin.take()));
        let deadline = tokio::time::Instant::now() + STOP_WITHIN;
        for (_, child) in self.children() {
            if tokio::time::timeout_at(deadline, child.wait()).await.is_err() {
                // It can only fail if the child has gone after all.
                let _ = child.kill().await;
            }
        }
    }

    async fn spawn_scheduler(&self, address: SocketAddr) -> Fallible<(Child, SocketAddr)> {
        let mut command = self.command("scheduler")?;
        command.arg(format!("--listen={address}")).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.spawn(&mut command).await?;
        let (stdout, mut stderr) =
            child.stdout.take().zip(child.stderr.take()).expect("both are piped");

        let line = BufReader::new(stdout).lines().next_line().await?;
        if let Some(bound) = line.and_then(|line| line.strip_prefix(LISTENING)?.parse().ok()) {
            tokio::spawn(
                async move { tokio::io::copy(&mut stderr, &mut tokio::io::stderr()).await },
            );
            return Ok((child, bound));
        }
        let mut cause = String::new();
        stderr.read_to_string(&mut cause).await?;
        Err(Failure::run(cause.trim().trim_start_matches("error: ")))
    }

    async fn spawn_worker(&self, index: u32) -> Fallible<Child> {
        let mut command = self.command("worker")?;
        let WorkerPlan { profile, speed } = &self.plans[index as usize];
        command.args([
            format!("--name={}", profile.name),
            format!("--slots={}", profile.slots),
            format!("--speed={speed}"),
        ]);
        command
            .args(profile.labels.iter().map(|(key, value)| format!("--label={key}={value}")))
            .args(self.runs.flags());
        self.spawn(command.stdout(Stdio::null())).await
    }

    fn command(&self, role: &str) -> Fallible<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args([role, "--supervised", "--log-level=error"])
            .args((!self.offload).then_some("--no-offload"));
        if !self.schedulers.is_empty() {
            command.arg(format!("--join={}", self.seeds().join(",")));
        }
        // Its own process group keeps the terminal's Ctrl-C away, so that this process decides.
        command
            .env_remove("SPADGER_JOIN")
            .env_remove("SPADGER_ADVERTISE")
            .env_remove("SPADGER_ALLOW_COMMANDS")
            .env_remove("SPADGER_HANDLER")
            .env_remove("SPADGER_METRICS")
            .process_group(0)
            .kill_on_drop(true);
        Ok(command)
    }

    async fn spawn(&self, command: &mut Command) -> Fallible<Child> {
        let spawned = command.stdin(Stdio::piped()).spawn();
        let mut child =
            spawned.map_err(|cause| Failure::run(format!("cannot start a process: {cause}")))?;
        // A child that has failed already says why itself.
        let _ = child
            .stdin
            .as_mut()
            .expect("it is piped")
            .write_all(format!("{}\n", self.key).as_bytes())
            .await;
        Ok(child)
    }
}
