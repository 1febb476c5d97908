//! Hosts that can crash, pause and be cut off, each running a whole node with its link layer.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv6Addr, SocketAddr};

use rand::RngExt;
use spadger_core::{NodeId, Rng, Span, Time, earliest, seeded};
use spadger_link::{GOODBYE, LinkConfig, Node, Timeouts, TransportCommand, TransportEvent};
use spadger_machine::{Machine, Peer, PeerMap, Violation};
use spadger_wire::codec::Channel;
use spadger_wire::{Hello, Role, Tenant};

use crate::Latency;
use crate::agenda::Agenda;
use crate::turns::Turns;
use crate::wire::{ConnectionEnd, Packet, WireFrame, Wires};

/// When a dial that went unanswered is first repeated. QUIC doubles it from there.
const FIRST_REDIAL: Span = Span::millis(30);

/// Simulated hosts, numbered from 0, and the network between them.
#[derive(Debug)]
pub struct Cluster<M> {
    now: Time,
    hosts: Vec<SimulatedHost<M>>,
    listeners: BTreeMap<SocketAddr, u32>,
    addresses_given: u16,
    latency: Latency,
    wires: Wires,
    packets: Agenda<Packet>,
    /// The directions in which nothing gets through.
    cuts: BTreeSet<(u32, u32)>,
    /// The directions in which the work channel is slower, as behind a large payload, and by how much.
    backlogs: BTreeMap<(u32, u32), Span>,
    timeouts: Timeouts,
    checks_invariants: bool,
    turns: Turns,
    violations: Vec<String>,
    rng: Rng,
}

#[derive(Debug)]
struct SimulatedHost<M> {
    address: SocketAddr,
    /// Whether it has no delay to any other host.
    beside_all: bool,
    tenant: Tenant,
    life: Option<Life<M>>,
}

#[derive(Debug)]
struct Life<M> {
    node: Node<M>,
    ends: PeerMap<ConnectionEnd>,
    /// While it is paused: what waits in its socket.
    paused: Option<Vec<Packet>>,
}

impl<M: Machine> Cluster<M> {
    /// The name that resolves to every running scheduler.
    pub const NAME: &str = "fleet:7400";

    /// `hosts` hosts with nothing running.
    pub fn new(hosts: u32, latency: Latency, seed: u64) -> Self {
        let nowhere = SocketAddr::from((Ipv6Addr::UNSPECIFIED, 0));
        Self {
            now: Time::ZERO,
            hosts: (0..hosts)
                .map(|_| SimulatedHost {
                    address: nowhere,
                    beside_all: false,
                    tenant: Tenant::fleet(),
                    life: None,
                })
                .collect(),
            listeners: BTreeMap::new(),
            addresses_given: 0,
            latency,
            wires: Wires::default(),
            packets: Agenda::default(),
            cuts: BTreeSet::new(),
            backlogs: BTreeMap::new(),
            timeouts: Timeouts::DEFAULT,
            checks_invariants: false,
            turns: Turns::new(hosts as usize),
            violations: Vec::new(),
            rng: seeded(seed, crate::NETWORK_STREAM),
        }
    }

    /// The virtual time.
    pub fn now(&self) -> Time {
        self.now
    }

    /// A random stream for a new machine.
    pub fn fork_rng(&mut self) -> Rng {
        seeded(self.rng.random(), 0)
    }

    /// The reasons of connections that were closed for breaking the protocol.
    pub fn violations(&self) -> &[String] {
        &self.violations
    }

    /// The host's address, as a seed.
    pub fn address(&self, host: u32) -> String {
        self.hosts[host as usize].address.to_string()
    }

