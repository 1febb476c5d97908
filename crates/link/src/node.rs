//! A machine and its connections.

mod cells;
mod gossip;
mod greeting;
mod liveness;
mod members;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::rc::Rc;

use slab::Slab;
use spadger_core::{NodeId, Rng, Span, TenantId, Time, earliest};
use spadger_machine::{Action, Input, Machine, Outbox, Peer, Violation};
use spadger_wire::codec::{Channel, Encoder, Frame};
use spadger_wire::{CellName, Hello, Member, Role, Tenant};

use self::cells::CellChoice;
use self::gossip::{Briefing, Gossip};
use self::liveness::MIN_KEEP_ALIVE;
use crate::addresses::AddressBook;
use crate::detector::FailureDetector;
use crate::directory::Directory;
use crate::heartbeat::Heartbeat;
use crate::inbox::Inbox;
use crate::{GOODBYE, LinkConfig, TransportCommand, TransportEvent, Unreachable};

/// Why a connection is closed when a machine is done with it.
const HUNG_UP: &str = "no longer needed";
/// How long a dial may go unanswered, and how long the greeting may take once it is answered.
const DIAL_WITHIN: Span = Span::secs(1);
const GREET_WITHIN: Span = Span::secs(10);
/// Connections that have yet to prove who they are. More are refused, and dial again later.
const MAX_STRANGERS: usize = 2048;

/// A [`Machine`] with what it needs to live in a fleet. Like the machine, it works in turns.
#[derive(Debug)]
pub struct Node<M> {
    machine: M,
    hello: Hello,

    connections: Slab<PeerConnection>,
    /// Connections that have been given frames to send during this turn.
    sending: Vec<Peer>,
    /// Connections that closed this turn. Their numbers are kept until its commands are out.
    closed: Vec<Peer>,
    up: BTreeMap<PeerIdentity, Peer>,
    addresses: AddressBook,
    directory: Directory,
    gossip: Gossip,
    choice: CellChoice,
    detector: FailureDetector,
    check_at: Option<Time>,
    announce_at: Option<Time>,
    announced_keep_alive: Span,
    out: Outbox,
    commands: Vec<TransportCommand>,
    rng: Rng,
}

/// What no two peers that are up share. Two schedulers have a connection each way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct PeerIdentity {
    side: Side,
    tenant: TenantId,
    id: NodeId,
}

impl PeerIdentity {
    fn of(side: Side, tenant: &Tenant, hello: &Hello) -> Self {
        // Schedulers know a worker by its id alone, whichever kind of key it has.
        let is_worker = matches!(hello.role, Role::Worker(_));
        Self { side, tenant: if is_worker { TenantId::WORKERS } else { tenant.id }, id: hello.id }
    }
}

/// How this node came by a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Side {
    Dialled,
    Accepted,
}

#[derive(Debug)]
struct PeerConnection {
    side: Side,
    remote: SocketAddr,
    stage: Stage,
    greet_by: Time,
    heartbeat: Heartbeat,
    /// Whether the machine has been told that the peer is silent.
    is_silent: bool,
    /// Whether it has been sent a keep-alive, and nothing has been heard since.
    awaits_keep_alive: bool,
    /// From when a dialler is due the scheduler's announcement again.
    announce_again_at: Time,
    round_trip: Span,
    /// These three are as the peer has announced, if it is a scheduler.
    keep_alive: Span,
    its_lost_after: Span,
    has_other_cells: bool,
    /// Whether this node has asked the peer for its directory.
    is_followed: bool,
    briefing: Briefing,
    /// Whether the machine has been told that the peer is spare.
    is_spare: bool,
    encoder: Encoder,
    inbox: Inbox,
}

#[derive(Debug)]
enum Stage {
    Opening {
        answered: bool,
    },
    AwaitingVersion(Tenant),
    AwaitingHello(Tenant),
    /// A worker has had the scheduler's greeting, and has asked about cells before it answers.
    Inquiring {
        tenant: Tenant,
        hello: Rc<Hello>,
        had_home: bool,
    },
    Up(Tenant, Rc<Hello>),
    Closed,
}

