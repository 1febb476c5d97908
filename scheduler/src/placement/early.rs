//! The baselines that bind early: `random`, `per-task` and `batch`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use spadger_machine::Peer;
use spadger_wire::{Load, Policy, Task, ToWorker};

use super::PlacementContext;
use crate::batch::{AttachmentKey, UnboundBatch, discard};
use crate::books::Binding;

/// Jobs that wait for their sampled workers to report their loads.
#[derive(Debug, Default)]
pub(super) struct Early {
    /// By the number of their query.
    samplings: BTreeMap<u64, Sampling>,
    last_query: u64,
}

/// One job, and the workers that have been asked for their loads.
#[derive(Debug)]
struct Sampling {
    job: UnboundBatch,

    samples: IndexMap<Peer, LoadSample, FxBuildHasher>,
    unanswered: usize,
    /// Under `per-task`: each task's own candidates, as indices into `samples`.
    candidates: Vec<Vec<usize>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LoadSample {
    Unanswered,
    Gone,
    Answered { tasks: u64, slots: u64 },
}

impl Early {
    pub(super) fn submit(&mut self, mut job: UnboundBatch, turn: &mut PlacementContext<'_>) {
        if job.class.preference().is_some() && turn.books.candidates(job.key, &job.class).is_empty()
        {
            job.class = job.class.without_preference();
        }
        if turn.books.candidates(job.key, &job.class).is_empty() {
            if turn.books.is_hopeless(&job.class) {
                return turn.books.turn_away(job, turn.out);
            }
            return turn.books.park(job);
        }
        if job.class.placement.policy == Policy::Random {
            let any = |_| turn.books.sample(job.key, &job.class, 1, turn.rng)[0];
            let chosen = (0..job.tasks.len()).map(any).collect();
            return bind(job, chosen, turn);
        }

        let mut sampling =
            Sampling { job, samples: IndexMap::default(), unanswered: 0, candidates: Vec::new() };
        let tasks = sampling.job.tasks.len();
        if sampling.job.class.placement.policy == Policy::PerTask {
            sampling.candidates = (0..tasks).map(|_| sampling.sample(1, turn)).collect();
        } else {
            sampling.sample(tasks, turn);
        }
        sampling.unanswered = sampling.samples.len();
        self.last_query += 1;
        for &peer in sampling.samples.keys() {
            turn.out.send(peer, ToWorker::Gauge { query: self.last_query });
        }
        self.samplings.insert(self.last_query, sampling);
    }

    /// Takes a worker's load, or `None` if it has gone, and places the job once all are in.
    pub(super) fn answer(
        &mut self,
        from: Peer,
        query: u64,
        load: Option<Load>,
        turn: &mut PlacementContext<'_>,
    ) {
        let Some(sampling) = self.samplings.get_mut(&query) else { return };
        let Some(sample) =
            sampling.samples.get_mut(&from).filter(|sample| **sample != LoadSample::Gone)
        else {
            return;
        };
        sampling.unanswered -= usize::from(*sample == LoadSample::Unanswered);
        *sample = load.map_or(LoadSample::Gone, |load| LoadSample::Answered {
            tasks: u64::from(load.running) + u64::from(load.queued),
            slots: turn.books.workers()[from].profile.slots.into(),
        });
        if sampling.unanswered == 0
            && let Some(mut sampling) = self.samplings.remove(&query)
        {
            match sampling.choose() {
                Some(chosen) => bind(sampling.job, chosen, turn),
                None => self.submit(sampling.job, turn),
            }
        }
    }

    pub(super) fn forget(&mut self, worker: Peer, turn: &mut PlacementContext<'_>) {
        for query in self.samplings.keys().copied().collect::<Vec<_>>() {
            self.answer(worker, query, None, turn);
        }
    }

    pub(super) fn remove(&mut self, unwanted: &impl Fn(AttachmentKey, &Task) -> bool) {
        self.samplings.retain(|_, Sampling { job, .. }| {
            discard(&mut job.tasks, |task| unwanted(job.key, task));
            !job.tasks.is_empty()
        });
    }

    pub(super) fn waiting(&self) -> usize {
        self.samplings.values().map(|sampling| sampling.job.tasks.len()).sum()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.samplings.is_empty()
    }
}

impl Sampling {
    /// Adds d workers for each of `tasks` to the sample, and returns their indices in it.
    fn sample(&mut self, tasks: usize, turn: &mut PlacementContext<'_>) -> Vec<usize> {
        let count = self.job.class.placement.probe_ratio.draw(tasks, turn.rng);
        let peers = turn.books.sample(self.job.key, &self.job.class, count, turn.rng);
        peers.iter().map(|&peer| self.samples.insert_full(peer, LoadSample::Unanswered).0).collect()
    }

    /// A worker for each task, unless some task's candidates have all gone.
    fn choose(&mut self) -> Option<Vec<Peer>> {
        match self.job.class.placement.policy {
            Policy::PerTask => self.choose_for_each_task(),
            _ => self.choose_for_the_job(),
        }
    }

    fn choose_for_each_task(&mut self) -> Option<Vec<Peer>> {
        let mut chosen = Vec::new();
        for own in &self.candidates[..self.job.tasks.len()] {
            let levels =
                own.iter().filter_map(|&index| Some((self.samples[index].level()?, index)));
            let (_, least_loaded) = levels.min_by_key(|&(level, _)| level)?;
            chosen.push(take(&mut self.samples, least_loaded));
        }
        Some(chosen)
    }

    /// The least loaded workers get a task each. If there are fewer of them than tasks, each task
    /// goes to whichever is least loaded by then.
    fn choose_for_the_job(&mut self) -> Option<Vec<Peer>> {
        let entry = |index: usize, sample: LoadSample| Some(Reverse((sample.level()?, index)));
        let samples = self.samples.values().enumerate();
        let mut heap: BinaryHeap<_> =
            samples.filter_map(|(index, &sample)| entry(index, sample)).collect();
        let reuses_workers = heap.len() < self.job.tasks.len();
        let mut chosen = Vec::new();
        for _ in 0..self.job.tasks.len() {
            let Reverse((_, index)) = heap.pop()?;
            chosen.push(take(&mut self.samples, index));
            if reuses_workers {
                heap.extend(entry(index, self.samples[index]));
            }
        }
        Some(chosen)
    }
}

impl LoadSample {
    /// Tasks per slot, in fixed point.
    fn level(self) -> Option<u64> {
        let Self::Answered { tasks, slots } = self else { return None };
        Some((tasks << 16) / slots)
    }
}

/// Counts one more task on a sampled worker, and returns the worker.
fn take(samples: &mut IndexMap<Peer, LoadSample, FxBuildHasher>, index: usize) -> Peer {
    let (&peer, sample) = samples.get_index_mut(index).expect("an index of a sample");
    if let LoadSample::Answered { tasks, .. } = sample {
        *tasks += 1;
    }
    peer
}

/// Sends each task to the worker chosen for it, in one grant for each worker.
fn bind(job: UnboundBatch, chosen: Vec<Peer>, turn: &mut PlacementContext<'_>) {
    let mut grants = BTreeMap::<Peer, Vec<Task>>::new();
    for (task, peer) in job.tasks.into_iter().zip(chosen) {
        grants.entry(peer).or_default().push(task);
    }
    for (worker, tasks) in grants {
        let batch = UnboundBatch { key: job.key, class: job.class.clone(), age: job.age, tasks };
        turn.books.grant(turn.now, batch, Binding { worker, asked: false }, turn.out);
    }
}
