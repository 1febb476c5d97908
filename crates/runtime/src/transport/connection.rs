//! One QUIC connection, with a long-lived stream in each direction for each channel.

use std::cell::RefCell;
use std::collections::VecDeque;

use bytes::Bytes;
use quinn_proto::{
    ConnectionError, ConnectionEvent, ConnectionHandle, Dir, Endpoint, ReadError, StreamEvent,
    StreamId, VarInt, WriteError,
};
use rustls::pki_types::CertificateDer;
use spadger_link::{Event, Node};
use spadger_protocol::codec::Channel;
use spadger_protocol::{Machine, Peer, Time};

use super::socket::Socket;
use crate::{clock, key};

/// Bytes that may wait for a peer to read them. Credit and windows keep an honest peer far below.
const MAX_UNSENT: usize = 1 << 30;

thread_local! {
    static PACKETS: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct Connection {
    quic: quinn_proto::Connection,
    /// Its name to the node, until one of them closes it.
    peer: Option<Peer>,
    pub(super) socket: usize,
    pub(super) touched: bool,
    /// When its entry in the transport's timers rings.
    pub(super) armed: Time,
    heard: bool,
    /// By channel. Streams open in the order of the channels.
    incoming: [Option<StreamId>; 2],
    outgoing: [Outgoing; 2],
    /// The bytes in all `outgoing` queues.
    unsent_bytes: usize,
    stream_stopped: bool,
}

#[derive(Default)]
struct Outgoing {
    stream: Option<StreamId>,
    /// What the stream has yet to take.
    queue: VecDeque<Bytes>,
}

impl Connection {
    pub(super) fn new(quic: quinn_proto::Connection, peer: Peer, socket: usize) -> Self {
        Self {
            quic,
            peer: Some(peer),
            socket,
            touched: false,
            armed: Time::NEVER,
            heard: false,
            incoming: [None; 2],
            outgoing: Default::default(),
            unsent_bytes: 0,
            stream_stopped: false,
        }
    }

    pub(super) fn take_in(&mut self, event: ConnectionEvent) {
        self.heard = true;
        self.quic.handle_event(event);
    }

    pub(super) fn ring(&mut self, now: Time) {
        self.armed = Time::NEVER;
        self.quic.handle_timeout(clock::to_instant(now));
    }

    pub(super) fn deadline(&mut self) -> Option<Time> {
        self.quic.poll_timeout().map(clock::from_instant)
    }

    pub(super) fn is_gone(&self) -> bool {
        self.peer.is_none() && self.quic.is_drained()
    }

    #[inline]
    pub(super) fn queue(&mut self, channel: Channel, bytes: Bytes) {
        self.unsent_bytes += bytes.len();
        self.outgoing[channel as usize].queue.push_back(bytes);
    }

    pub(super) fn ping(&mut self) {
        self.quic.ping();
    }

    pub(super) fn close(&mut self, now: Time, cause: &str) {
        self.peer = None;
        self.outgoing = Default::default();
        self.unsent_bytes = 0;
        self.quic.close(
            clock::to_instant(now),
            VarInt::from_u32(0),
            Bytes::copy_from_slice(cause.as_bytes()),
        );
    }

    /// Tells the node what has arrived. If the connection has ended, returns its peer and the cause.
    pub(super) fn report<M: Machine>(
        &mut self,
        now: Time,
        node: &mut Node<M>,
    ) -> Option<(Peer, String)> {
        let peer = self.peer?;
        let cause = self.read(now, peer, node).err()?;
        self.close(now, &cause);
        Some((peer, cause))
    }

    fn read<M: Machine>(
        &mut self,
        now: Time,
        peer: Peer,
        node: &mut Node<M>,
    ) -> Result<(), String> {
        if std::mem::take(&mut self.heard) {
            node.handle(now, Event::Heard(peer, self.quic.rtt().into()));
        }
        let (mut readable, mut lost) = (false, None);
        while let Some(event) = self.quic.poll() {
            match event {
                quinn_proto::Event::Connected => {
                    let identity = self.quic.crypto_session().peer_identity();
                    let chain = identity.and_then(|identity| {
                        identity.downcast::<Vec<CertificateDer<'static>>>().ok()
                    });
                    let tenant = chain.and_then(|chain| key::tenant_of(chain.first()?));
                    node.handle(
                        now,
                        Event::Opened(peer, tenant.ok_or("its certificate names no tenant")?),
                    );
                }
                quinn_proto::Event::Stream(
                    StreamEvent::Opened { .. } | StreamEvent::Readable { .. },
                ) => readable = true,
                quinn_proto::Event::ConnectionLost { reason } => lost = Some(describe(&reason)),
                _ => {}
            }
        }
        if readable {
            self.read_streams(now, peer, node)?;
        }
        if self.stream_stopped || self.unsent_bytes > MAX_UNSENT {
            return Err("it has stopped reading".into());
        }
        lost.map_or(Ok(()), Err)
    }

    /// Passes on all that has arrived, as far as the node wants it.
    fn read_streams<M: Machine>(
        &mut self,
        now: Time,
        peer: Peer,
        node: &mut Node<M>,
    ) -> Result<(), String> {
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
    fn read_stream<M: Machine>(
        &mut self,
        now: Time,
        peer: Peer,
        channel: Channel,
        node: &mut Node<M>,
    ) -> Result<bool, String> {
        const ENDED: &str = "its stream has ended";
        let Some(id) = self.incoming[channel as usize] else { return Ok(false) };
        let mut stream = self.quic.recv_stream(id);
        let mut chunks = stream.read(true).map_err(|_| ENDED)?;
        let mut progressed = false;
        while node.wants(peer, channel) {
            match chunks.next(usize::MAX) {
                Ok(Some(chunk)) => node.handle(now, Event::Received(peer, channel, &chunk.bytes)),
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
        socket: &Socket,
        endpoint: &mut Endpoint,
        handle: ConnectionHandle,
    ) -> u64 {
        while let Some(event) = self.quic.poll_endpoint_events() {
            if let Some(reply) = endpoint.handle_event(handle, event) {
                self.quic.handle_event(reply);
            }
        }
        self.write();
        let (now, segments) = (clock::to_instant(now), socket.segments(self.quic.current_mtu()));
        PACKETS.with_borrow_mut(|packets| {
            let mut sent = 0;
            while let Some(transmit) = self.quic.poll_transmit(now, segments, packets) {
                sent += socket.send(&transmit, packets);
                packets.clear();
            }
            packets.clear();
            sent
        })
    }

    /// Moves queued bytes into the streams, as far as flow control lets it.
    fn write(&mut self) {
        for channel in Channel::ALL {
            let Outgoing { stream, queue } = &mut self.outgoing[channel as usize];
            if queue.is_empty() {
                continue;
            }
            if stream.is_none() {
                *stream = self.quic.streams().open(Dir::Uni);
                if let (Some(id), Channel::Control) = (*stream, channel) {
                    let urgent = self.quic.send_stream(id).set_priority(1);
                    urgent.expect("the stream has just been opened");
                }
            }
            let Some(id) = *stream else { return };
            match self.quic.send_stream(id).write_chunks(queue.make_contiguous()) {
                Ok(written) => {
                    queue.drain(..written.chunks);
                    self.unsent_bytes -= written.bytes;
                }
                Err(WriteError::Blocked) => {}
                Err(WriteError::Stopped(_) | WriteError::ClosedStream) => {
                    self.stream_stopped = true;
                }
            }
        }
    }
}

fn describe(error: &ConnectionError) -> String {
    // QUIC carries TLS alerts as these codes. All that can go wrong here is a certificate.
    let is_tls_alert = |code| (0x100..0x200).contains(&u64::from(code));
    match error {
        ConnectionError::TransportError(error) if is_tls_alert(error.code) => {
            "it does not hold this fleet's key".into()
        }
        ConnectionError::ConnectionClosed(close) if is_tls_alert(close.error_code) => {
            "it does not accept this key".into()
        }
        ConnectionError::ApplicationClosed(close) => {
            String::from_utf8_lossy(&close.reason).replace(char::is_control, " ")
        }
        ConnectionError::Reset => "it has restarted, or has closed the connection".into(),
        other => other.to_string(),
    }
}
