//! The hidden file which shows that a run is under way, so that no later run starts beside its tasks.
//!
//! A run locks its marker, and removes it once all its tasks have ended. If the run is killed, the lock
//! lasts until its local tasks have been stopped. Tasks on a fleet run on, so the marker names their
//! job, and the next run cancels that.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use spadger_core::NodeId;

/// How often, and how many times, to try the lock. A killed run's tasks take 200 ms to stop.
const TRY_EVERY: Duration = Duration::from_millis(20);
const TRIES: u32 = 100;

#[derive(Debug)]
pub(crate) struct Marker {
    path: PathBuf,
    file: File,
}

/// A run's job on a fleet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FleetJob {
    /// The id of its client.
    pub client: NodeId,
    /// The addresses that it was started with.
    pub schedulers: Vec<String>,
}

impl Marker {
    /// Takes the marker at `path`, unless a living run has it. That run may be given time to end.
    pub(crate) fn take(path: PathBuf, waits: bool) -> io::Result<Option<Self>> {
        for _ in 0..TRIES {
            let file =
                File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) if waits => std::thread::sleep(TRY_EVERY),
                Err(TryLockError::WouldBlock) => break,
                // Its owner has just removed it.
                _ if file.metadata()?.nlink() == 0 => {}
                // Some network file systems have no locks, and that is no reason to stop.
                _ => {
                    spadger_exec::keep_open_until_tasks_end(file.try_clone()?);
                    return Ok(Some(Self { path, file }));
                }
            }
        }
        Ok(None)
    }

    /// The job of the last run that had this marker, if that run did not end in order.
    pub(crate) fn left_behind(&self) -> Option<FleetJob> {
        serde_json::from_slice(&fs::read(&self.path).ok()?).ok()
    }

    /// Names this run's job, if it is on a fleet.
    pub(crate) fn record(&self, job: Option<&FleetJob>) -> Result<(), String> {
        let text = job.map(|job| serde_json::to_vec(job).expect("it always encodes"));
        let written = self.file.set_len(0);
        let written = written.and_then(|()| self.file.write_all_at(&text.unwrap_or_default(), 0));
        written.map_err(|cause| format!("cannot write {}: {cause}", self.path.display()))
    }

    /// Says that none of this run's tasks is left.
    pub(crate) fn clear(self) {
        let _ = self.record(None);
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        if self.file.metadata().is_ok_and(|file| file.len() == 0) {
            let _ = fs::remove_file(&self.path);
        }
    }
}
