//! A fleet of hosts, which a thread of its own keeps running.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;
use std::{fmt, io};

use spadger_core::printable;
use spadger_link::Timeouts;
use spadger_net::{Key, Network};
use spadger_nodes::Nodes;
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinSet, LocalSet};
use tokio::time::timeout;

use crate::folder::Folder;
use crate::host::{self, Host};
use crate::schedulers::Schedulers;
use crate::ssh::SILENCE;
use crate::{Login, Program, SchedulerPlan};

/// How long a fleet that stops waits for logins, so that it names only hosts that are down.
const LAST_LOGINS_WITHIN: Duration = Duration::from_millis(500);

/// A host's slots, from any that were given for it and from its cores.
type SlotRule = Box<dyn Fn(Option<u32>, u32) -> u32 + Send>;

/// What the hosts run, and how they are reached.
pub struct HostsConfig {
    /// The shell command that logs in to a host.
    pub ssh: OsString,
    /// What they are sent.
    pub program: Program,
    /// The fleet's own key.
    pub key: Key,
    /// Whether to use UDP segmentation offload.
    pub offload: bool,
    /// How the schedulers are run.
    pub schedulers: SchedulerPlan,
    /// What the workers run, as flags of `spadger worker`.
    pub worker_flags: Vec<OsString>,
    /// Files of this machine that tenants' tasks must not see, where a shared disk has them.
    pub hidden: Vec<PathBuf>,
    /// A host's slots, from any that were given for it and from its cores.
    pub slots: SlotRule,
    /// What to say of the first host that does not share the current folder, given its name and the
    /// folder that it uses.
    pub explain_folder: Option<fn(&str, &str) -> String>,
    /// Whether what the workers write to their standard error is logged here.
    pub shows_logs: bool,
}

/// Workers on other hosts, and their schedulers. All of them stop when this is dropped, or this process
/// ends. What happens to a host is logged as a warning.
#[derive(Debug)]
pub struct HostFleet {
    logins: watch::Sender<Vec<Login>>,
    table: watch::Receiver<Table>,
    seeds: watch::Receiver<Vec<String>>,
    network: Network,
    stopped: oneshot::Receiver<Vec<String>>,
}

/// A host whose worker has joined.
#[derive(Debug)]
pub struct ReadyHost {
    /// Its worker's name.
    pub name: String,
    /// Its worker's slots.
    pub slots: u32,
    /// Whether its packets go through ssh.
    pub through_ssh: bool,
}

/// Every host has failed. Each of these names one, and its cause.
#[derive(Debug)]
pub struct NoHost(pub Vec<String>);

/// Each host's name and stage, by its serial.
type Table = BTreeMap<u64, (String, Stage)>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Connecting,
    /// It has been connecting for too long to be waited for.
    Late,
    /// It has logged in.
    Preparing,
    /// It shows nothing of the network, and so leaves it to another host to say where the schedulers go.
    Deferring,
    Ready {
        slots: u32,
        through_ssh: bool,
    },
    /// It stays so until it is ready again.
    Down(String),
    Left,
}

/// What is said of one host, and then of no other.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Topic {
    Cache,
    Folder,
    LoginScript,
    Tunnel,
}

/// What all the hosts' tasks have in common.
pub(crate) struct Shared {
    pub(crate) ssh: OsString,
    pub(crate) program: Program,
    pub(crate) script: Vec<u8>,
    pub(crate) schedulers: Schedulers,
    pub(crate) worker_key: String,
    pub(crate) worker_flags: Vec<OsString>,
    pub(crate) hidden: Vec<PathBuf>,
    pub(crate) offload: bool,
    pub(crate) slots: SlotRule,
    pub(crate) folder: Option<Folder>,
    pub(crate) explain_folder: Option<fn(&str, &str) -> String>,
    pub(crate) shows_logs: bool,
    table: watch::Sender<Table>,
    said: RefCell<BTreeSet<Topic>>,
    /// Whether the work is over, so that what happens to a host is no news.
    is_quiet: Cell<bool>,
    is_stopping: watch::Sender<bool>,
}

