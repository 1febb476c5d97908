//! `spadger up -S`: a fleet on other hosts, which mends itself and follows its list.

use std::future::pending;
use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use spadger_core::{counted, printable};
use spadger_hosts::{HostFleet, HostsConfig, Login, ReadyHost, SchedulerPlan};
use spadger_keeper::Store;
use spadger_net::Key;
use spadger_nodes::Spawner;
use spadger_os::{environment, key_files};
use spadger_report::Table;
use tokio::process::Child;
use tokio::time::sleep;
use tracing::Level;

use super::{UpArgs, resolve};
use crate::cli::failure::{Fallible, SUCCESS};
use crate::cli::hosts::{explain_folder, with_fleet};
use crate::cli::nodes::DEFAULT_ADDRESS;
use crate::cli::signals::Signals;
use crate::cli::web::Dashboard;
use crate::cli::{logs, note, print};

/// How often the list of hosts is read. It must be the same twice, so a file that is being saved does no harm.
const READ_EVERY: Duration = Duration::from_millis(500);
const RESTART_AFTER: Duration = Duration::from_secs(1);
/// Settings that only the schedulers of this machine would get.
const SCHEDULER_VARIABLES: [&str; 3] =
    ["SPADGER_LOST_AFTER", "SPADGER_REVOKED_KEYS", "SPADGER_WORKER_TIMEOUT"];

pub(super) async fn run(args: &UpArgs) -> Fallible {
    let logins = args.hosts.some_logins()?;
    let key = args.key()?;
    let config = config(args, &key)?;
    let dashboard = args.web.start(&args.network, &key)?;
    logs::show_bare(io::stderr(), Level::WARN)?;
    let mut signals = Signals::catch()?;
    with_fleet(HostFleet::start(config, logins.clone())?, async |fleet| {
        let serve = async {
            tokio::select! {
                result = serve(args, &key, fleet, dashboard.as_ref()) => result,
                () = follow_list(args, logins, fleet) => Ok(SUCCESS),
            }
        };
        signals.unless(serve).await.unwrap_or(Ok(SUCCESS))
    })
    .await
}

fn config(args: &UpArgs, key: &Key) -> Fallible<HostsConfig> {
    let listen = match &args.listen {
        Some(address) => args.addresses_from(resolve(address)?)?,
        None => Vec::new(),
    };
    let has_settings = SCHEDULER_VARIABLES.iter().any(|name| environment::variable(name).is_some());
    let default: SocketAddr = DEFAULT_ADDRESS.parse().expect("the default is an address");
    let schedulers = SchedulerPlan {
        count: args.size().schedulers as usize,
        processes: true,
        first_port: default.port(),
        may_move: listen.is_empty() && !has_settings,
        listen,
    };
    let (python, rule) = (args.execution.interpreter(), args.slot_rule());
    let mut worker_flags = args.execution.words();
    worker_flags.extend(python.is_some().then(|| "--python".into()));
    let store = args.keep.as_deref().map(Store::folder_in).map(std::path::absolute).transpose()?;
    Ok(HostsConfig {
        schedulers,
        worker_flags,
        hidden: key_files::loaded().into_iter().chain(store).collect(),
        slots: Box::new(move |given, cores| given.unwrap_or(rule(cores))),
        explain_folder: args.execution.allow_commands.then_some(explain_folder),
        ..args.hosts.config(key.clone(), &args.network, python)?
    })
}

