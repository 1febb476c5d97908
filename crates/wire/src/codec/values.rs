//! Single values in postcard.

use serde::{Deserialize, Serialize};

#[inline]
pub(super) fn write(value: &impl Serialize, buffer: &mut Vec<u8>) {
    postcard::to_io(value, buffer).expect("memory takes any message");
}

/// The value at the start of `bytes`, and what follows it.
#[inline]
pub(super) fn read<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Option<(T, &'a [u8])> {
    postcard::take_from_bytes(bytes).ok()
}
