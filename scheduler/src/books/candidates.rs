//! The workers that an attachment's tasks may go to.
//!
//! A *candidate* takes new work, has what the class needs and prefers, has time for it, and is not
//! [shunned](crate::shuns). A shun counts only while some other worker could run the class, so it
//! never strands a task.

use std::collections::BTreeMap;

use rand::RngExt;
use spadger_core::{NodeId, Rng};
use spadger_machine::{Outbox, Peer, Violation};
use spadger_wire::{Class, Runner, ToWorker, Verdict};

use super::Books;
use crate::batch::AttachmentKey;
use crate::shuns::Shunned;
use crate::workers::Workers;

impl Books {
    /// The candidates, in no order.
    #[inline]
    pub(crate) fn candidates(&mut self, key: AttachmentKey, class: &Class) -> &mut [Peer] {
        let shunned = self.attachments[key].shuns.of(class.runner());
        let Some(shunned) = shunned.filter(|all| has_other(&self.workers, all, class)) else {
            return self.workers.candidates(class);
        };
        let barred = shunned.iter().filter(|(_, shun)| !shun.is_on_trial);
        let mut barred: Vec<_> = barred.filter_map(|(&id, _)| self.workers.find(id)).collect();
        barred.sort_unstable();
        let all = self.workers.candidates(class);
        let mut kept = 0;
        for index in 0..all.len() {
            if barred.binary_search(&all[index]).is_err() {
                all.swap(kept, index);
                kept += 1;
            }
        }
        &mut all[..kept]
    }

    /// The most tasks that a worker may be granted now. It is zero unless that is a candidate.
    #[inline]
    pub(crate) fn most_for(&self, key: AttachmentKey, class: &Class, worker: Peer) -> u32 {
        if !self.workers.is_eligible(worker) || !self.workers.suits(worker, class) {
            return 0;
        }
        let Some(shunned) = self.attachments[key].shuns.of(class.runner()) else { return u32::MAX };
        match shunned.get(&self.workers[worker].id) {
            Some(shun) if has_other(&self.workers, shunned, class) => shun.is_on_trial.into(),
            _ => u32::MAX,
        }
    }

    /// Whether `class` has needs that no worker meets, not even a silent one. A task with no needs
    /// just waits for a worker to join.
    #[inline]
    pub(crate) fn is_hopeless(&mut self, class: &Class) -> bool {
        class.placement.needs.is_some()
            && self.workers.candidates(class).is_empty()
            && !self.workers.has_silent_candidate(class)
    }

    /// Up to `count` of the candidates, each once, chosen uniformly at a cost of `count`.
    #[inline]
    pub(crate) fn sample(
        &mut self,
        key: AttachmentKey,
        class: &Class,
        count: usize,
        rng: &mut Rng,
    ) -> &[Peer] {
        let candidates = self.candidates(key, class);
        let count = count.min(candidates.len());
        for i in 0..count {
            candidates.swap(i, rng.random_range(i..candidates.len()));
        }
        &candidates[..count]
    }

    /// Shares `count` out evenly among a sample of the candidates, of at most so many `workers`.
    #[inline]
    pub(crate) fn spread(
        &mut self,
        key: AttachmentKey,
        class: &Class,
        count: usize,
        workers: usize,
        rng: &mut Rng,
    ) -> impl ExactSizeIterator<Item = (Peer, u32)> + use<'_> {
        let workers = self.sample(key, class, count.min(workers), rng);
        let (each, left_over) = (count / workers.len().max(1), count % workers.len().max(1));
        let share = move |(i, &worker)| (worker, (each + usize::from(i < left_over)) as u32);
        workers.iter().enumerate().map(share)
    }

    /// Takes a client's verdict on a worker, and passes it on to that worker.
    pub(crate) fn judge(
        &mut self,
        client: Peer,
        worker: NodeId,
        runner: Runner,
        verdict: Verdict,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        let key = self.clients[client].own.ok_or(Violation::UNEXPECTED)?;
        let entry = &mut self.attachments[key];
        entry.shuns.judge(worker, runner, &verdict, self.workers.len())?;
        if let Some(peer) = self.workers.find(worker).filter(|_| verdict != Verdict::Trial) {
            out.send(peer, ToWorker::Judged { attachment: entry.attachment, verdict });
        }
        Ok(())
    }

    /// The workers that clients have found sick, each with the cause that each of those gives.
    pub(crate) fn sick_workers(&self) -> BTreeMap<Peer, Vec<&str>> {
        let mut sick = BTreeMap::<_, Vec<_>>::new();
        for (id, cause) in self.attachments.iter().flat_map(|entry| entry.shuns.sick()) {
            if let Some(peer) = self.workers.find(id) {
                sick.entry(peer).or_default().push(cause);
            }
        }
        sick
    }
}

/// Whether a worker that is not shunned could run `class`, if need be once it answers again.
fn has_other(workers: &Workers, shunned: &Shunned, class: &Class) -> bool {
    let is_other =
        |peer| !shunned.contains_key(&workers[peer].id) && workers.would_serve(peer, class);
    workers.iter().any(|(peer, _)| is_other(peer))
}
