//! The scheduler's side of the protocol. Read the `.txt` files here, starting with `late_binding`.

mod allowance;
mod blobs;
mod bounds;
mod cells;
mod delivery;
mod keepers;
mod laggards;
mod operations;
mod order;
mod placement;
mod quotas;
mod shuns;
mod silence;
mod sweeps;

use spadger_core::{Attachment, PoolId, Span, TenantId, seeded};
use spadger_machine::Peer;
use spadger_scheduler::{Scheduler, SchedulerConfig};
use spadger_transcript::{id, tasks};
use spadger_wire::{
    AttemptTerms, Band, Class, FromClient, FromWorker, JobPart, Message, Outcome, PlacementTerms,
    Policy, Probe, ProbeKind, Profile, Role, Status, ToWorker, Work,
};

type Transcript = spadger_transcript::Transcript<Scheduler>;

const ANN: Attachment = Attachment { tenant: TenantId::FLEET, id: 0xa };
const NAMES: [&str; 8] = ["w1", "w2", "w3", "w4", "w5", "w6", "w7", "w8"];

fn start() -> Transcript {
    let config = SchedulerConfig { worker_timeout: Span::millis(500), lost_after: Span::secs(30) };
    Transcript::new(Scheduler::new(Default::default(), config, seeded(1, 0)))
}

fn worker(t: &mut Transcript, name: &'static str) -> Peer {
    t.connect(name, Role::Worker(Profile::plain(name, 2).into()))
}

/// A scheduler with `N` workers of two slots, and the client `ann`, which knows of them all.
fn fleet<const N: usize>() -> (Transcript, Peer, [Peer; N]) {
    let mut t = start();
    let workers = std::array::from_fn(|index| worker(&mut t, NAMES[index]));
    let ann = t.connect("ann", Role::client("test"));
    t.hear(ann, FromClient::Attach(ANN));
    t.hear(ann, ack(0, N as u64));
    t.skip_to_here();
    t.take_sent();
    (t, ann, workers)
}

fn ack(outcomes: u64, roster: u64) -> FromClient {
    FromClient::Ack { outcomes, roster }
}

/// The class of an attempt that has a retry to spare.
fn class(policy: Policy) -> Class {
    Class {
        placement: PlacementTerms { policy, ..PlacementTerms::default() },
        attempt: AttemptTerms { prefetch: true, has_retry: true, ..AttemptTerms::default() },
        ..Class::default()
    }
}

/// One job, whose serial is that of its first task.
fn submit(class: Class, indices: impl IntoIterator<Item = u32>) -> FromClient {
    let tasks = tasks(indices, Work::Noop);
    let whole = JobPart { band: Band::of_size(tasks.len() as u32), tasks: 0..tasks.len() as u32 };
    let jobs = if tasks.len() > 1 { vec![whole] } else { Vec::new() };
    FromClient::Submit { waited: Span::ZERO, serial: tasks[0].id.index.into(), class, jobs, tasks }
}

/// An ask for `adaptive`'s first pool. Its later ones are 3, 5 and so on.
fn ask(count: u32) -> FromWorker {
    FromWorker::Ask { pool: PoolId(1), count }
}

/// An ask for `sparrow`'s first job. Its later ones are 2, 4 and so on.
fn ask_job(count: u32) -> FromWorker {
    FromWorker::Ask { pool: PoolId(0), count }
}

fn done(indices: impl IntoIterator<Item = u32>, ran: Span, window: u32) -> FromWorker {
    let outcome = |index| Outcome { ran, ..Outcome::bare(id(index), Status::Succeeded) };
    FromWorker::Done {
        attachment: ANN,
        window,
        outcomes: indices.into_iter().map(outcome).collect(),
    }
}

/// The workers that have been probed or gauged since the last call.
fn sampled(t: &mut Transcript) -> Vec<Peer> {
    let is_sample = |message: &Message| {
        matches!(
            message,
            Message::ToWorker(
                ToWorker::Probe(Probe { kind: ProbeKind::Reserve, .. }) | ToWorker::Gauge { .. }
            )
        )
    };
    t.take_sent().into_iter().filter(|(_, message)| is_sample(message)).map(|(to, _)| to).collect()
}
