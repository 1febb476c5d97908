//! Job response by job size, which is the work that a job asks for: its tasks' lengths times their slots.

use spadger_core::Span;

use crate::measurement::{Latencies, latencies, record};

/// A band of sizes. The first is all under 1 µs, and each of the others is ten times the last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(u8);

impl Size {
    const SMALLEST_END: Span = Span::micros(1);

    /// The band of a job that asks for `work`.
    #[inline]
    pub fn of(work: Span) -> Self {
        if work < Self::SMALLEST_END {
            return Self(0);
        }
        Self((work.0 / Self::SMALLEST_END.0).ilog10() as u8 + 1)
    }

    /// The work that its jobs ask for, in seconds.
    pub fn work_secs(self) -> std::ops::Range<f64> {
        let end_of = |band: u8| 10f64.powi(band.into()) / 1e6;
        self.0.checked_sub(1).map_or(0.0, end_of)..end_of(self.0)
    }
}

/// The response times of the jobs of each size.
///
/// Jobs of the smallest come by the million each second, so they are not recorded. They are what is
/// left of all the jobs once the others are taken away.
#[derive(Clone, Debug, Default)]
pub struct BySize {
    /// From the second band on.
    larger: Vec<Latencies>,
}

impl BySize {
    #[inline]
    pub(crate) fn record(&mut self, size: Size, response: Span, count: u64) {
        if let Some(index) = size.0.checked_sub(1) {
            record(self.band(index.into()), response, count);
        }
    }

    pub(crate) fn merge(&mut self, other: Self) {
        for (index, responses) in other.larger.into_iter().enumerate() {
            *self.band(index) += responses;
        }
    }

    /// Each size that has jobs, the smallest first. `all` has the responses of every size together.
    pub fn split(&self, all: &Latencies) -> Vec<(Size, Latencies)> {
        let mut smallest = all.clone();
        for larger in &self.larger {
            smallest.subtract(larger).expect("the jobs of one size are among all the jobs");
        }
        let bands = [smallest].into_iter().chain(self.larger.iter().cloned());
        (0..).map(Size).zip(bands).filter(|(_, responses)| !responses.is_empty()).collect()
    }

    #[inline]
    fn band(&mut self, index: usize) -> &mut Latencies {
        if index >= self.larger.len() {
            self.larger.resize_with(index + 1, latencies);
        }
        &mut self.larger[index]
    }
}
