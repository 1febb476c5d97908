//! What the operating system says of this host.

use std::num::NonZero;

use crate::{entropy, environment};

/// The cores that this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

/// What this host calls itself.
pub fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// Who runs this process, by `$USER` or else by number.
pub fn user_name() -> String {
    environment::text("USER")
        .unwrap_or_else(|| format!("uid-{}", rustix::process::getuid().as_raw()))
}

/// What tells this host from others, and outlasts a restart. Containers of one image can share a
/// machine id, or have none, and unconfigured hosts can share a name, so it has both.
pub fn host_identity() -> Vec<u8> {
    let machine_id = std::fs::read("/etc/machine-id").unwrap_or_default();
    [hostname().as_bytes(), b" ", &machine_id].concat()
}

/// The host's name and a random suffix, so that no two workers share one.
pub fn default_worker_name() -> String {
    format!("{}-{:08x}", hostname(), entropy::seed() as u32)
}

/// Has this thread, which moves bulk data, give way to the event loops and to tasks.
///
/// Only on Linux is niceness a thread's own, so elsewhere this does nothing.
pub fn give_way() {
    /// A thread that is this much nicer gets a tenth of a core that it has to share.
    const NICER_BY: i32 = 10;
    if cfg!(target_os = "linux") {
        let _ = rustix::process::nice(NICER_BY);
    }
}
