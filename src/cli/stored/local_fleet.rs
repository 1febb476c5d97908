//! `spadger local-fleet`: a scheduler and a worker for this machine's own keeper, which `submit` starts.
//!
//! The keeper is its child. So tasks outlive a keeper that is killed, and the next one takes them over.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use rustix::process::Signal;
use spadger_exec::{WorkerSpec, keep_open_until_tasks_end, with_discovered};
use spadger_link::Timeouts;
use spadger_net::{Key, Network};
use spadger_nodes::{LocalFleet, Nodes, Spawner};
use spadger_os::{cores, hostname};
use spadger_wire::CellName;
use spadger_worker::WorkerConfig;

use super::local::LocalFolder;
use crate::cli::failure::{Failure, Fallible, SUCCESS};
use crate::cli::keeper::IDLE_STATUS;
use crate::cli::network_flags::refusal;
use crate::cli::nodes;
use crate::cli::signals::{Signals, survive_user_signals};

/// How many keepers may end by their own fault, before the fleet gives up.
const MOST_FAULTS: u32 = 3;

#[derive(Debug, clap::Args)]
pub(in crate::cli) struct LocalFleetArgs {
    dir: PathBuf,
}

pub(in crate::cli) async fn run(LocalFleetArgs { dir }: LocalFleetArgs) -> Fallible {
    // It then has no terminal to be hung up with.
    rustix::process::setsid().map_err(io::Error::from)?;
    survive_user_signals()?;
    let mut signals = Signals::catch()?;
    let lock = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    keep_open_until_tasks_end(lock.try_clone()?);
    let folder = LocalFolder(dir);
    let key = new_key(&folder)?;

    let network = Network::new(&key, true).map_err(Failure::other)?;
    let mut nodes = Nodes::new(1, network, Timeouts::DEFAULT, Vec::new())?;
    let listener = nodes.medium.listen(LocalFleet::ANY_PORT)?;
    let address = listener.address().to_string();
    let scheduler = nodes.scheduler(0, listener, None, CellName::default()).await?;
    nodes.seeds.push(address.clone());
    let worker = nodes.worker(0, worker_spec()?).await?;
    let complete = scheduler.until(|node| {
        (node.machine().reading().workers > 0).then(|| node.machine().expect_no_more_workers())
    });
    complete.await.ok_or_else(nodes::ended)?;

    let (spawner, mut faults) = (Spawner::new(&key, true), 0);
    let kept = loop {
        let mut keeper = match spawner.keeper(&folder.0, &nodes.seeds, true).await {
            Ok(keeper) => keeper,
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
            Err(cause) => break Err(cause.into()),
        };
        let line = format!("{} {address} {}\n", std::process::id(), hostname());
        lock.write_all_at(line.as_bytes(), 0)?;
        // Waiting for a child would close its input, which tells it to stop.
        let input = keeper.stdin.take();
        let Some(status) = signals.unless(keeper.wait()).await.transpose()? else {
            drop(input);
            break keeper.wait().await.map(|_| SUCCESS).map_err(Into::into);
        };
        if status.code() == Some(IDLE_STATUS.into()) {
            break Ok(SUCCESS);
        }
        faults += u32::from(!status.success() && status.signal() != Some(Signal::KILL.as_raw()));
        if faults >= MOST_FAULTS {
            break Err(Failure::other(format!("the keeper keeps ending ({status})")));
        }
    };
    lock.set_len(0)?;
    worker.stop().await;
    scheduler.stop().await;
    kept
}

fn new_key(folder: &LocalFolder) -> Fallible<Key> {
    let path = folder.key();
    // There is none the first time.
    let _ = fs::remove_file(&path);
    let saved = Key::generate().and_then(|key| key.save(&path).map(|()| key));
    saved.map_err(|cause| refusal("write", &path, &cause))
}

fn worker_spec() -> Fallible<WorkerSpec> {
    let mut spec = WorkerSpec::plain(hostname(), cores() as u32);
    spec.resources = with_discovered(&[], 0, 1).map_err(Failure::other)?;
    spec.commands = true;
    // It must hand back prefetched tasks that turn out to be long, or they would keep other jobs waiting.
    spec.config = WorkerConfig {
        linger: WorkerConfig::LOCAL_LINGER,
        bulks_last_attempts: true,
        ..spec.config
    };
    Ok(spec)
}
