//! Naming a blob by its content.

use std::io;

use spadger_protocol::BlobId;

/// Takes a blob's bytes in order, and gives its id.
#[derive(Default)]
pub struct Digest(blake3::Hasher);

impl Digest {
    /// Adds the next bytes.
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    /// How many it has had.
    pub fn bytes_so_far(&self) -> u64 {
        self.0.count()
    }

    /// The id of those.
    pub fn id(&self) -> BlobId {
        BlobId { hash: self.0.finalize().into(), len: self.0.count() }
    }
}

impl io::Write for Digest {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
