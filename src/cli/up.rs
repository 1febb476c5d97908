//! `spadger up`: a fleet of local processes, until interrupted.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;

use spadger_link::Timeouts;
use spadger_loadgen::WorkerPlan;
use spadger_protocol::limits;
use spadger_report::Table;
use spadger_report::figures::counted;
use spadger_runtime::{Nodes, WorkerSpec, cores};
use tokio::signal::unix::{SignalKind, signal};

use super::daemon::RunsArgs;
use super::failure::{Failure, Fallible};
use super::keys::NetworkArgs;
use super::nodes::{self, DEFAULT_ADDRESS};
use super::processes::Processes;
use super::signals::Signals;
use super::{bench, machine, shell_word, values};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// How many schedulers
    #[arg(long, value_name = "N", default_value_t = bench::DEFAULTS.schedulers, value_parser = values::count::<{ limits::SCHEDULERS }>)]
    schedulers: u32,
    /// How many workers
    #[arg(long, value_name = "M", default_value_t = bench::DEFAULTS.workers, value_parser = values::count::<{ limits::WORKERS }>)]
    workers: u32,
    /// Slots on each worker [default: 1024, or with commands or handlers one for each core]
    #[arg(long, value_name = "K", value_parser = values::slots)]
    slots: Option<u32>,
    /// The first scheduler's address. The others take the next ports [default: 127.0.0.1:7400, or free ports]
    #[arg(long, value_name = "ADDR", value_parser = values::listen_address)]
    listen: Option<String>,
    #[command(flatten)]
    runs: RunsArgs,
    #[command(flatten)]
    network: NetworkArgs,
}

impl Args {
    fn slots(&self) -> u32 {
        let synthetic = self.runs.flags().is_empty();
        self.slots.unwrap_or(if synthetic { bench::DEFAULTS.slots } else { cores() as u32 })
    }
}

pub(super) async fn run(args: Args) -> Fallible {
    machine::check_fleet_fits(args.schedulers, args.workers, 1, true)?;
    args.runs.add_to(WorkerSpec::plain(String::new(), args.slots()))?;
    let is_new = args.network.existing_path().is_err();
    let key = args.network.fleet_key_or_new()?;
    if is_new {
        super::note(&format!(
            "wrote a new fleet key to {}",
            args.network.existing_path()?.display()
        ));
    }
    let (mut signals, mut exits) = (Signals::catch()?, signal(SignalKind::child())?);
    let start = |first| {
        Processes::start(&key, first, args.schedulers, &args.runs, !args.network.no_offload)
    };
    let mut fleet = match &args.listen {
        Some(address) => {
            start(
                nodes::listen(address)
                    .map(|listener| listener.address())
                    .map(|bound| first_address(address, bound))?,
            )
            .await?
        }
        None => match start(DEFAULT_ADDRESS.parse().expect("the default is an address")).await {
            Ok(fleet) => fleet,
            Err(_) => start((Ipv4Addr::LOCALHOST, 0).into()).await?,
        },
    };

    let serve = async {
        let nodes = Nodes::new(1, args.network.network(&key)?, Timeouts::DEFAULT, fleet.seeds())?;
        fleet.start_workers(&nodes, &WorkerPlan::alike(args.workers, args.slots())).await?;
        super::print(&introduce(&mut fleet, &args))?;

        loop {
            exits.recv().await;
            // The id of a child that has been waited for is gone, so each is reported once.
            for (name, child) in fleet.children().filter(|(_, child)| child.id().is_some()) {
                if let Some(status) = child.try_wait()? {
                    super::note(&format!("{name} has ended ({status})"));
                }
            }
            if fleet.children().all(|(_, child)| child.id().is_none()) {
                return Err(Failure::run("every process of the fleet has ended"));
            }
        }
    };
    let result = signals.unless(serve).await.unwrap_or(Ok(ExitCode::SUCCESS));
    fleet.stop().await;
    result
}

/// What `asked` resolved to, short of a port that the system picked.
fn first_address(asked: &str, bound: SocketAddr) -> SocketAddr {
    SocketAddr::new(bound.ip(), if asked.ends_with(":0") { 0 } else { bound.port() })
}

fn introduce(fleet: &mut Processes, args: &Args) -> String {
    let key = args.network.key.as_ref().map(|path| {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.clone());
        format!(" --key {}", shell_word(&path.to_string_lossy()))
    });
    let connect =
        format!("--connect {}{}", shell_word(&fleet.seeds().join(",")), key.unwrap_or_default());
    let mut table = Table::new(1);
    for (name, child) in fleet.children() {
        table.row([name, format!("pid {}", child.id().unwrap_or_default())]);
    }
    let [schedulers, workers, slots] =
        [(args.schedulers, "scheduler"), (args.workers, "worker"), (args.slots(), "slot")]
            .map(|(number, noun)| counted(number.into(), noun));
    let run = match &args.runs.handler[..] {
        _ if args.runs.allow_commands => format!("  spadger run {connect} echo ::: a b c\n"),
        [(name, _), ..] => {
            format!("  spadger run {connect} --handler {} ::: a b c\n", shell_word(name))
        }
        [] => String::new(),
    };
    format!(
        "{table}\nThe fleet is up: {schedulers}, {workers} × {slots}. Ctrl-C stops it. Try:\n\n  spadger bench {connect}\n{run}"
    )
}
