//! A fleet of processes from `spadger up`, and what they use.

use std::fs;
use std::time::Duration;

use crate::support::{Home, Process};

pub(crate) struct Up {
    pub(crate) schedulers: Vec<u32>,
    pub(crate) workers: Vec<u32>,
    /// The flag that reaches it.
    pub(crate) connect: String,
    pub(crate) process: Process,
    pub(crate) home: Home,
}

impl Up {
    /// Returns once every scheduler has every worker.
    pub(crate) fn start(flags: &str) -> Self {
        let home = Home::new();
        let mut process = home.start(&format!("up --listen 127.0.0.1:0 {flags}"));
        let lines = process.lines_until("--connect");
        let [schedulers, workers] = ["scheduler", "worker"].map(|role| {
            let rows = lines.iter().filter(|line| line.starts_with(role));
            rows.map(|row| row.rsplit(' ').next().unwrap().parse().unwrap()).collect()
        });
        let connect = lines[lines.len() - 1].replace("spadger bench", "");
        Self { schedulers, workers, connect, process, home }
    }
}

impl Drop for Up {
    /// It waits for its children, which would otherwise end during the next measurement.
    fn drop(&mut self) {
        self.process.signal(crate::support::Signal::INT);
        crate::support::wait_until("the fleet ends", || (!self.process.is_running()).then_some(()));
    }
}

/// The cores that each group of processes keeps busy over the next `span`, the kernel's work included.
pub(crate) fn cores_used<const N: usize>(groups: [&[u32]; N], span: Duration) -> [f64; N] {
    let read = || groups.map(|pids| pids.iter().copied().map(cpu_time).sum::<Duration>());
    let (began, before) = (std::time::Instant::now(), read());
    std::thread::sleep(span);
    let (elapsed, after) = (began.elapsed(), read());
    std::array::from_fn(|group| {
        after[group].saturating_sub(before[group]).div_duration_f64(elapsed)
    })
}

/// The time that a process's living threads have run for.
fn cpu_time(pid: u32) -> Duration {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).expect("the process lives, on Linux");
    let nanos = threads.filter_map(|thread| {
        let stat = fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?;
        stat.split(' ').next()?.parse::<u64>().ok()
    });
    Duration::from_nanos(nanos.sum())
}
