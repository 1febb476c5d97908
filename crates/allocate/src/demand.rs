//! Which of the tasks that wait for busy workers are worth another worker.

use std::collections::{BTreeMap, VecDeque};

use spadger_core::{NodeId, Span, Time};
use spadger_wire::Class;

/// How long a queue must have lasted. A burst is over before any worker could come.
const LASTED: Span = Span::millis(900);
/// Over how long its progress is measured.
const MEASURED_OVER: Span = Span::secs(5);
/// A queue that will be gone this soon is left to the workers that there are.
const GONE_WITHIN: Span = Span::secs(10);

/// Tasks that want workers.
#[derive(Clone, Debug)]
pub struct Demand {
    /// What they need.
    pub class: Class,
    /// How many there are.
    pub tasks: u64,
}

/// One client's tasks that wait for workers which the fleet has.
#[derive(Clone, Copy, Debug)]
pub struct Queue {
    /// How many wait.
    pub waiting: u64,
    /// How many of its tasks have ever ended.
    pub ended: u64,
}

/// The recent past of each client's queue.
#[derive(Debug, Default)]
pub struct Queues(BTreeMap<NodeId, VecDeque<(Time, Queue)>>);

impl Queues {
    /// Takes every queue that there is now.
    pub fn note(&mut self, now: Time, queues: impl IntoIterator<Item = (NodeId, Queue)>) {
        let mut before = std::mem::take(&mut self.0);
        for (client, queue) in queues.into_iter().filter(|(_, queue)| queue.waiting > 0) {
            let mut past = before.remove(&client).unwrap_or_default();
            past.push_back((now, queue));
            while past.get(1).is_some_and(|&(at, _)| now - at >= MEASURED_OVER) {
                past.pop_front();
            }
            self.0.insert(client, past);
        }
    }

    /// Whether the client's queue will still be there when a new worker comes.
    pub fn will_last(&self, client: NodeId) -> bool {
        let ends = self.0.get(&client).and_then(|past| past.front().zip(past.back()));
        let Some((&(first_at, first), &(last_at, last))) = ends else { return false };
        // A queue also shortens when a worker joins, and a client that reads a stream refills it.
        let progress =
            first.waiting.saturating_sub(last.waiting).min(last.ended.saturating_sub(first.ended));
        let measured = last_at - first_at;
        let expected = progress as f64 * GONE_WITHIN.as_secs_f64() / measured.as_secs_f64();
        measured >= LASTED && expected < last.waiting as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a queue that goes through these states, half a second apart, is worth a worker.
    fn will_last(states: &[(u64, u64)]) -> bool {
        let (mut queues, mut now) = (Queues::default(), Time::ZERO);
        for &(waiting, ended) in states {
            now = now + Span::millis(500);
            queues.note(now, [(NodeId(1), Queue { waiting, ended })]);
        }
        queues.will_last(NodeId(1))
    }

    #[test]
    fn a_burst_or_a_queue_that_is_nearly_gone_gets_no_worker() {
        assert!(!will_last(&[(500, 0), (500, 0)]));
        assert!(!will_last(&[(500, 0), (0, 500), (500, 500), (500, 500)]));
        assert!(!will_last(&[(5000, 0), (4500, 500), (4000, 1000)]));
    }

    #[test]
    fn long_tasks_a_long_queue_and_an_endless_stream_do() {
        assert!(will_last(&[(12, 0), (8, 0), (4, 0)]));
        assert!(will_last(&[(50_000, 0), (49_500, 500), (49_000, 1000)]));
        assert!(will_last(&[(256, 0), (256, 5000), (256, 10_000)]));
    }
}
