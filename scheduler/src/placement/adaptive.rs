//! What `adaptive` adds to late binding: where a pool's probes go, how many, and how far ahead.
//!
//! Time is counted in *rounds*: how long a probe takes to draw an ask from an idle worker. A task is
//! *fresh* in the turn in which it arrives, and *overdue* once it has waited a round. In each turn
//! in which a pool is awake, it does these, in order:
//!
//! 1. It fills the workers' open windows, and slots that were offered lately. Neither needs a probe.
//! 2. It withdraws what a wide job has left over, so that its next job overtakes no one.
//! 3. It knocks at the slots of older offers, for fresh and overdue tasks.
//! 4. It reserves d places for each fresh task that got no offer. One that got an offer is
//!    *deferred*, and has its reservations only if it becomes overdue.
//! 5. Once a round, it knocks at random for overdue tasks, out of a budget.
//!
//! Whatever the hints say, every task soon has d reservations. So a stale hint costs time,
//! and never strands a task. `docs/scheduling.md` gives the reason for each step.
//!
//! For example, three tasks arrive, with d = 2 and an old offer of one slot. The pool knocks there, and
//! sends four probes. If the knock draws an ask, and two of the probes do, the pool is empty, and
//! withdraws the other two. If another scheduler took the slot first, two more probes go out a round
//! later.

use std::ops::Range;

use spadger_protocol::{Lead, Peer, Span, Time};

use super::Turn;
use super::hints::{Hints, Offer};
use super::pool::Pool;

/// The least that a round takes, however fast the network.
const SHORTEST_ROUND: Span = Span::micros(200);
/// Workers may ask early once the oldest task has waited this many rounds, or if tasks are shorter than that.
const EARLY_ROUNDS: u64 = 2;
/// Tasks of so many rounds are probed for in steps, since an ask that finds nothing left idles a slot
/// for a good part of a task. Shorter ones are asked for ahead of time, which idles nothing.
const SPARING_LENGTHS: Range<u64> = 4..32;
/// The most re-probes that a task earns. More find idle slots sooner, and cost a message each.
const MOST_REPROBES: f64 = 4.0;
/// After this many rounds a task is re-probed whatever the budget, at ever longer intervals.
const STARVED_ROUNDS: u64 = 16;
/// One offer in this many may go to a spare probe. Where offers are scarce, each must count.
const OFFERS_PER_SPARE: usize = 10;
/// How long an offer draws a grant rather than a knock. Longer saves packets on a quiet fleet; shorter
/// binds fewer tasks to a worker that has died since.
const OFFER_TRUSTED_FOR: Span = Span::millis(100);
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
    /// Reservations whose asks went to a pool with a better rank. They are not replaced until the round
    /// ends or a pool does, since the next asks would go the same way.
    passed_over: usize,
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
    lead: Lead,
    workers: usize,
    /// Whether only half of the probes that are due go out in each turn.
    is_sparing: bool,
}

impl Adaptive {
    pub(super) fn arrive(&mut self, tasks: usize) {
        self.fresh += tasks;
    }

    pub(super) fn pass_over(&mut self, reservations: u32) {
        self.passed_over += reservations as usize;
    }

    /// Lets the reservations that were passed over be replaced, and returns whether there are any.
    pub(super) fn try_again(&mut self) -> bool {
        std::mem::take(&mut self.passed_over) > 0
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
        let age = pool.oldest().map_or(Span::ZERO, |oldest| turn.now - oldest);
        let round = round(turn);
        if granted > 0 && age >= round && !pool.is_reserved_at(worker) {
            let count = (granted as usize).min(pool.waiting()) as u32;
            pool.probe(worker, count, lead(pool, age, round, hints), turn.out);
        }
    }

