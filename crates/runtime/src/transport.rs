//! One node's QUIC endpoint.
//!
//! It drives `quinn-proto` directly, within the node's turn. So there is no task, lock or channel
//! between a datagram and the machine, and a turn's replies and acknowledgements share packets.

mod connection;
mod network;
mod socket;

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::task::{Context, Poll};

use quinn_proto::{ConnectionHandle, DatagramEvent, Endpoint, Incoming};
use spadger_link::{Command, Event, GOODBYE, Node};
use spadger_protocol::{Machine, Peer, PeerMap, Span, Time};
use tokio::task::JoinSet;

use self::connection::Connection;
pub use self::network::Network;
use self::socket::{Datagram, Socket};
pub use self::socket::{Listener, socket_buffer_bytes};
use crate::clock;

/// QUIC's timers are rounded up to this, so that those of a whole process ring together.
const TIMER_GRID: Span = Span::micros(500);
/// Datagrams read in one turn. More makes larger batches; fewer gets replies out sooner. Peers on
/// the same loop get a turn each for this node's one, so it must keep up with all of them.
const DATAGRAMS_PER_TURN: usize = 128;
const DATAGRAMS_PER_PEER: usize = 4;

pub(crate) struct Transport {
    network: Network,
    endpoint: Endpoint,
    /// The listener, if any, comes first. Others are bound as their address families are dialled.
    sockets: Vec<Socket>,
    listens: bool,
    /// By [`ConnectionHandle`], whose numbers are as small and dense as peers'.
    connections: Vec<Option<Box<Connection>>>,
    handles: PeerMap<ConnectionHandle>,
    /// Connections that may have something to report or to send.
    touched: Vec<ConnectionHandle>,
    timers: BTreeSet<(Time, ConnectionHandle)>,
    arrived: Vec<(usize, Datagram)>,
    /// Events for the next turn: failures found while carrying out this one's commands.
    deferred: Vec<Event<'static>>,
    lookups: JoinSet<Event<'static>>,
    /// Whether a socket or a lookup is new. Only a turn starts to wait on it.
    has_unwatched: bool,
    packets: u64,
}

impl Transport {
    pub(crate) fn new(network: Network, listener: Option<Listener>) -> io::Result<Self> {
        let address = listener.as_ref().map(Listener::address);
        Ok(Self {
            endpoint: network.endpoint(address),
            network,
            sockets: Vec::from_iter(listener.map(Socket::listening).transpose()?),
            listens: address.is_some(),
            connections: Vec::new(),
            handles: PeerMap::default(),
            touched: Vec::new(),
            timers: BTreeSet::new(),
            arrived: Vec::new(),
            deferred: Vec::new(),
            lookups: JoinSet::new(),
            has_unwatched: false,
            packets: 0,
        })
    }

    /// Reads one turn's worth of datagrams, and returns whether more are waiting.
    pub(crate) fn receive(&mut self, cx: &mut Context<'_>) -> bool {
        self.has_unwatched = false;
        let (enough, mut more) =
            (DATAGRAMS_PER_TURN + DATAGRAMS_PER_PEER * self.handles.len(), false);
        for (index, socket) in self.sockets.iter().enumerate() {
            more |= socket.receive(cx, enough, |datagram| self.arrived.push((index, datagram)));
        }
        more
    }

