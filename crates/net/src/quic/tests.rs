//! Transports on loopback sockets, in virtual time, over a path that a test can cut or narrow.

use std::future::poll_fn;
use std::net::Ipv4Addr;

use bytes::Bytes;
use quinn_proto::{ConnectionClose, ConnectionError, TransportError, TransportErrorCode};
use rustls::{AlertDescription, CertificateError};
use spadger_wire::codec::Channel;

use super::*;
use crate::Key;

const STEP: Span = Span::millis(5);
const FIRST: Peer = Peer(0);
static MEGABYTE: [u8; 1 << 20] = [0; 1 << 20];

/// Records what a transport reports.
#[derive(Default)]
struct Record {
    accepted: u32,
    opened: u32,
    heard: u32,
    round_trip: Span,
    /// Bytes, by channel.
    received: [usize; 2],
    closed: Vec<(Peer, String)>,
    stops_reading: bool,
}

impl Link for Record {
    fn accept(&mut self, _: Time, _: SocketAddr) -> Option<Peer> {
        self.accepted += 1;
        Some(Peer(self.accepted - 1))
    }

    fn wants(&self, _: Peer, _: Channel) -> bool {
        !self.stops_reading
    }

    fn handle(&mut self, _: Time, event: TransportEvent<'_>) {
        match event {
            TransportEvent::Opened(..) => self.opened += 1,
            TransportEvent::Key(..) => panic!("no key changes here"),
            TransportEvent::Heard(_, round_trip) => {
                self.heard += 1;
                self.round_trip = round_trip;
            }
            TransportEvent::Received(_, channel, bytes) => {
                self.received[channel as usize] += bytes.len()
            }
            TransportEvent::Closed(peer, cause) => self.closed.push((peer, cause)),
            TransportEvent::Resolved(..) | TransportEvent::Packets(_) => {}
        }
    }
}

struct End {
    transport: QuicTransport,
    record: Record,
    /// How many datagrams reach it in a step. The rest are lost.
    capacity: usize,
}

impl End {
    fn new(network: &Network, listener: Option<Listener>) -> Self {
        let transport = QuicTransport::new(network.clone(), listener).unwrap();
        Self { transport, record: Record::default(), capacity: usize::MAX }
    }

    async fn turn(&mut self, now: Time) {
        // This lets tokio see which sockets are readable.
        tokio::task::yield_now().await;
        let turn = poll_fn(|cx| {
            while self.transport.receive(cx) {}
            self.transport.arrived.truncate(self.capacity);
            self.transport.deliver(now, &mut self.record, cx);
            self.transport.transmit(now);
            Poll::Ready(())
        });
        tokio::task::unconstrained(turn).await;
    }

    fn send(&mut self, now: Time, peer: Peer, channel: Channel, bytes: &'static [u8]) {
        self.transport
            .execute(now, TransportCommand::Send(peer, channel, Bytes::from_static(bytes)));
    }

    fn send_work(&mut self, now: Time, peer: Peer, megabytes: usize) {
        for _ in 0..megabytes {
            self.send(now, peer, Channel::Work, &MEGABYTE);
        }
    }
}

struct Pair {
    now: Time,
    network: Network,
    address: SocketAddr,
    listener: End,
    dialler: End,
}

impl Pair {
    fn new() -> Self {
        let network = Network::new(&Key::generate().unwrap(), true).unwrap();
        let socket = Listener::bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        Self {
            now: clock::now(),
            address: socket.address(),
            listener: End::new(&network, Some(socket)),
            dialler: End::new(&network, None),
            network,
        }
    }

    /// With so many connections, on each of which both ends have sent one byte of control.
    async fn connected(connections: u32) -> Self {
        let mut pair = Self::new();
        for index in 0..connections {
            pair.dialler
                .transport
                .execute(pair.now, TransportCommand::Dial(Peer(index), pair.address));
            pair.within(Span::secs(1), |pair| pair.listener.record.opened > index).await;
            for end in [&mut pair.listener, &mut pair.dialler] {
                end.send(pair.now, Peer(index), Channel::Control, b"!");
            }
        }
        pair.pass(Span::millis(200)).await;
        pair
    }

