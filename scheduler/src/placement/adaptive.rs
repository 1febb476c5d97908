//! What `adaptive` adds to late binding.

use spadger_protocol::{Lead, Peer, Span, Time};

use super::Turn;
use super::hints::Hints;
use super::pool::Pool;

pub(crate) fn knob(i: usize, default: f64) -> f64 {
    static K: std::sync::LazyLock<Vec<Option<f64>>> = std::sync::LazyLock::new(|| {
        (0..16).map(|i| std::env::var(format!("S{i}")).ok().map(|v| v.parse().unwrap())).collect()
    });
    K[i].unwrap_or(default)
}

/// The least that a probe is given to draw an ask, however fast the network.
const SHORTEST_ROUND: Span = Span::micros(200);

#[derive(Debug, Default)]
pub(super) struct Adaptive {
    /// Tasks that arrived during this turn.
    fresh: usize,
    /// Probes to offered slots whose asks are still to be expected, and until when.
    promised: usize,
    promises: std::collections::VecDeque<(Time, Peer, usize)>,
    reprobe_at: Option<Time>,
}

fn round(turn: &Turn<'_>) -> Span {
    turn.books.workers.mean_round_trip().scale(knob(0, 1.1)).max(SHORTEST_ROUND)
}

impl Adaptive {
    pub(super) fn arrive(&mut self, tasks: usize) {
        self.fresh += tasks;
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.reprobe_at
    }

    fn lead(pool: &Pool, turn: &Turn<'_>) -> Lead {
        let age = pool.oldest().map_or(Span::ZERO, |oldest| turn.now - oldest);
        match pool.class.prefetch {
            false => Lead::None,
            true if age >= round(turn).scale(knob(1, 3.0)) => Lead::Early,
            true => Lead::InTime,
        }
    }

    pub(super) fn served(
        &mut self,
        pool: &mut Pool,
        worker: Peer,
        granted: u32,
        _hints: &Hints,
        turn: &mut Turn<'_>,
    ) {
        if let Some(p) = self.promises.iter_mut().find(|p| p.1 == worker && p.2 > 0) {
            let n = p.2.min(granted as usize);
            p.2 -= n;
            self.promised -= n;
        }
        let age = pool.oldest().map_or(Span::ZERO, |oldest| turn.now - oldest);
        if granted > 0 && age >= round(turn).scale(knob(2, 4.0)) && !pool.is_reserved_at(worker) {
            let count = (granted as usize * knob(3, 1.0) as usize).min(pool.waiting());
            pool.probe(worker, count as u32, Self::lead(pool, turn), turn.out);
        }
    }

    pub(super) fn advance(&mut self, pool: &mut Pool, hints: &mut Hints, turn: &mut Turn<'_>) {
        let round = round(turn);
        if pool.class.prefetch {
            fill_windows(pool, hints, round, turn);
        }
        let fresh = std::mem::take(&mut self.fresh).min(pool.waiting());
        let Some(oldest) = pool.oldest() else { return };
        let (now, ratio, lead) = (turn.now, pool.class.probe_ratio, Self::lead(pool, turn));
        while let Some(p) = self.promises.pop_front_if(|p| p.0 <= now || p.2 == 0) {
            self.promised -= p.2;
        }
        let rounds_per_task = hints.mean_task().map_or(0.0, |mean| mean.0 as f64 / round.0 as f64);
        let spare = (rounds_per_task / knob(4, 12.0)).clamp(knob(10, 1.0), knob(5, 4.0));
        let ceiling = (ratio.ceil(pool.waiting()) as f64 * spare) as usize;

        let mut offered = 0;
        while let Some((worker, slots)) =
            hints.take_offer(pool.waiting().saturating_sub(self.promised))
        {
            pool.probe(worker, slots, lead, turn.out);
            offered += slots as usize;
            self.promised += slots as usize;
            self.promises.push_back((now + round, worker, slots as usize));
        }
        let unpromised = pool.waiting().saturating_sub(self.promised);
        let mut probes = ratio.draw(fresh.saturating_sub(offered), turn.rng)
            + (offered.min(fresh) as f64 * knob(6, 0.0)) as usize;
        if self.reprobe_at.is_some_and(|at| at <= now) {
            let overdue = pool.waiting_since(now - round).min(unpromised);
            probes += ((ratio.ceil(overdue) as f64 * knob(7, 1.5)) as usize)
                .min(turn.books.workers.eligible());
            probes = probes
                .min(ceiling.saturating_sub(pool.reserved()))
                .max(usize::from(now - oldest > round * 16));
            self.reprobe_at = None;
        } else {
            probes = probes.min(ceiling.saturating_sub(pool.reserved()));
        }
        probes = probes.max(pool.waiting().saturating_sub(pool.reserved()));
        pool.probe_at_random(probes, lead, turn);
        pool.trim((ceiling as f64 * knob(8, 2.0)) as usize + knob(9, 8.0) as usize, turn.out);

        let next = now + round.max((now - oldest) / 4);
        self.reprobe_at = Some(self.reprobe_at.map_or(next, |at| at.min(next)));
    }
}

/// Grants tasks to the workers that take them unasked, one worker at a time to save packets.
fn fill_windows(pool: &mut Pool, hints: &mut Hints, round: Span, turn: &mut Turn<'_>) {
    for _ in 0..hints.open_windows() {
        if pool.waiting() == 0 {
            break;
        }
        let Some((peer, window)) = hints.next_window() else { break };
        let worker = &turn.books.workers.all[peer];
        let stalled = worker.granted > 0 && turn.now - worker.progressed > round * 8;
        if stalled || worker.granted >= window {
            hints.set_window(peer, 0);
        } else {
            pool.grant(peer, window - worker.granted, false, turn);
        }
    }
}
