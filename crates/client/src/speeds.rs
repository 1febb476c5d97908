//! Finding the workers that run tasks much more slowly than others do.
//!
//! Tasks differ in length, so one long task proves nothing. Each is *evidence* against its worker, as far
//! as it is rare for the other workers to take even half as long. A worker is *slow* once its evidence
//! passes a threshold, and no longer as soon as one of its tasks is ordinary. This is Page's CUSUM test.
//! A task is judged only once a few more have ended, since its whole job may have been as long.
//!
//! Schedulers use a slow worker only when tasks would wait longer for another, and that shows whether it
//! has recovered. Otherwise it is given a *trial* task now and then. Trials are earned by jobs, so that
//! they stay out of the 99th percentile, and by suspicions that come to nothing, so that chance cannot
//! find workers slow faster than trials clear them.

use std::collections::{BTreeMap, VecDeque};

use spadger_core::{NodeId, Span};
use spadger_wire::{Class, FromClient, Slowness, WorkKind};

/// Shorter tasks are not looked at. Late binding alone gives a slow worker few, and each costs little.
pub(crate) const SHORTEST: Span = Span::millis(2);
/// The recent tasks that each is compared with, and the fewest that will do.
const REMEMBERED: usize = 256;
const FEWEST: usize = 8;
/// It is also compared with only so many before it and after it, and the milder result counts.
const NEIGHBOURS: usize = 16;
/// Evidence is in nats. An ordinary task takes this much away, and none adds more than the next. So
/// it takes three tasks to make a worker slow.
const DRIFT: f64 = 1.0;
const MOST_EVIDENCE: f64 = 2.0;
const THRESHOLD: f64 = 4.5;
/// What earns a trial, and the most that are saved up.
const JOBS_PER_TRIAL: f64 = 250.0;
const FALSE_ALARMS_PER_TRIAL: f64 = 32.0;
const MOST_TRIALS: f64 = 1.0;
/// Tasks of further kinds are not looked at.
const MOST_KINDS: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct Speeds {
    records: BTreeMap<WorkKind, Record>,
    /// How many workers are slow, over all the kinds.
    slow: usize,
    trials: f64,
    /// The worker that had the last.
    tried: Option<(WorkKind, NodeId)>,
    /// What every scheduler has yet to be told.
    pub(crate) news: Vec<FromClient>,
}

#[derive(Debug, Default)]
struct Record {
    recent: VecDeque<Sample>,
    /// The median of the ordinary ones, as of a few tasks ago.
    median: Span,
    count: usize,
    suspects: BTreeMap<NodeId, Suspicion>,
}

#[derive(Clone, Copy, Debug)]
struct Sample {
    worker: NodeId,
    ran: Span,
    /// Whether its worker was not known to be slow.
    is_ordinary: bool,
}

#[derive(Debug, Default)]
struct Suspicion {
    evidence: f64,
    /// About how long its tasks have lately taken.
    mean: Span,
    /// How much longer that is than the others', as the schedulers have been told.
    extra: Option<Span>,
}

impl Speeds {
    /// Takes a task that has succeeded.
    pub(crate) fn note(&mut self, class: &Class, worker: NodeId, ran: Span) {
        let kind = WorkKind::of(class);
        if self.records.len() >= MOST_KINDS && !self.records.contains_key(&kind) {
            return;
        }
        let record = self.records.entry(kind).or_default();
        let Some(Sample { worker, ran, .. }) = record.remember(worker, ran) else { return };
        let evidence = record.evidence(worker, ran);
        if evidence <= 0.0 && !record.suspects.contains_key(&worker) {
            return;
        }
        let suspicion = record
            .suspects
            .entry(worker)
            .or_insert(Suspicion { mean: ran, ..Suspicion::default() });
        suspicion.evidence = (suspicion.evidence + evidence).min(THRESHOLD);
        suspicion.mean = (suspicion.mean * 3 + ran) / 4;
        let extra = (suspicion.evidence == THRESHOLD).then(|| suspicion.mean - record.median);
        let is_as_told = match (extra, suspicion.extra) {
            (Some(extra), Some(told)) => extra < told * 2 && told < extra * 2,
            (extra, told) => extra == told,
        };
        if !is_as_told {
            tracing::debug!(?worker, ?extra, "a worker's speed has changed");
            self.slow =
                self.slow + usize::from(extra.is_some()) - usize::from(suspicion.extra.is_some());
            suspicion.extra = extra;
            self.news.push(rate(worker, kind, extra));
        }
        if suspicion.evidence <= 0.0 {
            record.suspects.remove(&worker);
            self.trials = (self.trials + FALSE_ALARMS_PER_TRIAL.recip()).min(MOST_TRIALS);
        }
    }

