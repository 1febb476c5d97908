//! The attempts after which tasks have started over, which are told with each one's outcome.

use std::collections::BTreeMap;

use spadger_core::{Span, Time, excerpt};
use spadger_wire::task_io::{EarlierAttempt, Printed, describe_ending};
use spadger_wire::{Outcome, Status};

use crate::suspects::Site;

/// As many as there can be retries. A task that is preempted more often than that keeps its latest.
const MOST_KEPT: usize = u8::MAX as usize;
const LONGEST_CAUSE: usize = 200;

/// By tag, each with when it ended.
#[derive(Debug, Default)]
pub(super) struct History(BTreeMap<u64, Vec<(Time, EarlierAttempt)>>);

impl History {
    /// Adds an attempt. If it has succeeded, its answer reports the `error`.
    pub(super) fn add(
        &mut self,
        now: Time,
        tag: u64,
        outcome: &Outcome,
        error: Option<String>,
        site: Option<Site<'_>>,
    ) {
        let printed = match outcome.status {
            Status::Succeeded => Printed { error, ..Printed::default() },
            _ => Printed::decode(&outcome.output).unwrap_or_default(),
        };
        let cause = describe_ending(outcome.status, printed.exit, printed.error.as_deref());
        let attempt = EarlierAttempt {
            worker: site.map(|site| site.profile.name.clone()),
            ran: outcome.ran,
            ended_before: Span::ZERO,
            cause: excerpt(&cause, LONGEST_CAUSE),
        };
        let attempts = self.0.entry(tag).or_default();
        if attempts.len() == MOST_KEPT {
            attempts.remove(0);
        }
        attempts.push((now, attempt));
    }

    /// Takes out those of a task that ends now.
    #[inline(always)]
    pub(super) fn take(&mut self, now: Time, tag: u64) -> Vec<EarlierAttempt> {
        if self.0.is_empty() { Vec::new() } else { self.remove(now, tag) }
    }

    #[inline(never)]
    fn remove(&mut self, now: Time, tag: u64) -> Vec<EarlierAttempt> {
        let attempts = self.0.remove(&tag).unwrap_or_default().into_iter();
        attempts.map(|(at, it)| EarlierAttempt { ended_before: now - at, ..it }).collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
