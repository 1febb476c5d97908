//! The fleet's side of one agent's life: starting its worker, and finding that a way to the schedulers.
//!
//! The first host to arrive decides where the schedulers are:
//!
//! 1. On this machine, at the address that its ssh connection came from, if it can reach that.
//! 2. Otherwise on that host, if this machine can reach it, and later on a second one too.
//! 3. Otherwise on this machine.
//!
//! Any host that cannot reach them has its packets carried through ssh.

use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use spadger_net::Key;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use crate::fleet::{Shared, Stage, Topic};
use crate::host::Host;
use crate::protocol::{self, Order, QUEUED, Reply, Route, WorkOrder};
use crate::schedulers::{LOOPBACK, Seat, Site, ports_from};
use crate::ssh::{Break, SILENCE, Ssh, unless_silent};
use crate::tunnel::Tunnel;

/// How long a worker has to reach a scheduler by UDP. That is time for two dials.
const JOINS_WITHIN: Duration = Duration::from_millis(1500);
/// How long the first host has before a scheduler is tried there, beyond a few round trips.
const FIRST_JOINS_WITHIN: Duration = Duration::from_millis(300);
/// How long a host that is to leave keeps its scheduler, so that another can take that place first.
const HAND_OVER: Duration = Duration::from_secs(3);

struct Session<'a> {
    shared: &'a Shared,
    host: &'a Host,
    orders: mpsc::Sender<Order>,
    replies: mpsc::Receiver<Reply>,
    tunnel: &'a RefCell<Tunnel<Order>>,
    route: Option<Route>,
    /// How long it took over its first order. That is a round trip, and more if either end is busy.
    round_trip: Duration,
    has_joined: bool,
    way: Way,
    seat: Option<Seat<'a>>,
    /// False once it has turned out that this machine cannot reach a scheduler there.
    may_schedule: bool,
}

/// How a worker's packets travel.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Udp,
    Ssh,
}

/// Talks to the agent behind `ssh`, until the connection ends or fails.
pub(crate) async fn run(shared: &Shared, host: &Host, ssh: &mut Ssh) -> Break {
    let (orders, queue) = mpsc::channel(QUEUED);
    let (sender, replies) = mpsc::channel(QUEUED);
    let tunnel = RefCell::new(Tunnel::new(orders.clone()));
    let logger = ssh.logger();
    let read = async {
        loop {
            match unless_silent(protocol::read(&mut ssh.output)).await {
                Err(silence) => return silence.into(),
                Ok(Err(_)) => return Break::Closed,
                Ok(Ok(Some(Reply::Packet(to, packet)))) => tunnel.borrow().deliver(to, &packet),
                Ok(Ok(Some(reply))) => drop(sender.try_send(reply)),
                Ok(Ok(None)) => {}
            }
        }
    };
    let mut session = Session {
        shared,
        host,
        orders,
        replies,
        tunnel: &tunnel,
        route: None,
        round_trip: Duration::ZERO,
        has_joined: false,
        way: Way::Udp,
        seat: None,
        may_schedule: shared.schedulers.plan.may_move,
    };
    let converse = async {
        let slots = session.start_worker().await?;
        session.join().await?;
        session.fill_free_seat().await?;
        if shared.shows_logs {
            logger.start(host.name.clone());
        }
        shared.set_stage(host, Stage::Ready { slots, through_ssh: session.way == Way::Ssh });
        session.serve().await
    };
    tokio::select! {
        ending = read => ending,
        _ = protocol::write_all(&mut ssh.input, queue) => Break::Closed,
        Err(cause) = converse => Break::passing(io::Error::to_string(&cause)),
    }
}

