//! What the operating system says of this host.

use std::num::NonZero;

use crate::entropy;

/// The cores that this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

/// What this host calls itself.
pub fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// What tells this host from others, and outlasts a restart. Containers of one image can share a
/// machine id, or have none, and unconfigured hosts can share a name, so it has both.
pub(crate) fn host_identity() -> Vec<u8> {
    let machine_id = std::fs::read("/etc/machine-id").unwrap_or_default();
    [hostname().as_bytes(), b" ", &machine_id].concat()
}

/// The host's name and a random suffix, so that no two workers share one.
pub fn default_worker_name() -> String {
    format!("{}-{:08x}", hostname(), entropy::seed() as u32)
}