    async fn step(&mut self) {
        self.now = self.now + STEP;
        self.dialler.turn(self.now).await;
        self.listener.turn(self.now).await;
    }

    async fn pass(&mut self, span: Span) {
        let end = self.now + span;
        while self.now < end {
            self.step().await;
        }
    }

    async fn within(&mut self, span: Span, is_done: impl Fn(&Self) -> bool) {
        let end = self.now + span;
        while !is_done(self) {
            assert!(self.now < end, "it did not happen within {span:?}");
            self.step().await;
        }
    }

    fn set_capacity(&mut self, datagrams: usize) {
        self.listener.capacity = datagrams;
        self.dialler.capacity = datagrams;
    }
}

#[tokio::test]
async fn full_windows_recover_within_a_second_of_any_outage() {
    for (seconds, replies) in [(1, 2), (5, 0), (11, 2), (20, 0), (30, 2)] {
        let mut pair = Pair::connected(1).await;
        pair.dialler.send_work(pair.now, FIRST, 2);
        pair.listener.send_work(pair.now, FIRST, replies);
        // The first packets arrive, and their acknowledgements do not.
        pair.dialler.capacity = 0;
        pair.step().await;
        pair.set_capacity(0);
        pair.pass(Span::secs(seconds)).await;

        pair.set_capacity(usize::MAX);
        pair.within(Span::secs(1), |pair| {
            pair.listener.record.received[1] == 2 << 20
                && pair.dialler.record.received[1] == replies << 20
        })
        .await;
    }
}

#[tokio::test]
async fn a_pause_is_not_taken_for_the_round_trip() {
    let mut pair = Pair::connected(1).await;
    pair.dialler.send_work(pair.now, FIRST, 2);
    pair.step().await;
    pair.now = pair.now + Span::secs(20);
    pair.step().await;
    assert!(pair.dialler.record.round_trip < STEP * 4);
    pair.within(Span::secs(1), |pair| pair.listener.record.received[1] == 2 << 20).await;
}

#[tokio::test]
async fn a_ping_leaves_through_a_full_window() {
    let mut pair = Pair::connected(1).await;
    pair.dialler.capacity = 0;
    pair.dialler.send_work(pair.now, FIRST, 3);
    pair.pass(Span::secs(5)).await;
    for _ in 0..10 {
        let heard = pair.listener.record.heard;
        pair.dialler.transport.execute(pair.now, TransportCommand::Ping(FIRST));
        pair.step().await;
        assert_eq!(pair.listener.record.heard, heard + 1);
    }
}

#[tokio::test]
async fn a_peer_that_the_node_pings_is_not_probed_as_well() {
    let mut pair = Pair::connected(1).await;
    pair.listener.capacity = 0;
    pair.dialler.send(pair.now, FIRST, Channel::Control, b"!");
    // By then, QUIC's own retransmissions are far apart.
    pair.pass(Span::secs(30)).await;
    let before = pair.dialler.transport.packets;
    for _ in 0..20 {
        pair.dialler.transport.execute(pair.now, TransportCommand::Ping(FIRST));
        pair.pass(Span::millis(500)).await;
    }
    assert_eq!(pair.dialler.transport.packets, before + 20);
}

#[tokio::test]
async fn a_message_on_a_quiet_link_draws_one_acknowledgement_and_no_more() {
    let mut pair = Pair::connected(1).await;
    for _ in 0..3 {
        pair.pass(Span::secs(1)).await;
        let before = pair.dialler.transport.packets;
        pair.dialler.send(pair.now, FIRST, Channel::Control, b"!");
        // Steps this short come before the acknowledgement is due.
        for _ in 0..40 {
            pair.now = pair.now + Span::micros(250);
            pair.dialler.turn(pair.now).await;
            pair.listener.turn(pair.now).await;
        }
        assert_eq!(pair.dialler.transport.packets, before + 2);
    }
}

