//! The tasks whose answers have stayed on their workers.
//!
//! Such a task's job is given an outcome at once, with a [`Value`] in place of its output. But the
//! task may have to run again, so its job stays open, and its blobs are served, until it is forgotten.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::task::Waker;

use spadger_client::{Trail, ValueWish};
use spadger_core::Span;

use super::{INDEX_BITS, JobSource};
use crate::awaited::Awaited;
use crate::outcome::Details;
use crate::value::Wishes;
use crate::{Blob, Outcome, Output, Status, Value};

#[derive(Debug)]
pub(super) struct KeptTasks {
    by_tag: BTreeMap<u64, KeptTask>,
    wishes: Arc<Wishes>,
    wished: mpsc::Receiver<(u64, ValueWish)>,
}

#[derive(Debug)]
struct KeptTask {
    /// Its outcome as it was kept, with no output.
    first: Outcome,
    /// Its whole outcome, once its answer has come here or is lost.
    fetched: Arc<Awaited<Outcome>>,
    /// What is served for it: the blobs that a retry would need, and then its answer.
    blobs: Vec<Blob>,
    /// The error that its answer reports, if it has been made again and does.
    reported_error: Option<String>,
}

impl KeptTasks {
    pub(super) fn new(waker: Waker) -> Self {
        let (sender, wished) = mpsc::channel();
        Self { by_tag: BTreeMap::new(), wishes: Arc::new(Wishes { sender, waker }), wished }
    }

    #[inline]
    pub(super) fn contains(&self, tag: u64) -> bool {
        !self.by_tag.is_empty() && self.by_tag.contains_key(&tag)
    }

    pub(super) fn next_wish(&self) -> Option<(u64, ValueWish)> {
        self.wished.try_recv().ok()
    }

    pub(super) fn answer_len(&self, tag: u64) -> Result<u64, String> {
        let task = &self.by_tag[&tag];
        let outcome = task.fetched.get().expect("it has had its outcome");
        match (outcome.status, &task.reported_error) {
            (Status::Succeeded, None) => Ok(outcome.output.len()),
            (Status::Succeeded, Some(error)) => Err(error.clone()),
            _ => Err(outcome.to_string()),
        }
    }

    /// Tells all who wait for an answer that none will come, for this cause.
    pub(super) fn abandon(&mut self, cause: &str) {
        for KeptTask { first, fetched, .. } in self.by_tag.values() {
            let cause = format!("lost: it was kept on a worker, and {cause}");
            fetched.set(Outcome::unsent(first.index, Status::Lost, Some(cause)));
        }
    }
}

impl JobSource {
    /// The way by which its values say what is wanted of them.
    pub(crate) fn wishes(&self) -> Arc<Wishes> {
        Arc::clone(&self.kept.wishes)
    }

    pub(super) fn keep(&mut self, tag: u64, len: u64, ran: Span, trail: Trail<'_>) {
        self.captures.remove(&tag);
        let job = &mut self.open[(tag >> INDEX_BITS) as usize];
        job.outstanding += 1;
        let first = Outcome {
            index: job.index(tag),
            status: Status::Succeeded,
            retries: trail.retries,
            preferred: trail.was_preferred(),
            ran,
            worker: trail.worker.cloned(),
            output: Output::default(),
            details: None,
        };
        let own = self.task_blobs.get(&tag).filter(|_| trail.retries < trail.terms.retries);
        let blobs = own.iter().flat_map(|blobs| blobs.iter()).filter(|blob| !blob.is_kept());
        let blobs: Vec<_> = blobs.cloned().collect();
        self.blob_server.add(&blobs);

        let fetched = Arc::new(Awaited::new());
        let value = Some(Value::new(tag, len, Arc::clone(&fetched), self.wishes()));
        let details = Some(Box::new(Details { value, ..Details::default() }));
        self.deliver(tag, trail.input_bytes, |_| Outcome { details, ..first.clone() });
        self.kept.by_tag.insert(tag, KeptTask { first, fetched, blobs, reported_error: None });
    }

    /// Takes the whole outcome of a task that was kept.
    pub(super) fn complete_kept(
        &mut self,
        tag: u64,
        mut outcome: Outcome,
        reported_error: Option<String>,
    ) {
        let task = self.kept.by_tag.get_mut(&tag).expect("it was kept");
        outcome.worker = outcome.worker.or(task.first.worker.clone());
        outcome.preferred = outcome.preferred.or(task.first.preferred);
        self.blob_server.remove(&task.blobs);
        task.blobs = vec![Blob::of_fetched(tag, outcome.output.clone())];
        self.blob_server.add(&task.blobs);
        task.reported_error = reported_error;
        task.fetched.set(Outcome { index: task.first.index, ..outcome });
    }

    pub(super) fn forget_kept(&mut self, tag: u64) {
        let task = self.kept.by_tag.remove(&tag).expect("it was kept");
        self.blob_server.remove(&task.blobs);
        self.captures.remove(&tag);
        let key = (tag >> INDEX_BITS) as usize;
        self.open[key].outstanding -= 1;
        if !std::mem::replace(&mut self.open[key].has_changed, true) {
            self.changed.push(key);
        }
    }
}
