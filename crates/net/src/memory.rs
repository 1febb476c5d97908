//! A transport between the nodes of one process, with no socket, key or encryption.
//!
//! Each node has a queue of *letters*, and a connection is a number that both ends know. Nothing is
//! lost or reordered, and the machines' own credit bounds what waits.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Context;

use bytes::Bytes;
use rustc_hash::FxHashMap;
use spadger_core::{Span, Time};
use spadger_link::{GOODBYE, TransportCommand, TransportEvent};
use spadger_machine::{Peer, PeerMap};
use spadger_wire::Tenant;
use spadger_wire::codec::Channel;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::transport::{Link, Transport};

/// Letters read in one turn.
const LETTERS_PER_TURN: usize = 1024;
/// How often a connection that is in use measures its round trip.
const PING_EVERY: Span = Span::millis(2);
/// The round trip until it has been measured.
const FIRST_ROUND_TRIP: Span = Span::micros(100);
const NO_LISTENER: &str = "nothing answers there";

/// Where the nodes of one fleet find its schedulers. Their addresses are only names, and lead to no port.
#[derive(Clone, Debug, Default)]
pub struct Switchboard(Arc<Mutex<Vec<(SocketAddr, Postbox)>>>);

type Postbox = UnboundedSender<(ConnectionId, Letter)>;
type ConnectionId = u64;

#[derive(Debug)]
enum Letter {
    /// With the way back to the dialler.
    Dial(Postbox),
    Bytes(Channel, Bytes),
    /// Each has the time at which the ping was sent.
    Ping(Time),
    Pong(Time),
    Close(String),
}

pub(crate) struct MemoryTransport {
    switchboard: Switchboard,
    own_postbox: Postbox,
    letters: UnboundedReceiver<(ConnectionId, Letter)>,
    arrived: Vec<(ConnectionId, Letter)>,
    connections: PeerMap<MemoryConnection>,
    peers: FxHashMap<ConnectionId, Peer>,
    /// Events for the next turn.
    deferred: Vec<TransportEvent<'static>>,
}

struct MemoryConnection {
    id: ConnectionId,
    far_end: Postbox,
    round_trip: Span,
    ping_at: Time,
}

impl Switchboard {
    /// An address for the next scheduler.
    pub(crate) fn next_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.listeners().len() as u16 + 1).into()
    }

    fn listeners(&self) -> MutexGuard<'_, Vec<(SocketAddr, Postbox)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl MemoryTransport {
    pub(crate) fn new(switchboard: Switchboard, listens_on: Option<SocketAddr>) -> Self {
        let (own_postbox, letters) = unbounded_channel();
        switchboard.listeners().extend(listens_on.map(|address| (address, own_postbox.clone())));
        Self {
            switchboard,
            own_postbox,
            letters,
            arrived: Vec::new(),
            connections: PeerMap::default(),
            peers: FxHashMap::default(),
            deferred: Vec::new(),
        }
    }

    fn dial(&mut self, peer: Peer, address: SocketAddr) -> TransportEvent<'static> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let listeners = self.switchboard.listeners();
        let listener = listeners.iter().find(|(at, its)| *at == address && !its.is_closed());
        let Some((_, far_end)) = listener.cloned() else {
            return TransportEvent::Closed(peer, NO_LISTENER.into());
        };
        drop(listeners);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let dial = Letter::Dial(self.own_postbox.clone());
        self.add(peer, id, far_end).send(dial);
        TransportEvent::Opened(peer, Tenant::fleet())
    }

    fn accept(&mut self, now: Time, id: ConnectionId, far_end: Postbox, node: &mut impl Link) {
        let Some(peer) = node.accept(now, (Ipv4Addr::LOCALHOST, 0).into()) else {
            return drop(far_end.send((id, Letter::Close(NO_LISTENER.into()))));
        };
        self.add(peer, id, far_end);
        node.handle(now, TransportEvent::Opened(peer, Tenant::fleet()));
    }

    fn add(&mut self, peer: Peer, id: ConnectionId, far_end: Postbox) -> &MemoryConnection {
        let connection =
            MemoryConnection { id, far_end, round_trip: FIRST_ROUND_TRIP, ping_at: Time::ZERO };
        self.peers.insert(id, peer);
        self.connections.insert(peer, connection);
        &self.connections[peer]
    }

    fn remove(&mut self, peer: Peer) -> Option<MemoryConnection> {
        let connection = self.connections.remove(peer)?;
        self.peers.remove(&connection.id);
        Some(connection)
    }

    #[inline]
    fn read(&mut self, now: Time, id: ConnectionId, letter: Letter, node: &mut impl Link) {
        if let Letter::Dial(far_end) = letter {
            return self.accept(now, id, far_end, node);
        }
        let Some(&peer) = self.peers.get(&id) else { return };
        let connection = &mut self.connections[peer];
        if let Letter::Pong(sent) = letter {
            connection.round_trip = (connection.round_trip * 7 + (now - sent)) / 8;
        }
        node.handle(now, TransportEvent::Heard(peer, connection.round_trip));
        match letter {
            Letter::Bytes(channel, bytes) => {
                node.handle(now, TransportEvent::Received(peer, channel, &bytes))
            }
            Letter::Ping(sent) => connection.send(Letter::Pong(sent)),
            Letter::Close(cause) => {
                self.remove(peer);
                node.handle(now, TransportEvent::Closed(peer, cause));
            }
            Letter::Dial(_) | Letter::Pong(_) => {}
        }
    }
}

