//! Simulated connections, with QUIC's promises: a stream arrives in order and without gaps, up to
//! some point, and resends what a partition dropped. Its streams may pass each other. Pings, acknowledgements and closes may be lost.

use std::net::SocketAddr;

use bytes::Bytes;
use spadger_core::{Span, Time};
use spadger_machine::Peer;
use spadger_wire::codec::Channel;

#[derive(Debug, Default)]
pub(crate) struct Wires {
    /// The two ends of each connection stand side by side, the dialler's first.
    ends: Vec<EndState>,
}

/// One end of one connection.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ConnectionEnd(usize);

#[derive(Debug)]
pub(crate) struct Packet {
    pub(crate) from: ConnectionEnd,
    pub(crate) frame: WireFrame,
}

#[derive(Debug)]
pub(crate) enum WireFrame {
    /// With the wait before it is repeated.
    Dial(Span),
    /// The handshake, first on each stream.
    Open,
    Data(Channel, Bytes),
    /// The first packet after a partition, which brings all that was dropped.
    Resend,
    Ping,
    Ack,
    Close(String),
}

#[derive(Debug)]
struct EndState {
    host: u32,
    /// The address that was dialled, if this is the listener's end.
    dialled_at: Option<SocketAddr>,
    /// Its name to its node, while it is open.
    peer: Option<Peer>,
    /// By channel.
    last_arrivals: [Time; Channel::ALL.len()],
    /// Nothing of its stream arrives from this time on.
    silent_from: Time,
    dropped: Vec<WireFrame>,
    ack_in_flight: bool,
}

impl ConnectionEnd {
    pub(crate) fn other(self) -> Self {
        Self(self.0 ^ 1)
    }

    pub(crate) fn listens(self) -> bool {
        self.0 & 1 == 1
    }
}

impl Wires {
    /// A new connection. Returns the dialler's end.
    pub(crate) fn open(
        &mut self,
        dialler: u32,
        peer: Peer,
        listener: u32,
        address: SocketAddr,
    ) -> ConnectionEnd {
        let ends = [(dialler, Some(peer), None), (listener, None, Some(address))];
        self.ends.extend(ends.map(|(host, peer, dialled_at)| EndState {
            host,
            dialled_at,
            peer,
            last_arrivals: [Time::ZERO; _],
            silent_from: Time::NEVER,
            dropped: Vec::new(),
            ack_in_flight: false,
        }));
        ConnectionEnd(self.ends.len() - 2)
    }

    pub(crate) fn accept(&mut self, end: ConnectionEnd, peer: Peer) {
        self.ends[end.0].peer = Some(peer);
    }

    pub(crate) fn shut(&mut self, end: ConnectionEnd, silent_from: Time) {
        let state = &mut self.ends[end.0];
        state.peer = None;
        state.silent_from =
            if std::mem::take(&mut state.dropped).is_empty() { silent_from } else { Time::ZERO };
    }

    pub(crate) fn host(&self, end: ConnectionEnd) -> u32 {
        self.ends[end.0].host
    }

    pub(crate) fn peer(&self, end: ConnectionEnd) -> Option<Peer> {
        self.ends[end.0].peer
    }

    pub(crate) fn still_leads_to(&self, end: ConnectionEnd, hosts_address: SocketAddr) -> bool {
        self.ends[end.0].dialled_at.is_none_or(|dialled| dialled == hosts_address)
    }

    /// When a packet arrives that could at `earliest`, but may not overtake on its channel.
    pub(crate) fn arrival(
        &mut self,
        from: ConnectionEnd,
        channel: Channel,
        earliest: Time,
    ) -> Time {
        let last = &mut self.ends[from.0].last_arrivals[channel as usize];
        *last = earliest.max(*last);
        *last
    }

    /// Whether `end` is to send an acknowledgement. One that is on its way serves for all.
    pub(crate) fn owe_ack(&mut self, end: ConnectionEnd) -> bool {
        !std::mem::replace(&mut self.ends[end.0].ack_in_flight, true)
    }

    /// The frames that the far end gets from a packet, given whether that `reaches` it.
    pub(crate) fn pass(
        &mut self,
        now: Time,
        packet: Packet,
        reaches: bool,
    ) -> impl Iterator<Item = WireFrame> + use<> {
        let sender = &mut self.ends[packet.from.0];
        let (resent, frame) = match packet.frame {
            WireFrame::Ack => {
                sender.ack_in_flight = false;
                (Vec::new(), reaches.then_some(WireFrame::Ack))
            }
            frame @ (WireFrame::Close(_) | WireFrame::Dial(_)) => {
                (Vec::new(), reaches.then_some(frame))
            }
            _ if now >= sender.silent_from => (Vec::new(), None),
            frame if reaches => (std::mem::take(&mut sender.dropped), Some(frame)),
            frame @ (WireFrame::Open | WireFrame::Data(..)) if sender.peer.is_some() => {
                sender.dropped.push(frame);
                (Vec::new(), None)
            }
            WireFrame::Open | WireFrame::Data(..) => {
                sender.silent_from = now;
                (Vec::new(), None)
            }
            WireFrame::Ping | WireFrame::Resend => (Vec::new(), None),
        };
        resent.into_iter().chain(frame)
    }
}
