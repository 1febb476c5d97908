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
//! 6. Once its oldest task has waited [`SWEEP_AFTER`], it *sweeps*: it reserves a place at every
//!    candidate that has none, and from then on replaces each that is used.
//!
//! Whatever the hints say, every task soon has d reservations, and then every worker with room hears
//! of it. So a stale hint costs time, and never strands a task. `docs/scheduling.md` gives the reason
//! for each step.
//!
//! For example, three tasks arrive, with d = 2 and an old offer of one slot. The pool knocks there, and
//! sends four probes. If the knock draws an ask, and two of the probes do, the pool is empty, and
//! withdraws the other two. If another scheduler took the slot first, two more probes go out a round
//! later.

use spadger_core::{Span, Time, earliest};
use spadger_machine::Peer;
use spadger_wire::Lead;

use super::PlacementContext;
use super::hints::{Hints, Offer};
use super::pool::{Pool, Urgency};
use super::queue::{TaskArrival, TaskOrigin};
use crate::books::{Binding, Books};

/// The least that a round takes, however fast the network. A busy event loop needs about this long to answer.
const SHORTEST_ROUND: Span = Span::micros(200);
/// Workers may ask early once the oldest task has waited this many rounds, or if tasks are shorter than
/// that. After one round a task may only have been unlucky; after two there is a backlog.
const EARLY_ROUNDS: u64 = 2;
/// The re-probes that a long task earns. More find a slot of a lower priority sooner, and cost a message each.
const REPROBES: usize = 3;
/// Tasks are long from this many rounds. A re-probe that draws an ask too late idles a slot for a
/// round, which costs shorter tasks more than it gains them.
const LONG_ROUNDS: u64 = 32;
/// How long a task waits before every worker that could run it is probed. Sooner finds the last
/// free slot sooner; later spares a message to each worker, for tasks that sampling will soon place.
pub(super) const SWEEP_AFTER: Span = Span::millis(250);
/// How long an offer draws a grant rather than a knock. Longer saves packets on a quiet fleet; shorter
/// binds fewer tasks to a worker that has died since.
const OFFER_TRUSTED_FOR: Span = Span::millis(100);

/// On a full fleet, probes go in *lumps*, each for up to this much of one worker's time. Longer fills
/// messages better; shorter spreads a job over more workers.
const LUMP_TIME: Span = Span::millis(2);
/// The lumps that all of a scheduler's tasks make, for each worker. Fewer fill packets better; more
/// spread the tasks more evenly.
const LUMPS_PER_WORKER: u64 = 4;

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
    budget: usize,
    reprobe_at: Option<Time>,
    /// When the task at the front arrived, as of the last turn.
    front: Option<Time>,
    /// When the oldest of the fresh tasks first arrived, if it has been here before.
    returned: Option<Time>,
    /// Whether every candidate has a reservation.
    is_swept: bool,
    /// When its reservations were last aimed at the oldest task.
    aimed: Time,
}

/// What a turn knows of a pool that has waiting tasks.
#[derive(Clone, Copy, Debug)]
struct PoolBacklog {
    fresh: usize,
    overdue: usize,
    urgency: Urgency,
    workers: usize,
}

impl Adaptive {
    pub(super) fn arrive(&mut self, arrival: &TaskArrival) {
        self.fresh += arrival.tasks.len();
        if let TaskOrigin::Returned | TaskOrigin::Moved(_) = arrival.origin {
            self.returned = earliest(self.returned, Some(arrival.age.since));
        }
    }

    /// Whether the pool's oldest task has waited so long that every candidate has a reservation.
    pub(super) fn is_swept(&self) -> bool {
        self.is_swept
    }

    /// Notes that the pool may have candidates that it has not probed.
    pub(super) fn sweep_again(&mut self) {
        self.is_swept = false;
    }

    /// Renews a worker's last reservations while tasks are overdue. The others may all be stuck
    /// behind long tasks, and this one has just shown that it is not.
    pub(super) fn renew(
        &self,
        pool: &mut Pool,
        worker: Peer,
        granted: u32,
        turn: &mut PlacementContext<'_>,
    ) {
        let Some(oldest) = pool.queue.oldest() else { return };
        let age = turn.now - oldest;
        if pool.most_for(worker, turn.books) == 0 {
            pool.withdraw_from(worker, turn.out);
        } else if age >= round(turn).min(SWEEP_AFTER) && !pool.is_known_at(worker) {
            let count = (granted as usize).clamp(1, pool.waiting()) as u32;
            pool.probe(
                worker,
                count,
                Urgency { lead: lead(pool, age, turn), waited: Span::ZERO },
                turn.out,
            );
        }
    }

