//! Workers that a client has found slow.

use spadger_core::NodeId;
use spadger_wire::{Slowness, WorkKind};

use super::*;

fn rate_w1(is_on_trial: bool) -> FromClient {
    let slowness = Some(Slowness { extra: Span::millis(400), is_on_trial });
    FromClient::Rate { worker: NodeId(1), kind: WorkKind::default(), slowness }
}

#[test]
fn a_slow_worker_gets_tasks_only_after_as_long_a_wait_or_on_trial() {
    let (mut t, ann, [w1, _]) = fleet();
    t.hear(ann, rate_w1(false));
    t.hear(ann, submit(class(Policy::Adaptive), 0..1));
    t.hear(w1, ask(1));
    t.wait(Span::millis(500));
    t.hear(w1, ask(1));
    t.note("The next task has yet to wait.");
    t.hear(ann, submit(class(Policy::Adaptive), 1..2));
    t.hear(ann, rate_w1(true));
    t.hear(w1, FromWorker::Ask { pool: PoolId(3), count: 1 });
    t.check("laggards");
}

#[test]
fn a_census_tells_who_is_slow_what_each_has_ended_and_how_long_tasks_took() {
    let (mut t, ann, [w1]) = fleet();
    t.hear(ann, submit(class(Policy::Adaptive), 0..20));
    t.hear(w1, ask(20));
    t.wait(Span::micros(40));
    t.hear(w1, done(0..20, Span::micros(1), 0));
    t.hear(ann, rate_w1(false));
    t.hear(ann, FromClient::TakeCensus);
    t.note("Seven tasks were timed, and stand for all twenty.");
    t.hear(w1, FromWorker::Load { query: 0, load: Default::default() });
    t.check("census_of_times");
}
