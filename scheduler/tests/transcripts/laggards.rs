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
