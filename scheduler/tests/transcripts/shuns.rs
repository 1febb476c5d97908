//! Keeping to a client's verdicts on workers.

use spadger_core::NodeId;
use spadger_machine::Input;
use spadger_wire::{Runner, Verdict};

use super::*;

fn judge(verdict: Verdict) -> FromClient {
    FromClient::Judge { worker: NodeId(1), runner: Runner::Synthetic, verdict }
}

#[test]
fn a_shunned_worker_gets_only_trials_unless_it_is_the_last() {
    let (mut t, ann, [w1, w2]) = fleet();
    t.hear(ann, submit(class(Policy::Adaptive), 0..8));
    t.wait(Span::secs(1));
    t.skip_to_here();
    t.hear(ann, judge(Verdict::Paused));
    t.hear(w1, ask(2));
    t.note("A trial is of one task.");
    t.hear(ann, judge(Verdict::Trial));
    t.hear(w1, ask(2));
    t.note("A silent worker is worth waiting for. One that is gone is not.");
    t.happen(Input::Silent(w2));
    t.happen(Input::Down(w2));
    t.hear(w1, ask(2));
    t.check("shuns");
}