impl HostFleet {
    /// Begins to connect to all of `logins`, which are distinct.
    pub fn start(config: HostsConfig, logins: Vec<Login>) -> io::Result<Self> {
        let network = Network::new(&config.key, config.offload).map_err(io::Error::other)?;
        let worker_key = config.key.issue_for_workers(None).map_err(io::Error::other)?.to_pem();
        let (table_sender, table) = watch::channel(Table::new());
        let (seeds_sender, seeds) = watch::channel(Vec::new());
        let (logins, wanted) = watch::channel(logins);
        let (last_words, stopped) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let folder = std::env::current_dir().ok().and_then(|path| Folder::at(&path));
        std::thread::Builder::new().name("hosts".into()).spawn(move || {
            let HostsConfig { key, offload, schedulers, .. } = config;
            let shared = Shared {
                ssh: config.ssh,
                script: config.program.script(),
                program: config.program,
                schedulers: Schedulers::new(schedulers, key, offload, seeds_sender),
                worker_key,
                worker_flags: config.worker_flags,
                hidden: config.hidden,
                offload,
                slots: config.slots,
                folder,
                explain_folder: config.explain_folder,
                shows_logs: config.shows_logs,
                table: table_sender,
                said: RefCell::default(),
                is_quiet: Cell::new(false),
                is_stopping: watch::Sender::new(false),
            };
            let _ =
                last_words.send(LocalSet::new().block_on(&runtime, Rc::new(shared).run(wanted)));
        })?;
        Ok(Self { logins, table, seeds, network, stopped })
    }

    /// Waits until some host is ready.
    pub async fn first_ready(&self) -> Result<(), NoHost> {
        self.ready_once(|_| true).await.map(drop)
    }

    /// Waits until every host is ready, down or slow to answer, and some host is ready.
    pub async fn all_ready(&self) -> Result<Vec<ReadyHost>, NoHost> {
        self.ready_once(|stage| {
            !matches!(stage, Stage::Connecting | Stage::Preparing | Stage::Deferring)
        })
        .await
    }

    /// How long tasks had better wait for a worker, if some host may yet answer.
    pub fn patience(&self) -> Option<Duration> {
        self.table.borrow().values().any(|(_, stage)| *stage == Stage::Late).then_some(SILENCE)
    }

    /// The addresses of the schedulers, now and as they change.
    pub fn seeds(&self) -> watch::Receiver<Vec<String>> {
        self.seeds.clone()
    }

    /// What the fleet's clients are started from. They follow the schedulers, if those move.
    pub fn nodes(&self) -> io::Result<Nodes> {
        let mut later = self.seeds();
        let seeds = later.borrow_and_update().clone();
        let nodes = Nodes::new(1, self.network.clone(), Timeouts::DEFAULT, seeds)?;
        Ok(Nodes { later_seeds: Some(later), ..nodes })
    }

    /// Connects to the hosts that are new, drains those that are no longer listed, and tries those that
    /// are down again.
    pub fn set_hosts(&self, logins: Vec<Login>) {
        self.logins.send_replace(logins);
    }

    /// Stops everything, and waits until the hosts have. Returns what to say of any host that was never
    /// used, and has not been named.
    pub async fn stop(self) -> Vec<String> {
        drop(self.logins);
        self.stopped.await.unwrap_or_default()
    }

    /// The hosts that are ready, once there are some and all are `settled`.
    async fn ready_once(&self, settled: fn(&Stage) -> bool) -> Result<Vec<ReadyHost>, NoHost> {
        let is_decided = |table: &Table| {
            let mut stages = table.values().map(|(_, stage)| stage);
            let has_failed = |stage: &Stage| matches!(stage, Stage::Down(_) | Stage::Left);
            (stages.clone().any(Stage::is_ready) && stages.clone().all(settled))
                || (!table.is_empty() && stages.all(has_failed))
        };
        let mut table = self.table.clone();
        let table = table.wait_for(is_decided).await.map_err(|_| NoHost(Vec::new()))?;
        let (mut ready, mut causes) = (Vec::new(), Vec::new());
        for (name, stage) in table.values() {
            match *stage {
                Stage::Ready { slots, through_ssh } => {
                    ready.push(ReadyHost { name: name.clone(), slots, through_ssh })
                }
                Stage::Down(ref cause) => causes.push(format!("{name}: {cause}")),
                _ => {}
            }
        }
        if ready.is_empty() { Err(NoHost(causes)) } else { Ok(ready) }
    }
}

