//! The search for the highest rate that meets an objective.

use spadger_report::figures::rate;
use spadger_report::{FoundCapacity, Record, SearchStep};

/// The search ends once the highest rate that passed is this close to the lowest that failed.
const PRECISION: f64 = 1.03;
/// While no rate has passed, each step divides it by this, so many times.
const BACK_OFF: f64 = 4.0;
const MOST_BACK_OFFS: usize = 5;

/// A bisection. It takes it that whatever passes at one rate also would at a lower one.
#[derive(Debug)]
pub(crate) struct Search {
    /// The lowest rate that failed, or that the fleet cannot reach.
    ceiling: f64,
    /// The run at the highest rate that passed or, until one has, the latest.
    best: Option<Record>,
    capacity: FoundCapacity,
}

impl Search {
    /// A search below `ceiling` tasks a second.
    pub(crate) fn new(ceiling: f64) -> Self {
        Self { ceiling, best: None, capacity: FoundCapacity::default() }
    }

    /// The rate to try next, unless the search is over.
    pub(crate) fn next_rate(&self) -> Option<f64> {
        let rate = match (self.capacity.tasks_per_sec, self.capacity.steps.len()) {
            (Some(passed), _) if self.ceiling > passed * PRECISION => {
                (passed * self.ceiling).sqrt()
            }
            (None, 0) => self.ceiling / 2.0,
            (None, ..=MOST_BACK_OFFS) => self.ceiling / BACK_OFF,
            _ => return None,
        };
        // Three figures are what people would type.
        let unit = 10f64.powf(rate.log10().floor() - 2.0);
        Some((rate / unit).round() * unit)
    }

    /// Takes the judged run at `offered`, and returns a line that describes it.
    pub(crate) fn record(&mut self, offered: f64, run: Record) -> String {
        let step = run.to_step(offered);
        let verdict = if step.met { "passes" } else { "fails" };
        let line = format!("{} tasks/s {verdict}: {}", rate(offered), step.summary);
        if step.met || self.capacity.tasks_per_sec.is_none() {
            self.best = Some(run);
        }
        self.narrow(step);
        line
    }

    fn narrow(&mut self, step: SearchStep) {
        if step.met {
            self.capacity.tasks_per_sec = Some(step.offered_tasks_per_sec);
        } else {
            self.ceiling = step.offered_tasks_per_sec;
        }
        self.capacity.steps.push(step);
    }

    /// The run at the highest rate that passed, or else the last, with all the steps.
    pub(crate) fn finish(self) -> Option<Record> {
        Some(self.best?.with_capacity(self.capacity))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn search(limit: f64) -> FoundCapacity {
        let mut search = Search::new(1e6);
        while let Some(rate) = search.next_rate() {
            search.narrow(SearchStep {
                offered_tasks_per_sec: rate,
                met: rate <= limit,
                ..SearchStep::default()
            });
        }
        search.capacity
    }

    #[test]
    fn a_search_ends_just_below_the_limit_in_a_few_steps() {
        for limit in [500.0, 12_345.0, 499_999.0, 500_000.0, 970_000.0, 1e6] {
            let FoundCapacity { tasks_per_sec: Some(found), steps } = search(limit) else {
                panic!("{limit}")
            };
            assert!(
                found <= limit && found * PRECISION >= limit && steps.len() <= 12,
                "{limit}: {found}"
            );
        }
        assert_eq!((search(1.0).tasks_per_sec, search(1.0).steps.len()), (None, 6));
    }
}
