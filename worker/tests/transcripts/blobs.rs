//! Tasks that need blobs.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::rc::Rc;

use spadger_machine::Input;
use spadger_transcript::id;
use spadger_wire::{
    BlobId, Chunk, ChunkFault, ChunkRequest, Data, DataOwner, Needs, Payload, ValueName,
    ValueOrder, limits,
};
use spadger_worker::{BlobKey, Store, StoreEvent};

use super::*;

const OWNER: DataOwner = DataOwner(NonZeroU32::MIN);

/// A store that keeps each chunk at once, unless a test has queued another answer.
#[derive(Clone, Debug, Default)]
struct Disk(Rc<RefCell<State>>);

#[derive(Debug, Default)]
struct State {
    events: VecDeque<(BlobKey, StoreEvent)>,
    refusal: Option<StoreEvent>,
}

impl Store for Disk {
    fn append(&mut self, key: BlobKey, _: Payload) {
        let state = &mut *self.0.borrow_mut();
        state.events.push_back((key, state.refusal.take().unwrap_or(StoreEvent::Stored)));
    }

    fn remove(&mut self, key: BlobKey) {
        self.0.borrow_mut().events.retain(|(other, _)| *other != key);
    }

    fn read(&mut self, key: BlobKey, index: u32, number: u64) {
        let chunk = vec![0; key.id.len_of(index) as usize].into();
        self.0.borrow_mut().events.push_back((key, StoreEvent::Read(number, Some(chunk))));
    }

    fn set_room(&mut self, _: u64) {}

    fn poll(&mut self) -> Option<(BlobKey, StoreEvent)> {
        self.0.borrow_mut().events.pop_front()
    }
}

fn worker(slots: u32, capacity: u64) -> (Transcript, Disk, Peer, Peer) {
    let disk = Disk::default();
    let worker = Worker::new(WorkerConfig::new(slots), Timed::default(), seeded(1, 0));
    let mut t = Transcript::new(worker.with_store(Box::new(disk.clone()), capacity));
    let [s1, s2] = ["s1", "s2"].map(|name| t.connect(name, Role::scheduler(name.into())));
    t.skip_to_here();
    (t, disk, s1, s2)
}

fn blob(name: u8, len: u64) -> BlobId {
    BlobId { hash: [name; 32], len }
}

/// Tasks that do nothing, but need `input`.
fn needing(input: BlobId, of: Attachment, indices: impl IntoIterator<Item = u32>) -> ToWorker {
    let data = Data { input: Some(input), ..Data::of(of.tenant, OWNER) };
    let class = Class { data: Some(data.into()), ..Class::default() };
    ToWorker::Grant(Grant { class, ..grant(of, indices, Span::ZERO) })
}

fn chunk(number: u64, len: usize) -> ToWorker {
    ToWorker::Chunk(Chunk { number, content: Ok(vec![0; len].into()) })
}

#[test]
fn a_blob_is_fetched_once_and_holds_no_slot_meanwhile() {
    let (mut t, _, s1, _) = worker(1, 1 << 20);
    let table = blob(0xaa, limits::CHUNK as u64 + 5);
    t.hear(s1, ToWorker::Probe(Probe { data_owner: Some(OWNER), ..probe(ANN, 2) }));
    t.hear(s1, needing(table, ANN, [0]));
    t.note("Ann's other reservation is set aside, and the slot goes to Bob.");
    t.hear(s1, ToWorker::Probe(probe(BOB, 1)));
    t.hear(s1, ToWorker::Grant(grant(BOB, [0], Span::ZERO)));
    t.note("Chunks may come in any order. Then her task runs, and her next needs no fetch.");
    t.hear(s1, chunk(1, 5));
    t.hear(s1, chunk(0, limits::CHUNK));
    t.hear(s1, needing(table, ANN, [1]));
    t.note("Bob is another tenant, so knowing the hash gets him nothing.");
    t.hear(s1, needing(table, BOB, [1]));
    t.check("blobs");
}

#[test]
fn tasks_that_are_loading_count_against_the_resources() {
    let worker = Worker::new(WorkerConfig::new(8), Timed::default(), seeded(1, 0))
        .with_resources(vec!["mem=4GB".parse().unwrap()])
        .with_store(Box::new(Disk::default()), 1 << 20);
    let mut t = Transcript::new(worker);
    let s1 = t.connect("s1", Role::scheduler("s1".into()));
    t.skip_to_here();
    let resources = vec!["mem=3GB".parse().unwrap()];
    let data = Data { input: Some(blob(0xaa, 5)), ..Data::of(ANN.tenant, OWNER) };
    let mut class = Class { data: Some(data.into()), ..Class::default() };
    class.placement.needs = Needs { resources: resources.clone(), ..Needs::default() }.shared();
    t.note("There is memory for one, so the other reservations wait until that has ended.");
    t.hear(
        s1,
        ToWorker::Probe(Probe { data_owner: Some(OWNER), needs: resources, ..probe(ANN, 4) }),
    );
    t.hear(s1, ToWorker::Grant(Grant { class, ..grant(ANN, [0], MS) }));
    t.hear(s1, chunk(0, 5));
    t.wait(MS);
    t.check("loading_with_resources");
}

