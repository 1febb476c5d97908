//! One node's QUIC endpoint.
//!
//! It drives `quinn-proto` directly, within the node's turn. So there is no task, lock or channel
//! between a datagram and the machine, and a turn's replies and acknowledgements share packets.

mod cause;
mod congestion;
mod connection;
mod identity;
mod network;
mod reloading;
mod round_trip;
mod settings;
mod socket;
#[cfg(test)]
mod tests;
mod vetting;

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::{Context, Poll};

use quinn_proto::{ConnectionHandle, DatagramEvent, Endpoint, Incoming};
use spadger_core::{Span, Time};
use spadger_link::{GOODBYE, TransportCommand, TransportEvent};
use spadger_machine::{Peer, PeerMap};
use spadger_os::clock;
use tokio::task::JoinSet;

use self::connection::{MAX_FLUSH, QuicConnection, STOPPED_READING};
pub use self::network::Network;
use self::socket::{Datagram, Socket};
pub use self::socket::{Listener, socket_buffer_bytes};
use self::vetting::Vetting;
use crate::transport::{Link, Transport};

/// QUIC's timers are rounded up to this, so that those of a whole process ring together.
const TIMER_GRID: Span = Span::micros(500);
/// Datagrams read in one turn. More makes larger batches; fewer gets replies out sooner. Peers on
/// the same loop get a turn each for this node's one, so it must keep up with all of them.
const DATAGRAMS_PER_TURN: usize = 128;
const DATAGRAMS_PER_PEER: usize = 4;
/// Bytes that may wait for all peers together to read them. Credit and windows keep honest peers
/// far below. Past it, the peer with the most is disconnected.
const MAX_UNSENT: usize = 1 << 30;
/// Handshakes with addresses that may be forged. Further dials must first answer a Retry, which
/// costs them a round trip and this node no memory.
const MAX_UNVALIDATED: usize = 256;
/// A review may check a few signatures. This much time for each keeps a large fleet's turns short.
const REVIEW_SPACING: Span = Span::micros(500);
/// The longest that a node waits for its goodbyes: as long for the close as for what precedes it.
pub(crate) const GOODBYE_WITHIN: Span = Span(2 * MAX_FLUSH.0);

pub(crate) struct QuicTransport {
    network: Network,
    endpoint: Endpoint,
    /// The listener, if any, comes first. Others are bound for dials, and last as long as their
    /// connections.
    sockets: Vec<Rc<Socket>>,
    listens: bool,
    /// By [`ConnectionHandle`], whose numbers are as small and dense as peers'.
    connections: Vec<Option<Box<QuicConnection>>>,
    handles: PeerMap<ConnectionHandle>,
    /// Connections that were accepted without a Retry. Some may have ended their handshake since.
    unvalidated: BTreeSet<ConnectionHandle>,
    /// The sum of the connections' `counted_bytes`.
    unsent_bytes: usize,
    /// Connections that may have something to report or to send.
    touched: Vec<ConnectionHandle>,
    timers: BTreeSet<(Time, ConnectionHandle)>,
    arrived: Vec<(usize, Datagram)>,
    /// Events for the next turn: failures found while carrying out this one's commands.
    deferred: Vec<TransportEvent<'static>>,
    lookups: JoinSet<TransportEvent<'static>>,
    /// Whether a socket or a lookup is new. Only a turn starts to wait on it.
    has_unwatched: bool,
    packets: u64,
}

impl Transport for QuicTransport {
    fn receive(&mut self, cx: &mut Context<'_>) -> bool {
        self.has_unwatched = false;
        let enough = DATAGRAMS_PER_TURN + DATAGRAMS_PER_PEER * self.handles.len();
        let mut more = false;
        for (index, socket) in self.sockets.iter().enumerate() {
            more |= socket.receive(cx, enough, |datagram| self.arrived.push((index, datagram)));
        }
        more
    }

    fn deliver(&mut self, now: Time, node: &mut impl Link, cx: &mut Context<'_>) {
        self.deferred.drain(..).for_each(|event| node.handle(now, event));
        while let Poll::Ready(Some(Ok(event))) = self.lookups.poll_join_next(cx) {
            node.handle(now, event);
        }
        if !self.arrived.is_empty() {
            self.packets += self.arrived.len() as u64;
            node.handle(now, TransportEvent::Packets(self.packets));
            let mut arrived = std::mem::take(&mut self.arrived);
            arrived
                .drain(..)
                .for_each(|(socket, datagram)| self.route(now, socket, datagram, node));
            self.arrived = arrived;
        }
        while let Some(&(at, handle)) = self.timers.first()
            && at <= now
        {
            self.timers.pop_first();
            self.touch(handle).ring(now);
        }
        for handle in &self.touched {
            let connection =
                self.connections[handle.0].as_mut().expect("a touched connection exists");
            if let Some((peer, cause)) = connection.report(now, node) {
                self.handles.remove(peer);
                node.handle(now, TransportEvent::Closed(peer, cause));
            }
        }
    }

