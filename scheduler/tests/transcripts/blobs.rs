//! Blobs on their way from a client to workers.

use std::num::NonZeroU32;

use spadger_machine::Input;
use spadger_wire::{
    BlobId, BroughtHandler, Chunk, ChunkFault, ChunkRequest, Data, DataOwner, HandlerProtocol,
    ToClient, ValueName, ValueOrder,
};

use super::*;

const BLOB: BlobId = BlobId { hash: [0xaa; 32], len: 3 };
const OWNER: DataOwner = DataOwner(NonZeroU32::MIN);

fn with(data: Data) -> Class {
    Class { data: Some(data.into()), ..class(Policy::Random) }
}

fn request(number: u64, index: u32) -> FromWorker {
    FromWorker::SendChunk { attachment: ANN, request: ChunkRequest { number, blob: BLOB, index } }
}

fn chunk(number: u64) -> FromClient {
    FromClient::Chunk(Chunk { number, content: Ok("abc".into()) })
}

#[test]
fn chunks_go_only_to_the_workers_that_asked() {
    let (mut t, ann, [w1, w2]) = fleet();
    t.hear(ann, submit(with(Data { input: Some(BLOB), ..Data::of(ANN.tenant, OWNER) }), [0]));
    t.note("Two workers share a request, and later an answer.");
    t.hear(w1, request(7, 0));
    t.hear(w2, request(8, 0));
    t.hear(w2, request(9, 1));
    t.hear(ann, chunk(0));
    t.hear(ann, chunk(2));
    t.hear(w1, request(10, 1));
    t.note("The answer for a worker that has gone goes nowhere, and one too many is refused.");
    t.hear(w1, request(11, 2));
    t.happen(Input::Down(w1));
    t.hear(ann, chunk(4));
    t.hear(ann, chunk(4));
    t.check("chunks");
}

#[test]
fn only_so_many_chunks_are_on_their_way_to_workers_that_answer() {
    let (mut t, ann, [w1, w2]) = fleet();
    t.hear(ann, submit(with(Data { input: Some(BLOB), ..Data::of(ANN.tenant, OWNER) }), [0]));
    t.hear(w1, request(0, 0));
    t.hear(ann, chunk(0));
    (1..128).for_each(|number| t.hear(w1, request(number, 0)));
    t.skip_to_here();
    t.note("w1 has been sent 128, so w2 waits until one has arrived, or w1 is silent.");
    t.hear(w2, request(0, 0));
    t.hear(w2, request(1, 0));
    t.hear(w1, FromWorker::ChunkReceived);
    t.happen(Input::Silent(w1));
    t.check("chunks_on_their_way");
}

#[test]
fn a_values_chunks_come_from_its_holder_or_else_its_client() {
    let mut t = start();
    let [w1, w2] = ["w1", "w2"].map(|name| worker(&mut t, name));
    let ann = t.connect("ann", Role::client("test"));
    t.hear(ann, FromClient::Attach(ANN));
    let holder = t.take_sent().into_iter().find_map(|(_, message)| match message {
        Message::ToClient(ToClient::Roster { joined, .. }) => {
            joined.iter().find(|it| it.1.name == "w1").map(|it| it.0)
        }
        _ => None,
    });
    let holder = holder.unwrap();
    let blob = ValueName { holder, serial: 1 }.id(3);
    t.hear(ann, ack(0, 2));
    t.hear(ann, submit(with(Data { input: Some(blob), ..Data::of(ANN.tenant, OWNER) }), [0]));
    t.skip_to_here();
    let request = |number, index| ChunkRequest { number, blob, index };
    t.note("w1 holds it. Its client and another worker share one request.");
    t.hear(w2, FromWorker::SendChunk { attachment: ANN, request: request(7, 0) });
    t.hear(ann, FromClient::SendChunk(request(8, 0)));
    t.hear(w1, FromWorker::Chunk(Chunk { number: 0, content: Ok("abc".into()) }));
    t.note("Orders go to the holder, and its wish to be rid of it comes back.");
    t.hear(ann, FromClient::Values { worker: holder, order: ValueOrder::Renew, ids: vec![blob] });
    t.hear(w1, FromWorker::Evacuate { attachment: ANN, ids: vec![blob] });
    t.note("If the holder lacks it, or goes, a worker's request goes to the client. The client is told.");
    t.hear(w2, FromWorker::SendChunk { attachment: ANN, request: request(9, 1) });
    t.hear(w1, FromWorker::Chunk(Chunk { number: 2, content: Err(ChunkFault::Lacking) }));
    t.hear(ann, FromClient::SendChunk(request(10, 2)));
    t.happen(Input::Down(w1));
    t.check("values");
}

#[test]
fn a_client_cannot_name_another_tenants_blobs() {
    let (mut t, ann, [_]) = fleet();
    t.hear(ann, submit(with(Data { input: Some(BLOB), ..Data::of(TenantId(0xb), OWNER) }), [0]));
    t.check("another_tenants_blobs");
}

#[test]
fn workers_hear_when_a_client_that_brought_a_handler_leaves() {
    let (mut t, ann, [w1]) = fleet();
    let protocol = HandlerProtocol::Frames;
    let handler = BroughtHandler {
        name: "h".into(),
        command: "./h".into(),
        protocol,
        files: vec![],
        setting: Default::default(),
    };
    t.hear(ann, submit(with(Data { handler: Some(handler), ..Data::of(ANN.tenant, OWNER) }), [0]));
    t.hear(w1, done([0], Span::ZERO, 0));
    t.hear(ann, ack(1, 1));
    t.note("Nothing is outstanding, but its processes are still there.");
    t.hear(ann, FromClient::Close(ANN));
    t.check("brought_handler");
}
