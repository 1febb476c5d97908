//! The worker's side of the protocol. Read the `.txt` files here, starting with `reservations`.

mod blobs;
mod cells;
mod delivery;
mod gangs;
mod operations;
mod order;
mod placement;
mod quotas;
mod resources;
mod staging;

use spadger_core::{Attachment, NodeId, PoolId, Span, TenantId, seeded};
use spadger_machine::Peer;
use spadger_transcript::tasks;
use spadger_wire::{Claim, Class, Flow, Grant, Lead, Probe, ProbeKind, Role, ToWorker, Work};
use spadger_worker::{Timed, Worker, WorkerConfig};

type Transcript = spadger_transcript::Transcript<Worker<Timed>>;

const ANN: Attachment = Attachment { tenant: TenantId(0xa), id: 0xa };
const BOB: Attachment = Attachment { tenant: TenantId(0xb), id: 0xb };
const MS: Span = Span::millis(1);

/// A worker with `slots` slots, and its schedulers `s1` and `s2`.
fn worker(slots: u32) -> (Transcript, Peer, Peer) {
    worker_with(WorkerConfig::new(slots))
}

fn worker_with(config: WorkerConfig) -> (Transcript, Peer, Peer) {
    let mut t = Transcript::new(Worker::new(config, Timed::default(), seeded(1, 0)));
    let [s1, s2] = ["s1", "s2"].map(|name| t.connect(name, Role::scheduler(name.into())));
    t.skip_to_here();
    (t, s1, s2)
}

/// Reservations in the pool that is numbered after the attachment.
fn probe(of: Attachment, count: u32) -> Probe {
    let claim = Claim { tenant: of.tenant, weight: 1, priority: 0, slots: 1 };
    Probe::plain(PoolId(of.id), claim, count)
}

fn knock(probe: Probe) -> ToWorker {
    ToWorker::Probe(Probe { kind: ProbeKind::Knock, ..probe })
}

/// Tasks that sleep for `length`, each of which answers an ask.
fn grant(attachment: Attachment, indices: impl IntoIterator<Item = u32>, length: Span) -> Grant {
    let work = if length == Span::ZERO { Work::Noop } else { Work::Sleep(length) };
    let tasks = tasks(indices, work);
    Grant {
        attachment,
        client: NodeId(attachment.id),
        class: Class::default(),
        weight: 1,
        is_capped: false,
        answers: tasks.len() as u32,
        tasks,
    }
}

/// Tasks that were not asked for.
fn push(attachment: Attachment, indices: impl IntoIterator<Item = u32>, length: Span) -> ToWorker {
    ToWorker::Grant(Grant { answers: 0, ..grant(attachment, indices, length) })
}