    fn execute(&mut self, now: Time, command: TransportCommand) {
        match command {
            TransportCommand::Send(peer, channel, bytes) => {
                if let Some(&handle) = self.handles.get(peer) {
                    self.touch(handle).queue(channel, bytes);
                }
            }
            TransportCommand::Ping(peer) => {
                if let Some(&handle) = self.handles.get(peer) {
                    self.touch(handle).ping();
                }
            }
            TransportCommand::KeepAlive(peer) => {
                if let Some(&handle) = self.handles.get(peer) {
                    self.touch(handle).keep_alive();
                }
            }
            TransportCommand::Close(peer, cause) => {
                if let Some(handle) = self.handles.remove(peer) {
                    self.touch(handle).close(now, cause);
                }
            }
            TransportCommand::Dial(peer, address) => {
                if let Err(error) = self.dial(now, peer, address) {
                    self.deferred.push(TransportEvent::Closed(peer, error.to_string()));
                }
            }
            TransportCommand::Resolve(name) => {
                self.lookups.spawn(async move {
                    let found = tokio::net::lookup_host(&name).await.map(Iterator::collect);
                    TransportEvent::Resolved(name.clone(), found.map_err(|error| error.to_string()))
                });
                self.has_unwatched = true;
            }
        }
    }

    /// One write, and as few packets as hold it, for each peer.
    fn transmit(&mut self, now: Time) {
        let mut touched = std::mem::take(&mut self.touched);
        touched.retain(|&handle| self.transmit_one(now, handle));
        self.touched = touched;
        while self.unsent_bytes > MAX_UNSENT {
            self.drop_slowest_reader();
        }
    }

    fn deadline(&self) -> Option<Time> {
        if self.deferred.is_empty() && self.touched.is_empty() && !self.has_unwatched {
            self.timers.first().map(|&(at, _)| at)
        } else {
            Some(Time::ZERO)
        }
    }

    /// They are reviewed one after the other.
    fn review_keys(&mut self, now: Time) {
        let handles: Vec<_> = self.handles.values().copied().collect();
        for (place, handle) in (0..).zip(handles) {
            self.touch(handle).review_by(now + REVIEW_SPACING * place);
        }
    }

    fn close_all(&mut self, now: Time) {
        for peer in self.handles.iter().map(|(peer, _)| peer).collect::<Vec<_>>() {
            self.execute(now, TransportCommand::Close(peer, GOODBYE.into()));
        }
    }

    fn is_finished(&self) -> bool {
        self.connections.iter().flatten().all(|connection| connection.is_finished())
    }
}

impl QuicTransport {
    pub(crate) fn new(network: Network, listener: Option<Listener>) -> io::Result<Self> {
        let address = listener.as_ref().map(Listener::address);
        Ok(Self {
            endpoint: network.endpoint(address),
            network,
            sockets: Vec::from_iter(listener.map(Socket::listening).transpose()?.map(Rc::new)),
            listens: address.is_some(),
            connections: Vec::new(),
            handles: PeerMap::default(),
            unvalidated: BTreeSet::new(),
            unsent_bytes: 0,
            touched: Vec::new(),
            timers: BTreeSet::new(),
            arrived: Vec::new(),
            deferred: Vec::new(),
            lookups: JoinSet::new(),
            has_unwatched: false,
            packets: 0,
        })
    }

    fn route(&mut self, now: Time, socket: usize, datagram: Datagram, node: &mut impl Link) {
        let Datagram { from, to, ecn, bytes } = datagram;
        let mut reply = Vec::new();
        let transmit =
            match self.endpoint.handle(clock::to_instant(now), from, to, ecn, bytes, &mut reply) {
                Some(DatagramEvent::ConnectionEvent(handle, event)) => {
                    return self.touch(handle).take_in(event);
                }
                Some(DatagramEvent::NewConnection(incoming)) if self.listens && socket == 0 => {
                    self.accept(now, incoming, node, &mut reply)
                }
                Some(DatagramEvent::NewConnection(incoming)) => {
                    return self.endpoint.ignore(incoming);
                }
                Some(DatagramEvent::Response(transmit)) => Some(transmit),
                None => None,
            };
        if let Some(transmit) = transmit {
            self.packets += socket::datagrams(&transmit);
            // Anyone can draw such a reply, from any address, so its failure is no news to the user.
            if let Err(error) = self.sockets[socket].send(&transmit, &reply) {
                tracing::debug!("cannot reply to {from}: {error}");
            }
        }
    }

