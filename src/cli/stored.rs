//! The commands for stored jobs, and the fleet that runs them where there is no other.

mod attempts;
mod keepers;
pub(super) mod local;
pub(super) mod local_fleet;
pub(super) mod orders;
mod place;
pub(super) mod results;
pub(super) mod submit;
pub(super) mod wait;

pub(super) use self::attempts::StoredTasks;
pub(super) use self::keepers::{Found, Keepers, unexpected};
pub(super) use self::place::PlaceArgs;
