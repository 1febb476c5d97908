//! Naming a blob by its content.

use std::io;

use crate::BlobId;

/// Takes a blob's bytes in order, and gives its id.
#[derive(Default)]
pub struct Digest(blake3::Hasher);

impl Digest {
    /// Adds the next bytes.
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    /// A hash of `parts` that is the same in every build, and so can be stored.
    pub fn short<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u64 {
        let mut digest = Self::default();
        for part in parts {
            digest.update(&(part.len() as u64).to_le_bytes());
            digest.update(part);
        }
        u64::from_le_bytes(*digest.id().hash.first_chunk().expect("it has 32 bytes"))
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
