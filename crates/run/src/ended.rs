//! A task that has ended, as the output, the JSON and the job log need it.

use std::time::{Duration, SystemTime};

use spadger_library::Outcome;

use crate::Item;
use crate::task_builder::TaskBuilder;

#[derive(Clone, Copy)]
pub(crate) struct Ended<'a> {
    pub(crate) item: &'a Item,
    pub(crate) outcome: &'a Outcome,
    /// When the outcome arrived here.
    pub(crate) at: SystemTime,
    pub(crate) builder: &'a TaskBuilder,
}

impl Ended<'_> {
    /// Its command, as people would type it.
    pub(crate) fn command(&self) -> Vec<u8> {
        self.builder.display(self.item)
    }

    /// When its last attempt started, since 1970 and by this host's clock.
    pub(crate) fn started(&self) -> Duration {
        let ended = self.at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        ended.saturating_sub(self.outcome.run_time())
    }
}