    #[inline]
    pub(crate) fn note_job(&mut self) {
        if self.slow > 0 {
            self.trials = (self.trials + JOBS_PER_TRIAL.recip()).min(MOST_TRIALS);
        }
    }

    /// The next slow worker in turn, and the order for one scheduler to try it, if that has been earned.
    #[inline]
    pub(crate) fn next_trial(&mut self) -> Option<(NodeId, FromClient)> {
        if self.slow == 0 || self.trials < 1.0 {
            return None;
        }
        let later =
            self.slow_workers().find(|&(kind, worker, _)| Some((kind, worker)) > self.tried);
        let (kind, worker, extra) = later.or_else(|| self.slow_workers().next())?;
        (self.trials, self.tried) = (self.trials - 1.0, Some((kind, worker)));
        let slowness = Some(Slowness { extra, is_on_trial: true });
        Some((worker, FromClient::Rate { worker, kind, slowness }))
    }

    /// Forgets a worker that has left the fleet.
    pub(crate) fn forget(&mut self, worker: NodeId) {
        for (&kind, record) in &mut self.records {
            if record.suspects.remove(&worker).is_some_and(|it| it.extra.is_some()) {
                self.slow -= 1;
                self.news.push(rate(worker, kind, None));
            }
        }
    }

    /// What a new scheduler is to be told.
    pub(crate) fn ratings(&self) -> impl Iterator<Item = FromClient> {
        self.slow_workers().map(|(kind, worker, extra)| rate(worker, kind, Some(extra)))
    }

    fn slow_workers(&self) -> impl Iterator<Item = (WorkKind, NodeId, Span)> {
        self.records.iter().flat_map(|(&kind, record)| {
            record.suspects.iter().filter_map(move |(&worker, it)| Some((kind, worker, it.extra?)))
        })
    }
}

impl Record {
    fn evidence(&self, worker: NodeId, ran: Span) -> f64 {
        if ran <= self.median * 2 {
            return -DRIFT;
        }
        let rarity = |latest: usize| {
            let samples = self.recent.iter().rev().take(latest);
            let others = samples.filter(|it| it.is_ordinary && it.worker != worker);
            let (all, as_long) =
                (others.clone().count(), others.filter(|it| it.ran * 2 >= ran).count());
            (all >= FEWEST).then(|| ((all + 1) as f64 / (as_long + 1) as f64).ln())
        };
        let least = [REMEMBERED, 2 * NEIGHBOURS].into_iter().filter_map(rarity).reduce(f64::min);
        least.map_or(0.0, |rarity| (rarity - DRIFT).min(MOST_EVIDENCE))
    }

    /// Returns the earlier task that is now to be judged.
    fn remember(&mut self, worker: NodeId, ran: Span) -> Option<Sample> {
        if self.recent.len() == REMEMBERED {
            self.recent.pop_front();
        }
        let is_ordinary = self.suspects.get(&worker).is_none_or(|it| it.extra.is_none());
        self.recent.push_back(Sample { worker, ran, is_ordinary });
        self.count += 1;
        if self.count.is_power_of_two() || self.count.is_multiple_of(REMEMBERED / 2) {
            let ordinary = self.recent.iter().filter(|it| it.is_ordinary);
            let mut lengths: Vec<_> = ordinary.map(|it| it.ran).collect();
            if let Some(last) = lengths.len().checked_sub(1) {
                self.median = *lengths.select_nth_unstable(last / 2).1;
            }
        }
        self.recent.iter().rev().nth(NEIGHBOURS).copied()
    }
}

fn rate(worker: NodeId, kind: WorkKind, extra: Option<Span>) -> FromClient {
    let slowness = extra.map(|extra| Slowness { extra, is_on_trial: false });
    FromClient::Rate { worker, kind, slowness }
}
