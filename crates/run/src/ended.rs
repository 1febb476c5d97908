//! A task that has ended, as the output, the JSON and the job log need it.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use spadger_library::{Outcome, Status};

use crate::Item;
use crate::task_builder::TaskBuilder;

#[derive(Clone, Copy)]
pub(crate) struct Ended<'a> {
    pub(crate) item: &'a Item,
    pub(crate) outcome: &'a Outcome,
    pub(crate) submitted_at: SystemTime,
    /// When the outcome arrived here.
    pub(crate) at: SystemTime,
    pub(crate) builder: &'a TaskBuilder,
    /// The length of its standard output, if that was printed as it came.
    pub(crate) live_stdout_len: Option<u64>,
}

impl Ended<'_> {
    /// Its command, as people would type it.
    pub(crate) fn command(&self) -> Vec<u8> {
        self.builder.display(self.item)
    }

    /// When its last attempt started, since 1970 and by this host's clock.
    pub(crate) fn started(&self) -> Duration {
        let (_, files_out) = self.outcome.file_times().unwrap_or_default();
        since_1970(self.at).saturating_sub(self.outcome.run_time() + Duration::from(files_out))
    }

    pub(crate) fn may_have_started(&self) -> bool {
        match self.outcome.status() {
            Status::Unplaced => false,
            Status::Failed => self.outcome.worker().is_some(),
            _ => true,
        }
    }

    pub(crate) fn has_stdout(&self) -> bool {
        self.is_answer() || !self.outcome.output().is_empty()
    }

    pub(crate) fn write_stdout(&self, writer: &mut impl Write) -> io::Result<()> {
        io::copy(&mut self.outcome.output().reader(), writer)?;
        if self.is_answer() {
            writer.write_all(b"\n")?;
        }
        Ok(())
    }

    /// A handler's answer is a line, even if it is empty.
    fn is_answer(&self) -> bool {
        self.builder.calls_handler && self.outcome.status() == Status::Succeeded
    }
}

pub(crate) fn since_1970(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}
