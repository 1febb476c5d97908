//! How busy this machine is, and how much of that is this process's doing.

use std::fmt::Display;
use std::fs;

/// The time that all cores have spent, in the kernel's ticks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticks {
    total: u64,
    idle: u64,
    /// On this process and its children.
    own: u64,
}

impl Ticks {
    /// The ticks so far, where `children` are the ids of those that still run.
    pub(super) fn read(children: &[u32]) -> Option<Self> {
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
    pub(super) fn since(self, earlier: Self) -> Option<Self> {
        let total = self.total.checked_sub(earlier.total).filter(|&total| total > 0)?;
        let idle = self.idle.saturating_sub(earlier.idle).min(total);
        let own = self.own.saturating_sub(earlier.own).min(total - idle);
        Some(Self { total, idle, own })
    }

    pub(super) fn busy_share(self) -> f64 {
        (self.total - self.idle) as f64 / self.total as f64
    }

    pub(super) fn others_share(self) -> f64 {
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
