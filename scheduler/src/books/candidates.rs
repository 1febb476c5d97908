//! The workers that an attachment's tasks may go to.
//!
//! A *candidate* takes new work, has what the class needs and prefers, has time for it, and is not
//! [shunned](crate::shuns). A shun counts only while some other worker could run the class, so it
//! never strands a task. Nor does it count for a gang, which may need every worker.
//!
//! A candidate that is [slow](crate::laggards) is left out of samples, and is granted nothing, until a wait
//! makes it worth having.

use std::collections::BTreeMap;

use rand::RngExt;
use spadger_core::{NodeId, PoolId, Rng, Span, Time};
use spadger_machine::{Outbox, Peer, Violation};
use spadger_wire::{Class, Runner, Slowness, ToWorker, Verdict, WorkKind};

use super::Books;
use super::grants::check_rights;
use crate::batch::AttachmentKey;
use crate::laggards::SlowWorkers;
use crate::shuns::Shunned;
use crate::workers::Workers;

impl Books {
    /// The candidates, in no order.
    #[inline]
    pub(crate) fn candidates(&mut self, key: AttachmentKey, class: &Class) -> &mut [Peer] {
        let shunned = self.attachments[key].shuns.of(class.runner());
        let Some(shunned) =
            shunned.filter(|all| class.gang().is_none() && has_other(&self.workers, all, class))
        else {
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
        let (entry, id) = (&self.attachments[key], self.workers[worker].id);
        let by_speed = self.slow_workers(key, class).map_or(u32::MAX, |slow| slow.most_for(id));
        let Some(shunned) = entry.shuns.of(class.runner()) else { return by_speed };
        match shunned.get(&id) {
            Some(shun) if class.gang().is_none() && has_other(&self.workers, shunned, class) => {
                shun.is_on_trial.into()
            }
            _ => by_speed,
        }
    }

    /// The workers that are slow for `class`, if any other is in use that could run it.
    #[inline]
    pub(crate) fn slow_workers(&self, key: AttachmentKey, class: &Class) -> Option<&SlowWorkers> {
        let entry = &self.attachments[key];
        let slow = entry.laggards.of(class)?;
        let shunned = entry.shuns.of(class.runner());
        let is_fast =
            |id| !slow.all.contains_key(id) && shunned.is_none_or(|it| !it.contains_key(id));
        let mut workers = self.workers.iter();
        workers
            .any(|(peer, it)| is_fast(&it.id) && self.workers.would_serve(peer, class))
            .then_some(slow)
    }

    /// See [`Laggards::tolerate`](crate::laggards::Laggards::tolerate).
    #[inline]
    pub(crate) fn tolerate(
        &mut self,
        key: AttachmentKey,
        class: &Class,
        pool: PoolId,
        wait: Span,
    ) -> bool {
        self.attachments
            .get_mut(key)
            .is_some_and(|entry| entry.laggards.tolerate(class, pool, wait))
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
        let slow = self
            .slow_workers(key, class)
            .into_iter()
            .flat_map(|slow| slow.all.keys().filter(|&&id| slow.most_for(id) == 0));
        let mut barred: Vec<_> = slow.filter_map(|&id| self.workers.find(id)).collect();
        barred.sort_unstable();
        let candidates = self.candidates(key, class);
        let (mut chosen, mut end) = (0, candidates.len());
        while chosen < count.min(end) {
            candidates.swap(chosen, rng.random_range(chosen..end));
            if barred.binary_search(&candidates[chosen]).is_ok() {
                end -= 1;
                candidates.swap(chosen, end);
            } else {
                chosen += 1;
            }
        }
        &candidates[..chosen]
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

    /// Takes a client's word on a worker's speed.
    pub(crate) fn rate(
        &mut self,
        client: Peer,
        worker: NodeId,
        kind: WorkKind,
        slowness: Option<Slowness>,
    ) -> Result<(), Violation> {
        let key = self.clients[client].own.ok_or(Violation::UNEXPECTED)?;
        self.attachments[key].laggards.rate(worker, kind, slowness, self.workers.len());
        Ok(())
    }

    /// Passes a gang's challenge on to the workers that could run its members.
    pub(crate) fn challenge(
        &mut self,
        now: Time,
        client: Peer,
        class: Class,
        has_holds: bool,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        check_rights(&class, self.tenant_of(client))?;
        let tenant = self.tenant_of(client).id;
        if let Some(standing) = class.standing().filter(|_| has_holds) {
            self.quotas.note_holds(now, tenant, standing);
        }
        let shape = self.workers.shape_of(&class.without_preference());
        for &worker in self.workers.candidates(&shape).iter() {
            out.send(worker, ToWorker::Challenge { tenant, class: class.clone(), has_holds });
        }
        Ok(())
    }

    /// The workers that clients have found slow, each with how many have.
    pub(crate) fn slow_for(&self) -> BTreeMap<NodeId, u32> {
        let mut slow = BTreeMap::new();
        for worker in self.attachments.iter().flat_map(|entry| entry.laggards.all()) {
            *slow.entry(worker).or_default() += 1;
        }
        slow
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
