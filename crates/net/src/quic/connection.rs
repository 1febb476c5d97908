//! One QUIC connection, with a long-lived stream in each direction for each channel.
//!
//! It outlasts an outage of any length: while anything but a keep-alive is unacknowledged, it sends
//! a packet at least every [`SLOW_PROBE_INTERVAL`], whatever its congestion window. The first to
//! arrive after the outage is acknowledged, which shows QUIC what was lost.
//!
//! It closes in two steps, since QUIC retransmits nothing once it has sent `CONNECTION_CLOSE`.
//! First it waits, briefly, until what was queued is acknowledged, the control channel first.
//! Then it sends the close, and repeats it in answer to any packet, until the peer confirms it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;

use bytes::Bytes;
use quinn_proto::{
    ConnectionEvent, ConnectionHandle, Dir, Endpoint, ReadError, StreamEvent, StreamId, VarInt,
    WriteError,
};
use spadger_core::{Span, Time, earliest};
use spadger_link::TransportEvent;
use spadger_machine::{KeyChange, Peer};
use spadger_os::clock;
use spadger_wire::codec::Channel;

use super::cause::describe;
use super::congestion;
use super::round_trip::RoundTrip;
use super::socket::{self, Socket};
use super::vetting::Vetting;
use crate::transport::Link;

/// The wait for a probe, beyond two round trips. QUIC's own doubles for as long as an outage lasts.
const PROBE_INTERVAL: Span = Span::millis(250);
/// The same, while a ping is unanswered. It is longer than a node's own wait between pings, so that
/// a thousand workers do not send both kinds to a scheduler that is already behind.
const SLOW_PROBE_INTERVAL: Span = Span::millis(600);
/// After this many unanswered pings, a peer gives way to others when the socket is short of room.
const PINGS_OF_A_SILENT_PEER: u32 = 4;
/// How long a close waits for acknowledgements: this beyond three round trips, up to `MAX_FLUSH`.
const MIN_FLUSH: Span = Span::millis(100);
pub(super) const MAX_FLUSH: Span = Span::secs(1);
pub(super) const STOPPED_READING: &str = "it has stopped reading";

