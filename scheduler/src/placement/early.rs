//! The baselines that bind early: `random`, `per-task` and `batch`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use spadger_protocol::{Load, Message, Peer, Policy, Task, Time};

use super::Turn;
use crate::attachments::TableKey;
use crate::books::{Batch, weed};

/// Jobs that wait for their sampled workers to report their loads.
#[derive(Debug, Default)]
pub(super) struct Early {
    rounds: BTreeMap<u64, Round>,
    last_round: u64,
}

#[derive(Debug)]
struct Round {
    job: Batch,
    began: Time,
    samples: IndexMap<Peer, Sample, FxBuildHasher>,
    unanswered: usize,
    /// Under `per-task`: each task's own candidates, as indices into `samples`.
    candidates: Vec<Vec<usize>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sample {
    Unanswered,
    Gone,
    Answered { tasks: u64, slots: u64 },
}

impl Early {
    pub(super) fn submit(&mut self, mut job: Batch, turn: &mut Turn<'_>) {
        let workers = &mut turn.books.workers;
        if job.class.preference().is_some() && workers.group(&job.class).is_empty() {
            job.class = job.class.without_preference();
        }
        if workers.group(&job.class).is_empty() {
            return match job.class.needs {
                Some(_) => turn.books.turn_away(job, turn.out),
                None => turn.books.park(job),
            };
        }
        let (mut samples, mut candidates) = (IndexMap::default(), Vec::new());
        let mut sample = |tasks| -> Vec<usize> {
            let peers =
                workers.sample(&job.class, job.class.probe_ratio.draw(tasks, turn.rng), turn.rng);
            peers.iter().map(|&peer| samples.insert_full(peer, Sample::Unanswered).0).collect()
        };
        match job.class.policy {
            Policy::Batch => drop(sample(job.tasks.len())),
            Policy::PerTask => candidates = job.tasks.iter().map(|_| sample(1)).collect(),
            _ => {
                let chosen =
                    job.tasks.iter().map(|_| workers.sample(&job.class, 1, turn.rng)[0]).collect();
                return bind(job, turn.now, chosen, turn);
            }
        }
        self.last_round += 1;
        samples
            .keys()
            .for_each(|&peer| turn.out.send(peer, Message::Gauge { round: self.last_round }));
        self.rounds.insert(
            self.last_round,
            Round { job, began: turn.now, unanswered: samples.len(), samples, candidates },
        );
    }

    /// Takes a worker's load, or `None` if it has gone, and places the job once all are in.
    pub(super) fn answer(&mut self, from: Peer, id: u64, load: Option<Load>, turn: &mut Turn<'_>) {
        let Some(round) = self.rounds.get_mut(&id) else { return };
        let Some(sample) = round.samples.get_mut(&from).filter(|sample| **sample != Sample::Gone)
        else {
            return;
        };
        round.unanswered -= usize::from(*sample == Sample::Unanswered);
        *sample = load.map_or(Sample::Gone, |load| Sample::Answered {
            tasks: u64::from(load.running) + u64::from(load.queued),
            slots: turn.books.workers.all[from].profile.slots.into(),
        });
        if round.unanswered == 0
            && let Some(mut round) = self.rounds.remove(&id)
        {
            match round.choose() {
                Some(chosen) => bind(round.job, round.began, chosen, turn),
                None => self.submit(round.job, turn),
            }
        }
    }

    pub(super) fn forget(&mut self, worker: Peer, turn: &mut Turn<'_>) {
        for id in self.rounds.keys().copied().collect::<Vec<_>>() {
            self.answer(worker, id, None, turn);
        }
    }

    pub(super) fn remove(&mut self, table: TableKey, doomed: &impl Fn(&Task) -> bool) {
        self.rounds.retain(|_, Round { job, .. }| {
            if job.table == table {
                weed(&mut job.tasks, doomed);
            }
            !job.tasks.is_empty()
        });
    }

    pub(super) fn waiting(&self) -> usize {
        self.rounds.values().map(|round| round.job.tasks.len()).sum()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rounds.is_empty()
    }
}

impl Round {
    /// A worker for each task, unless some task's candidates have all gone.
    fn choose(&mut self) -> Option<Vec<Peer>> {
        let (tasks, samples) = (self.job.tasks.len(), &mut self.samples);
        if self.job.class.policy == Policy::PerTask {
            let best = |own: &Vec<usize>| {
                let (_, index) = own
                    .iter()
                    .filter_map(|&i| Some((samples[i].level()?, i)))
                    .min_by_key(|&(level, _)| level)?;
                Some(take(samples, index))
            };
            return self.candidates[..tasks].iter().map(best).collect();
        }
        // Each sampled worker takes one task before any takes a second.
        let entry =
            |turns: u32, i: usize, sample: &Sample| Some(Reverse((turns, sample.level()?, i)));
        let mut heap: BinaryHeap<_> =
            samples.values().enumerate().filter_map(|(i, sample)| entry(0, i, sample)).collect();
        let reuse_by_load = heap.len() < tasks;
        let least_loaded = |_| {
            let Reverse((turns, _, index)) = heap.pop()?;
            let peer = take(samples, index);
            heap.extend(entry(turns + u32::from(!reuse_by_load), index, &samples[index]));
            Some(peer)
        };
        (0..tasks).map(least_loaded).collect()
    }
}

impl Sample {
    /// Tasks per slot, in fixed point.
    fn level(self) -> Option<u64> {
        let Self::Answered { tasks, slots } = self else { return None };
        Some((tasks << 16) / slots)
    }
}

/// Counts one more task on a sampled worker, and returns the worker.
fn take(samples: &mut IndexMap<Peer, Sample, FxBuildHasher>, index: usize) -> Peer {
    let (&peer, sample) = samples.get_index_mut(index).expect("an index of a sample");
    if let Sample::Answered { tasks, .. } = sample {
        *tasks += 1;
    }
    peer
}

/// Sends each task to the worker chosen for it, in one grant for each worker.
fn bind(job: Batch, since: Time, chosen: Vec<Peer>, turn: &mut Turn<'_>) {
    let mut grants = BTreeMap::<Peer, Vec<Task>>::new();
    for (task, peer) in job.tasks.into_iter().zip(chosen) {
        grants.entry(peer).or_default().push(task);
    }
    for (peer, tasks) in grants {
        turn.books.grant(
            turn.now,
            peer,
            (Batch { table: job.table, class: job.class.clone(), tasks }, since),
            0,
            turn.out,
        );
    }
}
