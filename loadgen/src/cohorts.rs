//! Job response by when the jobs were due, in bounded memory.
//!
//! Grouped by when they end, a run's first jobs are its quickest and its last are its slowest,
//! however steady it is. Grouped by when they were due, only a real trend shows.

use spadger_core::Span;

use crate::measurement::{Latencies, record};

/// How long intervals are at first.
const SHORTEST: Span = Span::millis(250);
/// Intervals kept. A longer run doubles their length instead.
///
/// A late outcome can belong to any of them, so all stay open. That is why there are few, and why
/// their histograms have two significant figures: about 25 KiB each.
const MAX_INTERVALS: u64 = 128;

/// The response times of the jobs that were due in each interval of the measured time.
#[derive(Clone, Debug)]
pub struct Cohorts {
    length: Span,
    responses: Vec<Latencies>,
}

impl Default for Cohorts {
    fn default() -> Self {
        Self { length: SHORTEST, responses: Vec::new() }
    }
}

impl Cohorts {
    /// How long each interval is.
    pub fn length(&self) -> Span {
        self.length
    }

    /// Each interval's response times, from the first. Some may be empty.
    pub fn responses(&self) -> &[Latencies] {
        &self.responses
    }

    /// Records `count` jobs that were `due` so long after the measured time began.
    #[inline]
    pub(crate) fn record(&mut self, due: Span, response: Span, count: u64) {
        while due.0 / MAX_INTERVALS >= self.length.0 {
            self.coarsen();
        }
        record(self.interval((due.0 / self.length.0) as usize), response, count);
    }

    pub(crate) fn merge(&mut self, other: Self) {
        while self.length < other.length {
            self.coarsen();
        }
        let theirs_in_one = (self.length.0 / other.length.0) as usize;
        for (index, responses) in other.responses.into_iter().enumerate() {
            *self.interval(index / theirs_in_one) += responses;
        }
    }

    fn coarsen(&mut self) {
        let coarser = Self { length: self.length * 2, responses: Vec::new() };
        let finer = std::mem::replace(self, coarser);
        self.merge(finer);
    }

    #[inline]
    fn interval(&mut self, index: usize) -> &mut Latencies {
        if index >= self.responses.len() {
            let empty = || Latencies::new(2).expect("two figures are supported");
            self.responses.resize_with(index + 1, empty);
        }
        &mut self.responses[index]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_outcome_joins_its_own_interval_after_the_intervals_have_doubled() {
        let mut cohorts = Cohorts::default();
        cohorts.record(Span::millis(300), Span(1), 1);
        cohorts.record(Span::secs(100), Span(1), 2);
        cohorts.record(Span::millis(900), Span(1), 4);
        let jobs: Vec<_> = cohorts.responses().iter().map(Latencies::len).collect();
        assert_eq!((cohorts.length(), jobs[0], jobs[100], jobs.len()), (Span::secs(1), 5, 2, 101));
    }
}
