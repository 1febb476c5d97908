//! `spadger keeper`: one keeper, until it is told to stop.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use spadger_core::TenantId;
use spadger_keeper::{Bounds, Service, ServiceConfig, Store, StoreError};
use spadger_link::Timeouts;
use spadger_net::{Key, Network};
use spadger_nodes::{KEEPING, Nodes};
use spadger_os::state_folder;
use spadger_wire::{Purpose, Tenant};

use super::daemon::{Daemon, NodeArgs};
use super::failure::{Failure, Fallible, SUCCESS};
use super::nodes::DEFAULT_ADDRESS;
use super::values;

/// The exit status of a `--local` keeper that has left with nothing to do.
pub(super) const IDLE_STATUS: u8 = 3;
/// How often, and how many times, a supervised keeper tries a store that its forerunner has yet to let go.
const TRY_EVERY: Duration = Duration::from_millis(20);
const TRIES: u32 = 100;

#[derive(Debug, clap::Args)]
pub(super) struct KeeperArgs {
    /// Schedulers of the fleet. One is enough
    #[arg(long, env = "SPADGER_JOIN", value_name = "ADDRS", default_value = DEFAULT_ADDRESS, value_delimiter = ',', value_parser = values::address)]
    join: Vec<String>,
    /// Where to store the jobs. It is made if need be
    #[arg(long, env = "SPADGER_DIR", value_name = "DIR")]
    dir: PathBuf,
    /// What messages and `submit --keeper` call it [default: the host's name]
    #[arg(long, env = "SPADGER_NAME", value_parser = values::name)]
    name: Option<String>,
    /// The most that it stores. At that, `submit` is refused and running jobs wait
    #[arg(long, env = "SPADGER_STORE_SIZE", value_name = "SIZE", default_value = "256GiB", value_parser = values::bytes)]
    store_size: u64,
    /// The same for each tenant, but for the fleet's own
    #[arg(long, env = "SPADGER_TENANT_STORE_SIZE", value_name = "SIZE", default_value = "32GiB", value_parser = values::bytes)]
    tenant_store_size: u64,
    /// Be the keeper that `submit` starts for one machine
    #[arg(long, hide = true)]
    local: bool,
    #[command(flatten)]
    node: NodeArgs,
}

pub(super) async fn run(args: KeeperArgs) -> Fallible {
    let key_file =
        (!args.node.supervised).then(|| args.node.network.existing_path()).transpose()?;
    let (mut daemon, network) = Daemon::start(&args.node, Purpose::Manage).await?;
    let folder = Store::folder_in(&args.dir);
    let store = open(&folder, if args.node.supervised { TRIES } else { 1 }).await?;
    if let Err(cause) = state_folder::register_store(&format!("{:016x}", store.id().0), &folder) {
        tracing::warn!(
            "give --hide {} to any worker that runs as this user, since it will not know of the store: {cause}",
            folder.display()
        );
    }

    let (key, own, offload) =
        (Arc::clone(&daemon.key), network.clone(), !args.node.network.no_offload);
    let acting_for = move |tenant: &Tenant| match tenant.id {
        TenantId::FLEET => Ok(own.clone()),
        _ => act_for(tenant, &key, key_file.as_deref(), offload),
    };
    let config = ServiceConfig {
        name: args.name.unwrap_or_else(spadger_os::hostname),
        bounds: Bounds { store: args.store_size, tenant: args.tenant_store_size },
        is_local: args.local,
        nodes: Nodes::new(1, network, Timeouts::DEFAULT, args.join)?,
        acting_for: Box::new(acting_for),
    };
    let mut service = Service::start(store, config).await.map_err(Failure::other)?;
    super::print(&format!("{KEEPING}{}\n", folder.display()))?;
    let desk = service.desk.clone();
    daemon.serve_metrics(&desk).await;
    let ended = tokio::select! {
        ended = service.ended() => ended.map(|()| IDLE_STATUS),
        () = daemon.told_to_stop() => service.stop().await.map(|()| SUCCESS),
    };
    desk.stop().await;
    ended.map_err(Failure::other)
}

async fn open(folder: &Path, tries: u32) -> Fallible<Store> {
    let mut opened = Store::open(folder);
    for _ in 1..tries {
        if matches!(opened, Err(StoreError::Locked)) {
            tokio::time::sleep(TRY_EVERY).await;
            opened = Store::open(folder);
        }
    }
    opened.map_err(|error| Failure::other(error.of_store_in(folder)))
}

/// The way to the fleet as `tenant`. The fleet's key was `first`, and its `file` may have a newer one.
fn act_for(
    tenant: &Tenant,
    first: &Key,
    file: Option<&Path>,
    offload: bool,
) -> Result<Network, String> {
    let newer = file.and_then(|file| Key::load(file).ok());
    let key = newer.as_ref().filter(|key| key.check_purpose(Purpose::Manage).is_ok());
    let network = Network::acting_for(key.unwrap_or(first), tenant.clone(), offload);
    let network = network.map_err(|cause| format!("cannot act for {}: {cause}", tenant.name))?;
    file.map_or(Ok(()), |file| network.follow_key(file)).map_err(|cause| cause.to_string())?;
    Ok(network)
}
