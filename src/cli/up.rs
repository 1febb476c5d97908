//! `spadger up`: a fleet of local processes, until interrupted.

mod on_hosts;

use std::net::SocketAddr;
use std::path::PathBuf;

use spadger_core::counted;
use spadger_exec::{WorkerSpec, keep_share_of_gpus, with_discovered};
use spadger_experiment::{Bench, FleetSize, host};
use spadger_keeper::Store;
use spadger_link::Timeouts;
use spadger_net::Key;
use spadger_nodes::{Hosting, LocalFleet, Nodes, Spawner};
use spadger_os::cores;
use spadger_report::Table;
use spadger_wire::resource::GPUS;
use spadger_wire::{CellName, limits};
use tokio::signal::unix::{SignalKind, signal};

use super::execution_flags::ExecutionArgs;
use super::failure::{Failure, Fallible, SUCCESS};
use super::hosts::{HostArgs, not_with_hosts};
use super::network_flags::NetworkArgs;
use super::nodes::{self, DEFAULT_ADDRESS};
use super::signals::Signals;
use super::web::{Dashboard, WebFlag};
use super::{shell_word, values};

#[derive(Debug, clap::Args)]
#[command(mut_args = not_with_hosts(&["cells", "workers"]))]
pub(super) struct UpArgs {
    /// How many cells to divide the schedulers and workers among
    #[arg(long, value_name = "C", default_value_t = 1, value_parser = values::count::<{ limits::CELLS }>)]
    cells: u32,
    /// How many schedulers [default: two for each cell]
    #[arg(long, value_name = "N", value_parser = values::count::<{ limits::FLEET_SCHEDULERS }>)]
    schedulers: Option<u32>,
    /// How many workers
    #[arg(long, value_name = "M", default_value_t = Bench::DEFAULTS.workers, value_parser = values::count::<{ limits::FLEET_WORKERS }>)]
    workers: u32,
    /// Slots on each worker [default: 1024, or with commands, handlers or Python one for each core]
    #[arg(long, value_name = "K", value_parser = values::slots)]
    slots: Option<u32>,
    /// The first scheduler's address. The others take the next ports [default: 127.0.0.1:7400, or free ports]
    #[arg(long, value_name = "ADDR", value_parser = values::listen_address)]
    listen: Option<String>,
    /// Also run a keeper, which stores submitted jobs in this folder
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    #[command(flatten)]
    web: WebFlag,
    #[command(flatten)]
    execution: ExecutionArgs,
    #[command(flatten)]
    network: NetworkArgs,
    #[command(flatten)]
    hosts: HostArgs,
}

impl UpArgs {
    fn size(&self) -> FleetSize {
        let usual = FleetSize::default_schedulers(self.cells, Bench::DEFAULTS.schedulers);
        FleetSize {
            cells: self.cells,
            schedulers: self.schedulers.unwrap_or(usual),
            workers: self.workers,
        }
    }

    /// A worker's slots, on a host that has so many `cores`.
    fn slot_rule(&self) -> impl Fn(u32) -> u32 + use<> {
        let (given, runs_processes) = (self.slots, self.execution.any());
        move |cores| given.unwrap_or(if runs_processes { cores } else { Bench::DEFAULTS.slots })
    }

    fn slots(&self) -> u32 {
        self.slot_rule()(cores() as u32)
    }

    /// The fleet's key. It says so if that is new.
    fn key(&self) -> Fallible<Key> {
        let is_new = self.network.existing_path().is_err();
        let key = self.network.fleet_key_or_new()?;
        if is_new {
            let path = self.network.existing_path()?;
            super::note(&format!("wrote a new fleet key to {}", path.display()));
        }
        Ok(key)
    }

    /// The schedulers' addresses: from `first` upwards, or free ports if its port is 0.
    fn addresses_from(&self, first: SocketAddr) -> Fallible<Vec<SocketAddr>> {
        let count = self.size().schedulers;
        let address = |index| {
            let port = if first.port() == 0 { 0 } else { u32::from(first.port()) + index };
            Some(SocketAddr::new(first.ip(), port.try_into().ok()?))
        };
        let addresses: Option<_> = (0..count).map(address).collect();
        addresses
            .ok_or_else(|| Failure::usage(format!("there are not {count} ports from {first} up")))
    }

    /// The flags with which a client reaches the schedulers at `seeds`.
    fn connect_flags(&self, seeds: &[String]) -> String {
        let key = self.network.key.as_ref().map(|path| {
            let path = std::path::absolute(path).unwrap_or_else(|_| path.clone());
            format!(" --key {}", shell_word(&path.to_string_lossy()))
        });
        format!("--connect {}{}", shell_word(&seeds.join(",")), key.unwrap_or_default())
    }

