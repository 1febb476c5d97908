//! Naming a blob by its content.

use std::io;

use aws_lc_rs::digest::{Context, SHA256};
use spadger_protocol::BlobId;

/// Takes a blob's bytes in order, and gives its id.
pub struct Digest {
    context: Context,
    len: u64,
}

impl Digest {
    /// Adds the next bytes.
    pub fn update(&mut self, bytes: &[u8]) {
        self.context.update(bytes);
        self.len += bytes.len() as u64;
    }

    /// How many it has had.
    pub fn bytes_so_far(&self) -> u64 {
        self.len
    }

    /// The id of all that it has had.
    pub fn finish(self) -> BlobId {
        let hash = self.context.finish().as_ref().try_into().expect("SHA-256 has 32 bytes");
        BlobId { hash, len: self.len }
    }
}

impl Default for Digest {
    fn default() -> Self {
        Self { context: Context::new(&SHA256), len: 0 }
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
