//! `spadger bench`: synthetic load on a real fleet.

use std::io;

use spadger_core::Span;
use spadger_experiment::{Bench, BenchOptions, Experiment, Testbed, host};
use spadger_hosts::{HostFleet, HostsConfig, SchedulerPlan};
use spadger_link::Timeouts;
use spadger_net::Key;
use spadger_os::cores;
use tracing::Level;

use super::execution_flags::resource_words;
use super::experiment::{Flags, Outputs, Terminal};
use super::failure::{Failure, Fallible};
use super::hosts::{HostArgs, not_with_hosts, with_fleet};
use super::logs;
use super::network_flags::NetworkArgs;
use super::values;
use super::web::WebFlag;

#[derive(Debug, clap::Args)]
#[command(
    mut_args = not_with_hosts(&["cells", "workers", "processes", "chaos"]),
    after_help = "The default fleet is 2 schedulers and 8 workers × 1,024 slots, with noop tasks. Given no load, \
    bench finds the peak, and then measures 100-task jobs at a rate that it can hold."
)]
pub(super) struct BenchArgs {
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    args: TestbedArgs,
}

// The flags that `sim` lacks.
#[derive(Debug, clap::Args)]
struct TestbedArgs {
    /// How long to wait for outcomes after the measured time [default: 5s, or until a trace ends]
    #[arg(long, value_name = "T", allow_hyphen_values = true, help_heading = "Run")]
    drain: Option<Span>,
    /// In an open loop, reject new jobs while the backlog is older than this
    #[arg(long, value_name = "T", default_value = "1s", allow_hyphen_values = true, value_parser = values::positive_span, help_heading = "Run")]
    max_wait: Span,
    /// Event loops [default: one for each core]
    #[arg(long, value_name = "N", value_parser = values::count::<1024>, help_heading = "This machine")]
    threads: Option<u32>,
    /// Load generators [default: as many as the load needs, up to one for each loop]
    #[arg(long, value_name = "N", value_parser = values::count::<1024>, help_heading = "This machine")]
    clients: Option<u32>,
    /// Give each scheduler and worker a process of its own
    #[arg(long, help_heading = "This machine")]
    processes: bool,
    #[command(flatten, next_help_heading = "This machine")]
    web: WebFlag,
    /// Use a running fleet, through any of its schedulers
    #[arg(long, env = "SPADGER_CONNECT", value_name = "ADDRS", value_delimiter = ',', value_parser = values::ConnectAddress(std::convert::identity),
        help_heading = "Network")]
    connect: Vec<Option<String>>,
    /// How long a scheduler may be silent before its tasks move to another
    #[arg(long, env = "SPADGER_FAILOVER_TIMEOUT", value_name = "T", default_value_t = Timeouts::DEFAULT.failover,
        value_parser = values::failover_timeout, help_heading = "Network")]
    failover_timeout: Span,
    #[command(flatten)]
    network: NetworkArgs,
    #[command(flatten)]
    hosts: HostArgs,
}

pub(super) async fn run(BenchArgs { flags, args }: BenchArgs) -> Fallible {
    let connect: Vec<_> = args.connect.iter().flatten().cloned().collect();
    if args.hosts.any() {
        args.hosts.check_alone(&connect)?;
        return on_hosts(flags, args).await;
    }
    let for_own_fleet = flags.first_for_own_fleet().or(args.processes.then_some("--processes"));
    if let Some(flag) = for_own_fleet.filter(|_| !connect.is_empty()) {
        return Err(Failure::usage(format!(
            "{flag} cannot be used with --connect or $SPADGER_CONNECT, whose fleet is running already"
        )));
    }
    let (experiment, outputs) = flags.check(&Bench::DEFAULTS, Vec::new())?;
    let key = if connect.is_empty() { own_key(&args)? } else { args.network.any_key()? };
    measure(&args, experiment, outputs, key, connect).await
}

async fn on_hosts(mut flags: Flags, args: TestbedArgs) -> Fallible {
    let logins = args.hosts.some_logins()?;
    let layout = flags.take_layout()?;
    let schedulers = layout.schedulers.unwrap_or(Bench::DEFAULTS.schedulers);
    let slots = layout.slots.unwrap_or(Bench::DEFAULTS.slots);
    let (experiment, outputs) = flags.check(&Bench::DEFAULTS, Vec::new())?;
    let key = own_key(&args)?;
    let config = HostsConfig {
        schedulers: SchedulerPlan {
            count: schedulers as usize,
            processes: true,
            ..SchedulerPlan::PRIVATE
        },
        worker_flags: resource_words(&layout.resources).collect(),
        slots: Box::new(move |given, _| given.unwrap_or(slots)),
        ..args.hosts.config(key.clone(), &args.network, None)?
    };
    logs::show_bare(io::stderr(), Level::WARN)?;
    with_fleet(HostFleet::start(config, logins)?, async |fleet| {
        fleet.all_ready().await?;
        let connect = fleet.seeds().borrow().clone();
        measure(&args, experiment, outputs, key, connect).await
    })
    .await
}

/// The key of a fleet that is started for the measurement.
fn own_key(args: &TestbedArgs) -> Fallible<Key> {
    match args.network.key {
        Some(_) => args.network.fleet_key(),
        None => Key::generate().map_err(Failure::other),
    }
}

/// Uses the fleet at `connect`, or else starts one here.
async fn measure(
    args: &TestbedArgs,
    experiment: Experiment,
    outputs: Outputs,
    key: Key,
    connect: Vec<String>,
) -> Fallible {
    let dashboard = args.web.start(&args.network, &key)?;
    let testbed = Testbed {
        key,
        offload: !args.network.no_offload,
        timeouts: Timeouts { failover: args.failover_timeout, ..Timeouts::DEFAULT },
        threads: args.threads.map_or_else(cores, |threads| threads as usize),
        connect,
        processes: args.processes,
    };
    let options =
        BenchOptions { drain: args.drain, max_wait: args.max_wait, clients: args.clients };
    let bench = Bench::new(experiment, testbed, options)?;
    if let Some(advice) = host::socket_buffer_advice() {
        super::note(&format!("note: {advice}"));
    }

    let mut runs = Vec::new();
    let result = bench.measure(&mut Terminal::new()?.with_dashboard(dashboard), &mut runs).await;
    match result {
        Ok(()) => outputs.deliver("bench", Some(host::hardware()), runs),
        Err(error) => {
            if !runs.is_empty() {
                outputs.deliver("bench", Some(host::hardware()), runs)?;
            }
            Err(error.into())
        }
    }
}
