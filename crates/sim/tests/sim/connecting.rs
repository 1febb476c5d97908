//! What a watcher sees before any load is sent.

use spadger_core::Span;
use spadger_loadgen::{Fault, RunProgress, Victim};
use spadger_sim::simulate;

use crate::runs::USUAL;

#[test]
fn a_fleet_shows_its_progress_while_it_connects_and_can_be_stopped() {
    let fault = Fault { victim: Victim::Worker(0), at: Span::secs(1), until: Span::secs(2) };
    for faults in [&[][..], &[fault]] {
        let mut share = 0.0;
        let mut until_half = |_, progress: RunProgress| {
            share = progress.connecting.expect("no load has begun");
            share < 0.5
        };
        let simulated = simulate(&USUAL.fleet(), &[USUAL.plan()], faults, &mut until_half);
        assert!((0.5..1.0).contains(&share), "{share}");
        assert_eq!(simulated.measurements[0].sent_in_all, 0);
    }
}
