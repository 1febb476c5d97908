//! One QUIC connection, with one long-lived stream of frames in each direction.

use std::cell::RefCell;

use bytes::Bytes;
use quinn_proto::{
    ConnectionError, ConnectionEvent, ConnectionHandle, Dir, Endpoint, ReadError, StreamEvent,
    StreamId, VarInt, WriteError,
};
use rustls::pki_types::CertificateDer;
use spadger_link::{Event, Node};
use spadger_protocol::codec::{self, Decoder};
use spadger_protocol::{Machine, Message, Peer, Time};

use super::socket::Socket;
use crate::{clock, key};

/// Bytes that may wait for a peer to read them. Room and windows keep an honest peer far below.
const MAX_UNSENT: usize = 1 << 30;
/// An outgoing buffer that has grown past this is freed once it is empty.
const KEPT_CAPACITY: usize = 256 << 10;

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
    incoming: Option<StreamId>,
    decoder: Decoder,
    outgoing: Option<StreamId>,
    unsent: Vec<u8>,
    /// How much of `unsent` the stream has taken.
    written: usize,
    stream_stopped: bool,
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
            incoming: None,
            decoder: Decoder::default(),
            outgoing: None,
            unsent: Vec::new(),
            written: 0,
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
    pub(super) fn queue(&mut self, message: Message) {
        codec::encode(message, &mut self.unsent);
    }

    pub(super) fn ping(&mut self) {
        self.quic.ping();
    }

    pub(super) fn close(&mut self, now: Time, cause: &str) {
        self.peer = None;
        self.unsent = Vec::new();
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
            self.read_messages(|message| node.handle(now, Event::Message(peer, message)))?;
        }
        if self.stream_stopped || self.unsent.len() > MAX_UNSENT {
            return Err("it has stopped reading".into());
        }
        lost.map_or(Ok(()), Err)
    }

    fn read_messages(&mut self, mut deliver: impl FnMut(Message)) -> Result<(), String> {
        const ENDED: &str = "its stream has ended";
        self.incoming = self.incoming.or_else(|| self.quic.streams().accept(Dir::Uni));
        let Some(id) = self.incoming else { return Ok(()) };
        let mut stream = self.quic.recv_stream(id);
        let mut chunks = stream.read(true).map_err(|_| ENDED)?;
        loop {
            match chunks.next(usize::MAX) {
                Ok(Some(chunk)) => self.decoder.feed(&chunk.bytes),
                Err(ReadError::Blocked) => return Ok(()),
                Ok(None) | Err(ReadError::Reset(_)) => return Err(ENDED.into()),
            }
            while let Some(message) =
                self.decoder.next_message().map_err(|error| error.to_string())?
            {
                deliver(message);
            }
        }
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

    fn write(&mut self) {
        if self.unsent.is_empty() {
            return;
        }
        self.outgoing = self.outgoing.or_else(|| self.quic.streams().open(Dir::Uni));
        let Some(id) = self.outgoing else { return };
        match self.quic.send_stream(id).write(&self.unsent[self.written..]) {
            Ok(bytes) => self.written += bytes,
            Err(WriteError::Blocked) => {}
            Err(WriteError::Stopped(_) | WriteError::ClosedStream) => self.stream_stopped = true,
        }
        if 2 * self.written >= self.unsent.len() {
            self.unsent.drain(..std::mem::take(&mut self.written));
            if self.unsent.is_empty() && self.unsent.capacity() > KEPT_CAPACITY {
                self.unsent = Vec::new();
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
