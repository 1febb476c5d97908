//! A machine and its connections.

mod liveness;
mod members;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::rc::Rc;

use slab::Slab;
use spadger_protocol::{
    Action, Hello, Input, Machine, Member, Message, NodeId, Outbox, Peer, PeerInfo, Profile, Rng,
    Role, Span, Tenant, TenantId, Time, Violation, earliest, limits,
};

use self::liveness::MIN_KEEP_ALIVE;
use crate::addresses::AddressBook;
use crate::greeting::{check_hello, check_versions, dialable};
use crate::suspicion::{Patience, Pulse};
use crate::{Command, Config, Event, GOODBYE, Timeouts, Unreachable};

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
    connections: Slab<Connection>,
    /// Connections that closed this turn. Their numbers are kept until its commands are out.
    closed: Vec<Peer>,
    /// Peers that are up. Two schedulers have a connection each way.
    up: BTreeMap<(Side, TenantId, NodeId), Peer>,
    addresses: AddressBook,
    patience: Patience,
    check_at: Option<Time>,
    announce_at: Option<Time>,
    announced_keep_alive: Span,
    out: Outbox,
    commands: Vec<Command>,
    rng: Rng,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Side {
    Dialled,
    Accepted,
}

#[derive(Debug)]
struct Connection {
    side: Side,
    remote: SocketAddr,
    stage: Stage,
    greet_by: Time,
    pulse: Pulse,
    round_trip: Span,
    keep_alive: Span,
}

#[derive(Debug)]
enum Stage {
    Opening { answered: bool },
    AwaitingVersions(Tenant),
    AwaitingHello(Tenant),
    Up(TenantId, Rc<Hello>),
    Closed,
}