impl Session<'_> {
    /// Returns the worker's slots.
    async fn start_worker(&mut self) -> io::Result<u32> {
        let Reply::Arrived { cores, route } = self.reply().await? else {
            return Err(out_of_turn());
        };
        self.route = route;
        let Self { shared, host, .. } = *self;
        let slots = (shared.slots)(host.login.slots, cores);
        let asked_at = Instant::now();
        self.order(Order::Work(WorkOrder {
            key: shared.worker_key.clone(),
            name: host.name.clone(),
            slots,
            flags: shared.worker_flags.clone(),
            hidden: shared.hidden.iter().map(Into::into).collect(),
            offload: shared.offload,
            folder: shared.folder.clone(),
        }))
        .await;
        let Reply::Working { own_folder } = self.reply().await? else { return Err(out_of_turn()) };
        self.round_trip = asked_at.elapsed();
        if let Some((folder, explain)) = own_folder.zip(shared.explain_folder) {
            shared.say_once(Topic::Folder, &explain(&host.name, &folder));
        }
        Ok(slots)
    }

    async fn join(&mut self) -> io::Result<()> {
        let schedulers = &self.shared.schedulers;
        if self.route.is_none() {
            self.shared.let_others_choose(self.host).await;
        }
        let mut site = schedulers.site.lock().await;
        if let Site::Undecided = *site {
            *site = self.choose_site().await?;
        } else if schedulers.addresses().is_empty() {
            self.take_seat().await?;
        }
        drop(site);
        // This waits only while every host that had a scheduler is down.
        let _ = schedulers.seeds.subscribe().wait_for(|seeds| !seeds.is_empty()).await;

        if self.way == Way::Udp {
            if self.try_udp(&schedulers.addresses(), JOINS_WITHIN).await? {
                return Ok(());
            }
            self.way = Way::Ssh;
        }
        self.explain_tunnel();
        self.dial(&schedulers.addresses()).await?;
        match self.joins_within(SILENCE).await? {
            true => Ok(()),
            false => {
                Err(io::Error::other("its worker cannot reach the schedulers, even through ssh"))
            }
        }
    }

    /// Keeps the worker told of the schedulers, and runs one if one is wanted, until the host is to leave.
    async fn serve(&mut self) -> io::Result<()> {
        let schedulers = &self.shared.schedulers;
        let mut seeds = schedulers.seeds.subscribe();
        seeds.mark_changed();
        let mut is_leaving = false;
        loop {
            tokio::select! {
                _ = seeds.changed() => self.dial(&schedulers.addresses()).await?,
                () = self.host.removed(), if !is_leaving => {
                    is_leaving = true;
                    if self.seat.take().is_some() {
                        sleep(HAND_OVER).await;
                    }
                    self.order(Order::Drain).await;
                }
            }
            if !is_leaving {
                self.fill_free_seat().await?;
            }
        }
    }

    async fn fill_free_seat(&mut self) -> io::Result<()> {
        let schedulers = &self.shared.schedulers;
        // Other hosts may not reach one that does not reach them.
        if self.seat.is_none() && self.way == Way::Udp && schedulers.has_free_seat() {
            let _site = schedulers.site.lock().await;
            if schedulers.has_free_seat() {
                self.take_seat().await?;
            }
        }
        Ok(())
    }

    async fn choose_site(&mut self) -> io::Result<Site> {
        let schedulers = &self.shared.schedulers;
        let here = match self.route {
            // This fails behind NAT or a jump host, where the address is not this machine's.
            Some(route) if schedulers.plan.listen.is_empty() => {
                schedulers.start_here(route.client).await.ok()
            }
            _ => Some(schedulers.start_here(LOOPBACK).await?),
        };
        let addresses: Vec<_> = here.iter().flat_map(|it| it.scheduler_addresses()).collect();
        let began = Instant::now();
        // A fleet that is to last can take its time, rather than send its key to a host for nothing.
        let soon = match schedulers.plan.processes {
            true => JOINS_WITHIN,
            false => (FIRST_JOINS_WITHIN + 5 * self.round_trip).min(JOINS_WITHIN),
        };
        if here.is_none() || !self.try_udp(&addresses, soon).await? {
            if self.take_seat().await? {
                if let Some(fleet) = here {
                    fleet.stop().await;
                }
                return Ok(Site::Hosts);
            }
            let rest = JOINS_WITHIN.saturating_sub(began.elapsed());
            if here.is_none() || !self.try_udp(&addresses, rest).await? {
                self.way = Way::Ssh;
            }
        }
        let fleet = match here {
            Some(fleet) => fleet,
            None => schedulers.start_here(LOOPBACK).await?,
        };
        Ok(schedulers.settle_here(fleet))
    }

    /// Has the host run a scheduler, if this machine can reach one there. Returns whether it does.
    async fn take_seat(&mut self) -> io::Result<bool> {
        let schedulers = &self.shared.schedulers;
        let Some(route) = self.route.filter(|_| self.may_schedule) else { return Ok(false) };
        // The fleet's key goes only to a host that has passed a trial with another.
        let trial = Key::generate().map_err(io::Error::other)?;
        if let Some(address) = self.schedule(route, &trial, Vec::new()).await?
            && schedulers.answers_at(address, &trial).await?
            && let Some(address) =
                self.schedule(route, &schedulers.key, schedulers.seeds_for_newcomer()).await?
        {
            let name = &self.host.name;
            tracing::warn!(
                "opened UDP {address} on {name}, for a scheduler, since the hosts cannot reach this machine"
            );
            self.seat = Some(schedulers.seat(address));
            return Ok(true);
        }
        self.may_schedule = false;
        self.order(Order::Unschedule).await;
        Ok(false)
    }

    async fn schedule(
        &mut self,
        route: Route,
        key: &Key,
        seeds: Vec<String>,
    ) -> io::Result<Option<SocketAddr>> {
        let first_port = self.shared.schedulers.plan.first_port;
        self.order(Order::Schedule { key: key.to_pem(), ip: route.server, first_port, seeds })
            .await;
        match self.reply().await? {
            Reply::Listening(address) => Ok(address),
            _ => Err(out_of_turn()),
        }
    }

    /// Whether the worker reaches one of `schedulers` by itself.
    async fn try_udp(&mut self, schedulers: &[SocketAddr], limit: Duration) -> io::Result<bool> {
        let is_closed = |address: &SocketAddr| self.as_host_sees(*address).ip().is_loopback();
        if self.route.is_some() && schedulers.iter().all(is_closed) {
            return Ok(false);
        }
        self.dial(schedulers).await?;
        self.joins_within(limit).await
    }

    async fn dial(&mut self, schedulers: &[SocketAddr]) -> io::Result<()> {
        let through_ssh = self.way == Way::Ssh;
        let mut seen = Vec::new();
        for &address in schedulers {
            if through_ssh {
                self.tunnel.borrow_mut().open_exit(address)?;
            }
            seen.push(if through_ssh { address } else { self.as_host_sees(address) });
        }
        let are_local = !self.shared.schedulers.are_on_hosts.get();
        self.order(Order::Dial { schedulers: seen, through_ssh, are_local }).await;
        Ok(())
    }

    fn as_host_sees(&self, address: SocketAddr) -> SocketAddr {
        match self.route.filter(|_| self.shared.schedulers.listen_everywhere()) {
            Some(route) => SocketAddr::new(route.client, address.port()),
            None => address,
        }
    }

    fn explain_tunnel(&self) {
        let (name, schedulers) = (&self.host.name, &self.shared.schedulers);
        let ports = ports_from(schedulers.plan.first_port);
        let advice = match schedulers.addresses().first().map(|&first| self.as_host_sees(first)) {
            Some(first) if !first.ip().is_loopback() => format!("let it send UDP to {first}"),
            _ if !schedulers.plan.listen.is_empty() => "--listen where it can send UDP".into(),
            _ => format!(
                "let this machine send UDP to its ports {} to {}",
                ports.start(),
                ports.end()
            ),
        };
        let text = format!(
            "UDP is blocked between {name} and the schedulers, so such hosts' traffic goes through ssh, which is slower: {advice}"
        );
        self.shared.say_once(Topic::Tunnel, &text);
    }

    async fn joins_within(&mut self, limit: Duration) -> io::Result<bool> {
        if !self.has_joined {
            match timeout(limit, self.replies.recv()).await {
                Ok(Some(Reply::Joined)) => self.has_joined = true,
                Ok(_) => return Err(out_of_turn()),
                Err(_) => {}
            }
        }
        Ok(self.has_joined)
    }

    /// The answer to the last order. `Joined` may come at any time.
    async fn reply(&mut self) -> io::Result<Reply> {
        loop {
            match unless_silent(self.replies.recv()).await? {
                Some(Reply::Joined) => self.has_joined = true,
                reply => return reply.ok_or_else(out_of_turn),
            }
        }
    }

    async fn order(&self, order: Order) {
        // If writing has failed, the session is over.
        let _ = self.orders.send(order).await;
    }
}

fn out_of_turn() -> io::Error {
    io::Error::other("its answer does not fit the order")
}