#[tokio::test]
async fn a_keep_alive_is_not_repeated_until_the_node_pings() {
    let mut pair = Pair::connected(1).await;
    pair.pass(Span::secs(1)).await;
    pair.set_capacity(0);
    let before = pair.dialler.transport.packets;
    pair.dialler.transport.execute(pair.now, TransportCommand::KeepAlive(FIRST));
    pair.pass(Span::secs(1)).await;
    assert_eq!(pair.dialler.transport.packets, before + 1);

    pair.dialler.transport.execute(pair.now, TransportCommand::Ping(FIRST));
    pair.pass(Span::millis(100)).await;
    pair.set_capacity(usize::MAX);
    let heard = pair.dialler.record.heard;
    pair.within(Span::millis(500), |pair| pair.dialler.record.heard > heard).await;
}

#[tokio::test]
async fn bytes_that_leave_with_a_keep_alive_are_sent_again_if_lost() {
    let mut pair = Pair::connected(1).await;
    pair.set_capacity(0);
    pair.dialler.transport.execute(pair.now, TransportCommand::KeepAlive(FIRST));
    pair.dialler.send(pair.now, FIRST, Channel::Control, b"stop");
    pair.step().await;
    pair.set_capacity(usize::MAX);
    pair.within(Span::millis(200), |pair| pair.listener.record.received[0] == 5).await;
}

#[tokio::test]
async fn control_passes_work_that_the_peer_is_not_reading_yet() {
    let mut pair = Pair::connected(1).await;
    pair.set_capacity(1);
    pair.dialler.send_work(pair.now, FIRST, 32);
    pair.pass(Span::secs(1)).await;
    pair.dialler.send(pair.now, FIRST, Channel::Control, b"stop");
    pair.within(Span::millis(100), |pair| pair.listener.record.received[0] == 5).await;
    assert!(pair.listener.record.received[1] < 2 << 20);
}

#[tokio::test]
async fn last_words_and_the_goodbye_cross_a_full_link() {
    let mut pair = Pair::connected(1).await;
    pair.set_capacity(1);
    pair.dialler.send_work(pair.now, FIRST, 32);
    pair.pass(Span::secs(1)).await;
    pair.dialler.send(pair.now, FIRST, Channel::Control, b"stop");
    pair.dialler.transport.close_all(pair.now);
    pair.within(GOODBYE_WITHIN, |pair| pair.dialler.transport.is_finished()).await;
    assert_eq!(pair.listener.record.received[0], 5);
    assert_eq!(pair.listener.record.closed, [(FIRST, GOODBYE.into())]);
}

#[tokio::test]
async fn last_words_that_are_lost_are_sent_again_before_the_goodbye() {
    let mut pair = Pair::connected(1).await;
    pair.dialler.send(pair.now, FIRST, Channel::Control, b"stop");
    pair.dialler.transport.close_all(pair.now);
    pair.set_capacity(0);
    pair.step().await;
    pair.set_capacity(usize::MAX);
    pair.within(GOODBYE_WITHIN, |pair| pair.dialler.transport.is_finished()).await;
    assert_eq!(pair.listener.record.received[0], 5);
    assert_eq!(pair.listener.record.closed, [(FIRST, GOODBYE.into())]);
}

#[tokio::test]
async fn the_goodbye_leaves_though_nothing_is_acknowledged() {
    let mut pair = Pair::connected(1).await;
    pair.dialler.capacity = 0;
    pair.dialler.send_work(pair.now, FIRST, 3);
    pair.pass(Span::secs(1)).await;
    pair.dialler.transport.close_all(pair.now);
    pair.within(GOODBYE_WITHIN, |pair| pair.dialler.transport.is_finished()).await;
    assert_eq!(pair.listener.record.closed, [(FIRST, GOODBYE.into())]);
}

