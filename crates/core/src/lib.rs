//! Internal to Spadger: ids, time, tables and text, which every other crate uses.

mod arena;
mod ids;
mod text;
mod time;

pub use arena::Arena;
pub use ids::{Attachment, KeyId, NodeId, PoolId, TaskId, TenantId};
pub use text::{count, counted, excerpt, is_printable, printable};
pub use time::{Span, Time, earliest};

/// The generator behind every random choice. A seed gives the same stream on every platform.
pub type Rng = rand::rngs::Xoshiro256PlusPlus;

/// The generator for `seed`. Each `stream` is independent of the others.
pub fn seeded(seed: u64, stream: u64) -> Rng {
    use rand::{RngExt, SeedableRng};
    Rng::seed_from_u64(Rng::seed_from_u64(seed).random::<u64>().wrapping_add(stream))
}