impl<M: Machine> Node<M> {
    /// A node that dials its seeds on its first turn.
    pub fn new(config: LinkConfig, machine: M, rng: Rng) -> Self {
        Self {
            machine,
            hello: config.hello,

            connections: Slab::new(),
            sending: Vec::new(),
            closed: Vec::new(),
            up: BTreeMap::new(),
            addresses: AddressBook::new(config.seeds),
            directory: Directory::default(),
            gossip: Gossip::default(),
            choice: CellChoice::default(),
            detector: FailureDetector::new(config.timeouts),
            check_at: None,
            announce_at: None,
            announced_keep_alive: MIN_KEEP_ALIVE,
            out: Outbox::default(),
            commands: Vec::new(),
            rng,
        }
    }

    /// The machine.
    pub fn machine(&mut self) -> &mut M {
        &mut self.machine
    }

    /// This life of the node.
    pub fn id(&self) -> NodeId {
        self.hello.id
    }

    /// The schedulers that this node has dialled and greeted.
    pub fn schedulers(&self) -> Vec<Member> {
        self.peers(Side::Dialled).filter_map(|peer| self.member(peer)).collect()
    }

    /// Gives it other schedulers to start from.
    pub fn replace_seeds(&mut self, now: Time, seeds: Vec<String>) {
        self.addresses.replace_seeds(now, seeds);
    }

    /// Has a worker wait at least so long for a silent scheduler. That suits one whose death it would
    /// hear of in another way.
    pub fn set_least_patience(&mut self, patience: Span) {
        self.detector.least_patience = patience;
    }

    /// The seeds and members that it has not reached.
    pub fn unreachable(&self) -> Vec<Unreachable> {
        self.addresses.unreachable()
    }

    /// Whether it has yet to learn of the fleet's other cells, or to try some scheduler once.
    pub fn is_exploring(&self) -> bool {
        let has_other_cells = |(_, connection): (_, &PeerConnection)| connection.has_other_cells;
        (self.directory.is_empty() && self.connections.iter().any(has_other_cells))
            || self.unreachable().iter().any(|missing| missing.cause.is_none())
    }

    /// Names an incoming connection, unless there are too many that have yet to prove who they are.
    /// The last quarter of their places is kept for hosts that have few, so no host can take all.
    pub fn accept(&mut self, now: Time, remote: SocketAddr) -> Option<Peer> {
        const UNRESERVED: usize = MAX_STRANGERS / 4 * 3;
        const FEW: usize = 8;
        /// A host on IPv6 can choose among all the addresses of its /64.
        fn host(address: SocketAddr) -> IpAddr {
            match address.ip().to_canonical() {
                IpAddr::V6(ip) => IpAddr::V6(Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64)),
                ip => ip,
            }
        }