impl MemoryConnection {
    /// A node that has ended without a word is noticed by its silence, as on a network.
    #[inline]
    fn send(&self, letter: Letter) {
        let _ = self.far_end.send((self.id, letter));
    }

    fn ping(&mut self, now: Time) {
        self.ping_at = now + PING_EVERY;
        self.send(Letter::Ping(now));
    }
}

impl Transport for MemoryTransport {
    fn receive(&mut self, cx: &mut Context<'_>) -> bool {
        while self.arrived.len() < LETTERS_PER_TURN {
            if self.letters.poll_recv_many(cx, &mut self.arrived, LETTERS_PER_TURN).is_pending() {
                return false;
            }
        }
        true
    }

    fn deliver(&mut self, now: Time, node: &mut impl Link, _: &mut Context<'_>) {
        self.deferred.drain(..).for_each(|event| node.handle(now, event));
        let mut arrived = std::mem::take(&mut self.arrived);
        arrived.drain(..).for_each(|(id, letter)| self.read(now, id, letter, node));
        self.arrived = arrived;
    }

    #[inline]
    fn execute(&mut self, now: Time, command: TransportCommand) {
        match command {
            TransportCommand::Send(peer, channel, bytes) => {
                if let Some(connection) = self.connections.get_mut(peer) {
                    connection.send(Letter::Bytes(channel, bytes));
                    if connection.ping_at <= now {
                        connection.ping(now);
                    }
                }
            }
            TransportCommand::Ping(peer) | TransportCommand::KeepAlive(peer) => {
                if let Some(connection) = self.connections.get_mut(peer) {
                    connection.ping(now);
                }
            }
            TransportCommand::Close(peer, cause) => {
                if let Some(connection) = self.remove(peer) {
                    connection.send(Letter::Close(cause));
                }
            }
            TransportCommand::Dial(peer, address) => {
                let event = self.dial(peer, address);
                self.deferred.push(event);
            }
            TransportCommand::Resolve(name) => {
                self.deferred.push(TransportEvent::Resolved(name, Err(NO_LISTENER.into())))
            }
        }
    }

    fn transmit(&mut self, _: Time) {}

    fn deadline(&self) -> Option<Time> {
        (!self.deferred.is_empty()).then_some(Time::ZERO)
    }

    fn review_keys(&mut self, _: Time) {}

    fn close_all(&mut self, now: Time) {
        for peer in self.connections.iter().map(|(peer, _)| peer).collect::<Vec<_>>() {
            self.execute(now, TransportCommand::Close(peer, GOODBYE.into()));
        }
    }

    fn is_finished(&self) -> bool {
        true
    }
}
