//! A task's input or output.

use std::ops::Deref;

use bytes::Bytes;

/// Shared bytes. Unlike an empty [`Bytes`], an empty one costs no indirect call to clone or drop.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Payload(Option<Bytes>);

impl Payload {
    /// No bytes.
    pub const EMPTY: Self = Self(None);

    /// The bytes, unless there are none.
    #[inline]
    pub(crate) fn bytes(&self) -> Option<&Bytes> {
        self.0.as_ref()
    }

    /// The same bytes, not copied.
    #[inline]
    pub fn into_bytes(self) -> Bytes {
        self.0.unwrap_or_default()
    }
}

impl<T: Into<Bytes>> From<T> for Payload {
    #[inline]
    fn from(bytes: T) -> Self {
        Self(Some(bytes.into()).filter(|bytes| !bytes.is_empty()))
    }
}

impl Deref for Payload {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }
}
