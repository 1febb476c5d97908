//! Holding the members of gangs.

use spadger_transcript::id;
use spadger_wire::{Ballot, Gang, Go, Policy, Seniority};

use super::*;

fn class(born: u64) -> Class {
    let gang =
        Gang { seniority: Seniority { born: Span::secs(born), lot: 0 }, ..Gang::new(3, false) };
    let mut class = Class::default().with_needs(|needs| needs.gang = Some(gang));
    class.attempt.timeout = Some(MS * 5);
    class
}

fn challenge(of: Attachment, class: Class) -> ToWorker {
    ToWorker::Challenge { tenant: of.tenant, class, has_holds: true }
}

#[test]
fn members_keep_their_slots_until_go_and_only_their_client_gives_those_up() {
    let (mut t, s1, s2) = worker(2);
    t.hear(s1, ToWorker::Probe(probe(ANN, 2)));
    t.hear(s1, ToWorker::Grant(Grant { class: class(2), ..grant(ANN, 0..2, MS * 3) }));
    t.note("They neither start nor time out, and nothing else gets their slots.");
    t.hear(s2, ToWorker::Probe(probe(BOB, 1)));
    t.wait(MS * 10);
    t.note("A junior gang's challenge does nothing.");
    t.hear(s2, challenge(BOB, class(3)));
    t.note("Nor does that of a senior one which has no holds, and only waits for its quota.");
    t.hear(s2, ToWorker::Challenge { tenant: BOB.tenant, class: class(1), has_holds: false });
    t.note("With holds, it is passed on.");
    t.hear(s2, challenge(BOB, class(1)));
    t.hear(s1, ToWorker::Cancel { attachment: ANN, ids: vec![id(1)] });
    t.note("`Go` may come through any scheduler, and more than once.");
    let go = Go { attachment: ANN, members: vec![(id(0), 2)], hosts: vec!["a".into(); 3], port: 1 };
    t.hear(s2, ToWorker::Go(go.clone().into()));
    t.hear(s1, ToWorker::Go(go.into()));
    t.wait(MS * 3);
    t.check("gang");
}

#[test]
fn under_a_quota_a_junior_gang_gives_way_to_its_tenants_senior_wherever_there_is_room() {
    let (mut t, s1, _) = worker(2);
    let ballot = Ballot { round: 1, lot: NodeId(0) };
    t.hear(s1, ToWorker::Audit { tenant: ANN.tenant, ballot });
    let grant = Grant { class: class(2), is_capped: true, answers: 0, ..grant(ANN, [0], MS) };
    t.hear(s1, ToWorker::Grant(grant));
    let wide = class(1).with_needs(|needs| needs.slots = 3);
    t.note("The hold is not in the way of another tenant's gang, which would not fit anyway.");
    t.hear(s1, challenge(BOB, wide.clone()));
    t.hear(s1, challenge(ANN, wide));
    t.check("capped_gang");
}

#[test]
fn a_wide_task_and_a_gang_do_not_wait_for_each_other() {
    let (mut t, s1, s2) = worker(3);
    let wide = |priority| {
        let plain = probe(BOB, 1);
        Probe { claim: Claim { tenant: ANN.tenant, priority, slots: 3, ..plain.claim }, ..plain }
    };
    t.hear(s1, ToWorker::Probe(probe(ANN, 1)));
    t.hear(s1, ToWorker::Grant(Grant { class: class(2), ..grant(ANN, [0], MS) }));
    t.note("A wide task gathers the other slots, ahead of the gang's next member.");
    t.hear(s2, ToWorker::Probe(wide(0)));
    t.hear(s1, ToWorker::Probe(probe(ANN, 1)));
    t.note("A gang that has no hold here may not pass it. The one that has may.");
    t.hear(s1, challenge(ANN, class(3)));
    t.hear(s1, challenge(ANN, class(2)));
    t.hear(s1, ToWorker::Grant(Grant { class: class(2), ..grant(ANN, [1], MS) }));
    t.note("For a wide task of a higher priority, the holds are wanted once it has waited.");
    t.hear(s2, ToWorker::Probe(Probe { pool: PoolId(1), ..wide(1) }));
    t.hear(s1, challenge(ANN, class(2)));
    t.wait(MS * 300);
    t.hear(s1, challenge(ANN, class(2)));
    t.check("gang_and_wide_task");
}

#[test]
fn a_hold_is_wanted_if_a_task_that_has_its_quota_waits_behind_it() {
    let (mut t, s1, _) = worker(1);
    t.hear(s1, ToWorker::Audit { tenant: ANN.tenant, ballot: Ballot { round: 1, lot: NodeId(0) } });
    let capped =
        |index, class| Grant { class, is_capped: true, answers: 0, ..grant(ANN, [index], MS) };
    t.hear(s1, ToWorker::Grant(capped(0, class(2))));
    t.hear(s1, challenge(ANN, class(2)));
    let mut bound_early = Class::default();
    bound_early.placement.policy = Policy::Random;
    t.hear(s1, ToWorker::Grant(capped(1, bound_early)));
    t.wait(MS * 300);
    t.hear(s1, challenge(ANN, class(2)));
    t.check("gang_and_pinned_task");
}
