//! The client's side of the protocol. Read the `.txt` files here, starting with `submission`.

mod cells;
mod failover;
mod gangs;
mod operations;
mod saving;
mod script;
mod speeds;
mod submission;
mod suspects;
mod values;

use std::ops::Range;

use spadger_client::{Client, ClientConfig, Terms};
use spadger_core::{Attachment, NodeId, Span, TaskId, TenantId, seeded};
use spadger_machine::Peer;
use spadger_wire::{
    AttemptTerms, Class, FromClient, Message, Outcome, Profile, Role, Status, ToClient,
};

use self::script::Script;

type Transcript = spadger_transcript::Transcript<Client<Script>>;

const W1: NodeId = NodeId(0xa1);
const W2: NodeId = NodeId(0xa2);

/// A scheduler that the test plays, and the client's attachment there.
#[derive(Clone, Copy)]
struct Scheduler {
    peer: Peer,
    attachment: Attachment,
}

fn start() -> Transcript {
    start_with_seed(1)
}

fn start_with_seed(seed: u64) -> Transcript {
    let config = ClientConfig { tenant: TenantId::FLEET, local: false };
    let mut t = Transcript::new(Client::new(config, Script::default(), seeded(seed, 0)));
    t.machine.source().page = t.page().clone();
    t
}

/// Connects a scheduler that has the workers `W1` and `W2`, and gives credit for so many tasks.
fn connect(t: &mut Transcript, name: &'static str, role: Role, credit: u32) -> Scheduler {
    t.take_sent();
    let peer = t.connect(name, role);
    let Some((_, Message::FromClient(FromClient::Attach(attachment)))) = t.take_sent().pop() else {
        panic!("a client attaches first");
    };
    let joined = [(W1, "w1"), (W2, "w2")].map(|(id, name)| (id, Profile::plain(name, 1).into()));
    t.together(|t| {
        t.hear(
            peer,
            ToClient::Roster { version: Some(1), joined: joined.into(), left: Vec::new() },
        );
        t.hear(peer, ToClient::Credit { tasks: credit, bytes: 1000 });
    });
    Scheduler { peer, attachment }
}

/// Connects a scheduler, and leaves that out of the transcript, with all before it.
fn scheduler(t: &mut Transcript, name: &'static str) -> Scheduler {
    let scheduler = connect(t, name, Role::scheduler(name.into()), 100);
    t.skip_to_here();
    scheduler
}

fn terms(retries: u8) -> Terms {
    Terms {
        class: Class {
            attempt: AttemptTerms { prefetch: true, ..AttemptTerms::default() },
            ..Class::default()
        },
        retries,
        patience: Span::millis(400),
    }
}

fn submit(t: &mut Transcript, terms: Terms, tags: Range<u64>) {
    t.page().line(format!("the user submits tasks {tags:?}, with {} retries", terms.retries));
    t.machine.source().jobs.push_back((terms, tags));
    t.turn();
}

fn cancel(t: &mut Transcript, tags: Range<u64>) {
    t.page().line(format!("the user cancels tasks {tags:?}"));
    t.machine.source().cancels.push(tags);
    t.turn();
}

/// The ids of the tasks that have been submitted since the last call.
fn submitted(t: &mut Transcript) -> Vec<TaskId> {
    let mut ids = Vec::new();
    for (_, message) in t.take_sent() {
        if let Message::FromClient(FromClient::Submit { tasks, .. }) = message {
            ids.extend(tasks.iter().map(|task| task.id));
        }
    }
    ids
}

fn outcomes(attachment: Attachment, ids: &[TaskId], status: Status) -> ToClient {
    let outcomes = ids.iter().map(|&id| Outcome::bare(id, status)).collect();
    ToClient::Outcomes { attachment, worker: (status != Status::Unplaced).then_some(W1), outcomes }
}
