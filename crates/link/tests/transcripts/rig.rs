//! A node whose transport and peers a test plays, with every event and command written down.

use std::net::SocketAddr;

use spadger_core::{NodeId, Span, Time, seeded};
use spadger_link::{LinkConfig, Node, Timeouts, TransportCommand, TransportEvent};
use spadger_machine::{Input, Machine, Outbox, Peer, PeerMap, Violation};
use spadger_transcript::{Page, ROUND_TRIP, contents};
use spadger_wire::codec::{Channel, Decoder, Direction, Encoder, Frame};
use spadger_wire::{Hello, Message, Role, Tenant};

pub(crate) struct Rig {
    pub(crate) node: Node<Recorder>,
    pub(crate) page: Page,
    pub(crate) shows_pings: bool,
    role: Role,
    now: Time,
    ends: PeerMap<FarEnd>,
}

/// A machine that writes down what it is told, and does what a test queues.
pub(crate) struct Recorder {
    page: Page,
    pub(crate) to_send: Vec<(Peer, Message)>,
    pub(crate) to_hang_up: Option<Peer>,
    pub(crate) has_work: bool,
}

#[derive(Default)]
struct FarEnd {
    encoder: Encoder,
    decoder: Decoder,

    answers_pings: bool,
}

impl Rig {
    pub(crate) fn new(role: Role, seeds: &[&str]) -> Self {
        let page = Page::default();
        let config = LinkConfig {
            hello: Hello { id: NodeId(0xaa), role: role.clone() },
            seeds: seeds.iter().map(|&seed| seed.into()).collect(),
            timeouts: Timeouts::DEFAULT,
        };
        let machine =
            Recorder { page: page.clone(), to_send: Vec::new(), to_hang_up: None, has_work: false };
        let node = Node::new(config, machine, seeded(1, 0));
        let mut rig =
            Self { node, page, shows_pings: true, role, now: Time::ZERO, ends: PeerMap::default() };
        rig.turn();
        rig
    }

    pub(crate) fn replace_seeds(&mut self, seeds: &[&str]) {
        self.node.replace_seeds(self.now, seeds.iter().map(|&seed| seed.into()).collect());
        self.turn();
    }

    pub(crate) fn accept(&mut self, from: &str) -> Peer {
        let peer = self.node.accept(self.now, from.parse::<SocketAddr>().unwrap()).unwrap();
        self.page.line(format!("{from} dials in, as {peer:?}"));
        peer
    }

    /// Completes the transport's handshake, and gives this `version`.
    pub(crate) fn open(&mut self, peer: Peer, version: u16) {
        self.ends.insert(peer, FarEnd { answers_pings: true, ..FarEnd::default() });
        self.page.line(format!("{peer:?} has proved its key"));
        self.node.handle(self.now, TransportEvent::Heard(peer, ROUND_TRIP));
        self.node.handle(self.now, TransportEvent::Opened(peer, Tenant::fleet()));

        self.turn();
        self.hear(peer, Frame::Version(version));
    }

    pub(crate) fn greet(&mut self, peer: Peer, id: u64, role: Role) {
        self.ends[peer].decoder.set_direction(Direction::between(&self.role, &role));
        self.hear(peer, Frame::Hello(Box::new(Hello { id: NodeId(id), role })));
    }

    pub(crate) fn hear(&mut self, peer: Peer, frame: Frame) {
        self.page.line(format!("{peer:?} -> {}", describe(&frame)));
        self.ends[peer].encoder.encode(frame);
        self.node.handle(self.now, TransportEvent::Heard(peer, ROUND_TRIP));
        for channel in Channel::ALL {
            if let Some(bytes) = self.ends[peer].encoder.take(channel) {
                self.node.handle(self.now, TransportEvent::Received(peer, channel, &bytes));
            }
        }
        self.turn();
    }

    pub(crate) fn event(&mut self, event: TransportEvent<'_>) {
        self.page.line(format!("{event:?}"));
        self.node.handle(self.now, event);
        self.turn();
    }

