//! Internal to Spadger's tests: transcripts of all that a machine hears and says.
//!
//! A test plays the machine's peers. Every input and every action is written down, and the whole is
//! compared with a file in the crate's `tests/transcripts`. So no message goes unasserted, and a
//! change of behaviour is reviewed as a diff. `UPDATE_EXPECT=1 cargo test` rewrites the files.
//!
//! ```text
//! # A comment, from the test.
//! ann -> Submit { .. }        what the machine hears, and from whom
//!     w1 <- Probe(..)         what it says, and to whom
//! at 1100us                   a timer of its own has rung
//! ```

mod page;

use std::fmt::Debug;
use std::rc::Rc;

pub use page::Page;
use spadger_core::{NodeId, Span, TaskId, Time};
use spadger_machine::{Action, Input, Machine, Outbox, Peer, PeerInfo};
use spadger_wire::{Hello, Message, Role, Task, Tenant, Work};

/// The round trip to every peer.
pub const ROUND_TRIP: Span = Span::millis(1);

/// The time at which a transcript starts. Its lines count from here.
pub const START: Time = Time(Span::secs(3600).0);

/// A machine under test. Each input is a turn of its own, unless [`Transcript::together`] says otherwise.
#[derive(Debug)]
pub struct Transcript<M> {
    /// The machine.
    pub machine: M,
    page: Page,
    now: Time,
    names: Vec<&'static str>,
    is_mid_turn: bool,
    sent: Vec<(Peer, Message)>,
}

impl<M: Machine> Transcript<M> {
    /// An empty transcript.
    pub fn new(machine: M) -> Self {
        Self {
            machine,
            page: Page::default(),
            now: START,
            names: Vec::new(),
            is_mid_turn: false,
            sent: Vec::new(),
        }
    }

    /// The page, for what a test's own source or executor has to add.
    pub fn page(&mut self) -> &mut Page {
        &mut self.page
    }

    /// Starts a paragraph with a comment.
    pub fn note(&mut self, text: &str) {
        self.page.note(text);
    }

    /// Drops what has been written so far: a set-up that another transcript shows.
    pub fn skip_to_here(&mut self) {
        self.page.clear();
    }

    /// Brings up a peer that holds the fleet's key. Its node id is its number, from 1.
    pub fn connect(&mut self, name: &'static str, role: Role) -> Peer {
        let id = NodeId(self.names.len() as u64 + 1);
        self.connect_as(name, Hello { id, role }, Tenant::fleet())
    }

    /// Brings up a peer with this greeting and this key.
    pub fn connect_as(&mut self, name: &'static str, hello: Hello, tenant: Tenant) -> Peer {
        let peer = Peer(self.names.len() as u32);
        self.names.push(name);
        self.page.line(format!("{name} is up, as {:?}", hello.id));
        self.input(Input::Up(
            peer,
            PeerInfo { hello: Rc::new(hello), tenant, round_trip: ROUND_TRIP },
        ));
        peer
    }

    /// Gives the machine an input that is no message, such as a peer's going down.
    pub fn happen(&mut self, input: Input<Message>) {
        let mut text = format!("{input:?}");
        for (number, name) in self.names.iter().enumerate() {
            text = text.replace(&format!("{:?}", Peer(number as u32)), name);
        }
        self.page.line(text);
        self.input(input);
    }

    /// Gives the machine a peer's message.
    pub fn hear(&mut self, from: Peer, message: impl Into<Message>) {
        let message = message.into();
        self.page.line(format!("{} -> {:?}", self.name(from), contents(&message)));
        self.input(Input::Message(from, message));
    }

    /// Makes one turn of all the inputs that `inputs` gives.
    pub fn together(&mut self, inputs: impl FnOnce(&mut Self)) {
        self.is_mid_turn = true;
        inputs(self);
        self.is_mid_turn = false;
        self.turn();
    }

    /// Lets time pass, and gives the machine a turn at each of its deadlines.
    pub fn wait(&mut self, span: Span) {
        let until = self.now + span;
        while let Some(deadline) = self.machine.deadline().filter(|&deadline| deadline <= until) {
            self.move_clock(deadline);
            self.turn();
        }
        self.move_clock(until);
    }

    /// Gives the machine a turn, and checks its invariants.
    pub fn turn(&mut self) {
        let mut out = Outbox::default();
        self.machine.advance(self.now, &mut out);
        self.write_actions(&mut out);
        self.machine.check_invariants();
    }

    /// Takes the messages that the machine has sent since the last call, for a test to answer.
    pub fn take_sent(&mut self) -> Vec<(Peer, Message)> {
        std::mem::take(&mut self.sent)
    }

    /// Compares the transcript with `tests/transcripts/NAME.txt`.
    pub fn check(self, name: &str) {
        if self.machine.is_drained() {
            self.page.line("the machine is drained, and stops");
        }
        self.page.check(name);
    }

    fn move_clock(&mut self, to: Time) {
        if to > self.now {
            self.now = to;
            self.page.heading(format!("at {}", to - START));
        }
    }

    fn input(&mut self, input: Input<Message>) {
        let mut out = Outbox::default();
        let result =
            input.narrow().and_then(|input| self.machine.handle(self.now, input, &mut out));
        self.write_actions(&mut out);
        if let Err(violation) = result {
            return self.page.line(format!("    {violation}"));
        }
        if !self.is_mid_turn {
            self.turn();
        }
    }

    fn write_actions(&mut self, out: &mut Outbox) {
        for action in out.drain() {
            match action {
                Action::Send(peer, message) => {
                    self.page.line(format!("    {} <- {:?}", self.name(peer), contents(&message)));
                    self.sent.push((peer, message));
                }
                Action::HangUp(peer, reason) => {
                    let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
                    self.page.line(format!("    hangs up on {}{reason}", self.name(peer)))
                }
                Action::UseCells(cells) => self.page.line(format!("    uses the cells {cells:?}")),
            }
        }
    }

    fn name(&self, peer: Peer) -> &'static str {
        self.names[peer.0 as usize]
    }
}

/// A message without the name of its direction, which the transcript shows anyway.
pub fn contents(message: &Message) -> &dyn Debug {
    match message {
        Message::FromClient(message) => message,
        Message::ToClient(message) => message,
        Message::ToWorker(message) => message,
        Message::FromWorker(message) => message,
        Message::Lending(message) => message,
    }
}

/// The first use of a row.
pub fn id(index: u32) -> TaskId {
    TaskId { index, generation: 0 }
}

/// A task for each of `indices`.
pub fn tasks(indices: impl IntoIterator<Item = u32>, work: Work) -> Vec<Task> {
    indices
        .into_iter()
        .map(|index| Task { id: id(index), work, payload: Default::default() })
        .collect()
}