        let strangers = self.connections.len() - self.up.len();
        if strangers >= MAX_STRANGERS {
            return None;
        }
        if strangers >= UNRESERVED {
            let from_same_host = self.connections.iter().filter(|(_, connection)| {
                connection.hello().is_none() && host(connection.remote) == host(remote)
            });
            if from_same_host.count() >= FEW {
                return None;
            }
        }
        Some(self.open(now, Side::Accepted, remote))
    }

    /// Tells the machine to finish its work.
    pub fn drain(&mut self, now: Time) {
        self.notify(now, Input::Drain);
    }

    /// Tells the machine what share of a core the node has lately used.
    pub fn set_utilization(&mut self, now: Time, share: f64) {
        self.notify(now, Input::Utilization(share));
    }

    /// Whether the node can use more of a channel's bytes. The rest should wait in the transport,
    /// whose flow control then holds the peer back.
    #[inline]
    pub fn wants(&self, peer: Peer, channel: Channel) -> bool {
        let connection = &self.connections[peer.0 as usize];
        !matches!(connection.stage, Stage::Closed) && connection.inbox.decoder.wants(channel)
    }

    /// Takes one event.
    pub fn handle(&mut self, now: Time, event: TransportEvent<'_>) {
        self.notice_freeze(now);
        match event {
            TransportEvent::Received(peer, channel, bytes) => {
                self.connection(peer).inbox.decoder.feed(channel, bytes);
                if let Err(cause) = self.read_frames(now, peer) {
                    self.close(now, peer, cause);
                }
            }
            TransportEvent::Heard(peer, round_trip) => self.hear(now, peer, round_trip),
            TransportEvent::Opened(peer, tenant) => self.send_version(now, peer, tenant),
            TransportEvent::Key(peer, change) => self.change_key(now, peer, change),
            TransportEvent::Closed(peer, cause) => self.forget(now, peer, &cause),
            TransportEvent::Resolved(name, result) => {
                self.addresses.resolved(now, &name, result);
                self.choice.is_stale = true;
            }
            TransportEvent::Packets(packets) => self.notify(now, Input::Packets(packets)),
        }
    }

    /// Ends a turn, and returns its commands. They must be carried out before the next event.
    pub fn advance(&mut self, now: Time) -> std::vec::Drain<'_, TransportCommand> {
        if let Some(due) = self.check_at.take_if(|due| *due <= now) {
            self.check(now, now - due);
        }
        self.gossip(now);
        if self.choice.is_stale {
            self.choose_cells(now);
        }
        self.machine.advance(now, &mut self.out);
        self.carry_out(now);
        // The machine may have named other cells. What it is told of them takes another turn.
        if self.choice.is_stale {
            self.choose_cells(now);
            self.check_by(now);
        }
        for address in self.addresses.advance(now, &mut self.commands) {
            let peer = self.open(now, Side::Dialled, address);
            self.commands.push(TransportCommand::Dial(peer, address));
        }
        if self.announce_at.is_some_and(|due| due <= now) {
            self.announce(now);
        }
        for peer in self.sending.drain(..) {
            self.connections[peer.0 as usize].flush(peer, &mut self.commands);
        }
        for peer in self.closed.drain(..) {
            self.connections.remove(peer.0 as usize);
        }
        self.commands.drain(..)
    }

    /// When the next turn is due if no event arrives.
    pub fn deadline(&self) -> Option<Time> {
        let own = earliest(self.addresses.deadline(), earliest(self.check_at, self.announce_at));
        earliest(earliest(own, self.gossip.deadline()), self.machine.deadline())
    }

    /// Panics if the node's tables, or its machine's, contradict each other. Call it between turns.
    pub fn check_invariants(&self) {
        let mut up = 0;
        for (index, connection) in &self.connections {
            assert!(connection.encoder.is_empty(), "a turn left frames unsent");
            assert!(self.check_at.is_some(), "a connection has no one watching it");
            if let Stage::Up(tenant, hello) = &connection.stage {
                let identity = PeerIdentity::of(connection.side, tenant, hello);
                assert_eq!(self.up.get(&identity), Some(&Peer(index as u32)));
                up += 1;
            }
        }
        assert_eq!(up, self.up.len(), "a peer is listed as up, and is not");
        self.machine.check_invariants();
    }

    #[inline]
    fn connection(&mut self, peer: Peer) -> &mut PeerConnection {
        &mut self.connections[peer.0 as usize]
    }

    fn open(&mut self, now: Time, side: Side, remote: SocketAddr) -> Peer {
        self.check_by(now + DIAL_WITHIN);
        let index = self.connections.insert(PeerConnection {
            side,
            remote,
            stage: Stage::Opening { answered: false },
            greet_by: now + DIAL_WITHIN,
            heartbeat: Heartbeat::new(now),
            round_trip: Span::ZERO,
            is_silent: false,
            awaits_keep_alive: false,
            announce_again_at: Time::NEVER,
            keep_alive: MIN_KEEP_ALIVE,
            // The peer may bind tasks to this node before its own figure has arrived.
            its_lost_after: crate::Timeouts::DEFAULT.lost_after,
            has_other_cells: false,
            is_followed: false,
            briefing: Briefing::Nothing,
            is_spare: false,
            encoder: Encoder::default(),
            inbox: Inbox::default(),
        });
        Peer(index as u32)
    }

    fn hear(&mut self, now: Time, peer: Peer, round_trip: Span) {
        if self.connection(peer).is_silent {
            self.welcome_back(now, peer);
        }
        let connection = self.connection(peer);
        connection.heartbeat.hear(now);
        if let Stage::Opening { answered: false } = connection.stage {
            connection.stage = Stage::Opening { answered: true };
            connection.greet_by = now + GREET_WITHIN;
        }
        if std::mem::take(&mut connection.awaits_keep_alive) {
            self.call_off_follow_up(now);
        }
        // The repeat answers a sign of life, so a large fleet is not woken all at once.
        if self.connection(peer).announce_again_at <= now {
            self.announce_to(now, peer, self.announcement());
        }
        let connection = self.connection(peer);
        // The machine hears only of changes that are large enough to matter.
        if round_trip.0.abs_diff(connection.round_trip.0) > connection.round_trip.0 / 8 {
            connection.round_trip = round_trip;
            if let Stage::Up(..) = connection.stage {
                self.notify(now, Input::RoundTrip(peer, round_trip));
            }
        }
    }

    fn read_frames(&mut self, now: Time, peer: Peer) -> Result<(), String> {
        loop {
            let connection = self.connection(peer);
            if let Stage::Closed = connection.stage {
                return Ok(());
            }
            match connection.inbox.next_frame() {
                Ok(Some(frame)) => self.receive(now, peer, frame)?,
                Ok(None) => return Ok(()),
                Err(error) => return Err(format!("{}{error}", Violation::PREFIX)),
            }
        }
    }

    fn receive(&mut self, now: Time, peer: Peer, frame: Frame) -> Result<(), String> {
        match (&self.connection(peer).stage, frame) {
            (Stage::Up(..), Frame::Message(message)) => {
                self.gossip.stir(now);
                let input = Input::Message(peer, message).narrow();
                let heard = input.and_then(|input| self.tell(now, input));
                heard.map_err(|violation| violation.to_string())
            }
            (
                Stage::Up(_, hello),
                Frame::Members { schedulers, keep_alive, lost_after, has_other_cells },
            ) if hello.role.is_scheduler() => {
                let connection = self.connection(peer);
                connection.keep_alive = keep_alive.max(MIN_KEEP_ALIVE);
                connection.its_lost_after = lost_after;
                if has_other_cells && !std::mem::replace(&mut connection.has_other_cells, true) {
                    self.choice.is_stale = true;
                }
                self.hear_members(now, peer, schedulers);
                Ok(())
            }
            (Stage::Up(_, hello), Frame::Directory { is_fresh, entries })
                if hello.role.is_scheduler() =>
            {
                self.hear_directory(now, peer, is_fresh, entries);
                Ok(())
            }
            (Stage::Inquiring { tenant, hello, had_home }, Frame::Directory { entries, .. }) => {
                let (tenant, hello, had_home) = (tenant.clone(), Rc::clone(hello), *had_home);
                self.end_inquiry(now, peer, had_home, entries);
                self.greet_if_served(now, peer, tenant, hello)
            }
            (Stage::AwaitingHello(_) | Stage::Up(..), Frame::Inquire(home)) => {
                self.answer_inquiry(now, peer, home)
            }
            (Stage::AwaitingVersion(tenant), Frame::Version(theirs)) => {
                let tenant = tenant.clone();
                self.check_version(now, peer, tenant, theirs)
            }
            (Stage::AwaitingHello(tenant), Frame::Hello(hello)) => {
                let tenant = tenant.clone();
                self.hear_hello(now, peer, tenant, hello.into())
            }
            _ => Err(Violation::UNEXPECTED.to_string()),
        }
    }

    fn send(&mut self, now: Time, peer: Peer, frame: Frame) {
        let connection = &mut self.connections[peer.0 as usize];
        if let Stage::Closed = connection.stage {
            return;
        }
        if connection.encoder.is_empty() {
            self.sending.push(peer);
        }
        connection.encoder.encode(frame);

        if !connection.heartbeat.is_awaiting_answer() {
            self.await_answer(now, peer);
        }
    }

    fn tell(&mut self, now: Time, input: Input<M::Incoming>) -> Result<(), Violation> {
        let result = self.machine.handle(now, input, &mut self.out);
        self.carry_out(now);
        result
    }

    fn notify(&mut self, now: Time, input: Input<M::Incoming>) {
        self.tell(now, input).expect("only a greeting or a message can break the protocol");
    }

    fn carry_out(&mut self, now: Time) {
        let mut out = std::mem::take(&mut self.out);
        let mut hang_ups = Vec::new();
        for action in out.drain() {
            match action {
                Action::Send(peer, message) => self.send(now, peer, Frame::Message(message)),
                Action::HangUp(peer, reason) => hang_ups.push((peer, reason)),
                Action::UseCells(cells) => {
                    self.choice = CellChoice { named: Some(cells), is_stale: true }
                }
            }
        }
        self.out = out;
        for (peer, reason) in hang_ups {
            self.close(now, peer, reason.unwrap_or_else(|| HUNG_UP.into()));
        }
    }

    fn close(&mut self, now: Time, peer: Peer, cause: String) {
        let connection = &mut self.connections[peer.0 as usize];
        if let Stage::Closed = connection.stage {
            return;
        }
        connection.flush(peer, &mut self.commands);
        self.forget(now, peer, &cause);
        self.commands.push(TransportCommand::Close(peer, cause));
    }

    /// Takes a connection down, unless it is down already.
    fn forget(&mut self, now: Time, peer: Peer, cause: &str) {
        let connection = self.connection(peer);
        let PeerConnection { side, remote, .. } = *connection;
        let stage = std::mem::replace(&mut connection.stage, Stage::Closed);
        if let Stage::Closed = stage {
            return;
        }
        self.closed.push(peer);
        self.choice.is_stale |= side == Side::Dialled;
        if side == Side::Dialled && self.addresses.closed(now, remote, cause, &mut self.rng) {
            let news = format!("no connection to the scheduler at {remote}: {cause}");
            match cause {
                HUNG_UP | GOODBYE => tracing::info!("{news}"),
                _ => tracing::warn!("{news}"),
            }
        }
        if let Stage::Up(tenant, hello) = stage {
            self.up.remove(&PeerIdentity::of(side, &tenant, &hello));
            match &hello.role {
                Role::Scheduler { cell, .. } => {
                    self.part_from_scheduler(now, cell, hello.id, cause)
                }
                Role::Worker(profile) => tracing::info!("worker {:?} left: {cause}", profile.name),
                Role::Client(client) => {
                    let (id, key) = (hello.id.short(), tenant.describe_key());
                    tracing::info!("client {id} {:?} with {key} left: {cause}", client.name);
                }
            }
            self.gossip.stir(now);
            self.notify(now, Input::Down(peer));
        }
    }
}

impl PeerConnection {
    /// The peer's greeting, while it is up.
    fn hello(&self) -> Option<&Hello> {
        match &self.stage {
            Stage::Up(_, hello) => Some(hello),
            _ => None,
        }
    }

    /// The peer's cell, while it is up.
    fn cell(&self) -> Option<&CellName> {
        self.hello()?.role.cell()
    }

    /// Hands what has been encoded to the transport.
    fn flush(&mut self, peer: Peer, commands: &mut Vec<TransportCommand>) {
        for channel in Channel::ALL {
            let send = |bytes| commands.push(TransportCommand::Send(peer, channel, bytes));
            self.encoder.drain(channel, send);
        }
    }
}
