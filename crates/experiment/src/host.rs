//! The machine that this runs on: what it is, what fits on it, and how busy it is.

use std::fmt::Display;
use std::fs;

use rustix::process::{Resource, getrlimit};
use spadger_core::{count, counted};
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
        memory_bytes: memory(),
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

/// The memory that this process may use, where the system tells.
fn memory() -> Option<u64> {
    let total =
        field("/proc/meminfo", "MemTotal")?.trim_end_matches(" kB").parse::<u64>().ok()? << 10;
    let group = fs::read_to_string("/sys/fs/cgroup/memory.max")
        .ok()
        .and_then(|text| text.trim().parse().ok());
    Some(total.min(group.unwrap_or(u64::MAX)))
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
    let memory = memory().filter(|&memory| bytes > memory / 4 * 3)?;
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

/// The time that all cores have spent, in the kernel's ticks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticks {
    total: u64,
    idle: u64,
    /// On this process and its children.
    own: u64,
}

impl Ticks {
    /// The ticks so far, where `children` are the ids of those that still run.
    pub(crate) fn read(children: &[u32]) -> Option<Self> {
        let text = fs::read_to_string("/proc/stat").ok()?;
        // user, nice, system, idle, iowait, irq, softirq and steal
        let ticks: Vec<u64> =
            text.split_whitespace().skip(1).take(8).map_while(|field| field.parse().ok()).collect();
        let of_children: u64 = children.iter().filter_map(process_ticks).sum();
        Some(Self {
            total: ticks.iter().sum(),
            idle: ticks.get(3)? + ticks.get(4)?,
            own: process_ticks("self")? + of_children,
        })
    }

    /// The ticks between two readings, if there were any.
    pub(crate) fn since(self, earlier: Self) -> Option<Self> {
        let total = self.total.checked_sub(earlier.total).filter(|&total| total > 0)?;
        let idle = self.idle.saturating_sub(earlier.idle).min(total);
        let own = self.own.saturating_sub(earlier.own).min(total - idle);
        Some(Self { total, idle, own })
    }

    pub(crate) fn busy_share(self) -> f64 {
        (self.total - self.idle) as f64 / self.total as f64
    }

    pub(crate) fn others_share(self) -> f64 {
        (self.total - self.idle - self.own) as f64 / self.total as f64
    }
}

/// The CPU time of a process, and of the children that it has waited for.
fn process_ticks(process: impl Display) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    // The second field is a name in brackets. The 14th to 17th are utime, stime, cutime and cstime.
    let (_, after_name) = text.rsplit_once(')')?;
    after_name.split_whitespace().skip(11).take(4).map(|field| field.parse::<u64>().ok()).sum()
}