    /// Whether the peer's transport acknowledges what it is sent.
    pub(crate) fn set_answering(&mut self, peer: Peer, answers: bool) {
        self.page
            .line(format!("{peer:?} {}", if answers { "answers again" } else { "falls silent" }));
        self.ends[peer].answers_pings = answers;
    }

    pub(crate) fn wait(&mut self, span: Span) {
        let until = self.now + span;
        while let Some(deadline) = self.node.deadline().filter(|&deadline| deadline <= until) {
            self.jump_to(deadline);
            self.turn();
        }
        self.jump_to(until);
    }

    /// Lets time pass with no turns, as for a process that is stopped.
    pub(crate) fn freeze(&mut self, span: Span) {
        self.jump_to(self.now + span);
    }

    pub(crate) fn turn(&mut self) {
        let commands: Vec<_> = self.node.advance(self.now).collect();
        self.node.check_invariants();
        let mut owed_answers = Vec::new();
        for command in commands {
            match command {
                TransportCommand::Send(peer, channel, bytes) => {
                    self.write_frames(peer, channel, &bytes);
                    owed_answers.push(peer);
                }
                TransportCommand::Ping(peer) | TransportCommand::KeepAlive(peer) => {
                    if self.shows_pings {
                        let is_ping = matches!(command, TransportCommand::Ping(_));
                        let kind = if is_ping { "ping" } else { "keep-alive" };
                        self.page.line(format!("    {peer:?} <- {kind}"));
                    }
                    owed_answers.push(peer);
                }
                TransportCommand::Close(peer, cause) => {
                    self.page.line(format!("    closes {peer:?}: {cause}"));
                    owed_answers.retain(|&other| other != peer);
                }
                TransportCommand::Dial(peer, address) => {
                    self.page.line(format!("    dials {address}, as {peer:?}"))
                }
                TransportCommand::Resolve(name) => self.page.line(format!("    looks up {name}")),
            }
        }
        for peer in owed_answers {
            if self.ends.get(peer).is_some_and(|end| end.answers_pings) {
                self.node.handle(self.now, TransportEvent::Heard(peer, ROUND_TRIP));
            }
        }
    }

    fn jump_to(&mut self, time: Time) {
        self.now = self.now.max(time);
        self.page.heading(format!("at {}ms", self.now.0 / 1_000_000));
    }

    fn write_frames(&mut self, peer: Peer, channel: Channel, bytes: &[u8]) {
        let end = &mut self.ends[peer];
        end.decoder.feed(channel, bytes);
        while let Some(frame) = end.decoder.next_frame().unwrap() {
            let stream = if channel == Channel::Work { ", on the work channel" } else { "" };
            self.page.line(format!("    {peer:?} <- {}{stream}", describe(&frame)));
        }
    }
}

fn describe(frame: &Frame) -> String {
    match frame {
        Frame::Message(message) => format!("{:?}", contents(message)),
        Frame::Hello(hello) => format!("{hello:?}"),
        other => format!("{other:?}"),
    }
}

impl Machine for Recorder {
    type Incoming = Message;

    fn handle(&mut self, _: Time, input: Input<Message>, _: &mut Outbox) -> Result<(), Violation> {
        match input {
            Input::Up(peer, _) => self.page.line(format!("    the machine hears: Up({peer:?})")),
            other => self.page.line(format!("    the machine hears: {other:?}")),
        }
        Ok(())
    }

    fn advance(&mut self, _now: Time, out: &mut Outbox) {
        for (peer, message) in self.to_send.drain(..) {
            out.send(peer, message);
        }
        if let Some(peer) = self.to_hang_up.take() {
            out.hang_up(peer);
        }
    }

    fn deadline(&self) -> Option<Time> {
        None
    }

    fn depends_on(&self, _peer: Peer) -> bool {
        self.has_work
    }

    fn is_drained(&self) -> bool {
        false
    }

    fn check_invariants(&self) {}
}
