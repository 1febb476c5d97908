//! Where a fleet is, and how to get in.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use spadger_core::Span;
use spadger_link::Timeouts;
use spadger_net::{Key, Medium, Network, Switchboard};
use spadger_nodes::{Hosting, LocalFleet, Nodes};
use spadger_os::{cores, key_files};
use spadger_wire::{Purpose, limits};

use crate::connection::ClientCore;
use crate::{Client, Error, WorkerBuilder};

/// Schedulers and their workers: running elsewhere, or in this process.
#[derive(Clone, Debug)]
#[must_use]
pub struct Fleet {
    place: FleetPlace,
    key_file: Option<PathBuf>,
    client_name: Option<String>,
    offload: bool,
    timeouts: Timeouts,
}

#[derive(Clone, Debug)]
enum FleetPlace {
    Remote(Vec<String>),
    Local(Arc<LocalFleet>),
    /// Other hosts, on which this process has started it.
    Started(Nodes),
}

impl Fleet {
    /// A running fleet, by the `host:port` of any of its schedulers, or several with commas.
    ///
    /// ```no_run
    /// # async fn example() -> Result<(), spadger::Error> {
    /// let client = spadger::Fleet::at("sched.example.com:7400").key_file("ann.key").connect().await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn at(addresses: &str) -> Self {
        Self::new(FleetPlace::Remote(
            addresses.split(',').map(|address| address.trim().into()).collect(),
        ))
    }

    /// Starts a fleet with these workers in this process, for tests or for one machine.
    ///
    /// Its nodes talk in memory, and open no port. It lives while it or any of its clients does.
    /// The workers share out the memory and GPUs that are found.
    pub async fn local(workers: impl IntoIterator<Item = WorkerBuilder>) -> Result<Self, Error> {
        let workers: Vec<_> = workers.into_iter().collect();
        let count = workers.len();
        let specs = workers.into_iter().enumerate().map(|(index, its)| its.into_spec(index, count));
        let mut specs: Vec<_> = specs.collect::<Result<_, _>>()?;
        if let [only] = &mut specs[..] {
            only.config.set_alone();
        }
        // Clients are the busiest nodes, so they have the first loop to themselves. But a lone
        // worker gains more from hops that wake no other thread.
        let own_loops = if specs.len() > 1 { specs.len().min(cores() - 1) } else { 0 };
        let loops = if own_loops == 0 { 0..1 } else { 1..1 + own_loops };
        let addresses = vec![LocalFleet::ANY_PORT; own_loops.clamp(1, 2)];

        let medium = Medium::Memory(Switchboard::default());
        let nodes = Nodes::new(loops.end, medium, Timeouts::DEFAULT, Vec::new())?;
        let mut local = LocalFleet::start(nodes, Hosting::Loops(loops), &addresses, 1).await?;
        local.add_workers(&specs).await?;
        Ok(Self::new(FleetPlace::Local(Arc::new(local))))
    }

    /// The fleet that `-S` has started, which is reached as `nodes` says.
    #[doc(hidden)]
    pub fn started(nodes: Nodes) -> Self {
        Self::new(FleetPlace::Started(nodes))
    }

    fn new(place: FleetPlace) -> Self {
        Self {
            place,
            key_file: None,
            client_name: None,
            offload: true,
            timeouts: Timeouts::DEFAULT,
        }
    }

    /// The key to a running fleet. By default it is `~/.config/spadger/fleet.key`.
    ///
    /// If the file is given a new key later, clients and workers take that up as they run.
    pub fn key_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.key_file = Some(path.into());
        self
    }

    /// What `spadger jobs` calls the work of each client that connects from now on. By default it is
    /// this program's name.
    pub fn client_name(mut self, name: impl Into<String>) -> Self {
        self.client_name = Some(name.into());
        self
    }

    /// Whether to use UDP segmentation offload, which some drivers mishandle. It is on by default.
    pub fn offload(mut self, offload: bool) -> Self {
        self.offload = offload;
        self
    }

    /// How long a scheduler may be silent before its tasks move to another: from 1 ms to 2 s, and
    /// 60 ms by default.
    pub fn failover_timeout(mut self, timeout: Duration) -> Self {
        self.timeouts.failover =
            Span::from(timeout).clamp(Span::millis(1), Timeouts::SOLE_SCHEDULER);
        self
    }

    /// Connects a new client. It fails if no scheduler answers.
    pub async fn connect(&self) -> Result<Client, Error> {
        let name = self.client_name.clone().unwrap_or_else(program_name);
        if name.len() > limits::NAME {
            return Err(Error::Invalid(format!(
                "a client's name has at most {} bytes",
                limits::NAME
            )));
        }
        let local = match &self.place {
            FleetPlace::Local(local) => Some(Arc::clone(local)),
            FleetPlace::Remote(_) | FleetPlace::Started(_) => None,
        };
        ClientCore::open(&name, self.nodes(Purpose::Submit)?, local)
            .await
            .map(|it| Client(Arc::new(it)))
    }

    /// What a new node of this fleet is started from.
    pub(crate) fn nodes(&self, purpose: Purpose) -> Result<Nodes, Error> {
        let seeds = match &self.place {
            FleetPlace::Local(local) => {
                return Ok(Nodes { timeouts: self.timeouts, ..local.nodes().clone() });
            }
            FleetPlace::Started(nodes) => {
                return Ok(Nodes { timeouts: self.timeouts, ..nodes.clone() });
            }
            FleetPlace::Remote(seeds) => seeds.clone(),
        };
        let path = self.key_file.clone().or_else(key_files::default_path);
        let path = path.ok_or_else(|| {
            Error::Key("there is no home folder to find a key in: name one".into())
        })?;
        let network = Key::load(&path).and_then(|key| {
            key.check_purpose(purpose)?;
            Network::new(&key, self.offload)
        });
        let network = network.map_err(|cause| {
            Error::Key(format!("cannot use the key {}: {cause}", path.display()))
        })?;
        network.follow_key(&path)?;
        Ok(Nodes::new(1, network, self.timeouts, seeds)?)
    }
}

fn program_name() -> String {
    let path = std::env::current_exe().unwrap_or_default();
    path.file_name().unwrap_or_default().to_string_lossy().into()
}