impl Shared {
    async fn run(self: Rc<Self>, mut wanted: watch::Receiver<Vec<Login>>) -> Vec<String> {
        let (mut hosts, mut tasks, mut serials) = (Vec::<Rc<Host>>::new(), JoinSet::new(), 0..);
        let follow_list = async {
            wanted.mark_changed();
            while wanted.changed().await.is_ok() {
                let logins = wanted.borrow_and_update().clone();
                hosts.extract_if(.., |it| !logins.contains(&it.login)).for_each(|it| it.remove());
                hosts.iter().for_each(|host| host.retry.notify_waiters());
                let (mut table, is_edit) = (self.table.borrow().clone(), serials.start > 0);
                table.retain(|_, (_, stage)| *stage != Stage::Left);
                for (login, serial) in logins.into_iter().zip(&mut serials) {
                    if hosts.iter().all(|host| host.login != login) {
                        let host = Rc::new(Host::new(serial, login, is_edit));
                        table.insert(serial, (host.name.clone(), Stage::Connecting));
                        tasks.spawn_local(host::keep(Rc::clone(&self), Rc::clone(&host)));
                        hosts.push(host);
                    }
                }
                self.table.send_replace(table);
                while tasks.try_join_next().is_some() {}
            }
        };
        tokio::select! {
            () = follow_list => {}
            () = self.schedulers.supervise() => {}
        }

        self.is_quiet.set(true);
        let unused = self.last_logins().await;
        self.is_stopping.send_replace(true);
        tasks.join_all().await;
        self.schedulers.stop().await;
        unused
    }

    /// Waits a moment for the hosts that are connecting. Returns what to say of those that do not log in.
    async fn last_logins(&self) -> Vec<String> {
        let mut table = self.table.subscribe();
        let connecting = |table: &Table| -> Vec<u64> {
            table.iter().filter(|(_, it)| it.1 == Stage::Connecting).map(|(&it, _)| it).collect()
        };
        let awaited = connecting(&table.borrow());
        let _ = timeout(LAST_LOGINS_WITHIN, table.wait_for(|it| connecting(it).is_empty())).await;
        let explain = |serial| match self.table.borrow().get(serial)? {
            (name, Stage::Connecting | Stage::Late) => Some(format!("{name} has not answered")),
            (name, Stage::Down(cause)) => Some(format!("cannot use {name}: {cause}")),
            _ => None,
        };
        awaited.iter().filter_map(explain).collect()
    }

    pub(crate) async fn stopping(&self) {
        let _ = self.is_stopping.subscribe().wait_for(|&is_stopping| is_stopping).await;
    }

    pub(crate) fn stage(&self, host: &Host) -> Stage {
        self.table.borrow().get(&host.serial).map_or(Stage::Left, |(_, stage)| stage.clone())
    }

    /// Moves a host on, and tells the user if that is news.
    pub(crate) fn set_stage(&self, host: &Host, stage: Stage) {
        let name = &host.name;
        let news = match (self.stage(host), &stage) {
            _ if self.is_quiet.get() => None,
            (Stage::Ready { .. }, Stage::Down(cause)) => {
                Some(format!("{name} is down, and will be used if it returns: {cause}"))
            }
            (Stage::Down(before), Stage::Down(cause)) if before == *cause => None,
            (_, Stage::Down(cause)) => Some(format!("cannot use {name}: {cause}")),
            (Stage::Down(_), Stage::Ready { .. }) => Some(format!("{name} is in use")),
            (_, Stage::Ready { .. }) if host.is_added => Some(format!("{name} is in use")),
            (_, Stage::Late) => Some(format!("{name} has not answered yet")),
            (Stage::Ready { .. }, Stage::Left) => Some(format!("{name} has drained and left")),
            _ => None,
        };
        news.inspect(|news| tracing::warn!("{}", printable(news)));
        self.table.send_modify(|table| drop(table.insert(host.serial, (name.clone(), stage))));
    }

    pub(crate) fn say_once(&self, topic: Topic, text: &str) {
        if self.said.borrow_mut().insert(topic) {
            tracing::warn!("{}", printable(text));
        }
    }

    /// Waits until there are schedulers, or no other host is about to start any.
    pub(crate) async fn let_others_choose(&self, host: &Host) {
        if self.stage(host) == Stage::Preparing {
            self.set_stage(host, Stage::Deferring);
        }
        let is_coming =
            |(_, stage): &(_, Stage)| matches!(stage, Stage::Connecting | Stage::Preparing);
        let (mut table, mut seeds) = (self.table.subscribe(), self.schedulers.seeds.subscribe());
        tokio::select! {
            _ = table.wait_for(|table| !table.values().any(is_coming)) => {}
            _ = seeds.wait_for(|seeds| !seeds.is_empty()) => {}
        }
    }
}

impl Stage {
    pub(crate) fn is_ready(&self) -> bool {
        matches!(self, Self::Ready { .. })
    }
}

impl fmt::Display for NoHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("none of the hosts can be used")
    }
}
