//! Asking every scheduler of a fleet what it sees, for the commands that look on or give orders.

use std::collections::BTreeMap;
use std::time::Duration;

use spadger_client::{Observer, Sighting};
use spadger_core::{NodeId, Time};
use spadger_link::{Node, Timeouts};
use spadger_net::{Handle, Key};
use spadger_nodes::Nodes;
use spadger_wire::{Census, FromClient, Listing, Member, Occupant, WorkerEntry};

use super::failure::Fallible;
use super::missing::Missing;
use super::network_flags::NetworkArgs;
use super::nodes::{self, DEFAULT_ADDRESS};
use super::values;

/// How long every scheduler has to answer.
const PATIENCE: Duration = Duration::from_secs(5);
/// Nothing is waiting to fail over, so a slow scheduler gets as long as a sole one.
pub(super) const PATIENT: Timeouts =
    Timeouts { failover: Timeouts::SOLE_SCHEDULER, ..Timeouts::DEFAULT };

// Which fleet to look at. A doc comment would replace each command's help.
#[derive(Clone, Debug, clap::Args)]
pub(super) struct FleetArgs {
    /// Schedulers of the fleet. One is enough
    #[arg(long, env = "SPADGER_CONNECT", value_name = "ADDRS", default_value = DEFAULT_ADDRESS, value_delimiter = ',',
        value_parser = values::ConnectAddress(|address| address.unwrap_or_else(|| DEFAULT_ADDRESS.into())))]
    pub(super) connect: Vec<String>,
    #[command(flatten)]
    pub(super) network: NetworkArgs,
}

/// A connection to every scheduler.
pub(super) struct FleetObserver {
    node: Handle<Observer>,
    _nodes: Nodes,
}

/// The schedulers' latest answers.
#[derive(Default)]
pub(super) struct Observation {
    pub(super) sightings: Vec<Sighting>,
    /// The schedulers that have given none.
    pub(super) missing: Vec<Missing>,
    members: Vec<Member>,
}

impl FleetArgs {
    /// What a node that only looks on is started from.
    pub(super) fn nodes(&self, key: &Key) -> Fallible<Nodes> {
        Ok(Nodes::new(1, self.network.following(key)?, PATIENT, self.connect.clone())?)
    }
}

impl FleetObserver {
    /// Connects for the command `name`, and waits until every scheduler has answered or has had its time.
    pub(super) async fn start(
        args: &FleetArgs,
        key: &Key,
        name: &str,
        listing: Option<Listing>,
    ) -> Fallible<Self> {
        Self::among(args.nodes(key)?, name, listing).await
    }

    /// The same, for the fleet that `nodes` leads to.
    pub(super) async fn among(
        mut nodes: Nodes,
        name: &str,
        listing: Option<Listing>,
    ) -> Fallible<Self> {
        nodes.timeouts = PATIENT;
        let observer = Self { node: nodes.observer(name, listing).await?, _nodes: nodes };
        observer.await_answers().await;
        Ok(observer)
    }

    /// Asks the schedulers again, and does not wait.
    pub(super) async fn refresh(&self) {
        self.node.call(|node, _| node.machine().refresh()).await;
    }

    /// Gives the schedulers an order, and waits until they have carried it out.
    pub(super) async fn order(&self, order: FromClient) {
        self.node.call(|node, _| node.machine().order(order)).await;
        self.await_answers().await;
    }

    pub(super) async fn await_answers(&self) {
        let settled = |node: &mut Node<Observer>| {
            (!node.is_exploring() && node.machine().is_answered()).then_some(())
        };
        let _ = tokio::time::timeout(PATIENCE, self.node.until(settled)).await;
    }

    /// The fleet as of the latest answers.
    pub(super) async fn look(&self) -> Fallible<Observation> {
        let look = self.node.call(|node, _| {
            let sightings: Vec<_> = node.machine().sightings().cloned().collect();
            (node.schedulers(), node.unreachable(), sightings)
        });
        let (members, unreachable, sightings) = look.await.ok_or_else(nodes::ended)?;
        let mut view = Observation { sightings, missing: Vec::new(), members };
        let unreached =
            unreachable.iter().map(|it| Missing::scheduler(it.address.clone(), it.why()));
        let late = view.sightings.iter().filter(|sighting| sighting.census.is_none());
        let late =
            late.map(|it| Missing::scheduler(view.address_of(it.id), "it did not answer in time"));
        view.missing = unreached.chain(late).collect();
        Ok(view)
    }

    /// Asks the schedulers again after a `pause`, and returns their answers.
    pub(super) async fn look_again(&self, pause: Duration) -> Fallible<Observation> {
        tokio::time::sleep(pause).await;
        self.refresh().await;
        self.await_answers().await;
        self.look().await
    }

    pub(super) async fn stop(self) {
        self.node.stop().await;
    }
}

impl Observation {
    pub(super) fn censuses(&self) -> impl Iterator<Item = (&Sighting, &Census)> {
        self.sightings.iter().filter_map(|sighting| Some((sighting, &sighting.census.as_ref()?.1)))
    }

    /// Counts a scheduler as missing if its latest answer came before `time`.
    pub(super) fn forget_before(&mut self, time: Time) {
        for index in 0..self.sightings.len() {
            if self.sightings[index].census.take_if(|(at, _)| *at < time).is_some() {
                let address = self.address_of(self.sightings[index].id);
                self.missing.push(Missing::scheduler(address, "it has stopped answering"));
            }
        }
    }

    pub(super) fn has_keepers(&self) -> bool {
        self.censuses().any(|(_, census)| !census.keepers.is_empty())
    }

    /// What runs at the workers. Every scheduler lists a worker's orphans, so they come from only one.
    pub(super) fn occupants(&self) -> Vec<&Occupant> {
        let mut source_of_orphans = BTreeMap::new();
        let mut occupants = Vec::new();
        for (sighting, census) in self.censuses() {
            occupants.extend(census.occupants.iter().filter(|it| {
                !it.is_orphan
                    || *source_of_orphans.entry(it.worker).or_insert(sighting.id) == sighting.id
            }));
        }
        occupants
    }

    pub(super) fn address_of(&self, scheduler: NodeId) -> String {
        let member = self.members.iter().find(|member| member.id == scheduler);
        member.map(|member| member.address.clone()).unwrap_or_default()
    }

    /// What each scheduler says of each worker. The first of a worker's has its load if any has, and
    /// is leaving only if all are.
    pub(super) fn workers(&self) -> BTreeMap<NodeId, Vec<&WorkerEntry>> {
        let mut workers = BTreeMap::<_, Vec<_>>::new();
        for entry in self.censuses().flat_map(|(_, census)| &census.workers) {
            workers.entry(entry.id).or_default().push(entry);
        }
        for entries in workers.values_mut() {
            entries.sort_by_key(|entry| (entry.load.is_none(), entry.leaving));
        }
        workers
    }
}

impl Missing {
    fn scheduler(address: String, cause: &str) -> Self {
        Self { role: "scheduler", name: address, cause: cause.into() }
    }
}
