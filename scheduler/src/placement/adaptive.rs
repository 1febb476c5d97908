//! What `adaptive` adds to late binding: where a pool's probes go, how many, and how far ahead.
//!
//! Time is counted in rounds: how long a probe takes to draw an ask from an idle worker. A task
//! that has waited a round is overdue. `docs/scheduling.md` explains each addition.

use spadger_protocol::{Lead, Message, Peer, Span, Time};

use super::Turn;
use super::hints::Hints;
use super::pool::Pool;

/// The least that a round takes, however fast the network.
const SHORTEST_ROUND: Span = Span::micros(200);
/// A backlog of this many rounds, or tasks shorter than that, make idle slots dearer than waits.
const EARLY_ROUNDS: u64 = 2;
/// The most re-probes that a task earns. More find idle slots sooner, and cost a message each.
const MOST_REPROBES: f64 = 4.0;
/// After this many rounds a task is re-probed whatever the budget, at ever longer intervals.
const STARVED_ROUNDS: u64 = 16;
/// One offer in this many may go to a spare probe. Where offers are scarce, each must count.
const OFFERS_PER_SPARE: usize = 10;
/// A window is closed when its worker has returned nothing for this many rounds.
const STALLED_ROUNDS: u64 = 8;

/// One pool's probing.
#[derive(Debug, Default)]
pub(super) struct Adaptive {
    /// Tasks that arrived during this turn, and the most that ever did in one.
    fresh: usize,
    widest: usize,
    /// Tasks that have had a knock at an offered slot instead of their reservations.
    deferred: usize,
    /// Knocks at offered slots for overdue tasks, during this round.
    knocked: usize,
    /// Re-probes that may still be sent.
    budget: f64,
    reprobe_at: Option<Time>,
    /// When the task at the front arrived, as of the last turn.
    front: Option<Time>,
}

/// What a turn knows of a pool that has waiting tasks.
#[derive(Clone, Copy, Debug)]
struct Backlog {
    fresh: usize,
    overdue: usize,
    /// How long the oldest task has waited.
    age: Span,
    round: Span,
    lead: Lead,
    workers: usize,
}

impl Adaptive {
    pub(super) fn arrive(&mut self, tasks: usize) {
        self.fresh += tasks;
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.reprobe_at
    }

    /// Renews a worker's last reservations while tasks are overdue. The others may all be stuck
    /// behind long tasks, and this one has just shown that it is not.
    pub(super) fn renew(
        pool: &mut Pool,
        worker: Peer,
        granted: u32,
        hints: &Hints,
        turn: &mut Turn<'_>,
    ) {
        let (age, round) =
            (pool.oldest().map_or(Span::ZERO, |oldest| turn.now - oldest), round(turn));
        if granted > 0 && age >= round && !pool.is_reserved_at(worker) {
            let count = (granted as usize).min(pool.waiting()) as u32;
            pool.probe(worker, count, lead(pool, age, round, hints), turn.out);
        }
    }

    pub(super) fn advance(&mut self, pool: &mut Pool, hints: &mut Hints, turn: &mut Turn<'_>) {
        let (now, round) = (turn.now, round(turn));
        if allows_prefetch(pool) {
            fill_windows(pool, hints, round, turn);
        }
        let fresh = std::mem::take(&mut self.fresh).min(pool.waiting());
        let Some(oldest) = pool.oldest() else { return };
        let (age, workers) = (now - oldest, turn.books.workers.group(&pool.class).len());
        let overdue = pool.waiting_since(now - round);
        let backlog =
            Backlog { fresh, overdue, age, round, lead: lead(pool, age, round, hints), workers };

        // An ask that finds nothing left idles a slot for a round, so short tasks earn fewer.
        let rounds_per_task = hints.mean_task().map_or(0.0, |mean| mean.0 as f64 / round.0 as f64);
        self.budget += fresh as f64 * (rounds_per_task.sqrt() / 3.0).min(MOST_REPROBES);
        let round_ended = self.reprobe_at.take_if(|at| *at <= now).is_some();
        if round_ended {
            self.knocked = 0;
        }

        if self.front.replace(oldest).is_some_and(|last| last < oldest) {
            withdraw_leftovers(pool, backlog, turn);
        }
        let served_by_offers = self.take_offers(pool, backlog, hints, turn);
        self.reserve(pool, backlog, served_by_offers, round_ended, turn);
        if round_ended {
            self.reprobe(pool, backlog, turn);
        }
        let next = now + round.max(age / 4);
        self.reprobe_at = Some(self.reprobe_at.map_or(next, |at| at.min(next)));
    }

