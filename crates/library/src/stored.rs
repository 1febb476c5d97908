//! Tasks as a keeper stores them, and outcomes that are made again from what it has stored.
//!
//! This is for `spadger submit` and the commands that go with it, and is no part of the public API.

use std::io;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use spadger_client::Terms;
use spadger_core::{Span, TenantId};
use spadger_wire::task_io::{EarlierAttempt, Exit, FilePiece, Usage};
use spadger_wire::{BlobId, Data, DataOwner, Profile};

use crate::capture::Capture;
use crate::outcome::Details;
use crate::spool::{Pressure, Spool};
use crate::task::Extras;
use crate::{Blob, Job, Outcome, Output, Status, Task};

/// Says what a client would send for each of a job's tasks.
#[derive(Debug)]
pub struct Describer {
    job: Job,
    terms: Arc<Terms>,
}

/// What a client would send for one task.
#[derive(Debug)]
pub struct Described {
    /// Its terms. The keeper is to say whose any data is.
    pub terms: Arc<Terms>,
    /// Its payload.
    pub payload: Bytes,
    /// The blobs that it lists and its job does not.
    pub blobs: Vec<Blob>,
}

/// Puts outcomes together from their parts. Large ones go to the temporary folder, as a client's do.
#[derive(Debug)]
pub struct Assembler {
    spool: Spool,
    capture: Capture,
}

/// How a task ended, but for its output.
#[derive(Debug)]
#[allow(missing_docs, reason = "they are those of `Outcome`")]
pub struct Conclusion {
    pub index: u64,
    pub status: Status,
    pub retries: u8,
    pub ran: Span,
    pub worker: Option<String>,
    pub exit: Option<Exit>,
    pub error: Option<String>,
    pub usage: Option<Usage>,
    pub earlier: Vec<EarlierAttempt>,
}

impl Describer {
    /// It fails if the job is over a limit.
    pub fn new(job: Job) -> Result<Self, String> {
        Ok(Self { terms: Arc::new(job.terms(&Extras::default(), no_data())?), job })
    }

    /// The terms of the tasks that have none of their own.
    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    /// The blobs that every task lists.
    pub fn blobs(&self) -> Vec<Blob> {
        self.job.blobs()
    }

    /// Describes the job's task number `index`, unless that would fail without being sent.
    pub fn describe(&self, mut task: Task, index: u64) -> Result<Described, String> {
        task.prepare_blobs();
        let (terms, blobs) = match task.extras.as_ref().filter(|extras| extras.changes_terms()) {
            Some(own) => {
                (Arc::new(self.job.terms(own, no_data())?), own.blobs().cloned().collect())
            }
            None => (Arc::clone(&self.terms), Vec::new()),
        };
        Ok(Described { terms, payload: self.job.payload(task, index)?.into_bytes(), blobs })
    }
}

/// A blob's id, and its chunks in order. Reading those may block.
pub fn chunks_of(blob: &Blob) -> (BlobId, impl Iterator<Item = Result<Bytes, String>>) {
    (blob.id, (0..blob.id.chunks()).map(|index| blob.chunk(index)))
}

impl Assembler {
    /// One that has no part yet.
    pub fn new() -> io::Result<Self> {
        Ok(Self { spool: Spool::start()?, capture: Capture::default() })
    }

    /// Some output by itself.
    pub fn output(&self, bytes: Bytes) -> Output {
        let mut output = Output::default();
        output.append(bytes, &self.spool);
        output
    }

    /// Adds the next part of a task's output. This blocks while the temporary folder catches up.
    pub fn add(
        &mut self,
        stdout: Bytes,
        stderr: Bytes,
        returned: Vec<FilePiece>,
    ) -> Result<(), String> {
        while self.spool.pressure() == Some(Pressure::Behind) {
            std::thread::sleep(Duration::from_millis(1));
        }
        if let Some(cause) = self.spool.overflow() {
            return Err(cause);
        }
        self.capture.stdout.append(stdout, &self.spool);
        self.capture.details.stderr.append(stderr, &self.spool);
        returned.into_iter().for_each(|piece| self.capture.keep(piece, &self.spool));
        Ok(())
    }

    /// Drops the parts so far.
    pub fn clear(&mut self) {
        self.capture = Capture::default();
    }

    /// The outcome that has the parts so far. The next part begins another.
    pub fn finish(&mut self, conclusion: Conclusion) -> Outcome {
        let Conclusion { index, status, retries, ran, worker, exit, error, usage, earlier } =
            conclusion;
        let Capture { stdout, details, .. } = std::mem::take(&mut self.capture);
        Outcome {
            index,
            status,
            retries,
            preferred: None,
            ran,
            worker: worker.map(|name| Arc::new(Profile::plain(name, 1))),
            output: stdout,
            details: Some(Box::new(Details { exit, error, usage, earlier, ..details })),
        }
    }
}

fn no_data() -> Data {
    Data::of(TenantId::FLEET, DataOwner(NonZeroU32::MIN))
}