    /// Tells the node of everything that has happened.
    pub(crate) fn deliver<M: Machine>(
        &mut self,
        now: Time,
        node: &mut Node<M>,
        cx: &mut Context<'_>,
    ) {
        self.deferred.drain(..).for_each(|event| node.handle(now, event));
        while let Poll::Ready(Some(Ok(event))) = self.lookups.poll_join_next(cx) {
            node.handle(now, event);
        }
        if !self.arrived.is_empty() {
            self.packets += self.arrived.len() as u64;
            node.handle(now, Event::Packets(self.packets));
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
                node.handle(now, Event::Closed(peer, cause));
            }
        }
    }

    fn route<M: Machine>(
        &mut self,
        now: Time,
        socket: usize,
        datagram: Datagram,
        node: &mut Node<M>,
    ) {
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
            self.packets += self.sockets[socket].send(&transmit, &reply);
        }
    }

    fn accept<M: Machine>(
        &mut self,
        now: Time,
        incoming: Incoming,
        node: &mut Node<M>,
        reply: &mut Vec<u8>,
    ) -> Option<quinn_proto::Transmit> {
        let remote = incoming.remote_address();
        let Some(peer) = node.accept(now, remote) else {
            return Some(self.endpoint.refuse(incoming, reply));
        };
        match self.endpoint.accept(
            incoming,
            clock::to_instant(now),
            reply,
            self.network.server(remote),
        ) {
            Ok((handle, quic)) => {
                self.add(peer, handle, Connection::new(quic, peer, 0));
                None
            }
            Err(error) => {
                node.handle(now, Event::Closed(peer, error.cause.to_string()));
                error.response
            }
        }
    }

    /// Carries out a command. Anything that it queues goes out with [`Transport::transmit`].
    pub(crate) fn execute(&mut self, now: Time, command: Command) {
        match command {
            Command::Send(peer, channel, bytes) => {
                if let Some(&handle) = self.handles.get(peer) {
                    self.touch(handle).queue(channel, bytes);
                }
            }
            Command::Ping(peer) => {
                if let Some(&handle) = self.handles.get(peer) {
                    self.touch(handle).ping();
                }
            }
            Command::Close(peer, cause) => {
                if let Some(handle) = self.handles.remove(peer) {
                    self.flush(now, handle);
                    self.touch(handle).close(now, &cause);
                }
            }
            Command::Dial(peer, address) => {
                if let Err(error) = self.dial(now, peer, address) {
                    self.deferred.push(Event::Closed(peer, error.to_string()));
                }
            }
            Command::Resolve(name) => {
                self.lookups.spawn(async move {
                    let found = tokio::net::lookup_host(&name).await.map(Iterator::collect);
                    Event::Resolved(name.clone(), found.map_err(|error| error.to_string()))
                });
                self.has_unwatched = true;
            }
        }
    }

    fn dial(&mut self, now: Time, peer: Peer, address: SocketAddr) -> io::Result<()> {
        let mut usable = self.sockets.iter().enumerate().skip(self.listens.into());
        let socket = match usable.find(|(_, socket)| socket.reaches(address)) {
            Some((index, _)) => index,
            None => {
                self.sockets.push(Socket::dialling(address)?);
                self.has_unwatched = true;
                self.sockets.len() - 1
            }
        };
        let (config, name) = self.network.client(address);
        let (handle, quic) = self
            .endpoint
            .connect(clock::to_instant(now), config, address, name)
            .map_err(io::Error::other)?;
        self.add(peer, handle, Connection::new(quic, peer, socket));
        Ok(())
    }

    fn add(&mut self, peer: Peer, handle: ConnectionHandle, connection: Connection) {
        self.connections.resize_with(self.connections.len().max(handle.0 + 1), || None);
        self.connections[handle.0] = Some(Box::new(connection));
        self.handles.insert(peer, handle);
        self.touch(handle);
    }

    #[inline]
    fn touch(&mut self, handle: ConnectionHandle) -> &mut Connection {
        let connection =
            self.connections[handle.0].as_mut().expect("the endpoint knows only live connections");
        if !std::mem::replace(&mut connection.touched, true) {
            self.touched.push(handle);
        }
        connection
    }

    /// Sends what the turn has queued: one write, and as few packets as hold it, for each peer.
    pub(crate) fn transmit(&mut self, now: Time) {
        let mut touched = std::mem::take(&mut self.touched);
        for handle in touched.drain(..) {
            self.flush(now, handle);
            let connection =
                self.connections[handle.0].as_mut().expect("a touched connection exists");
            connection.touched = false;

            let wanted = connection.deadline().map(|at| Time(at.0.next_multiple_of(TIMER_GRID.0)));
            if connection.is_gone() || wanted.is_some_and(|at| at < connection.armed) {
                self.timers.remove(&(connection.armed, handle));
                if connection.is_gone() {
                    self.connections[handle.0] = None;
                } else if let Some(at) = wanted {
                    connection.armed = at;
                    self.timers.insert((at, handle));
                }
            }
        }
        self.touched = touched;
    }

    /// Sends what one connection can.
    fn flush(&mut self, now: Time, handle: ConnectionHandle) {
        let connection = self.connections[handle.0].as_mut().expect("the connection exists");
        let socket = &self.sockets[connection.socket];
        self.packets += connection.transmit(now, socket, &mut self.endpoint, handle);
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        if self.deferred.is_empty() && !self.has_unwatched {
            self.timers.first().map(|&(at, _)| at)
        } else {
            Some(Time::ZERO)
        }
    }

    pub(crate) fn close_all(&mut self, now: Time) {
        for peer in self.handles.iter().map(|(peer, _)| peer).collect::<Vec<_>>() {
            self.execute(now, Command::Close(peer, GOODBYE.into()));
        }
        self.transmit(now);
    }
}