    /// Knocks where workers have offered slots, and returns how many fresh tasks that provides for.
    fn take_offers(
        &mut self,
        pool: &Pool,
        backlog: Backlog,
        hints: &mut Hints,
        turn: &mut Turn<'_>,
    ) -> usize {
        let Backlog { fresh, overdue, lead, workers, .. } = backlog;
        let probes = pool.ratio.ceil(fresh);
        if pool.reserved() + probes >= workers {
            // The sample is the whole fleet, so a hint would only bunch the tasks up.
            return 0;
        }
        let spare = (probes - fresh)
            .min(hints.offers() / OFFERS_PER_SPARE)
            .min(hints.offers().saturating_sub(fresh));
        let (wanted, mut taken) = (fresh + spare + overdue.saturating_sub(self.knocked), 0);
        let suits = |worker| turn.books.workers.suits(worker, &pool.class);
        while let Some((worker, count)) = hints.take_offer(wanted - taken, suits) {
            turn.out.send(worker, Message::Knock { pool: pool.id, claim: pool.claim, count, lead });
            taken += count as usize;
        }
        self.knocked += taken.saturating_sub(fresh + spare);
        taken.min(fresh)
    }

    /// Batch sampling: d reservations for each task, at once or after an offer has let it down.
    fn reserve(
        &mut self,
        pool: &mut Pool,
        backlog: Backlog,
        served_by_offers: usize,
        round_ended: bool,
        turn: &mut Turn<'_>,
    ) {
        let (ratio, mut tasks) = (pool.ratio, backlog.fresh - served_by_offers);
        self.deferred += served_by_offers;
        if round_ended && backlog.overdue > 0 {
            tasks += std::mem::take(&mut self.deferred);
        }
        self.deferred = self.deferred.min(pool.waiting() - backlog.overdue);
        self.widest = self.widest.max(backlog.fresh);

        // In a standing queue, more than this would take other schedulers' share of the workers.
        let most = ratio.ceil(pool.waiting() + self.widest).saturating_sub(pool.reserved());
        let least = ratio.ceil(pool.waiting() - self.deferred).saturating_sub(pool.reserved());
        let probes = ratio.draw(tasks, turn.rng).clamp(least, most);
        pool.probe_at_random(probes, backlog.lead, turn);
    }

    /// Looks for idle slots that were offered elsewhere. Knocks leave nothing in the queues.
    fn reprobe(&mut self, pool: &Pool, backlog: Backlog, turn: &mut Turn<'_>) {
        if pool.reserved() >= 2 * backlog.workers {
            return;
        }
        let ratio = pool.ratio;
        let mut count = (2 * ratio.ceil(backlog.overdue.saturating_sub(self.knocked)))
            .min(self.budget as usize);
        self.budget -= count as f64;
        if backlog.age > backlog.round * STARVED_ROUNDS {
            count = count.max(2 * ratio.ceil(1));
        }
        for &worker in turn.books.workers.sample(&pool.class, count, turn.rng) {
            turn.out.send(
                worker,
                Message::Knock { pool: pool.id, claim: pool.claim, count: 1, lead: backlog.lead },
            );
        }
    }
}

fn round(turn: &Turn<'_>) -> Span {
    let round_trip = turn.books.workers.mean_round_trip();
    (round_trip + round_trip / 10).max(SHORTEST_ROUND)
}

/// Tasks that have just bounced would only bounce again, off the next worker that expects short ones.
/// A wide task that bounced would lose the slots that it had gathered.
fn allows_prefetch(pool: &Pool) -> bool {
    pool.class.prefetch && pool.claim.slots == 1 && !pool.is_all_handed_back()
}

fn lead(pool: &Pool, age: Span, round: Span, hints: &Hints) -> Lead {
    let short = round * EARLY_ROUNDS;
    match allows_prefetch(pool) {
        false => Lead::None,
        true if age >= short || hints.mean_task().is_some_and(|mean| mean < short) => Lead::Early,
        true => Lead::InTime,
    }
}

/// A wide job leaves reservations at the front of every queue. With those, the next job of this
/// pool would overtake older ones at other schedulers.
fn withdraw_leftovers(pool: &mut Pool, backlog: Backlog, turn: &mut Turn<'_>) {
    let needed = pool.ratio.ceil(pool.waiting() - backlog.fresh);
    if needed > 0 && pool.reserved() > needed + backlog.workers / 2 {
        pool.trim(needed.div_ceil(backlog.workers.max(1)) as u32, turn.out);
    }
}

/// Grants tasks to the workers that take them unasked, filling one at a time to save packets.
fn fill_windows(pool: &mut Pool, hints: &mut Hints, round: Span, turn: &mut Turn<'_>) {
    while pool.waiting() > 0
        && let Some((peer, window)) =
            hints.next_window(|worker| turn.books.workers.suits(worker, &pool.class))
    {
        let worker = &turn.books.workers.all[peer];
        let stalled = worker.granted > 0 && turn.now - worker.progressed > round * STALLED_ROUNDS;
        if stalled || worker.granted >= window {
            // Its next outcomes open it again.
            hints.set_window(peer, 0);
        } else {
            pool.grant(peer, window - worker.granted, false, turn);
        }
    }
}
