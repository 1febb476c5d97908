//! Where the fleet's schedulers are: on this machine, or on two of its hosts.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use spadger_link::Timeouts;
use spadger_net::{Key, Listener, Network};
use spadger_nodes::{Hosting, LocalFleet, NodeIndex, Nodes, Spawner};
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};

/// How many hosts run a scheduler, if any does.
const ON_HOSTS: usize = 2;
/// The ports that are tried. A firewall needs to allow only so many.
const PORTS: u16 = 32;
/// How long a scheduler on a host has to answer this machine. It is less than a dial takes to fail aloud.
const ANSWERS_WITHIN: Duration = Duration::from_millis(900);
/// How often the processes of local schedulers are looked at.
const CHECK_EVERY: Duration = Duration::from_millis(500);

/// How a fleet's schedulers are to be run.
#[derive(Clone, Debug)]
pub struct SchedulerPlan {
    /// How many run, if they run on this machine.
    pub count: usize,
    /// Whether each has a process of its own there.
    pub processes: bool,
    /// The first port to try.
    pub first_port: u16,
    /// Their addresses, if the user has chosen those.
    pub listen: Vec<SocketAddr>,
    /// Whether they may run on the hosts.
    pub may_move: bool,
}

pub(crate) enum Site {
    Undecided,
    Here(Box<LocalFleet>),
    Hosts,
}

pub(crate) struct Schedulers {
    pub(crate) plan: SchedulerPlan,
    /// This is held while a site is chosen, and while a host starts a scheduler.
    pub(crate) site: Mutex<Site>,
    pub(crate) are_on_hosts: Cell<bool>,
    /// Where this machine reaches them.
    pub(crate) seeds: watch::Sender<Vec<String>>,
    /// Those that were lately on hosts. One may still be draining, and its clients must hear of the next.
    earlier: RefCell<VecDeque<String>>,
    pub(crate) key: Key,
    offload: bool,
}

/// A scheduler on a host. It is one of the fleet's until this is dropped.
pub(crate) struct Seat<'a> {
    schedulers: &'a Schedulers,
    address: String,
}

impl SchedulerPlan {
    /// For a fleet that lasts only as long as its one client. It leaves the default ports to daemons.
    pub const PRIVATE: Self =
        Self { count: 1, processes: false, first_port: 7432, listen: Vec::new(), may_move: true };
}

impl Schedulers {
    pub(crate) fn new(
        plan: SchedulerPlan,
        key: Key,
        offload: bool,
        seeds: watch::Sender<Vec<String>>,
    ) -> Self {
        let (site, earlier) = (Mutex::new(Site::Undecided), RefCell::default());
        Self { plan, site, are_on_hosts: Cell::new(false), seeds, earlier, key, offload }
    }

    /// Starts them on this machine: where the user has said, or else on free ports of `ip`.
    pub(crate) async fn start_here(&self, ip: IpAddr) -> io::Result<LocalFleet> {
        if !self.plan.listen.is_empty() {
            return self.start_at(&self.plan.listen).await;
        }
        let free = ports_from(self.plan.first_port).map(|port| SocketAddr::new(ip, port));
        let mut free = free.filter(|&address| Listener::bind(address).is_ok());
        loop {
            let addresses = Vec::from_iter(free.by_ref().take(self.plan.count));
            if addresses.len() < self.plan.count {
                return self.start_at(&vec![SocketAddr::new(ip, 0); self.plan.count]).await;
            }
            // This fails if another process has taken one of the ports meanwhile.
            if let Ok(fleet) = self.start_at(&addresses).await {
                return Ok(fleet);
            }
        }
    }

    /// Makes the schedulers of `fleet` those of this one.
    pub(crate) fn settle_here(&self, fleet: LocalFleet) -> Site {
        let bound: Vec<_> = fleet.scheduler_addresses().collect();
        if bound.iter().any(|address| !address.ip().is_loopback()) {
            let bound: Vec<_> = bound.iter().map(ToString::to_string).collect();
            tracing::warn!("opened UDP {} on this machine, for the hosts", bound.join(" and "));
        }
        self.seeds.send_replace(fleet.nodes().seeds.clone());
        Site::Here(Box::new(fleet))
    }

