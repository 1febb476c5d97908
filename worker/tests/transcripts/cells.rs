//! A worker that has served another cell, and goes home.

use spadger_machine::Input;
use spadger_wire::ToWorker;

use crate::{ANN, MS, push, worker};

#[test]
fn going_home() {
    let (mut t, _, s2) = worker(1);
    t.hear(s2, push(ANN, [0], MS * 10));
    t.note("Its own cell answers again, so it takes no more from the other, until its own fails again.");
    t.happen(Input::Spare(s2, true));
    t.happen(Input::Spare(s2, false));
    t.note("It leaves only once the client has the outcome, and the scheduler has let it go.");
    t.happen(Input::Spare(s2, true));
    t.wait(MS * 10);
    t.hear(s2, ToWorker::Release { attachment: ANN, count: 1 });
    t.hear(s2, ToWorker::Farewell);
    t.check("going_home");
}