    pub(super) fn advance(&mut self, pool: &mut Pool, hints: &mut Hints, turn: &mut Turn<'_>) {
        let now = turn.now;
        let round = round(turn);
        if allows_prefetch(pool) {
            fill_windows(pool, hints, round, turn);
            fill_offers(pool, hints, turn);
        }
        let fresh = std::mem::take(&mut self.fresh).min(pool.waiting());
        let Some(oldest) = pool.oldest() else { return };
        let age = now - oldest;
        let backlog = Backlog {
            fresh,
            overdue: pool.waiting_since(now - round),
            lead: lead(pool, age, round, hints),
            workers: turn.books.count_candidates(&pool.class),
            is_sparing: hints
                .mean_task()
                .is_some_and(|mean| SPARING_LENGTHS.contains(&(mean.0 / round.0))),
        };
        pool.set_contended(is_starved(pool, turn));
        self.budget += fresh as f64 * reprobes_per_task(hints.mean_task(), round);
        let round_ended = self.reprobe_at.take_if(|at| *at <= now).is_some();
        if round_ended {
            self.knocked = 0;
            self.passed_over = 0;
        }

        let front_moved_on = self.front.is_some_and(|last| last < oldest);
        self.front = Some(oldest);
        if front_moved_on {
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
        } else if !pool.class.resources().is_empty() {
            // An offer says nothing of resources, and other tasks can use it.
            return 0;
        }
        let spare = (probes - fresh)
            .min(hints.offers() / OFFERS_PER_SPARE)
            .min(hints.offers().saturating_sub(fresh));
        let wanted = fresh + spare + overdue.saturating_sub(self.knocked);
        let mut taken = 0;
        let suits = |offer: Offer| turn.books.workers().suits(offer.worker, &pool.class);
        while let Some(offer) = hints.take_offer(wanted - taken, suits) {
            pool.knock(offer.worker, offer.slots, lead, turn.out);
            taken += offer.slots as usize;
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
        let ratio = pool.ratio;
        let mut tasks = backlog.fresh - served_by_offers;
        self.deferred += served_by_offers;
        if round_ended && backlog.overdue > 0 {
            tasks += std::mem::take(&mut self.deferred);
        }
        self.deferred = self.deferred.min(pool.waiting() - backlog.overdue);
        self.widest = self.widest.max(backlog.fresh);

        // In a standing queue, more than this would take other schedulers' share of the workers.
        let most = ratio.ceil(pool.waiting() + self.widest).saturating_sub(pool.reserved());
        let least = ratio
            .ceil(pool.waiting() - self.deferred)
            .saturating_sub(pool.reserved() + self.passed_over);
        let mut probes = ratio.draw(tasks, turn.rng).clamp(least, most);
        if backlog.is_sparing {
            probes = probes.div_ceil(2);
        }
        tracing::debug!(pool = ?pool.id, ?backlog, served_by_offers, probes, "probing");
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
        if is_starved(pool, turn) {
            count = count.max(2 * ratio.ceil(1));
        }
        tracing::debug!(pool = ?pool.id, count, "re-probing");
        for &worker in turn.books.sample(&pool.class, count, turn.rng) {
            pool.knock(worker, 1, backlog.lead, turn.out);
        }
    }
}

/// How many re-probes a task earns.
///
/// A re-probe may save the task a wait of the order of a task's length. But one that draws an ask
/// too late idles a slot for a round. So the count grows with the ratio of the two, and by its root,
/// since each further re-probe is less likely to be the one that helps. The divisor was tuned in the
/// simulator: it gives one re-probe to tasks of nine rounds, and the most from about 150.
fn reprobes_per_task(mean_task: Option<Span>, round: Span) -> f64 {
    let rounds_per_task = mean_task.map_or(0.0, |mean| mean.0 as f64 / round.0 as f64);
    (rounds_per_task.sqrt() / 3.0).min(MOST_REPROBES)
}

/// Whether the oldest task has waited far longer than it takes to find an idle slot.
pub(super) fn is_starved(pool: &Pool, turn: &Turn<'_>) -> bool {
    pool.oldest().is_some_and(|oldest| turn.now - oldest > round(turn) * STARVED_ROUNDS)
}

fn round(turn: &Turn<'_>) -> Span {
    let round_trip = turn.books.workers().mean_round_trip();
    (round_trip + round_trip / 10).max(SHORTEST_ROUND)
}

/// Tasks that have just bounced would only bounce again, off the next worker that expects short ones.
/// A wide task that bounced would lose the slots that it had gathered, and only a worker knows
/// whether it has resources free.
fn allows_prefetch(pool: &Pool) -> bool {
    pool.class.prefetch
        && pool.claim.slots == 1
        && pool.class.resources().is_empty()
        && !pool.is_all_handed_back()
}

fn lead(pool: &Pool, age: Span, round: Span, hints: &Hints) -> Lead {
    let short = round * EARLY_ROUNDS;
    if !allows_prefetch(pool) {
        Lead::None
    } else if pool.class.tracked {
        Lead::EarlyIfShort
    } else if age >= short || hints.mean_task().is_some_and(|mean| mean < short) {
        Lead::Early
    } else {
        Lead::InTime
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
            hints.next_window(|worker| turn.books.workers().suits(worker, &pool.class))
    {
        let worker = &turn.books.workers()[peer];
        let stalled = worker.granted > 0 && turn.now - worker.progressed > round * STALLED_ROUNDS;
        if stalled || worker.granted >= window {
            // Its next outcomes open it again.
            hints.set_window(peer, 0);
        } else {
            pool.grant_unasked(peer, window - worker.granted, turn);
        }
    }
}

/// Grants tasks straight to slots that were offered lately. A worker hands back at once any that it
/// has no slot for after all.
fn fill_offers(pool: &mut Pool, hints: &mut Hints, turn: &mut Turn<'_>) {
    while let Some(offer) = hints.take_offer(pool.waiting(), |offer| {
        offer.made.is_some_and(|made| turn.now - made < OFFER_TRUSTED_FOR)
            && turn.books.workers().suits(offer.worker, &pool.class)
    }) {
        pool.grant_unasked(offer.worker, offer.slots, turn);
    }
}
