//! What a resumed run knows of the tasks that it leaves out.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use spadger_core::counted;

use crate::Item;
use crate::file_paths::{ResultPaths, path_key};

/// How far a file's time may be behind the moment when it was written. The kernel's is a tick behind, and
/// some file systems round it down to an even second.
const FILE_TIME_LAG: Duration = Duration::from_secs(2);

/// The thread that reads the input adds to it.
#[derive(Clone)]
pub(crate) struct EarlierTasks {
    results: ResultPaths,
    found: Arc<Mutex<EarlierFindings>>,
}

#[derive(Default)]
struct EarlierFindings {
    failed: u64,
    /// For each path that they returned, the first task that did.
    returned: HashMap<u128, u64>,
    /// When the first of them started, if that is known.
    since: Option<SystemTime>,
}

impl EarlierTasks {
    pub(crate) fn new(results: ResultPaths) -> Self {
        Self { results, found: Arc::default() }
    }

    pub(crate) fn began_at(&self, time: Option<SystemTime>) {
        self.lock().since = time;
    }

    pub(crate) fn add_failure(&self) {
        self.lock().failed += 1;
    }

    pub(crate) fn add_success(&self, item: &Item) {
        for path in self.results.of(item) {
            self.lock().returned.entry(path_key(&path)).or_insert(item.number);
        }
    }

    pub(crate) fn failed(&self) -> u64 {
        self.lock().failed
    }

    /// The task whose result the file `target` is, where that is `root` or within it.
    ///
    /// Of the files in a returned folder, only those that are newer than the first task are results.
    pub(crate) fn owner_of(&self, target: &Path, root: &Path) -> Option<u64> {
        let found = self.lock();
        let is_new = || {
            let modified = target.metadata().and_then(|file| file.modified());
            modified.is_ok_and(|at| {
                found.since.is_some_and(|since| {
                    since.duration_since(at).unwrap_or_default() <= FILE_TIME_LAG
                })
            })
        };
        let task = |path| found.returned.get(&path_key(path)).copied();
        task(target).or_else(|| task(root).filter(|_| is_new()))
    }

    /// What to tell the user of the failures, if there are any.
    pub(crate) fn advice(&self) -> Option<String> {
        let failed = self.failed();
        let them = if failed == 1 { "it" } else { "them" };
        (failed > 0).then(|| {
            format!(
                "{} had failed or been lost before: to run {them} again, give --resume-failed",
                counted(failed, "task")
            )
        })
    }

    fn lock(&self) -> MutexGuard<'_, EarlierFindings> {
        self.found.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