    /// What is printed once the fleet is up: a `table` of its nodes, its `size`, and commands to try.
    fn welcome(
        &self,
        table: &Table,
        size: &str,
        seeds: &[String],
        dashboard: Option<&Dashboard>,
    ) -> String {
        let connect = self.connect_flags(seeds);
        let run = match self.execution.handlers().next() {
            _ if self.execution.allow_commands => {
                format!("  spadger run {connect} echo ::: a b c\n")
            }
            Some((name, _)) => {
                format!("  spadger run {connect} --handler {} ::: a b c\n", shell_word(&name))
            }
            None => String::new(),
        };
        let submit = self.keep.as_ref().map(|_| run.replacen("spadger run", "spadger submit", 1));
        let run = run + &submit.unwrap_or_default();
        let web = dashboard.map(|it| format!("\n{}\n", it.announcement())).unwrap_or_default();
        format!(
            "{table}{web}\nThe fleet is up: {size}. Ctrl-C stops it. Try:\n\n  spadger bench {connect}\n{run}"
        )
    }
}

pub(super) async fn run(args: UpArgs) -> Fallible {
    args.size().check().map_err(Failure::usage)?;
    if args.hosts.any() {
        return on_hosts::run(&args).await;
    }
    host::check_fleet_fits(args.size(), 1, true)?;
    let mut worker = args.execution.add_to(WorkerSpec::plain(String::new(), args.slots()))?;
    worker.hidden.extend(args.keep.as_deref().map(Store::folder_in));
    let workers = share_host(&worker, &args)?;
    let key = args.key()?;
    let dashboard = args.web.start(&args.network, &key)?;
    let mut signals = Signals::catch()?;
    let mut exits = signal(SignalKind::child())?;
    let mut fleet = match &args.listen {
        Some(address) => start_schedulers(&args, &key, resolve(address)?).await?,
        None => {
            let default = DEFAULT_ADDRESS.parse().expect("the default is an address");
            match start_schedulers(&args, &key, default).await {
                Ok(fleet) => fleet,
                Err(_) => start_schedulers(&args, &key, LocalFleet::ANY_PORT).await?,
            }
        }
    };
    let serve = async {
        if let Some(dir) = &args.keep {
            let spawner = Spawner::new(&key, !args.network.no_offload);
            fleet.add_keeper(spawner.keeper(dir, &fleet.nodes().seeds, false).await?);
        }
        fleet.add_workers(&workers).await?;
        dashboard.iter().for_each(|it| it.watch(&fleet.nodes().seeds));
        super::print(&introduce(&mut fleet, &args, dashboard.as_ref()))?;

        loop {
            exits.recv().await;
            // The id of a child that has been waited for is gone, so each is reported once.
            for (name, child) in fleet.children().filter(|(_, child)| child.id().is_some()) {
                if let Some(status) = child.try_wait()? {
                    super::note(&format!("{name} has ended ({status})"));
                }
            }
            if fleet.children().all(|(_, child)| child.id().is_none()) {
                return Err(Failure::other("every process of the fleet has ended"));
            }
        }
    };
    let result = signals.unless(serve).await.unwrap_or(Ok(SUCCESS));
    fleet.stop().await;
    result
}

/// The workers, each of which is like `worker` and has its part of this host.
fn share_host(worker: &WorkerSpec, args: &UpArgs) -> Fallible<Vec<WorkerSpec>> {
    let count = args.workers as usize;
    let declares_gpus = worker.resources.iter().any(|resource| resource.name == GPUS);
    let spec = |index| {
        let mut resources =
            with_discovered(&worker.resources, index, count).map_err(Failure::usage)?;
        // Two workers that had the same GPU would each give it to a task.
        if declares_gpus && args.execution.any() {
            resources.iter_mut().for_each(|resource| keep_share_of_gpus(resource, index, count));
        }
        let cell = Some(CellName::dealt(index, args.cells as usize));
        Ok(WorkerSpec { name: format!("worker-{}", index + 1), cell, resources, ..worker.clone() })
    };
    (0..count).map(spec).collect()
}

async fn start_schedulers(args: &UpArgs, key: &Key, first: SocketAddr) -> Fallible<LocalFleet> {
    let addresses = args.addresses_from(first)?;
    let nodes = Nodes::new(1, args.network.network(key)?, Timeouts::DEFAULT, Vec::new())?;
    let hosting = Hosting::Processes(Spawner::new(key, !args.network.no_offload));
    Ok(LocalFleet::start(nodes, hosting, &addresses, args.cells as usize).await?)
}

/// The address of this host that `asked` names. Port 0 stays 0.
fn resolve(asked: &str) -> Fallible<SocketAddr> {
    let bound = nodes::listen(asked)?.address();
    Ok(SocketAddr::new(bound.ip(), if asked.ends_with(":0") { 0 } else { bound.port() }))
}

fn introduce(fleet: &mut LocalFleet, args: &UpArgs, dashboard: Option<&Dashboard>) -> String {
    let mut table = Table::new(1);
    for (name, child) in fleet.children() {
        table.row([name, format!("pid {}", child.id().unwrap_or_default())]);
    }
    let [schedulers, workers, slots] =
        [(args.size().schedulers, "scheduler"), (args.workers, "worker"), (args.slots(), "slot")]
            .map(|(number, noun)| counted(number.into(), noun));
    let cells = if args.cells > 1 { format!(" in {} cells", args.cells) } else { String::new() };
    let size = format!("{schedulers}, {workers} × {slots}{cells}");
    args.welcome(&table, &size, &fleet.nodes().seeds, dashboard)
}