impl<M: Machine> Node<M> {
    /// A node that dials its seeds on its first turn.
    pub fn new(config: Config, machine: M, rng: Rng) -> Self {
        Self {
            machine,
            hello: config.hello,
            connections: Slab::new(),
            closed: Vec::new(),
            up: BTreeMap::new(),
            addresses: AddressBook::new(config.seeds),
            patience: Patience::new(config.timeouts),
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

    /// The schedulers that this node has dialled and greeted.
    pub fn schedulers(&self) -> Vec<Member> {
        self.members(Side::Dialled).collect()
    }

    /// The seeds and members that it has not reached.
    pub fn unreachable(&self) -> Vec<Unreachable> {
        self.addresses.unreachable()
    }

    /// Names an incoming connection, unless there are too many.
    pub fn accept(&mut self, now: Time, remote: SocketAddr) -> Option<Peer> {
        (self.connections.len() - self.up.len() < MAX_STRANGERS)
            .then(|| self.open(now, Side::Accepted, remote))
    }

    /// Tells the machine to finish its work.
    pub fn drain(&mut self, now: Time) {
        self.notify(now, Input::Drain);
    }

    /// Takes one event.
    pub fn handle(&mut self, now: Time, event: Event) {
        if self.check_at.is_some_and(|due| now - due > Timeouts::SOLE_SCHEDULER) {
            self.wake_from_freeze(now);
        }
        match event {
            Event::Message(peer, message) => {
                if let Err(cause) = self.receive(now, peer, message) {
                    self.close(now, peer, cause);
                }
            }
            Event::Heard(peer, round_trip) => self.hear(now, peer, round_trip),
            Event::Opened(peer, tenant) => {
                if let stage @ Stage::Opening { .. } = &mut self.connections[peer.0 as usize].stage
                {
                    *stage = Stage::AwaitingVersions(tenant);
                    self.send(
                        now,
                        peer,
                        Message::Versions { oldest: Hello::OLDEST, newest: Hello::NEWEST },
                    );
                }
            }
            Event::Closed(peer, cause) => drop(self.forget(now, peer, &cause)),
            Event::Resolved(name, result) => self.addresses.resolved(now, &name, result),
            Event::Packets(packets) => self.notify(now, Input::Packets(packets)),
        }
    }

    /// Ends a turn, and returns its commands. They must be carried out before the next event.
    pub fn advance(&mut self, now: Time) -> std::vec::Drain<'_, Command> {
        if let Some(due) = self.check_at.take_if(|due| *due <= now) {
            self.check(now, now - due);
        }
        self.machine.advance(now, &mut self.out);
        self.carry_out(now);
        for address in self.addresses.advance(now, &mut self.commands) {
            let peer = self.open(now, Side::Dialled, address);
            self.commands.push(Command::Dial(peer, address));
        }
        if self.announce_at.is_some_and(|due| due <= now) {
            self.announce(now);
        }
        for peer in self.closed.drain(..) {
            self.connections.remove(peer.0 as usize);
        }
        self.commands.drain(..)
    }

    /// When the next turn is due if no event arrives.
    pub fn deadline(&self) -> Option<Time> {
        let own = earliest(self.addresses.deadline(), earliest(self.check_at, self.announce_at));
        earliest(own, self.machine.deadline())
    }

    fn open(&mut self, now: Time, side: Side, remote: SocketAddr) -> Peer {
        self.check_by(now + DIAL_WITHIN);
        Peer(self.connections.insert(Connection {
            side,
            remote,
            stage: Stage::Opening { answered: false },
            greet_by: now + DIAL_WITHIN,
            pulse: Pulse::new(now),
            round_trip: Span::ZERO,
            keep_alive: MIN_KEEP_ALIVE,
        }) as u32)
    }

    fn hear(&mut self, now: Time, peer: Peer, round_trip: Span) {
        let connection = &mut self.connections[peer.0 as usize];
        connection.pulse.hear(now);
        if let Stage::Opening { answered: answered @ false } = &mut connection.stage {
            (*answered, connection.greet_by) = (true, now + GREET_WITHIN);
        }
        if round_trip.0.abs_diff(connection.round_trip.0) > connection.round_trip.0 / 8 {
            connection.round_trip = round_trip;
            if let Stage::Up(..) = connection.stage {
                self.notify(now, Input::RoundTrip(peer, round_trip));
            }
        }
    }

    fn receive(&mut self, now: Time, peer: Peer, message: Message) -> Result<(), String> {
        let connection = &mut self.connections[peer.0 as usize];
        match (&connection.stage, message) {
            (Stage::Up(_, hello), Message::Members { schedulers, keep_alive })
                if is_scheduler(hello) =>
            {
                connection.keep_alive = keep_alive.max(MIN_KEEP_ALIVE);
                let seen_at = connection.remote.ip();
                for Member { id, address } in schedulers {
                    self.learn(now, dialable(&address, seen_at), id);
                }
            }
            (Stage::Up(..), message) => {
                self.tell(now, Input::Message(peer, message)).map_err(|error| error.to_string())?
            }
            (Stage::AwaitingVersions(tenant), Message::Versions { oldest, newest }) => {
                check_versions(oldest, newest)?;
                connection.stage = Stage::AwaitingHello(tenant.clone());
                if connection.side == Side::Accepted {
                    self.send(now, peer, Message::Hello(Box::new(self.hello.clone())));
                }
            }
            (Stage::AwaitingHello(tenant), Message::Hello(hello)) => {
                let tenant = tenant.clone();
                self.greet(now, peer, tenant, hello.into())?
            }
            (Stage::Closed, _) => {}
            _ => return Err(Violation::UNEXPECTED.to_string()),
        }
        Ok(())
    }

    /// The listener speaks first, so a dialler drops a second way to one scheduler unnoticed.
    fn greet(
        &mut self,
        now: Time,
        peer: Peer,
        tenant: Tenant,
        hello: Rc<Hello>,
    ) -> Result<(), String> {
        let Connection { side, remote, round_trip, .. } = self.connections[peer.0 as usize];
        check_hello(&hello, tenant.id, side == Side::Dialled)?;
        let known = self.up.get(&(side, tenant.id, hello.id)).copied();
        match side {
            Side::Dialled if known.is_some() || hello.id == self.hello.id => {
                self.addresses.alias(remote, hello.id);
                return Err("already connected".into());
            }
            Side::Dialled => {
                self.addresses.connected(now, remote, hello.id, peer);
                self.send(now, peer, Message::Hello(Box::new(self.hello.clone())));
                tracing::info!("connected to the scheduler at {remote}");
            }
            Side::Accepted
                if is_scheduler(&hello) && self.members(side).count() >= limits::SCHEDULERS =>
            {
                return Err("the fleet has its limit of schedulers".into());
            }
            Side::Accepted => {
                if let Some(old) = known {
                    self.close(now, old, "it has connected again".into());
                }
                if let Role::Worker(profile) = &hello.role {
                    let Profile { name, slots, .. } = &**profile;
                    tracing::info!("worker {name:?} joined from {remote} with {slots} slots");
                }
            }
        }
        self.connections[peer.0 as usize].stage = Stage::Up(tenant.id, Rc::clone(&hello));
        self.up.insert((side, tenant.id, hello.id), peer);
        self.patience.welcome(now, hello.id);
        self.check_by(now + Span::millis(1));

        if let Role::Scheduler { address } = &hello.role {
            self.learn(now, dialable(address, remote.ip()), hello.id);
            self.membership_changed(now);
        }
        if side == Side::Accepted {
            self.send(now, peer, self.announcement());
            if self.keep_alive() > self.announced_keep_alive {
                self.membership_changed(now);
            }
        }
        self.tell(now, Input::Up(peer, PeerInfo { hello, tenant, round_trip }))
            .map_err(|error| error.to_string())
    }

    fn send(&mut self, now: Time, peer: Peer, message: Message) {
        let connection = &mut self.connections[peer.0 as usize];
        if connection.pulse.send(now)
            && let Stage::Up(_, hello) = &connection.stage
        {
            let timeout = self.patience.timeout(
                &self.hello.role,
                &hello.role,
                self.up.len(),
                connection.round_trip,
            );
            self.check_by(now + timeout / Pulse::BEATS);
        }
        self.commands.push(Command::Send(peer, message));
    }

    fn tell(&mut self, now: Time, input: Input) -> Result<(), Violation> {
        let result = self.machine.handle(now, input, &mut self.out);
        self.carry_out(now);
        result
    }

    fn notify(&mut self, now: Time, input: Input) {
        self.tell(now, input).expect("only a greeting or a message can break the protocol");
    }

    fn carry_out(&mut self, now: Time) {
        let (mut out, mut hang_ups) = (std::mem::take(&mut self.out), Vec::new());
        for action in out.drain() {
            match action {
                Action::Send(peer, message) => self.send(now, peer, message),
                Action::HangUp(peer) => hang_ups.push(peer),
            }
        }
        self.out = out;
        for peer in hang_ups {
            self.close(now, peer, HUNG_UP.into());
        }
    }

    fn close(&mut self, now: Time, peer: Peer, cause: String) {
        if self.forget(now, peer, &cause) {
            self.commands.push(Command::Close(peer, cause));
        }
    }

    /// Takes a connection down, and returns whether it was not down already.
    fn forget(&mut self, now: Time, peer: Peer, cause: &str) -> bool {
        let Connection { side, remote, ref mut stage, .. } = self.connections[peer.0 as usize];
        let stage = std::mem::replace(stage, Stage::Closed);
        if let Stage::Closed = stage {
            return false;
        }
        self.closed.push(peer);
        if side == Side::Dialled && self.addresses.closed(now, remote, cause, &mut self.rng) {
            let news = format!("no connection to the scheduler at {remote}: {cause}");
            match cause {
                HUNG_UP | GOODBYE => tracing::info!("{news}"),
                _ => tracing::warn!("{news}"),
            }
        }
        if let Stage::Up(tenant, hello) = stage {
            self.up.remove(&(side, tenant, hello.id));
            match &hello.role {
                Role::Scheduler { .. } => self.membership_changed(now),
                Role::Worker(profile) => tracing::info!("worker {:?} left: {cause}", profile.name),
                Role::Client => tracing::debug!("the client at {remote} left: {cause}"),
            }
            self.notify(now, Input::Down(peer));
        }
        true
    }
}

fn is_scheduler(hello: &Hello) -> bool {
    matches!(hello.role, Role::Scheduler { .. })
}