    /// Gives a stopped host a new address, at which it can listen. Nothing answers at the old one.
    pub fn readdress(&mut self, host: u32) {
        self.addresses_given += 1;
        let address = SocketAddr::from((
            Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, self.addresses_given),
            7400,
        ));
        self.listeners.remove(&std::mem::replace(&mut self.hosts[host as usize].address, address));
        self.listeners.insert(address, host);
    }

    /// Puts the host beside every other, with no delay.
    pub fn colocate(&mut self, host: u32) {
        self.hosts[host as usize].beside_all = true;
    }

    /// Has the host hold this tenant's key, rather than the fleet's.
    pub fn give_key(&mut self, host: u32, tenant: Tenant) {
        self.hosts[host as usize].tenant = tenant;
    }

    /// Sets the timeouts of the lives that start from now on.
    pub fn set_timeouts(&mut self, timeouts: Timeouts) {
        self.timeouts = timeouts;
    }

    /// Has every node check its invariants after each of its turns.
    pub fn check_invariants(&mut self) {
        self.checks_invariants = true;
    }

    /// Starts a new life on a stopped host, and returns its id.
    pub fn start(&mut self, host: u32, role: Role, seeds: Vec<String>, machine: M) -> NodeId {
        let id = NodeId(self.rng.random());
        self.start_as(host, Hello { id, role }, seeds, machine);
        id
    }

    /// The same, for a node that chooses its own id.
    pub fn start_as(&mut self, host: u32, hello: Hello, seeds: Vec<String>, machine: M) {
        let config = LinkConfig { hello, seeds, timeouts: self.timeouts };
        let life = Life {
            node: Node::new(config, machine, self.fork_rng()),
            ends: PeerMap::default(),
            paused: None,
        };
        assert!(
            self.hosts[host as usize].life.replace(life).is_none(),
            "host {host} is running already"
        );
        self.turns.wake(host);
    }

    /// The host's node, if it is running. It gets a turn, in case the caller changes it.
    pub fn node(&mut self, host: u32) -> Option<&mut Node<M>> {
        self.wake(host);
        self.peek(host)
    }

    /// Gives the host's node a turn.
    pub(crate) fn wake(&mut self, host: u32) {
        self.turns.wake(host);
    }

    /// The host's node, if it is running, to look at.
    pub fn peek(&mut self, host: u32) -> Option<&mut Node<M>> {
        Some(&mut self.hosts[host as usize].life.as_mut()?.node)
    }

    /// Ends the host's life without a word, and returns its node.
    pub fn crash(&mut self, host: u32) -> Option<Node<M>> {
        let life = self.hosts[host as usize].life.take()?;
        life.ends.values().for_each(|&end| self.sever(end));
        Some(life.node)
    }

    /// Ends the host's life with a goodbye to each peer, whatever work it has.
    pub fn stop(&mut self, host: u32) {
        let Some(life) = &self.hosts[host as usize].life else { return };
        for peer in life.ends.iter().map(|(peer, _)| peer).collect::<Vec<_>>() {
            self.execute(host, TransportCommand::Close(peer, GOODBYE.into()));
        }
        self.crash(host);
    }

    /// Stops the host's clock from giving it turns, as SIGSTOP would.
    pub fn pause(&mut self, host: u32) {
        if let Some(life) = &mut self.hosts[host as usize].life {
            life.paused.get_or_insert_default();
        }
    }

    /// Whether the host is paused.
    pub fn is_paused(&self, host: u32) -> bool {
        self.hosts[host as usize].life.as_ref().is_some_and(|life| life.paused.is_some())
    }

    /// Undoes [`Cluster::pause`].
    pub fn resume(&mut self, host: u32) {
        let waiting = self.hosts[host as usize].life.as_mut().and_then(|life| life.paused.take());
        waiting.into_iter().flatten().for_each(|packet| self.take_in(host, packet));
        self.turns.wake(host);
    }

    /// Drops everything from one host to another.
    pub fn cut(&mut self, from: u32, to: u32) {
        self.cuts.insert((from, to));
    }

    /// Undoes [`Cluster::cut`]. What the streams have not given up on is sent again.
    pub fn heal(&mut self, from: u32, to: u32) {
        self.cuts.remove(&(from, to));
        let ends =
            self.hosts[from as usize].life.iter().flat_map(|life| life.ends.values().copied());
        for end in ends.filter(|end| self.wires.host(end.other()) == to).collect::<Vec<_>>() {
            self.send(end, WireFrame::Resend);
        }
    }

    /// Delays the work channel from one host to another by `delay`, so that control overtakes it.
    pub fn set_backlog(&mut self, from: u32, to: u32, delay: Span) {
        self.backlogs.insert((from, to), delay);
    }

    /// Runs the next instant, unless it is after `limit`. Then the clock stops at `limit`.
    pub fn step(&mut self, limit: Time) -> bool {
        let next = earliest(self.packets.next_time(), self.turns.next_time())
            .filter(|&next| next <= limit);
        self.now = self.now.max(next.unwrap_or(limit));
        while let Some(packet) = self.packets.pop(self.now) {
            self.arrive(packet);
        }
        self.turns.fire(self.now);
        while let Some(host) = self.turns.pop_ready() {
            self.turn(host);
        }
        next.is_some()
    }

    fn turn(&mut self, host: u32) {
        let Some(life) =
            self.hosts[host as usize].life.as_mut().filter(|life| life.paused.is_none())
        else {
            return self.turns.arm(host, None);
        };
        let commands: Vec<_> = life.node.advance(self.now).collect();
        if self.checks_invariants {
            life.node.check_invariants();
        }
        let is_drained = life.node.machine().is_drained();
        self.turns.arm(host, life.node.deadline());
        for command in commands {
            self.execute(host, command);
        }
        if is_drained {
            self.stop(host);
        }
    }

    fn execute(&mut self, host: u32, command: TransportCommand) {
        match command {
            TransportCommand::Send(peer, channel, bytes) => {
                self.send_to(host, peer, WireFrame::Data(channel, bytes));
            }
            TransportCommand::Ping(peer) | TransportCommand::KeepAlive(peer) => {
                self.send_to(host, peer, WireFrame::Ping)
            }
            TransportCommand::Close(peer, cause) => {
                if cause.starts_with(Violation::PREFIX) {
                    self.violations.push(cause.clone());
                }
                if let Some(end) = self.life(host).ends.remove(peer) {
                    self.shut(end);
                    self.send(end, WireFrame::Close(cause));
                }
            }
            TransportCommand::Dial(peer, address) => {
                if let Some(&listener) = self.listeners.get(&address) {
                    let end = self.wires.open(host, peer, listener, address);
                    self.life(host).ends.insert(peer, end);
                    self.send(end, WireFrame::Dial(FIRST_REDIAL));
                }
            }
            TransportCommand::Resolve(name) => {
                let running = self
                    .listeners
                    .iter()
                    .filter(|&(_, &host)| self.hosts[host as usize].life.is_some());
                let found =
                    (name == Self::NAME).then(|| running.map(|(&address, _)| address).collect());
                self.tell(host, TransportEvent::Resolved(name, found.ok_or("no such name".into())));
            }
        }
    }

    fn life(&mut self, host: u32) -> &mut Life<M> {
        self.hosts[host as usize].life.as_mut().expect("the host is running")
    }

    fn tell(&mut self, host: u32, event: TransportEvent<'_>) {
        let now = self.now;
        self.life(host).node.handle(now, event);
        self.turns.wake(host);
    }

    fn is_remote(&self, end: ConnectionEnd) -> bool {
        [end, end.other()].iter().all(|&end| !self.hosts[self.wires.host(end) as usize].beside_all)
    }

    /// Ends a connection in a crash. The last of what this end had sent may never get out.
    fn sever(&mut self, end: ConnectionEnd) {
        let in_flight = Span(self.rng.random_range(0..=self.latency.round_trip.0));
        self.wires.shut(end, self.now + in_flight);
    }

    /// Closes one end. What it has sent gets one chance, as in the runtime: it all arrives over a
    /// steady network, while over an uneven one the last of it may be lost.
    fn shut(&mut self, end: ConnectionEnd) {
        if self.latency.jitter == Span::ZERO {
            self.wires.shut(end, Time::NEVER);
        } else {
            self.sever(end);
        }
    }

    fn send_to(&mut self, host: u32, peer: Peer, frame: WireFrame) {
        if let Some(&end) = self.life(host).ends.get(peer) {
            self.send(end, frame);
        }
    }

    fn send(&mut self, from: ConnectionEnd, frame: WireFrame) {
        let mut trip =
            if self.is_remote(from) { self.latency.trip(&mut self.rng) } else { Span::ZERO };
        let channel =
            if let WireFrame::Data(channel, _) = frame { channel } else { Channel::Control };
        if channel == Channel::Work {
            let hosts = (self.wires.host(from), self.wires.host(from.other()));
            trip += self.backlogs.get(&hosts).copied().unwrap_or_default();
        }
        let at = self.wires.arrival(from, channel, self.now + trip);
        self.packets.push(at, Packet { from, frame });
    }

    fn arrive(&mut self, packet: Packet) {
        let (from, to) = (packet.from, packet.from.other());
        let host = self.wires.host(to);
        let reaches = !self.cuts.contains(&(self.wires.host(from), host))
            && self.wires.still_leads_to(to, self.hosts[host as usize].address);
        let reaches = reaches && self.hosts[host as usize].life.is_some();
        if let WireFrame::Dial(wait) = packet.frame
            && !reaches
            && self.wires.peer(from).is_some()
        {
            self.packets.push(self.now + wait, Packet { from, frame: WireFrame::Dial(wait * 2) });
        }
        for frame in self.wires.pass(self.now, packet, reaches) {
            match &mut self.life(host).paused {
                Some(socket) => socket.push(Packet { from, frame }),
                None => self.take_in(host, Packet { from, frame }),
            }
        }
    }

    fn take_in(&mut self, host: u32, Packet { from, frame }: Packet) {
        let (end, now) = (from.other(), self.now);
        let Some(peer) = self.wires.peer(end) else {
            match frame {
                WireFrame::Dial(_) => self.accept(now, host, end),
                WireFrame::Close(_) => {}
                // The stateless reset of a listener that does not know the connection.
                _ if end.listens() => self.send(end, WireFrame::Close("it has restarted".into())),
                _ => {}
            }
            return;
        };
        let round_trip =
            if self.is_remote(end) { self.latency.mean_round_trip() } else { Span::ZERO };
        self.tell(host, TransportEvent::Heard(peer, round_trip));
        match frame {
            WireFrame::Ack => return,
            WireFrame::Close(cause) => return self.closed(host, peer, cause),
            WireFrame::Open => {
                if !end.listens() {
                    self.send(end, WireFrame::Open);
                }
                let tenant = self.hosts[self.wires.host(from) as usize].tenant.clone();
                self.tell(host, TransportEvent::Opened(peer, tenant));
            }
            WireFrame::Data(channel, bytes) => {
                self.tell(host, TransportEvent::Received(peer, channel, &bytes))
            }
            WireFrame::Dial(_) | WireFrame::Ping | WireFrame::Resend => {}
        }
        if self.wires.owe_ack(end) {
            self.send(end, WireFrame::Ack);
        }
    }

    fn accept(&mut self, now: Time, host: u32, end: ConnectionEnd) {
        let remote = self.hosts[self.wires.host(end.other()) as usize].address;
        if let Some(peer) = self.life(host).node.accept(now, remote) {
            self.life(host).ends.insert(peer, end);
            self.wires.accept(end, peer);
            self.tell(host, TransportEvent::Heard(peer, Span::ZERO));
            self.send(end, WireFrame::Open);
        }
    }

    fn closed(&mut self, host: u32, peer: Peer, cause: String) {
        if let Some(end) = self.life(host).ends.remove(peer) {
            self.shut(end);
        }
        self.tell(host, TransportEvent::Closed(peer, cause));
    }
}
