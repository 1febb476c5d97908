//! Watching how much memory commands use, which takes no privileges.
//!
//! A thread goes through `/proc` now and then, and adds up each command's processes. Only memory
//! that cannot be reclaimed counts, so a mapped file does not. A page that processes share counts once.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use procfs::process::Stat;
use tokio::sync::{Notify, OnceCell};

use super::descendants::{Descendants, ProcessTable, read_stat};
use super::mark::TaskMark;
use crate::linux::discovery::bytes_in;

/// The time between looks while some command has a limit, and while none has.
const LOOK_EVERY: Duration = Duration::from_millis(25);
const LOOK_EVERY_WITHOUT_LIMITS: Duration = Duration::from_millis(200);
/// Where looking is slow, the thread rests for this many times as long as a look took.
const RESTS_PER_LOOK: u32 = 20;

/// The thread holds this only to copy it.
static WATCHED: Mutex<BTreeMap<TaskMark, Arc<Gauge>>> = Mutex::new(BTreeMap::new());
/// Wakes the thread, when it may be waiting for longer than a new command allows.
static NEWS: Condvar = Condvar::new();

/// One command's place on the list. Dropping this ends the watching.
#[derive(Debug)]
pub(crate) struct MemoryWatch {
    gauge: Arc<Gauge>,
}

#[derive(Debug)]
struct Gauge {
    descendants: Descendants,
    began: Instant,
    limit: Option<u64>,
    peak: Arc<AtomicU64>,
    exceeded: Notify,
}

/// Starts the thread, unless it runs already.
pub(crate) async fn start_thread() -> io::Result<()> {
    static STARTED: OnceCell<()> = OnceCell::const_new();
    let start = async || thread::Builder::new().name("memory".into()).spawn(keep_watch).map(drop);
    STARTED.get_or_try_init(start).await.copied()
}

impl MemoryWatch {
    pub(crate) fn new(descendants: Descendants, limit: Option<u64>) -> Self {
        let (mark, began) = (descendants.mark, Instant::now());
        let gauge =
            Gauge { descendants, began, limit, peak: Arc::default(), exceeded: Notify::new() };
        let watch = Self { gauge: Arc::new(gauge) };
        watched().insert(mark, Arc::clone(&watch.gauge));
        if limit.is_some() {
            NEWS.notify_one();
        }
        watch
    }

    pub(crate) fn limit(&self) -> Option<u64> {
        self.gauge.limit
    }

    /// The most bytes that it has been seen to use, if it has been looked at.
    pub(crate) fn peak(&self) -> Option<u64> {
        Some(self.gauge.peak.load(Ordering::Relaxed)).filter(|&peak| peak > 0)
    }

    pub(crate) fn shared_peak(&self) -> Arc<AtomicU64> {
        Arc::clone(&self.gauge.peak)
    }

    /// Waits until it has been seen over its limit.
    pub(crate) async fn exceeded(&self) {
        self.gauge.exceeded.notified().await;
    }
}

impl Drop for MemoryWatch {
    fn drop(&mut self) {
        watched().remove(&self.gauge.descendants.mark);
    }
}

fn keep_watch() {
    loop {
        thread::sleep(LOOK_EVERY);
        let mut list = watched();
        if list.values().all(|gauge| gauge.limit.is_none()) {
            let rest = LOOK_EVERY_WITHOUT_LIMITS - LOOK_EVERY;
            list = NEWS.wait_timeout(list, rest).unwrap_or_else(PoisonError::into_inner).0;
        }
        // A stream of very short commands then costs nothing.
        let is_due = |gauge: &&Arc<Gauge>| gauge.began.elapsed() >= LOOK_EVERY / 2;
        let due: Vec<_> = list.values().filter(is_due).cloned().collect();
        drop(list);
        if !due.is_empty() {
            let began = spadger_os::clock::thread_cpu();
            let table = ProcessTable::read();
            due.iter().for_each(|gauge| gauge.measure(&table));
            let took = Duration::from(spadger_os::clock::thread_cpu() - began);
            thread::sleep((took * RESTS_PER_LOOK).saturating_sub(LOOK_EVERY));
        }
    }
}

impl Gauge {
    fn measure(&self, table: &ProcessTable) {
        let processes = self.descendants.find(table);
        let is_over = |used| self.limit.is_some_and(|limit| used > limit);
        // This counts a shared page for each process that has it, but dividing such pages up is slow.
        let mut used = processes.iter().map(|process| resident(process.pid)).sum();
        if is_over(used) || processes.len() > 1 && used > self.peak.load(Ordering::Relaxed) {
            used = divided(&processes);
        }
        // The shares of a page can add up to more than one if it is let go of between two readings.
        if is_over(used) {
            used = used.min(divided(&processes));
        }
        self.peak.fetch_max(used, Ordering::Relaxed);
        if is_over(used) {
            self.exceeded.notify_one();
        }
    }
}

/// What `processes` use together, with each shared page counted once.
fn divided(processes: &[&Stat]) -> u64 {
    let owners = processes.iter().filter(|process| !borrows_parents_memory(process));
    let shares: Vec<_> = owners.map(|process| (process, proportional(process.pid))).collect();
    // One that has ended or called `exec` since has left its share to those that were read after it.
    let is_unchanged = |was: &Stat| {
        read_stat(was.pid).is_some_and(|now| now.startstack == was.startstack && now.vsize > 0)
    };
    shares.into_iter().filter(|(process, _)| is_unchanged(process)).map(|(_, share)| share).sum()
}

/// Whether it is a child of `vfork` that has yet to call `exec`, and so shows its parent's figures.
///
/// A child of `fork` has figures of its own at once, since it starts with no file's pages mapped.
fn borrows_parents_memory(process: &Stat) -> bool {
    let [before, own, after] = [process.ppid, process.pid, process.ppid].map(read_stat);
    let (Some(before), Some(own), Some(after)) = (before, own, after) else { return false };
    // The parent's other threads may change the figures between the readings.
    let pages = before.rss.min(after.rss)..=before.rss.max(after.rss);
    own.startstack == before.startstack && pages.contains(&own.rss)
}

/// A process's resident bytes, which are 0 if it has just ended.
fn resident(process: i32) -> u64 {
    add_up(process, "status", ["RssAnon", "RssShmem"]).unwrap_or(0)
}

/// With its part of each shared page. The kernel does not say that of a process that has changed its
/// user, nor before Linux 5.3.
fn proportional(process: i32) -> u64 {
    add_up(process, "smaps_rollup", ["Pss_Anon", "Pss_Shmem"]).unwrap_or_else(|| resident(process))
}

/// The sum of two lines of one of a process's files.
fn add_up(process: i32, file: &str, keys: [&str; 2]) -> Option<u64> {
    let bytes = fs::read(format!("/proc/{process}/{file}")).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    keys.iter().map(|key| bytes_in(&text, key)).sum()
}

fn watched() -> MutexGuard<'static, BTreeMap<TaskMark, Arc<Gauge>>> {
    WATCHED.lock().unwrap_or_else(PoisonError::into_inner)
}
