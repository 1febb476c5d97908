//! A class's data, as Protocol Buffers.

use bytes::Bytes;
use prost::Message;

use crate::{self as working, BlobId, BlobKind, DataOwner, HandlerProtocol, TenantId};

#[derive(Message)]
pub(super) struct Data {
    #[prost(fixed64, tag = "1")]
    tenant: u64,
    #[prost(fixed32, tag = "2")]
    owner: u32,
    #[prost(message, repeated, tag = "3")]
    blobs: Vec<NamedBlob>,
    #[prost(message, optional, tag = "4")]
    input: Option<Id>,
    #[prost(message, optional, tag = "5")]
    handler: Option<BroughtHandler>,
}

#[derive(Message)]
struct Id {
    #[prost(bytes = "vec", tag = "1")]
    hash: Vec<u8>,
    #[prost(uint64, tag = "2")]
    len: u64,
}

#[derive(Message)]
struct NamedBlob {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(message, required, tag = "2")]
    id: Id,
    /// Its place in [`KINDS`].
    #[prost(uint32, tag = "3")]
    kind: u32,
}

#[derive(Message)]
struct BroughtHandler {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(bytes = "bytes", tag = "2")]
    command: Bytes,
    #[prost(bool, tag = "3")]
    framed: bool,
    #[prost(message, repeated, tag = "4")]
    files: Vec<NamedBlob>,
}

const KINDS: [BlobKind; 5] = [
    BlobKind::Shared { executable: false },
    BlobKind::Shared { executable: true },
    BlobKind::Private { executable: false },
    BlobKind::Private { executable: true },
    BlobKind::Bundle,
];

impl From<&working::Data> for Data {
    fn from(data: &working::Data) -> Self {
        let handler = data.handler.as_ref().map(|handler| BroughtHandler {
            name: handler.name.clone(),
            command: handler.command.clone(),
            framed: handler.protocol == HandlerProtocol::Frames,
            files: wire_blobs(&handler.files),
        });
        Self {
            tenant: data.tenant.0,
            owner: data.owner.0.get(),
            blobs: wire_blobs(&data.blobs),
            input: data.input.map(Id::from),
            handler,
        }
    }
}

impl Data {
    /// It as the machines hold it, if it is well formed and within the limits.
    pub(super) fn into_working(self) -> Option<working::Data> {
        let mut data =
            working::Data::of(TenantId(self.tenant), DataOwner(self.owner.try_into().ok()?));
        data.blobs = working_blobs(self.blobs)?;
        if let Some(input) = self.input {
            data.input = Some(input.into_working()?);
        }
        if let Some(BroughtHandler { name, command, framed, files }) = self.handler {
            let protocol = if framed { HandlerProtocol::Frames } else { HandlerProtocol::Lines };
            let files = working_blobs(files)?;
            data.handler = Some(working::BroughtHandler { name, command, protocol, files });
        }
        data.check().is_ok().then_some(data)
    }
}

impl From<BlobId> for Id {
    fn from(id: BlobId) -> Self {
        Self { hash: id.hash.into(), len: id.len }
    }
}

impl Id {
    fn into_working(self) -> Option<BlobId> {
        Some(BlobId { hash: self.hash.try_into().ok()?, len: self.len })
    }
}

fn wire_blobs(blobs: &[working::NamedBlob]) -> Vec<NamedBlob> {
    let convert = |blob: &working::NamedBlob| {
        let kind = KINDS.iter().position(|&kind| kind == blob.kind).expect("every kind is listed");
        NamedBlob { name: blob.name.clone(), id: blob.id.into(), kind: kind as u32 }
    };
    blobs.iter().map(convert).collect()
}

fn working_blobs(blobs: Vec<NamedBlob>) -> Option<Vec<working::NamedBlob>> {
    let convert = |NamedBlob { name, id, kind }| {
        Some(working::NamedBlob { name, id: id.into_working()?, kind: *KINDS.get(kind as usize)? })
    };
    blobs.into_iter().map(convert).collect()
}
