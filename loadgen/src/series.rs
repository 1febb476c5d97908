//! Job response, throughput and slot time over time, in bounded memory.

use std::collections::BTreeMap;

use hdrhistogram::serialization::{Deserializer, Serializer, V2Serializer};
use spadger_core::Span;

use crate::Used;
use crate::measurement::{Latencies, latencies, record};

/// How long intervals are at first.
const SHORTEST: Span = Span::millis(250);
/// Intervals kept. A longer run doubles their length instead.
const MAX_INTERVALS: u64 = 512;

/// The figures of each interval in which a task ended.
#[derive(Clone, Debug)]
pub struct Series {
    length: Span,
    /// The histograms are encoded, which takes a twentieth of the memory.
    closed: BTreeMap<u64, (Vec<u8>, Used)>,
    open: Interval,
}

/// What ended in one stretch of time.
#[derive(Clone, Debug)]
pub struct Interval {
    /// From the start of the measured time.
    pub start: Span,
    /// How long the stretch is.
    pub length: Span,
    /// The response times of the measured jobs.
    pub response: Latencies,
    /// All the successful tasks, and their whole slot time.
    pub work: Used,
}

impl Default for Series {
    fn default() -> Self {
        let open = Interval {
            start: Span::ZERO,
            length: SHORTEST,
            response: latencies(),
            work: Used::default(),
        };
        Self { length: SHORTEST, closed: BTreeMap::new(), open }
    }
}

impl Series {
    /// The intervals, in order.
    pub fn intervals(&self) -> impl Iterator<Item = Interval> {
        let length = self.length;
        (self.closed.iter()).map(move |(&index, (bytes, work))| Interval {
            start: length * index,
            length,
            response: decode(bytes),
            work: *work,
        })
    }

    /// Every interval's jobs together.
    pub fn total(&self) -> Latencies {
        self.intervals().fold(latencies(), |total, interval| total + interval.response)
    }

    /// Counts tasks that succeeded at `at`, which never goes back.
    #[inline]
    pub(crate) fn count(&mut self, at: Span, work: Used) {
        if at >= self.open.start + self.open.length {
            self.close();
            while at.0 / self.length.0 >= MAX_INTERVALS {
                self.coarsen();
            }
            (self.open.start, self.open.length) =
                (self.length * (at.0 / self.length.0), self.length);
        }
        self.open.work.add(work);
    }

    /// Records the jobs of the tasks that were counted last.
    #[inline]
    pub(crate) fn record(&mut self, response: Span, count: u64) {
        record(&mut self.open.response, response, count);
    }

    /// The interval that is still being recorded.
    pub(crate) fn current(&self) -> &Latencies {
        &self.open.response
    }

    pub(crate) fn close(&mut self) {
        if self.open.work.tasks > 0 {
            add(&mut self.closed, self.length, &self.open);
            self.open.response.reset();
            self.open.work = Used::default();
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        while self.length < other.length {
            self.coarsen();
        }
        other.intervals().for_each(|interval| add(&mut self.closed, self.length, &interval));
    }

    fn coarsen(&mut self) {
        let mut coarser = BTreeMap::new();
        self.intervals().for_each(|interval| add(&mut coarser, self.length * 2, &interval));
        (self.closed, self.length) = (coarser, self.length * 2);
    }
}

fn add(intervals: &mut BTreeMap<u64, (Vec<u8>, Used)>, length: Span, more: &Interval) {
    let (bytes, work) = intervals.entry(more.start.0 / length.0).or_default();
    let sum = (!bytes.is_empty()).then(|| decode(&std::mem::take(bytes)) + &more.response);
    V2Serializer::new()
        .serialize(sum.as_ref().unwrap_or(&more.response), bytes)
        .expect("counts fit the encoding");
    work.add(more.work);
}

fn decode(mut bytes: &[u8]) -> Latencies {
    let mut response: Latencies =
        Deserializer::new().deserialize(&mut bytes).expect("this module encoded it");
    response.auto(true);
    response
}
