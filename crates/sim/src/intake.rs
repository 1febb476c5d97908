//! Jobs on their way from a generator into a study.

use std::cell::RefCell;
use std::rc::Rc;

use spadger_client::{Source, Spec, Terms, Trail};
use spadger_core::{Span, Time, earliest};
use spadger_loadgen::Generator;
use spadger_wire::{Band, Outcome, Status};

use crate::agenda::Agenda;
use crate::meter::{Decision, Meter};

/// A stream's outstanding tasks, beyond two for each slot. Later jobs wait in their generator, as
/// they do for a real scheduler, and their latency still counts from when they were due.
const BACKLOG: u64 = 1 << 18;

/// How many more of a stream's tasks may be outstanding. A job that is let in may overdraw it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StreamCredit(i64);

impl StreamCredit {
    pub(crate) fn new(slots: u64) -> Self {
        Self((2 * slots + BACKLOG) as i64)
    }

    pub(crate) fn is_left(self) -> bool {
        self.0 > 0
    }

    /// Counts tasks with these terms in, or out if `tasks` is negative.
    pub(crate) fn take(&mut self, now: Time, tasks: i64, terms: &Terms, meter: &mut Meter) {
        self.0 -= tasks;
        meter.want(now, tasks * i64::from(terms.class.all_slots()));
    }
}

/// The source of a production client. With a queue of decisions, each job first waits for a scheduler's decision.
#[derive(Debug, Default)]
pub(crate) struct Intake {
    pub(crate) generator: Generator,
    pub(crate) decisions: Option<DecisionQueue>,
}

#[derive(Debug)]
pub(crate) struct DecisionQueue {
    meter: Rc<RefCell<Meter>>,
    decision: Decision,
    credit: StreamCredit,
    /// The schedulers, which take jobs by turns.
    turns: std::iter::Cycle<std::ops::Range<usize>>,
    decided: Agenda<(Terms, Vec<Spec>)>,
    terms: Terms,
}

impl DecisionQueue {
    pub(crate) fn new(
        meter: Rc<RefCell<Meter>>,
        decision: Decision,
        fleet: &crate::SimulatedFleet,
    ) -> Self {
        Self {
            meter,
            decision,
            credit: StreamCredit::new(fleet.total_slots()),
            turns: (0..fleet.schedulers as usize).cycle(),
            decided: Agenda::default(),
            terms: Terms::default(),
        }
    }

    fn take_in(&mut self, now: Time, generator: &mut Generator) {
        let (mut tasks, meter) = (Vec::new(), &mut *self.meter.borrow_mut());
        while self.credit.is_left()
            && let Some(terms) = generator.next_job(now, &mut tasks)
        {
            self.credit.take(now, tasks.len() as i64, terms, meter);
            let cost = self.decision.per_job + self.decision.per_task * tasks.len() as u64;
            let at = meter.decide(now, self.turns.next().expect("there is a scheduler"), cost);
            self.decided.push(at, (terms.clone(), std::mem::take(&mut tasks)));
        }
    }
}

impl Source for Intake {
    #[inline]
    fn next_job(&mut self, now: Time, tasks: &mut Vec<Spec>) -> Option<&Terms> {
        let Some(decisions) = &mut self.decisions else {
            return self.generator.next_job(now, tasks);
        };
        let (terms, job) = decisions.decided.pop(now)?;
        tasks.extend(job);
        decisions.terms = terms;
        Some(&decisions.terms)
    }

    #[inline]
    fn band_of(&self, tag: u64) -> Band {
        self.generator.band_of(tag)
    }

    #[inline]
    fn complete(&mut self, now: Time, tag: u64, outcome: Outcome, trail: Trail<'_>) {
        if let Some(decisions) = &mut self.decisions {
            decisions.credit.take(now, -1, trail.terms, &mut decisions.meter.borrow_mut());
        }
        self.generator.complete(now, tag, outcome, trail);
    }

    fn restart(&mut self, tag: u64, after: Status) {
        self.generator.restart(tag, after);
    }

    fn held(&mut self, now: Time, slot_time: Span) {
        self.generator.held(now, slot_time);
    }

    fn advance(&mut self, now: Time) {
        self.generator.advance(now);
        if let Some(decisions) = &mut self.decisions {
            decisions.take_in(now, &mut self.generator);
        }
    }

    fn deadline(&self, has_room: bool) -> Option<Time> {
        let Some(decisions) = &self.decisions else { return self.generator.deadline(has_room) };
        let decided = decisions.decided.next_time().filter(|_| has_room);
        earliest(self.generator.deadline(decisions.credit.is_left()), decided)
    }
}