    /// Returns when the pool is next to be woken.
    pub(super) fn advance(
        &mut self,
        pool: &mut Pool,
        hints: &mut Hints,
        turn: &mut PlacementContext<'_>,
    ) -> Option<Time> {
        let now = turn.now;
        let round = round(turn);
        if allows_prefetch(pool, turn) {
            fill_windows(pool, hints, turn);
            fill_offers(pool, hints, turn);
        }
        let fresh = std::mem::take(&mut self.fresh).min(pool.waiting());
        let oldest = pool.queue.oldest()?;
        let age = now - oldest;
        if pool.is_off_aim() && now >= self.aimed.max(oldest) + SWEEP_AFTER {
            pool.aim_at_oldest(turn.out);
            (self.aimed, self.returned, self.is_swept) = (now, Some(oldest), false);
        }

        let waited = self.returned.take().map_or(Span::ZERO, |since| now - since);
        let backlog = PoolBacklog {
            fresh,
            overdue: pool.queue.waiting_since(now - round),
            urgency: Urgency { lead: lead(pool, age, turn), waited },
            workers: turn.books.candidates(pool.key, &pool.class).len(),
        };
        if turn.books.mean_task(pool.key).is_some_and(|mean| mean >= round * LONG_ROUNDS) {
            self.budget += fresh * REPROBES;
        }
        let round_ended = self.reprobe_at.take_if(|at| *at <= now).is_some();
        if round_ended {
            self.knocked = 0;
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
        if age >= SWEEP_AFTER && !self.is_swept {
            sweep(pool, pool.waiting() as u32, backlog.urgency, turn);
        }
        self.is_swept = age >= SWEEP_AFTER;
        if self.is_swept {
            return pool.is_off_aim().then(|| self.aimed + SWEEP_AFTER);
        }
        // The rounds lengthen with the wait, so that a pool that waits long is seldom woken.
        let next = (now + round.max(age / 4)).min(oldest + SWEEP_AFTER);
        self.reprobe_at = earliest(self.reprobe_at, Some(next));
        self.reprobe_at
    }

    /// Checks that every candidate has a reservation, or that a `timer` will see to that.
    pub(super) fn check_invariants(&self, pool: &Pool, timer: Option<Time>, books: &Books) {
        assert!(self.is_swept || timer.is_some(), "nothing would sweep a pool");
        for (worker, _) in books.workers().iter().filter(|_| self.is_swept) {
            let is_candidate =
                pool.most_for(worker, books) > 0 && books.may_grant(pool.key, worker);
            // A deadline that passes can end a shun, by leaving no other worker.
            assert!(
                pool.is_known_at(worker) || !is_candidate || pool.class.attempt.timeout.is_some()
            );
        }
    }

    /// Knocks where workers have offered slots, and returns how many fresh tasks that provides for.
    fn take_offers(
        &mut self,
        pool: &Pool,
        backlog: PoolBacklog,
        hints: &mut Hints,
        turn: &mut PlacementContext<'_>,
    ) -> usize {
        let PoolBacklog { fresh, overdue, urgency, workers, .. } = backlog;
        let probes = pool.ratio.ceil(fresh);
        if pool.reserved() + probes >= workers {
            // The sample is the whole fleet, so a hint would only bunch the tasks up.
            return 0;
        } else if !pool.class.resources().is_empty() {
            // An offer says nothing of resources, and other tasks can use it.
            return 0;
        }

        let wanted = fresh + overdue.saturating_sub(self.knocked);
        let mut taken = 0;
        let suits = |offer: Offer| pool.most_for(offer.worker, turn.books) > 0;
        while let Some(offer) = hints.take_offer(wanted - taken, suits) {
            pool.knock(offer.worker, offer.slots, urgency, turn.out);
            taken += offer.slots as usize;
        }
        self.knocked += taken.saturating_sub(fresh);
        taken.min(fresh)
    }

    /// Batch sampling: d reservations for each task, at once or after an offer has let it down.
    fn reserve(
        &mut self,
        pool: &mut Pool,
        backlog: PoolBacklog,
        served_by_offers: usize,
        round_ended: bool,
        turn: &mut PlacementContext<'_>,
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
        let least = ratio.ceil(pool.waiting() - self.deferred).saturating_sub(pool.reserved());
        let probes = ratio.draw(tasks, turn.rng).clamp(least, most);
        tracing::debug!(pool = ?pool.id, ?backlog, served_by_offers, probes, "probing");
        let workers = probes.div_ceil(probes_per_worker(pool, turn)).max(ratio.ceil(1));
        pool.probe_at_random(probes, workers, backlog.urgency, turn);
    }

    /// Looks for idle slots that were offered elsewhere. Knocks leave nothing in the queues.
    fn reprobe(&mut self, pool: &Pool, backlog: PoolBacklog, turn: &mut PlacementContext<'_>) {
        // Twice the probes, since a knock counts only at a worker that has room.
        let count =
            (2 * pool.ratio.ceil(backlog.overdue.saturating_sub(self.knocked))).min(self.budget);
        self.budget -= count;
        tracing::debug!(pool = ?pool.id, count, "re-probing");
        for &worker in turn.books.sample(pool.key, &pool.class, count, turn.rng) {
            pool.knock(worker, 1, backlog.urgency, turn.out);
        }
    }
}

/// The fewest probes that go to one worker. Where short tasks keep every worker busy, a sample finds no
/// better one, and would only divide a client's tasks among many small messages.
fn probes_per_worker(pool: &Pool, turn: &mut PlacementContext<'_>) -> usize {
    let Some(mean) = turn.books.mean_task(pool.key) else { return 1 };
    let (slots, workers) =
        (turn.books.workers().total_slots(), turn.books.workers().len().max(1) as u64);
    let by_time = (LUMP_TIME * (slots / workers)).0 / mean.0.max(1);
    if by_time <= 1 {
        return 1;
    }
    let outstanding = turn.books.recently_outstanding(turn.now);
    let by_backlog = if outstanding < slots { 0 } else { outstanding / workers / LUMPS_PER_WORKER };
    pool.ratio.ceil(by_time.min(by_backlog) as usize).max(1)
}

/// Reserves as many places as so many `tasks` could use, at each candidate that has none.
pub(super) fn sweep(
    pool: &mut Pool,
    tasks: u32,
    urgency: Urgency,
    turn: &mut PlacementContext<'_>,
) {
    let mut workers = turn.books.candidates(pool.key, &pool.class).to_vec();
    // An ask from a worker that the client has yet to hear of would park the whole pool.
    workers.retain(|&worker| !pool.is_known_at(worker) && turn.books.may_grant(pool.key, worker));
    workers.retain(|&worker| pool.most_for(worker, turn.books) > 0);
    tracing::debug!(pool = ?pool.id, workers = workers.len(), "sweeping");
    for worker in workers {
        let most = turn.books.workers()[worker].profile.slots / pool.claim.slots;
        let count = most.min(tasks);
        // If every worker gathered room for a large task, nearly all of that would stand idle in vain.
        if pool.claim.slots > 1 || !pool.class.resources().is_empty() {
            pool.stand_by(worker, count, urgency, turn.out);
        } else {
            pool.probe(worker, count, urgency, turn.out);
        }
    }
}

fn round(turn: &PlacementContext<'_>) -> Span {
    let round_trip = turn.books.workers().mean_round_trip();
    // The margin lets an ask that is on time arrive before its task counts as overdue.
    (round_trip + round_trip / 10).max(SHORTEST_ROUND)
}

/// Tasks that have just bounced would only bounce again, off the next worker that expects short ones.
/// A wide task that bounced would lose the slots that it had gathered, and only a worker knows
/// whether it has resources free.
///
/// A capped task would hold its quota on the way. An ask that crossed it would then be refused, while
/// the task bounced off the slot that the ask had taken, and the two could take turns for ever.
fn allows_prefetch(pool: &Pool, turn: &PlacementContext<'_>) -> bool {
    pool.class.attempt.prefetch
        && pool.claim.slots == 1
        && pool.class.resources().is_empty()
        && !pool.queue.is_all_handed_back()
        && !turn.books.is_capped(pool.key, &pool.class)
}

fn lead(pool: &Pool, age: Span, turn: &PlacementContext<'_>) -> Lead {
    let short = round(turn) * EARLY_ROUNDS;
    if !allows_prefetch(pool, turn) {
        Lead::None
    } else if pool.class.attempt.tracked {
        Lead::EarlyIfShort
    } else if age >= short || turn.books.mean_task(pool.key).is_some_and(|mean| mean < short) {
        Lead::Early
    } else {
        Lead::InTime
    }
}

/// A wide job leaves reservations at the front of every queue. With those, the next job of this
/// pool would overtake older ones at other schedulers.
fn withdraw_leftovers(pool: &mut Pool, backlog: PoolBacklog, turn: &mut PlacementContext<'_>) {
    let needed = pool.ratio.ceil(pool.waiting() - backlog.fresh);
    if needed > 0 && pool.reserved() > needed + backlog.workers / 2 {
        pool.trim(needed.div_ceil(backlog.workers.max(1)) as u32, turn.out);
    }
}

/// Grants tasks to the workers that take them unasked, filling one at a time to save packets.
fn fill_windows(pool: &mut Pool, hints: &mut Hints, turn: &mut PlacementContext<'_>) {
    while pool.waiting() > 0
        && let Some((peer, window)) =
            hints.next_window(|worker| pool.most_for(worker, turn.books) > 0)
    {
        let worker = &turn.books.workers()[peer];

        if worker.granted >= window {
            // Its next outcomes open it again.
            hints.set_window(peer, 0);
        } else {
            pool.grant(Binding { worker: peer, asked: false }, window - worker.granted, turn);
        }
    }
}

/// Grants tasks straight to slots that were offered lately. A worker hands back at once any that it
/// has no slot for after all.
fn fill_offers(pool: &mut Pool, hints: &mut Hints, turn: &mut PlacementContext<'_>) {
    while let Some(offer) = hints.take_offer(pool.waiting(), |offer| {
        turn.now - offer.made < OFFER_TRUSTED_FOR && pool.most_for(offer.worker, turn.books) > 0
    }) {
        pool.grant(Binding { worker: offer.worker, asked: false }, offer.slots, turn);
    }
}
