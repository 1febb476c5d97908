//! Keeping to one steward for a tenant.

use spadger_machine::Input;
use spadger_wire::Ballot;

use super::*;

fn audit(round: u64) -> ToWorker {
    ToWorker::Audit { tenant: ANN.tenant, ballot: Ballot { round, lot: NodeId(0) } }
}

fn capped(index: u32) -> ToWorker {
    ToWorker::Grant(Grant { is_capped: true, answers: 0, ..grant(ANN, [index], MS) })
}

#[test]
fn a_new_steward_hears_of_all_that_the_old_one_has_granted() {
    let (mut t, s1, s2) = worker(2);
    t.hear(s1, audit(1));
    t.hear(s1, capped(0));
    t.hear(s2, audit(2));
    t.note("The old steward's grants and claims count no more.");
    t.hear(s1, capped(1));
    t.hear(s1, audit(1));
    t.wait(MS);
    t.happen(Input::Silent(s2));
    t.check("stewards");
}

#[test]
fn a_grant_that_its_job_s_end_has_overtaken_gives_its_quota_back() {
    let (mut t, s1, _) = worker(2);
    t.hear(s1, audit(1));
    t.hear(s1, ToWorker::Close(ANN));
    t.hear(s1, ToWorker::VoidGrant(Grant { is_capped: true, answers: 0, ..grant(ANN, 0..2, MS) }));
    t.wait(MS * 2);
    t.check("void_grant");
}

#[test]
fn a_new_scheduler_that_follows_a_draining_steward_is_warned_to_await_its_workers() {
    let (mut t, s1, _) = worker(2);
    t.hear(s1, audit(1));
    let s3 = t.connect("s3", Role::scheduler("s3".into()));
    t.hear(s1, ToWorker::Leaving);
    t.hear(s3, audit(2));
    t.check("draining_steward");
}