    fn accept(
        &mut self,
        now: Time,
        incoming: Incoming,
        node: &mut impl Link,
        reply: &mut Vec<u8>,
    ) -> Option<quinn_proto::Transmit> {
        let remote = incoming.remote_address();
        let is_validated = incoming.remote_address_validated();
        if !is_validated && !self.has_room_for_unvalidated() {
            let retry = self.endpoint.retry(incoming, reply);
            return Some(retry.expect("an address that is not validated has had no Retry"));
        }
        let Some(peer) = node.accept(now, remote) else {
            return Some(self.endpoint.refuse(incoming, reply));
        };
        let identity = self.network.trust().identity;
        match self.endpoint.accept(
            incoming,
            clock::to_instant(now),
            reply,
            Some(identity.server(remote)),
        ) {
            Ok((handle, quic)) => {
                let vetting = Vetting::new(self.network.clone(), identity);
                self.add(
                    peer,
                    handle,
                    QuicConnection::new(quic, peer, Rc::clone(&self.sockets[0]), vetting),
                );
                if !is_validated {
                    self.unvalidated.insert(handle);
                }
                None
            }
            Err(error) => {
                node.handle(now, TransportEvent::Closed(peer, error.cause.to_string()));
                error.response
            }
        }
    }

    fn has_room_for_unvalidated(&mut self) -> bool {
        if self.unvalidated.len() >= MAX_UNVALIDATED {
            self.unvalidated.retain(|handle| {
                self.connections[handle.0].as_ref().is_some_and(|it| it.is_handshaking())
            });
        }
        self.unvalidated.len() < MAX_UNVALIDATED
    }

    fn dial(&mut self, now: Time, peer: Peer, address: SocketAddr) -> io::Result<()> {
        let mut dialling = self.sockets.iter().skip(self.listens.into());
        let shared = dialling.find(|socket| socket.can_share_with(address));
        let is_new = shared.is_none();
        let socket = match shared {
            Some(socket) => Rc::clone(socket),
            None => Rc::new(Socket::dialling(address)?),
        };
        let identity = self.network.trust().identity;
        let (config, name) = identity.client(address);
        let (handle, quic) = self
            .endpoint
            .connect(clock::to_instant(now), config, address, name)
            .map_err(io::Error::other)?;
        if is_new {
            self.sockets.push(Rc::clone(&socket));
            self.has_unwatched = true;
        }
        let vetting = Vetting::new(self.network.clone(), identity);
        self.add(peer, handle, QuicConnection::new(quic, peer, socket, vetting));
        Ok(())
    }

    fn add(&mut self, peer: Peer, handle: ConnectionHandle, connection: QuicConnection) {
        self.connections.resize_with(self.connections.len().max(handle.0 + 1), || None);
        self.connections[handle.0] = Some(Box::new(connection));
        self.handles.insert(peer, handle);
        self.touch(handle);
    }

    #[inline]
    fn touch(&mut self, handle: ConnectionHandle) -> &mut QuicConnection {
        let connection =
            self.connections[handle.0].as_mut().expect("the endpoint knows only live connections");
        if !std::mem::replace(&mut connection.touched, true) {
            self.touched.push(handle);
        }
        connection
    }

    /// Sends what one connection can, and sets its timer. Returns whether it stays touched, because
    /// it has a failure to report.
    fn transmit_one(&mut self, now: Time, handle: ConnectionHandle) -> bool {
        let connection = self.connections[handle.0].as_mut().expect("a touched connection exists");
        self.packets += connection.transmit(now, &mut self.endpoint, handle);
        self.unsent_bytes -= connection.counted_bytes;
        connection.counted_bytes = connection.unsent_bytes();
        self.unsent_bytes += connection.counted_bytes;

        if connection.is_gone() {
            self.timers.remove(&(connection.armed, handle));
            self.connections[handle.0] = None;
            self.close_unused_sockets();
            return false;
        }
        let wanted = connection.deadline().map(|at| Time(at.0.next_multiple_of(TIMER_GRID.0)));
        if let Some(at) = wanted.filter(|&at| at < connection.armed) {
            self.timers.remove(&(connection.armed, handle));
            connection.armed = at;
            self.timers.insert((at, handle));
        }
        connection.touched = connection.has_failed();
        connection.touched
    }

    fn close_unused_sockets(&mut self) {
        let dialling = usize::from(self.listens)..;
        self.sockets.extract_if(dialling, |socket| Rc::strong_count(socket) == 1).for_each(drop);
    }

    fn drop_slowest_reader(&mut self) {
        let counted = |&index: &usize| self.connections[index].as_ref().map(|it| it.counted_bytes);
        let slowest = (0..self.connections.len()).max_by_key(counted);
        let connection = self.touch(ConnectionHandle(slowest.expect("some connection has bytes")));
        connection.fail(STOPPED_READING.into());
        let freed = std::mem::take(&mut connection.counted_bytes);
        self.unsent_bytes -= freed;
    }
}
