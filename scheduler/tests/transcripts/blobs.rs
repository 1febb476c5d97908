//! Blobs on their way from a client to workers.

use std::num::NonZeroU32;

use spadger_protocol::{
    BlobId, BroughtHandler, Chunk, ChunkRequest, Data, DataOwner, HandlerProtocol, Input,
};

use super::*;

const BLOB: BlobId = BlobId { hash: [0xaa; 32], len: 3 };
const OWNER: DataOwner = DataOwner(NonZeroU32::MIN);

fn with(data: Data) -> Class {
    Class { data: Some(data.into()), ..class(Policy::Random) }
}

fn request(number: u64) -> FromWorker {
    FromWorker::SendChunk {
        attachment: ANN,
        request: ChunkRequest { number, blob: BLOB, index: 0 },
    }
}

fn chunk(number: u64) -> FromClient {
    FromClient::Chunk(Chunk { number, content: Ok("abc".into()) })
}

#[test]
fn chunks_go_only_to_the_workers_that_asked() {
    let (mut t, ann, [w1, w2]) = fleet();
    t.hear(ann, submit(with(Data { input: Some(BLOB), ..Data::of(ANN.tenant, OWNER) }), [0]));
    t.hear(w1, request(7));
    t.hear(w2, request(7));
    t.hear(ann, chunk(1));
    t.note("The answer for a worker that has gone is dropped, and one too many is refused.");
    t.happen(Input::Down(w1));
    t.hear(ann, chunk(0));
    t.hear(ann, chunk(0));
    t.check("chunks");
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
    let handler =
        BroughtHandler { name: "h".into(), command: "./h".into(), protocol, files: vec![] };
    t.hear(ann, submit(with(Data { handler: Some(handler), ..Data::of(ANN.tenant, OWNER) }), [0]));
    t.hear(w1, done([0], Span::ZERO, 0));
    t.hear(ann, ack(1, 1));
    t.note("Nothing is outstanding, but its processes are still there.");
    t.hear(ann, FromClient::Close(ANN));
    t.check("brought_handler");
}
