//! The ideal scheduler: one FIFO queue over every slot, with no network.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use spadger_protocol::{Span, Work};

use crate::measurement::{latencies, record};
use crate::stream::Stream;
use crate::{Latencies, Measurement, Pacing, Plan, Shard};

/// Tasks replayed at most, which takes a few seconds. A longer run is compared by its beginning.
const MAX_TASKS: u64 = 100_000_000;

/// How the jobs of a run would have fared.
#[derive(Clone, Debug)]
pub struct Ideal {
    /// The response times of the measured jobs.
    pub response: Latencies,
    /// Tasks that would have ended in the measured time, if all were replayed.
    pub ended_in_window: Option<u64>,
}

/// When each of some busy things comes free, the earliest first.
type FreeAt = BinaryHeap<Reverse<Span>>;

impl Ideal {
    /// Replays the jobs that the generators behind `measurement` took from `plan`.
    pub fn replay(plan: &Plan, slots: u64, measurement: &Measurement) -> Self {
        let (mut response, jobs) = (latencies(), &measurement.jobs);
        if !matches!(plan.pacing, Pacing::Trace(_)) && plan.shape.task.mean() == Span::ZERO {
            let count = jobs.iter().map(|measured| measured.end - measured.start).sum();
            response.record_n(0, count).expect("zero is in range");
            return Self { response, ended_in_window: Some(measurement.tasks.submitted) };
        }

        let of = jobs.len();
        let mut streams: Vec<_> =
            (0..of).map(|index| Stream::new(plan, Shard { index, of })).collect();
        let window = plan.warmup..plan.warmup + measurement.window;
        let (mut busy_slots, mut in_flight) = (FreeAt::new(), FreeAt::new());
        let (mut tasks, mut ended_in_window, mut due) = (0, 0, Span::ZERO);

        while tasks < MAX_TASKS {
            let unspent =
                streams.iter_mut().zip(jobs).filter(|(stream, jobs)| stream.taken() < jobs.end);
            let heads = unspent.filter_map(|(stream, jobs)| Some((stream.peek()?, stream, jobs)));
            let Some((head, stream, jobs)) =
                heads.min_by_key(|(head, stream, _)| (head.due, stream.taken()))
            else {
                break;
            };
            due = due.max(head.due);
            if let Pacing::Closed { in_flight: most } = plan.pacing {
                while in_flight.len() as u64 + u64::from(head.width) > most
                    && let Some(Reverse(end)) = in_flight.pop()
                {
                    due = due.max(end);
                }
            }

            let (measured, mut last_end) = (stream.taken() >= jobs.start, due);
            stream.take(|work| {
                let end = occupy(&mut busy_slots, slots, due, work);
                if let Pacing::Closed { .. } = plan.pacing {
                    in_flight.push(Reverse(end));
                }
                last_end = last_end.max(end);
                ended_in_window += u64::from(window.contains(&end));
                tasks += 1;
            });
            if measured {
                record(&mut response, last_end - due);
            }
        }
        Self { response, ended_in_window: (tasks < MAX_TASKS).then_some(ended_in_window) }
    }
}

/// Runs a task in the first slot to come free, and returns when it ends.
fn occupy(busy: &mut FreeAt, slots: u64, due: Span, work: Work) -> Span {
    let length = match work {
        Work::Noop | Work::Real { .. } => Span::ZERO,
        Work::Sleep(length) | Work::Spin(length) => length,
    };
    let all_used = busy.len() as u64 >= slots;
    if let Some(mut first) = busy.peek_mut().filter(|first| all_used || first.0 <= due) {
        first.0 = first.0.max(due) + length;
        return first.0;
    }
    busy.push(Reverse(due + length));
    due + length
}