#[tokio::test]
async fn the_peer_with_the_most_unread_is_dropped_at_the_nodes_bound() {
    let mut pair = Pair::connected(3).await;
    pair.dialler.record.stops_reading = true;
    for (peer, megabytes) in [(0, 300), (1, 500), (2, 200)] {
        pair.listener.send_work(pair.now, Peer(peer), megabytes);
    }
    pair.pass(STEP * 2).await;
    assert_eq!(pair.listener.record.closed, []);

    pair.listener.send_work(pair.now, Peer(2), 100);
    pair.within(Span::secs(1), |pair| !pair.dialler.record.closed.is_empty()).await;
    assert_eq!(pair.listener.record.closed, [(Peer(1), STOPPED_READING.into())]);
    assert_eq!(pair.dialler.record.closed, [(Peer(1), STOPPED_READING.into())]);
    assert!(pair.listener.transport.unsent_bytes <= 600 << 20);
}

#[tokio::test]
async fn dials_that_never_answer_hold_few_places_and_shut_nobody_out() {
    let mut pair = Pair::new();
    let mut deaf = End::new(&pair.network, None);
    for index in 0..MAX_UNVALIDATED as u32 + 20 {
        deaf.transport.execute(pair.now, TransportCommand::Dial(Peer(index), pair.address));
        deaf.transport.transmit(pair.now);
        pair.listener.turn(pair.now).await;
    }
    assert_eq!(pair.listener.record.accepted, MAX_UNVALIDATED as u32);

    pair.dialler.transport.execute(pair.now, TransportCommand::Dial(FIRST, pair.address));
    pair.within(Span::secs(1), |pair| pair.listener.record.opened == 1).await;
}

#[tokio::test]
async fn a_dial_that_cannot_be_sent_says_why_and_leaves_no_socket() {
    let mut pair = Pair::new();
    // The broadcast address of loopback, to which an ordinary socket may not send.
    let forbidden = (Ipv4Addr::new(127, 255, 255, 255), pair.address.port()).into();
    pair.dialler.transport.execute(pair.now, TransportCommand::Dial(FIRST, forbidden));
    pair.within(Span::secs(1), |pair| pair.dialler.transport.sockets.is_empty()).await;
    let (_, cause) = &pair.dialler.record.closed[0];
    assert!(cause.starts_with("this host cannot send there: "), "{cause}");
}

#[test]
fn a_certificate_that_is_not_valid_yet_blames_the_clock() {
    let code =
        TransportErrorCode::crypto(AlertDescription::from(CertificateError::NotValidYet).into());
    let error = TransportError { code, frame: None, reason: String::new() };
    let theirs = ConnectionError::ConnectionClosed(ConnectionClose::from(error.clone()));
    assert!(cause::describe(&error.into()).starts_with("this host's clock is wrong"));
    assert!(cause::describe(&theirs).ends_with("its clock is wrong"));
}

#[test]
fn hosts_that_listen_on_one_address_have_their_own_reset_keys() {
    let network = Network::new(&Key::generate().unwrap(), true).unwrap();
    let key = |host| network.listeners_secret("reset", host, "[::]:7400".parse().unwrap());
    assert_ne!(key(b"one").as_ref(), key(b"two").as_ref());
}

#[tokio::test]
async fn a_listener_that_has_restarted_resets_its_old_connections() {
    let mut pair = Pair::connected(1).await;
    pair.listener = End::new(&pair.network, None);
    pair.listener = End::new(&pair.network, Some(Listener::bind(pair.address).unwrap()));
    pair.dialler.transport.execute(pair.now, TransportCommand::Ping(FIRST));
    pair.within(STEP * 4, |pair| !pair.dialler.record.closed.is_empty()).await;
    assert!(pair.dialler.record.closed[0].1.contains("restarted"));
}
