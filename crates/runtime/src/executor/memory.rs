//! Watching how much memory commands use, which takes no privileges.
//!
//! A thread goes through `/proc` now and then, and adds up each command's process group. Only memory
//! that cannot be reclaimed counts, so a mapped file does not. A page that processes share counts once.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rustix::process::Pid;
use tokio::sync::{Notify, OnceCell};

use crate::discovery::bytes_in;

/// The time between looks while some command has a limit, and while none has.
const LOOK_EVERY: Duration = Duration::from_millis(25);
const LOOK_EVERY_WITHOUT_LIMITS: Duration = Duration::from_millis(200);
/// Where looking is slow, the thread rests for this many times as long as a look took.
const RESTS_PER_LOOK: u32 = 20;

/// By process group. The thread holds this only to copy it.
static WATCHED: Mutex<BTreeMap<i32, Arc<Gauge>>> = Mutex::new(BTreeMap::new());
/// Wakes the thread, when it may be waiting for longer than a new command allows.
static NEWS: Condvar = Condvar::new();

/// One process group's place on the list. Dropping this ends the watching.
#[derive(Debug)]
pub(super) struct Watch {
    group: i32,
    gauge: Arc<Gauge>,
}

#[derive(Debug)]
struct Gauge {
    began: Instant,
    limit: Option<u64>,
    peak: AtomicU64,
    exceeded: Notify,
}

/// Starts the thread, unless it runs already.
pub(super) async fn start_thread() -> io::Result<()> {
    static STARTED: OnceCell<()> = OnceCell::const_new();
    let start = async || thread::Builder::new().name("memory".into()).spawn(keep_watch).map(drop);
    STARTED.get_or_try_init(start).await.copied()
}

impl Watch {
    pub(super) fn new(group: Pid, limit: Option<u64>) -> Self {
        let gauge = Gauge { began: Instant::now(), limit, peak: 0.into(), exceeded: Notify::new() };
        let watch = Self { group: group.as_raw_nonzero().get(), gauge: Arc::new(gauge) };
        watched().insert(watch.group, Arc::clone(&watch.gauge));
        if limit.is_some() {
            NEWS.notify_one();
        }
        watch
    }

    pub(super) fn limit(&self) -> Option<u64> {
        self.gauge.limit
    }

    /// The most bytes that it has been seen to use, if it has been looked at.
    pub(super) fn peak(&self) -> Option<u64> {
        Some(self.gauge.peak.load(Ordering::Relaxed)).filter(|&peak| peak > 0)
    }

    /// Waits until it has been seen over its limit.
    pub(super) async fn exceeded(&self) {
        self.gauge.exceeded.notified().await;
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut watched = watched();
        // Its number may be another group's by now.
        if watched.get(&self.group).is_some_and(|gauge| Arc::ptr_eq(gauge, &self.gauge)) {
            watched.remove(&self.group);
        }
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
        let mut groups = list.clone();
        drop(list);
        // A stream of very short commands then costs nothing.
        groups.retain(|_, gauge| gauge.began.elapsed() >= LOOK_EVERY / 2);
        if !groups.is_empty() {
            let began = crate::clock::thread_cpu();
            look(&groups);
            let took = Duration::from(crate::clock::thread_cpu() - began);
            thread::sleep((took * RESTS_PER_LOOK).saturating_sub(LOOK_EVERY));
        }
    }
}

fn look(groups: &BTreeMap<i32, Arc<Gauge>>) {
    let mut members = BTreeMap::<i32, Vec<i32>>::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Some(process) = entry.file_name().to_str().and_then(|name| name.parse().ok())
            && let Some(group) = group_of(process).filter(|group| groups.contains_key(group))
        {
            members.entry(group).or_default().push(process);
        }
    }
    for (group, processes) in members {
        let gauge = &groups[&group];
        let mut used = processes.iter().map(|&process| resident(process)).sum();
        // That counts a shared page for each process that has it. Dividing such pages up is slow.
        if processes.len() > 1 && used > gauge.peak.load(Ordering::Relaxed) {
            used = processes.iter().map(|&process| proportional(process)).sum();
        }
        gauge.peak.fetch_max(used, Ordering::Relaxed);
        if gauge.limit.is_some_and(|limit| used > limit) {
            gauge.exceeded.notify_one();
        }
    }
}

/// The fifth field of `stat`. The second is the program's name, which may have any bytes.
fn group_of(process: i32) -> Option<i32> {
    let stat = fs::read(format!("/proc/{process}/stat")).ok()?;
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_whitespace().nth(2)?.parse().ok()
}

/// One that has just ended counts for nothing.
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

fn watched() -> MutexGuard<'static, BTreeMap<i32, Arc<Gauge>>> {
    WATCHED.lock().unwrap_or_else(PoisonError::into_inner)
}