thread_local! {
    static PACKETS: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct QuicConnection {
    quic: quinn_proto::Connection,
    socket: Rc<Socket>,
    state: ConnectionState,
    vetting: Vetting,
    pub(super) touched: bool,
    /// When its entry in the transport's timers rings.
    pub(super) armed: Time,
    /// Its part of the transport's count of unsent bytes.
    pub(super) counted_bytes: usize,
    heard: bool,
    round_trip: RoundTrip,
    /// When it last sent a packet, unless it has no need of a probe.
    sent_at: Option<Time>,
    ping_wanted: bool,
    /// Whether this turn sends a keep-alive and nothing else.
    only_keeps_alive: bool,
    unanswered_pings: u32,
    /// The peer's stream for each channel. Streams open in the order of the channels.
    incoming: [Option<StreamId>; Channel::ALL.len()],
    outgoing: [Outgoing; Channel::ALL.len()],
    /// The bytes in all `outgoing` queues.
    unsent_bytes: usize,
}

enum ConnectionState {
    /// The node knows it by this name.
    Open(Peer),
    /// It can send no more, and the node has yet to be told.
    Failed {
        peer: Peer,
        cause: String,
    },
    /// The node has closed it, and what was queued is still on its way.
    Flushing {
        cause: String,
        until: Time,
    },
    Closed,
}

#[derive(Default)]
struct Outgoing {
    stream: Option<StreamId>,
    /// What the stream has yet to take.
    queue: VecDeque<Bytes>,
}

impl QuicConnection {
    pub(super) fn new(
        quic: quinn_proto::Connection,
        peer: Peer,
        socket: Rc<Socket>,
        vetting: Vetting,
    ) -> Self {
        Self {
            vetting,
            quic,
            socket,
            state: ConnectionState::Open(peer),
            touched: false,
            armed: Time::NEVER,
            counted_bytes: 0,
            heard: false,
            round_trip: RoundTrip::new(),
            sent_at: None,
            ping_wanted: false,
            only_keeps_alive: false,
            unanswered_pings: 0,
            incoming: [None; _],
            outgoing: Default::default(),
            unsent_bytes: 0,
        }
    }

    pub(super) fn take_in(&mut self, event: ConnectionEvent) {
        self.heard = true;
        self.unanswered_pings = 0;
        self.quic.handle_event(event);
    }

    pub(super) fn ring(&mut self, now: Time) {
        self.armed = Time::NEVER;
        self.quic.handle_timeout(clock::to_instant(now));
        if self.probe_at() <= now {
            self.sent_at = None;
            if !self.is_idle() && !self.quic.is_closed() {
                self.ping();
            }
        }
    }

    pub(super) fn deadline(&mut self) -> Option<Time> {
        let needs_no_timer = std::mem::take(&mut self.only_keeps_alive);
        let quic = self.quic.poll_timeout().filter(|_| !needs_no_timer);
        if quic.is_none() {
            // Otherwise the next packet to arrive would find a probe overdue.
            self.sent_at = None;
        }
        let quic = quic.map(|at| clock::from_instant(at).min(self.probe_at()));
        match self.state {
            ConnectionState::Flushing { until, .. } => earliest(quic, Some(until)),
            ConnectionState::Open(_) if self.vetting.review_at < Time::NEVER => {
                earliest(quic, Some(self.vetting.review_at))
            }
            _ => quic,
        }
    }

    /// When to ping, if nothing else is sent and something is still unacknowledged.
    fn probe_at(&self) -> Time {
        let interval =
            if self.unanswered_pings == 0 { PROBE_INTERVAL } else { SLOW_PROBE_INTERVAL };
        self.sent_at.map_or(Time::NEVER, |at| at + interval + self.round_trip.get() * 2)
    }

    /// Has the peer's key reviewed by this time.
    pub(super) fn review_by(&mut self, at: Time) {
        self.vetting.review_at = self.vetting.review_at.min(at);
    }

    /// Whether all that was sent is acknowledged. With no idle timeout, QUIC then has no timer.
    fn is_idle(&mut self) -> bool {
        self.quic.poll_timeout().is_none()
    }

    pub(super) fn is_handshaking(&self) -> bool {
        self.quic.is_handshaking()
    }

    pub(super) fn has_failed(&self) -> bool {
        matches!(self.state, ConnectionState::Failed { .. })
    }

    /// Whether the peer knows that it is closed, or there is no more hope of telling it.
    pub(super) fn is_finished(&self) -> bool {
        let stats = self.quic.stats();
        let was_answered = stats.udp_rx.datagrams > 0;
        let is_confirmed = stats.frame_rx.connection_close > 0;
        matches!(self.state, ConnectionState::Closed)
            && (is_confirmed || !was_answered || self.is_gone())
    }

    pub(super) fn is_gone(&self) -> bool {
        matches!(self.state, ConnectionState::Closed) && self.quic.is_drained()
    }

    pub(super) fn unsent_bytes(&self) -> usize {
        self.unsent_bytes
    }

    #[inline]
    pub(super) fn queue(&mut self, channel: Channel, bytes: Bytes) {
        self.only_keeps_alive = false;
        self.unsent_bytes += bytes.len();
        self.outgoing[channel as usize].queue.push_back(bytes);
    }

    pub(super) fn ping(&mut self) {
        self.quic.ping();
        self.ping_wanted = true;
        self.unanswered_pings = self.unanswered_pings.saturating_add(1);
    }

    /// Pings, and sets no timer for that. QUIC would send two more packets within a few
    /// milliseconds, which is often sooner than a sleeping peer can answer.
    pub(super) fn keep_alive(&mut self) {
        self.only_keeps_alive = self.unsent_bytes == 0 && self.is_idle();
        self.ping();
    }

    /// Closes it once what is queued has had its chance. No more is reported of it.
    pub(super) fn close(&mut self, now: Time, cause: String) {
        let wait = if self.quic.is_handshaking() {
            Span::ZERO
        } else {
            (MIN_FLUSH + self.round_trip.get() * 3).min(MAX_FLUSH)
        };
        self.state = ConnectionState::Flushing { cause, until: now + wait };
    }

    /// Drops what is queued. The next [`QuicConnection::report`] closes it, unless it is closing already.
    pub(super) fn fail(&mut self, cause: String) {
        self.drop_unsent();
        if let ConnectionState::Open(peer) = self.state {
            self.state = ConnectionState::Failed { peer, cause };
        }
    }

    fn close_now(&mut self, now: Time, cause: String) {
        self.state = ConnectionState::Closed;
        self.drop_unsent();
        self.quic.close(clock::to_instant(now), VarInt::from_u32(0), cause.into());
    }

    fn drop_unsent(&mut self) {
        for outgoing in &mut self.outgoing {
            outgoing.queue = VecDeque::new();
        }
        self.unsent_bytes = 0;
    }

    /// Tells the node what has arrived. If the connection has ended, returns its peer and the cause.
    pub(super) fn report(&mut self, now: Time, node: &mut impl Link) -> Option<(Peer, String)> {
        let (peer, cause) = match self.state {
            ConnectionState::Open(peer) => (peer, self.read(now, peer, node).err()?),
            ConnectionState::Failed { peer, ref cause } => (peer, cause.clone()),
            ConnectionState::Flushing { .. } | ConnectionState::Closed => return None,
        };
        self.close_now(now, cause.clone());
        Some((peer, cause))
    }

    fn read(&mut self, now: Time, peer: Peer, node: &mut impl Link) -> Result<(), String> {
        if std::mem::take(&mut self.heard) {
            if !self.round_trip.update(now, self.quic.rtt().into()) {
                self.quic.path_changed(clock::to_instant(now));
            }
            node.handle(now, TransportEvent::Heard(peer, self.round_trip.get()));
        }
        let mut readable = false;
        let mut has_proof = false;
        let mut lost = None;
        while let Some(event) = self.quic.poll() {
            match event {
                quinn_proto::Event::Connected => {
                    let tenant = self.vetting.admit(now, &mut self.quic)?;
                    node.handle(now, TransportEvent::Opened(peer, tenant));
                }
                quinn_proto::Event::Stream(StreamEvent::Opened { dir: Dir::Bi }) => {
                    has_proof = true
                }
                quinn_proto::Event::Stream(StreamEvent::Readable { id }) if id.dir() == Dir::Bi => {
                    has_proof = true
                }
                // A proof may have been waiting for it.
                quinn_proto::Event::Stream(StreamEvent::Available { dir: Dir::Bi }) => {
                    self.review_by(now)
                }
                quinn_proto::Event::Stream(
                    StreamEvent::Opened { .. } | StreamEvent::Readable { .. },
                ) => readable = true,
                quinn_proto::Event::ConnectionLost { reason } => lost = Some(describe(&reason)),
                _ => {}
            }
        }
        if has_proof {
            self.vetting.read_proof(now, &mut self.quic)?;
        }
        if self.vetting.review_at <= now {
            self.review_key(now, peer, node);
        }
        if readable {
            self.read_streams(now, peer, node)?;
        }
        lost.map_or(Ok(()), Err)
    }

    #[cold]
    fn review_key(&mut self, now: Time, peer: Peer, node: &mut impl Link) {
        if let Some(key) = self.vetting.accept_offer() {
            node.handle(now, TransportEvent::Key(peer, KeyChange::Replaced(key)));
        }
        if let Err(cause) = self.vetting.review(now, &mut self.quic) {
            node.handle(now, TransportEvent::Key(peer, KeyChange::Refused(cause)));
        }
    }

    /// Passes on all that has arrived, as far as the node wants it.
    fn read_streams(&mut self, now: Time, peer: Peer, node: &mut impl Link) -> Result<(), String> {
        while let Some(id) = self.quic.streams().accept(Dir::Uni) {
            self.incoming[id.index() as usize] = Some(id);
        }
        // Work frames may be waiting for control frames and, rarely, the other way round.
        loop {
            let mut held_back = false;
            let mut progressed = false;
            for channel in Channel::ALL {
                progressed |= self.read_stream(now, peer, channel, node)?;
                held_back |= !node.wants(peer, Channel::Control);
            }
            if !(held_back && progressed) {
                return Ok(());
            }
        }
    }

    /// Returns whether it read anything.
    fn read_stream(
        &mut self,
        now: Time,
        peer: Peer,
        channel: Channel,
        node: &mut impl Link,
    ) -> Result<bool, String> {
        const ENDED: &str = "its stream has ended";
        let Some(id) = self.incoming[channel as usize] else { return Ok(false) };
        let mut stream = self.quic.recv_stream(id);
        let mut chunks = stream.read(true).map_err(|_| ENDED)?;
        let mut progressed = false;
        while node.wants(peer, channel) {
            match chunks.next(usize::MAX) {
                Ok(Some(chunk)) => {
                    node.handle(now, TransportEvent::Received(peer, channel, &chunk.bytes))
                }
                Err(ReadError::Blocked) => break,
                Ok(None) | Err(ReadError::Reset(_)) => return Err(ENDED.into()),
            }
            progressed = true;
        }
        Ok(progressed)
    }

    /// Sends all that it can, and returns how many datagrams that took.
    pub(super) fn transmit(
        &mut self,
        now: Time,
        endpoint: &mut Endpoint,
        handle: ConnectionHandle,
    ) -> u64 {
        while let Some(event) = self.quic.poll_endpoint_events() {
            if let Some(reply) = endpoint.handle_event(handle, event) {
                self.quic.handle_event(reply);
            }
        }
        self.write();
        let mut sent = self.send(now);
        if let ConnectionState::Flushing { ref cause, until } = self.state {
            let cause = cause.clone();
            let is_flushed = self.unsent_bytes == 0 && self.is_idle();
            if is_flushed || now >= until || self.quic.is_closed() {
                self.close_now(now, cause);
                sent += self.send(now);
            }
        }
        sent
    }

    fn send(&mut self, now: Time) -> u64 {
        let instant = clock::to_instant(now);
        let segments = self.socket.segments(self.quic.current_mtu());
        let is_urgent = std::mem::take(&mut self.ping_wanted) || self.quic.is_closed();
        let sent = PACKETS.with_borrow_mut(|packets| {
            let mut sent = 0;
            while let Some(transmit) = self.quic.poll_transmit(instant, segments, packets) {
                sent += self.put_on_wire(&transmit, packets);
                packets.clear();
            }
            packets.clear();
            if is_urgent && sent == 0 {
                let transmit = congestion::exempt(|| self.quic.poll_transmit(instant, 1, packets));
                sent = transmit.map_or(0, |transmit| self.put_on_wire(&transmit, packets));
                packets.clear();
            }
            sent
        });
        if sent > 0 {
            self.sent_at = Some(now);
        }
        sent
    }

    /// Returns how many datagrams QUIC now takes for sent. It resends those that did not leave.
    #[inline]
    fn put_on_wire(&mut self, transmit: &quinn_proto::Transmit, packets: &[u8]) -> u64 {
        let gives_way =
            self.unanswered_pings > PINGS_OF_A_SILENT_PEER && self.socket.is_half_full();
        if !gives_way && let Err(error) = self.socket.send(transmit, packets) {
            self.send_failed(&error);
        }
        socket::datagrams(transmit)
    }

    /// A dial fails at once. To a connection that is up, it is an outage like any other.
    #[cold]
    fn send_failed(&mut self, error: &io::Error) {
        let is_dialling = self.quic.is_handshaking() && self.quic.side().is_client();
        if is_dialling && error.kind() != io::ErrorKind::WouldBlock {
            self.fail(format!("this host cannot send there: {error}"));
        } else if let ConnectionState::Open(_) = self.state {
            self.socket.warn(self.quic.remote_address(), error);
        }
    }

    /// The stream that `channel` is sent on, once the peer allows it.
    #[inline]
    fn stream(&mut self, channel: Channel) -> Option<StreamId> {
        while self.outgoing[channel as usize].stream.is_none() {
            let id = self.quic.streams().open(Dir::Uni)?;
            let priority = self.quic.send_stream(id).set_priority(1 - id.index() as i32);
            priority.expect("the stream has just been opened");
            self.outgoing[id.index() as usize].stream = Some(id);
        }
        self.outgoing[channel as usize].stream
    }

    /// Moves queued bytes into the streams, as far as flow control lets it.
    fn write(&mut self) {
        for channel in Channel::ALL {
            if self.outgoing[channel as usize].queue.is_empty() {
                continue;
            }
            let Some(id) = self.stream(channel) else { return };
            let queue = &mut self.outgoing[channel as usize].queue;
            match self.quic.send_stream(id).write_chunks(queue.make_contiguous()) {
                Ok(written) => {
                    queue.drain(..written.chunks);
                    self.unsent_bytes -= written.bytes;
                }
                Err(WriteError::Blocked) => {}
                Err(WriteError::Stopped(_) | WriteError::ClosedStream) => {
                    return self.fail(STOPPED_READING.into());
                }
            }
        }
    }
}