#[test]
fn a_fetch_goes_on_through_another_scheduler() {
    let (mut t, _, s1, s2) = worker(1, 1 << 20);
    let table = blob(0xaa, limits::CHUNK as u64 + 5);
    t.note("One task may load for each slot.");
    t.hear(s1, needing(table, ANN, 0..2));
    t.hear(s1, chunk(0, limits::CHUNK));
    t.note("The task has not started, so a fence does not name it.");
    t.happen(Input::Down(s1));
    t.hear(s2, ToWorker::Fence { attachment: ANN, epoch: 1 });
    t.hear(s2, needing(table, Attachment { id: 0xa2, ..ANN }, [0]));
    t.hear(s2, chunk(2, 5));
    t.check("resumed_fetch");
}

#[test]
fn a_dropped_blob_goes_once_no_task_needs_it() {
    let (mut t, _, s1, _) = worker(2, 1 << 20);
    let [old, new] = [0xaa, 0xbb].map(|name| blob(name, 4));
    let dropping = |of: Attachment, index| {
        let data = Data { dropped: vec![old], ..Data::of(of.tenant, OWNER) };
        let class = Class { data: Some(data.into()), ..Class::default() };
        ToWorker::Grant(Grant { class, ..grant(of, [index], Span::ZERO) })
    };
    t.hear(s1, needing(old, ANN, [0]));
    t.note("A task is loading it, so it stays.");
    t.hear(s1, dropping(ANN, 1));
    t.hear(s1, chunk(0, 4));
    t.hear(s1, needing(new, ANN, [2]));
    t.hear(s1, chunk(1, 4));
    t.note("Another tenant has no say.");
    t.hear(s1, dropping(BOB, 0));
    t.hear(s1, needing(old, ANN, [3]));
    t.note("Now it goes, and has to be fetched again. The other stays.");
    t.hear(s1, dropping(ANN, 4));
    t.hear(s1, needing(new, ANN, [5]));
    t.hear(s1, needing(old, ANN, [6]));
    t.check("dropped_blobs");
}

#[test]
fn the_cache_is_bounded_and_a_fetch_that_fails_costs_only_its_tasks() {
    let (mut t, disk, s1, _) = worker(2, 10);
    let [a, b, c] = [0xaa, 0xbb, 0xcc].map(|name| blob(name, 4));
    t.note("No task may need more than all of the cache.");
    t.hear(s1, needing(blob(0xff, 11), ANN, [0]));
    t.note("Two blobs fit. The third takes the place of the one that was used longest ago.");
    for (number, input) in [a, b].into_iter().enumerate() {
        t.hear(s1, needing(input, ANN, [1 + number as u32]));
        t.hear(s1, chunk(number as u64, 4));
    }
    t.hear(s1, needing(a, ANN, [3]));
    t.hear(s1, needing(c, ANN, [4]));
    t.hear(s1, needing(b, ANN, [5]));
    t.note("The client cannot read one, and a task that is loading can be cancelled.");
    t.hear(
        s1,
        ToWorker::Chunk(Chunk {
            number: 2,
            content: Err(ChunkFault::Unreadable("it has changed".into())),
        }),
    );
    t.hear(s1, ToWorker::Cancel { attachment: ANN, ids: vec![id(5)] });
    t.note("A full disk first costs the blobs that no task needs, and only then the task.");
    t.hear(s1, needing(c, ANN, [6]));
    for number in [4, 5] {
        disk.0.borrow_mut().refusal = Some(StoreEvent::NoSpace("the disk is full".into()));
        t.hear(s1, chunk(number, 4));
    }
    t.check("cache");
}

/// Has the worker hold a value of Ann's.
fn hold(t: &mut Transcript, disk: &Disk, serial: u64, len: u64) -> BlobId {
    let id = ValueName { holder: NodeId(1), serial }.id(len);
    t.page().line(format!("a task of Ann's makes {id:?}, of {len} bytes"));
    let key = BlobKey { tenant: ANN.tenant, id };
    disk.0.borrow_mut().events.push_back((key, StoreEvent::Kept(OWNER)));
    t.turn();
    id
}

fn order(order: ValueOrder, id: BlobId) -> ToWorker {
    ToWorker::Values { attachment: ANN, order, ids: vec![id] }
}

#[test]
fn a_value_is_served_to_its_tenant_until_it_is_freed() {
    let (mut t, disk, s1, _) = worker(1, 12);
    let read = |of: Attachment, blob| ToWorker::SendChunk {
        tenant: of.tenant,
        request: ChunkRequest { number: 7, blob, index: 0 },
    };
    let producer = |index| {
        let data = Data { keeps_answer: true, ..Data::of(ANN.tenant, OWNER) };
        let class = Class { data: Some(data.into()), ..Class::default() };
        ToWorker::Grant(Grant { class, ..grant(ANN, [index], Span::ZERO) })
    };
    let value = hold(&mut t, &disk, 1, 6);
    t.hear(s1, read(ANN, value));
    t.hear(s1, read(BOB, value));
    t.note(
        "It takes half of the cache. So a producer is turned away, and a task that takes it runs.",
    );
    t.hear(s1, producer(0));
    t.hear(s1, needing(value, ANN, [1]));
    t.hear(s1, order(ValueOrder::Free, value));
    t.hear(s1, producer(2));
    t.hear(s1, read(ANN, value));
    t.check("values");
}

#[test]
fn a_worker_that_drains_waits_until_its_values_are_taken() {
    let (mut t, disk, s1, _) = worker(1, 12);
    let value = hold(&mut t, &disk, 1, 4);
    t.hear(s1, order(ValueOrder::Renew, value));
    t.hear(s1, ToWorker::Drain { by: "ann".into(), timeout: None });
    t.hear(s1, order(ValueOrder::Renew, value));
    t.hear(s1, order(ValueOrder::Free, value));
    t.check("evacuation");
}
