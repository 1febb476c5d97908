//! Job response over time, in bounded memory.

use std::collections::BTreeMap;

use hdrhistogram::serialization::{Deserializer, Serializer, V2Serializer};
use spadger_protocol::Span;

use crate::measurement::{Latencies, latencies, record};

/// Intervals kept. A longer run doubles their length instead.
const MAX_INTERVALS: u64 = 512;

/// One histogram for each interval in which a job ended.
#[derive(Clone, Debug)]
pub struct Series {
    length: Span,
    /// Encoded, which takes a twentieth of the memory.
    closed: BTreeMap<u64, Vec<u8>>,
    open: Latencies,
    open_index: u64,
    open_until: Span,
}

/// The jobs that ended in one stretch of time.
#[derive(Clone, Debug)]
pub struct Interval {
    /// From the start of the measured time.
    pub start: Span,
    /// How long the stretch is.
    pub length: Span,
    /// Their response times.
    pub response: Latencies,
}

impl Default for Series {
    fn default() -> Self {
        let length = Span::secs(1);
        Self {
            length,
            closed: BTreeMap::new(),
            open: latencies(),
            open_index: 0,
            open_until: length,
        }
    }
}

impl Series {
    /// The intervals, in order.
    pub fn intervals(&self) -> impl Iterator<Item = Interval> {
        let length = self.length;
        (self.closed.iter()).map(move |(&index, bytes)| Interval {
            start: length * index,
            length,
            response: decode(bytes),
        })
    }

    /// Every interval's jobs together.
    pub fn total(&self) -> Latencies {
        self.intervals().fold(latencies(), |total, interval| total + interval.response)
    }

    /// Records a job that ended at `at`, which never goes back.
    #[inline]
    pub(crate) fn record(&mut self, at: Span, response: Span) {
        if at >= self.open_until {
            self.close();
            while at.0 / self.length.0 >= MAX_INTERVALS {
                self.coarsen();
            }
            self.open_index = at.0 / self.length.0;
            self.open_until = self.length * (self.open_index + 1);
        }
        record(&mut self.open, response);
    }

    /// The interval that is still being recorded.
    pub(crate) fn current(&self) -> &Latencies {
        &self.open
    }

    pub(crate) fn close(&mut self) {
        if !self.open.is_empty() {
            add(&mut self.closed, self.open_index, &self.open);
            self.open.reset();
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        while self.length < other.length {
            self.coarsen();
        }
        for interval in other.intervals() {
            add(&mut self.closed, interval.start.0 / self.length.0, &interval.response);
        }
    }

    fn coarsen(&mut self) {
        self.length = self.length * 2;
        for (index, bytes) in std::mem::take(&mut self.closed) {
            add(&mut self.closed, index / 2, &decode(&bytes));
        }
    }
}

fn add(intervals: &mut BTreeMap<u64, Vec<u8>>, index: u64, response: &Latencies) {
    let sum = intervals.get(&index).map(|bytes| decode(bytes) + response);
    let mut bytes = Vec::new();
    V2Serializer::new()
        .serialize(sum.as_ref().unwrap_or(response), &mut bytes)
        .expect("counts fit the encoding");
    intervals.insert(index, bytes);
}

fn decode(mut bytes: &[u8]) -> Latencies {
    let mut response: Latencies =
        Deserializer::new().deserialize(&mut bytes).expect("this module encoded it");
    response.auto(true);
    response
}
