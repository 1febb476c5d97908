//! `spadger run -S`: a run on a fleet that lasts as long as it does.

use spadger_hosts::{HostFleet, HostsConfig, Login};
use spadger_library::Fleet;
use spadger_net::Key;
use spadger_os::cores;
use spadger_run::{Console, PreparedWork, Settings};

use super::{RunArgs, carry_out, open_console, stop_left_behind};
use crate::cli::execution_flags::resource_words;
use crate::cli::failure::{Failure, Fallible};
use crate::cli::hosts::{explain_folder, with_fleet};

pub(super) async fn run(args: &RunArgs, mut settings: Settings, name: &str) -> Fallible {
    let logins = args.hosts.some_logins()?;
    let config = config(args, &mut settings)?;
    // A task that only some hosts can run must not be given up on while those are starting.
    let needs_all = settings.is_choosy();
    if args.dry_run || !settings.depends_on_slots() {
        // Bad input is then refused before any host is troubled.
        let work = PreparedWork::prepare(settings, cores() as u64).map_err(Failure::usage)?;
        if args.dry_run {
            return work.print_commands().map_err(Failure::other);
        }
        let (fleet, console) = start(args, config, logins)?;
        return with_fleet(fleet, async |fleet| {
            if needs_all { fleet.all_ready().await.map(drop) } else { fleet.first_ready().await }?;
            run_on(fleet, work, args, name, console).await
        })
        .await;
    }
    let (fleet, console) = start(args, config, logins)?;
    with_fleet(fleet, async |fleet| {
        let slots = fleet.all_ready().await?.iter().map(|host| u64::from(host.slots)).sum();
        let work = PreparedWork::prepare(settings, slots).map_err(Failure::usage)?;
        run_on(fleet, work, args, name, console).await
    })
    .await
}

/// Takes `-j` out of `settings`. As in GNU parallel, it holds for each host.
fn config(args: &RunArgs, settings: &mut Settings) -> Fallible<HostsConfig> {
    let jobs = settings.jobs.take();
    let slots = move |given: Option<u32>, cores| {
        let cores = given.unwrap_or(cores);
        jobs.map_or(cores, |jobs| jobs.of(cores.into()))
    };
    let commands = ["--allow-commands".into()].into_iter();
    let has_own_folders = settings.workdir.is_some() || settings.uses_scratch_folders();
    let key = Key::generate().map_err(Failure::other)?;
    Ok(HostsConfig {
        worker_flags: commands.chain(resource_words(&settings.resources)).collect(),
        slots: Box::new(slots),
        explain_folder: (!has_own_folders && settings.handler.is_none()).then_some(explain_folder),
        ..args.hosts.config(key, &args.network, None)?
    })
}

fn start(
    args: &RunArgs,
    config: HostsConfig,
    logins: Vec<Login>,
) -> Fallible<(HostFleet, Console)> {
    let console = open_console(args)?;
    Ok((HostFleet::start(config, logins)?, console))
}

async fn run_on(
    hosts: &HostFleet,
    mut work: PreparedWork,
    args: &RunArgs,
    name: &str,
    console: Console,
) -> Fallible {
    stop_left_behind(&work, args, &console).await?;
    if let Some(patience) = hosts.patience().filter(|_| args.wait_for_worker.is_none()) {
        work.wait_for_worker(patience);
    }
    let nodes = hosts.nodes()?;
    let fleet = Fleet::started(nodes.clone())
        .client_name(name)
        .failover_timeout(args.failover_timeout.into());
    carry_out(work, &fleet, Vec::new(), console, Some(|| Ok(nodes))).await
}
