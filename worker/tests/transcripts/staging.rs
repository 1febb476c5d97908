//! Slots that go on to their next task between the worker's turns.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use spadger_core::{TenantId, Time};
use spadger_transcript::{Transcript, id};
use spadger_wire::{AttemptTerms, Status, Task};
use spadger_worker::{Ending, Executor, Start, TaskReport, Ticket};

use super::*;

/// An executor of one slot, whose tasks end when the test says so.
#[derive(Clone, Debug, Default)]
struct Thread(Rc<RefCell<State>>);

#[derive(Debug, Default)]
struct State {
    running: Option<Ticket>,
    staged: usize,
    /// Whether it takes tasks for good, rather than as copies.
    sends_ahead: bool,
    sent_ahead: usize,
    stopped_ahead: Vec<usize>,
    reports: VecDeque<TaskReport>,
}

impl Thread {
    fn finish(&self, tasks: usize) {
        let state = &mut *self.0.borrow_mut();
        for _ in 0..tasks {
            let ticket = state.running.unwrap();
            let has_successor = state.staged > 0;
            state.staged -= usize::from(has_successor);
            state.running = (has_successor || state.sent_ahead > 0).then_some(ticket);
            state.sent_ahead = state.sent_ahead.saturating_sub(1);
            let ending = Ending::silent(Status::Succeeded, Span::ZERO);
            state.reports.push_back(TaskReport { ticket, ending, has_successor });
        }
    }
}

impl Executor for Thread {
    fn start(&mut self, _: Time, ticket: Ticket, _: Task, _: &Class, _: TenantId) -> Start {
        assert_eq!(self.0.borrow_mut().running.replace(ticket), None);
        Start::Running
    }

    fn stop(&mut self, _: Time, ticket: Ticket) {
        let state = &mut *self.0.borrow_mut();
        assert_eq!(state.running.take(), Some(ticket));
        state
            .reports
            .push_back(TaskReport::new(ticket, Ending::silent(Status::Cancelled, Span::ZERO)));
    }

    fn stage(&mut self, _: &Task, _: &Class) -> bool {
        let state = &mut *self.0.borrow_mut();
        state.staged += usize::from(!state.sends_ahead);
        !state.sends_ahead
    }

    fn send_ahead(&mut self, _: &Task, _: &Class) -> Option<Ticket> {
        let state = &mut *self.0.borrow_mut();
        let ticket = state.running.filter(|_| state.sends_ahead && state.sent_ahead < 3)?;
        state.sent_ahead += 1;
        Some(ticket)
    }

    fn stop_ahead(&mut self, _: Ticket, place: usize) {
        self.0.borrow_mut().stopped_ahead.push(place);
    }

    fn unstage(&mut self) {
        self.0.borrow_mut().staged = 0;
    }

    fn poll(&mut self, _: Time) -> Option<TaskReport> {
        self.0.borrow_mut().reports.pop_front()
    }

    fn deadline(&self) -> Option<Time> {
        None
    }
}

#[test]
fn a_staged_task_starts_or_is_taken_away_and_never_both() {
    let thread = Thread::default();
    let mut t = Transcript::new(Worker::new(WorkerConfig::new(1), thread.clone(), seeded(1, 0)));
    let [s1, s2] = ["s1", "s2"].map(|name| t.connect(name, Role::scheduler(name.into())));
    t.skip_to_here();
    t.hear(s1, ToWorker::Grant(grant(ANN, 0..8, Span::ZERO)));
    t.note(
        "Unseen by the worker, the slot gets as far as task 2. So only task 3 can be cancelled.",
    );
    thread.finish(2);
    t.hear(s1, ToWorker::Cancel { attachment: ANN, ids: vec![id(1), id(3)] });
    t.note("It gets as far as task 5. A fence names that too, and drops the rest.");
    thread.finish(2);
    t.hear(s2, ToWorker::Fence { attachment: ANN, epoch: 1 });
    thread.finish(1);
    t.turn();
    assert_eq!(thread.0.borrow().running, None);
    t.check("staging");
}

#[test]
fn a_task_that_was_sent_ahead_counts_as_started() {
    let thread = Thread::default();
    thread.0.borrow_mut().sends_ahead = true;
    let mut t = Transcript::new(Worker::new(WorkerConfig::new(1), thread.clone(), seeded(1, 0)));
    let [s1, s2] = ["s1", "s2"].map(|name| t.connect(name, Role::scheduler(name.into())));
    // These show that tasks are short.
    for index in 8..16 {
        t.hear(s1, ToWorker::Grant(grant(BOB, index..index + 1, Span::ZERO)));
        thread.finish(1);
        t.turn();
    }
    t.skip_to_here();
    let class = Class {
        attempt: AttemptTerms { prefetch: true, ..AttemptTerms::default() },
        ..Class::default()
    };
    t.hear(s1, ToWorker::Grant(Grant { class, ..grant(ANN, 0..8, Span::ZERO) }));
    t.note("Tasks 1 to 3 have been sent ahead, so it is for the executor to stop task 2.");
    t.hear(s1, ToWorker::Cancel { attachment: ANN, ids: vec![id(2), id(7)] });
    assert_eq!(thread.0.borrow().stopped_ahead, [2]);
    t.note("A fence names them, and drops the rest. They end one after another.");
    t.hear(s2, ToWorker::Fence { attachment: ANN, epoch: 1 });
    thread.finish(4);
    t.turn();
    t.check("sent_ahead");
}

#[test]
fn nothing_is_sent_ahead_until_tasks_are_known_to_be_short() {
    let thread = Thread::default();
    thread.0.borrow_mut().sends_ahead = true;
    let mut t = Transcript::new(Worker::new(WorkerConfig::new(1), thread.clone(), seeded(1, 0)));
    let s1 = t.connect("s1", Role::scheduler("s1".into()));
    let class = Class {
        attempt: AttemptTerms { prefetch: true, ..AttemptTerms::default() },
        ..Class::default()
    };
    t.hear(s1, ToWorker::Grant(Grant { class, ..grant(ANN, 0..8, Span::ZERO) }));
    assert_eq!(thread.0.borrow().sent_ahead, 0);
}