    /// Their addresses, as this machine reaches them.
    pub(crate) fn addresses(&self) -> Vec<SocketAddr> {
        self.seeds.borrow().iter().filter_map(|seed| seed.parse().ok()).collect()
    }

    /// Whether they listen on every interface of this machine.
    pub(crate) fn listen_everywhere(&self) -> bool {
        self.plan.listen.first().is_some_and(|address| address.ip().is_unspecified())
    }

    pub(crate) fn has_free_seat(&self) -> bool {
        self.are_on_hosts.get() && self.seeds.borrow().len() < ON_HOSTS
    }

    /// What a new scheduler on a host joins.
    pub(crate) fn seeds_for_newcomer(&self) -> Vec<String> {
        self.seeds.borrow().iter().chain(&*self.earlier.borrow()).cloned().collect()
    }

    pub(crate) fn seat(&self, address: SocketAddr) -> Seat<'_> {
        self.are_on_hosts.set(true);
        self.seeds.send_modify(|seeds| seeds.push(address.to_string()));
        Seat { schedulers: self, address: address.to_string() }
    }

    /// Whether a scheduler that has `key` answers this machine at `address`.
    pub(crate) async fn answers_at(&self, address: SocketAddr, key: &Key) -> io::Result<bool> {
        let nodes = self.nodes(key, vec![address.to_string()])?;
        let observer = nodes.observer("starting", None).await?;
        let met = observer.until(|node| (!node.schedulers().is_empty()).then_some(()));
        Ok(timeout(ANSWERS_WITHIN, met).await.is_ok_and(|met| met.is_some()))
    }

    /// Starts each local process again when it ends.
    pub(crate) async fn supervise(&self) {
        if !self.plan.processes {
            return std::future::pending().await;
        }
        loop {
            sleep(CHECK_EVERY).await;
            let Site::Here(fleet) = &mut *self.site.lock().await else { continue };
            let mut ended = Vec::new();
            for (index, (name, child)) in fleet.children().enumerate() {
                let was_running = child.id().is_some();
                if let Ok(Some(status)) = child.try_wait() {
                    ended.push(index);
                    if was_running {
                        tracing::warn!("{name} has ended ({status}), and is started again");
                    }
                }
            }
            for index in ended {
                // If its port has been taken, the next check tries again.
                let _ = fleet.restart(NodeIndex::Scheduler(index)).await;
            }
        }
    }

    pub(crate) async fn stop(&self) {
        let site = std::mem::replace(&mut *self.site.lock().await, Site::Undecided);
        if let Site::Here(fleet) = site {
            fleet.stop().await;
        }
    }

    async fn start_at(&self, addresses: &[SocketAddr]) -> io::Result<LocalFleet> {
        let hosting = match self.plan.processes {
            true => Hosting::Processes(Spawner::new(&self.key, self.offload)),
            false => Hosting::Loops(0..1),
        };
        LocalFleet::start(self.nodes(&self.key, Vec::new())?, hosting, addresses, 1).await
    }

    fn nodes(&self, key: &Key, seeds: Vec<String>) -> io::Result<Nodes> {
        let network = Network::new(key, self.offload).map_err(io::Error::other)?;
        Nodes::new(1, network, Timeouts::DEFAULT, seeds)
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.schedulers.seeds.send_modify(|seeds| seeds.retain(|seed| *seed != self.address));
        let mut earlier = self.schedulers.earlier.borrow_mut();
        earlier.push_front(std::mem::take(&mut self.address));
        earlier.truncate(ON_HOSTS);
    }
}

/// Where schedulers listen when no host could reach them anyway.
pub(crate) const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

pub(crate) fn ports_from(first: u16) -> RangeInclusive<u16> {
    first..=first.saturating_add(PORTS - 1)
}
