//! What the operating system says of this host.

use std::num::NonZero;
use std::sync::LazyLock;

use crate::{entropy, environment};

/// The cores that this process may use.
pub fn cores() -> usize {
    // Finding out reads several files.
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));
    *CORES
}

/// Whether this process may use less CPU time than the cores that it runs on have.
pub(crate) fn has_cpu_quota() -> bool {
    rustix::thread::sched_getaffinity(None).is_ok_and(|allowed| cores() < allowed.count() as usize)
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
/// On Linux, niceness is a thread's own.
pub fn give_way() {
    /// A thread that is this much nicer gets a tenth of a core that it has to share.
    const NICER_BY: i32 = 10;
    let _ = rustix::process::nice(NICER_BY);
}

/// Has the allocator keep a few megabytes that have been freed, for the payloads that come next.
///
/// glibc gives back all that is free at the end of its heap, beyond twice the largest block that it
/// has unmapped (see mallopt(3)). Without this, faulting the pages in again takes a third of the time.
pub fn keep_freed_memory() {
    const LARGEST_BLOCK: usize = 8 << 20;
    drop(std::hint::black_box(Vec::<u8>::with_capacity(LARGEST_BLOCK)));
}