/// Ends only if the fleet cannot start.
async fn serve(
    args: &UpArgs,
    key: &Key,
    fleet: &HostFleet,
    dashboard: Option<&Dashboard>,
) -> Fallible {
    let hosts = fleet.all_ready().await?;
    let mut seeds = fleet.seeds();
    let first_seeds = seeds.borrow_and_update().clone();
    let spawner = Spawner::new(key, !args.network.no_offload);
    let keeper = match &args.keep {
        Some(dir) => Some((dir, spawner.keeper(dir, &first_seeds, false).await?)),
        None => None,
    };
    logs::flush();
    dashboard.iter().for_each(|it| it.watch(&first_seeds));
    print(&introduce(args, &hosts, &first_seeds, dashboard))?;

    let keep = async {
        match keeper {
            Some((dir, keeper)) => restart_keeper(keeper, first_seeds, dir, &spawner, fleet).await,
            None => pending().await,
        }
    };
    let announce = async {
        while seeds.changed().await.is_ok() {
            if let now @ [_, ..] = &seeds.borrow_and_update()[..] {
                note(&format!("new clients now need {}", args.connect_flags(now)));
                dashboard.iter().for_each(|it| it.watch(now));
            }
        }
    };
    tokio::join!(keep, announce);
    Ok(SUCCESS)
}

/// Starts the keeper again when it ends. It does the same when all the schedulers that it `joined` have
/// gone, since it may not have heard of the others. A keeper's restart loses nothing.
async fn restart_keeper(
    mut keeper: Child,
    mut joined: Vec<String>,
    dir: &Path,
    spawner: &Spawner,
    fleet: &HostFleet,
) {
    let mut seeds = fleet.seeds();
    loop {
        // Waiting for a child would close its input, which tells it to stop.
        let input = keeper.stdin.take();
        let have_moved =
            |now: &Vec<_>| !now.is_empty() && !now.iter().any(|it| joined.contains(it));
        tokio::select! {
            Ok(status) = keeper.wait() => note(&format!("the keeper has ended ({status}), and is started again")),
            _ = seeds.wait_for(have_moved) => {}
        }
        drop(input);
        let _ = keeper.wait().await;

        let mut said = String::new();
        keeper = loop {
            sleep(RESTART_AFTER).await;
            let Ok(now) = seeds.wait_for(|now| !now.is_empty()).await.map(|now| now.clone()) else {
                return;
            };
            joined = now;
            match spawner.keeper(dir, &joined, false).await {
                Ok(keeper) => break keeper,
                Err(cause) => say_if_new(&mut said, format!("cannot start the keeper: {cause}")),
            }
        };
    }
}

/// Keeps the fleet to what the files list, and never ends.
async fn follow_list(args: &UpArgs, mut present: Vec<Login>, fleet: &HostFleet) {
    if !args.hosts.can_change() {
        return pending().await;
    }
    let (mut last_read, mut said) = (Ok(present.clone()), String::new());
    loop {
        sleep(READ_EVERY).await;
        let read = args.hosts.logins();
        if std::mem::replace(&mut last_read, read.clone()) != read {
            continue;
        }
        match read {
            Ok(logins) if logins == present => said.clear(),
            Ok(logins) => {
                present.clone_from(&logins);
                fleet.set_hosts(logins);
            }
            Err(cause) => say_if_new(&mut said, format!("the hosts stay as they were: {cause}")),
        }
    }
}

fn say_if_new(said: &mut String, text: String) {
    if *said != text {
        note(&printable(&text));
        *said = text;
    }
}

fn introduce(
    args: &UpArgs,
    hosts: &[ReadyHost],
    seeds: &[String],
    dashboard: Option<&Dashboard>,
) -> String {
    let mut table = Table::new(3);
    for ReadyHost { name, slots, through_ssh } in hosts {
        let way = if *through_ssh { "through ssh" } else { "" };
        table.row([name.clone(), counted((*slots).into(), "slot"), way.into()]);
    }
    let slots = hosts.iter().map(|host| u64::from(host.slots)).sum();
    let [schedulers, workers, slots] =
        [(seeds.len() as u64, "scheduler"), (hosts.len() as u64, "worker"), (slots, "slot")]
            .map(|(number, noun)| counted(number, noun));
    args.welcome(&table, &format!("{schedulers}, {workers} with {slots}"), seeds, dashboard)
}
