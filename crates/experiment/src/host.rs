//! The machine that this runs on: what it is, and what fits on it.

use std::fs;

use rustix::process::{Resource, getrlimit};
use spadger_core::{count, counted};
use spadger_exec::usable_memory;
use spadger_os::cores;
use spadger_report::Hardware;

use crate::FleetSize;
use crate::error::{ExperimentError, Result};

/// What an idle connection takes at its two ends, a node in a shared process, and a process.
const CONNECTION_BYTES: u64 = 120 << 10;
const NODE_BYTES: u64 = 64 << 10;
const PROCESS_BYTES: u64 = 4 << 20;
/// Every node binds a port, and Linux hands out about this many by default.
const PORTS: u64 = 28_000;

/// What a report says of this machine.
pub fn hardware() -> Hardware {
    let uname = rustix::system::uname();
    Hardware {
        cpu: field("/proc/cpuinfo", "model name"),
        cores: cores(),
        memory_bytes: usable_memory(),
        os: [uname.sysname(), uname.release(), uname.machine()]
            .map(|part| part.to_string_lossy())
            .join(" "),
        socket_buffer_bytes: spadger_net::socket_buffer_bytes().ok().map(|(granted, _)| granted),
    }
}

/// Advice, if the system grants sockets less buffer than a heavy load needs.
pub fn socket_buffer_advice() -> Option<String> {
    let (granted, wanted) =
        spadger_net::socket_buffer_bytes().ok().filter(|(granted, wanted)| granted < wanted)?;
    Some(format!(
        "UDP buffers are {} KiB, so bursts may lose packets: sysctl -w net.core.rmem_max={wanted} net.core.wmem_max={wanted}",
        granted >> 10
    ))
}

fn field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let (_, value) =
        text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name)?;
    Some(value.trim().into())
}

/// Refuses a local fleet that would run out of memory, files or ports.
pub fn check_fleet_fits(size: FleetSize, clients: usize, processes: bool) -> Result<()> {
    let nodes = u64::from(size.schedulers) + u64::from(size.workers) + clients as u64;
    // A scheduler or a client dials about as many cells as this.
    let dialled = u64::from(size.schedulers.div_ceil(size.cells) * size.cells.min(8));
    let connections = size.links() + dialled * (nodes - u64::from(size.workers));
    let bytes =
        connections * CONNECTION_BYTES + nodes * if processes { PROCESS_BYTES } else { NODE_BYTES };
    let files = 3 * nodes + 64;
    let most_files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let shortage = match memory_shortage(bytes) {
        Some(shortage) => shortage,
        None if files > most_files => {
            format!("{} open files, and the limit is {}", count(files), count(most_files))
        }
        None if nodes > PORTS => format!("{} UDP ports", count(nodes)),
        None => return Ok(()),
    };
    Err(too_large(size, &format!("{shortage}; try `spadger sim`")))
}

/// What is lacking, if `bytes` would take most of the memory.
pub(crate) fn memory_shortage(bytes: u64) -> Option<String> {
    let gigabytes = |bytes: u64| bytes as f64 / 1e9;
    let memory = usable_memory().filter(|&memory| bytes > memory / 4 * 3)?;
    Some(format!(
        "about {:.1} GB of memory, and there is {:.1} GB",
        gigabytes(bytes),
        gigabytes(memory)
    ))
}

pub(crate) fn too_large(
    FleetSize { schedulers, workers, .. }: FleetSize,
    need: &str,
) -> ExperimentError {
    let schedulers = counted(schedulers.into(), "scheduler");
    let workers = counted(workers.into(), "worker");
    ExperimentError::usage(format!(
        "a fleet of {schedulers} and {workers} is too large for this machine: it needs {need}"
    ))
}
