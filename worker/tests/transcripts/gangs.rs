//! Holding the members of gangs.

use spadger_transcript::id;
use spadger_wire::{Ballot, Gang, Go, Seniority};

use super::*;

fn class(born: u64) -> Class {
    let gang =
        Gang { seniority: Seniority { born: Span::secs(born), lot: 0 }, ..Gang::new(3, false) };
    let mut class = Class::default().with_needs(|needs| needs.gang = Some(gang));
    class.attempt.timeout = Some(MS * 5);
    class
}

#[test]
fn members_keep_their_slots_until_go_and_only_their_client_gives_those_up() {
    let (mut t, s1, s2) = worker(2);
    t.hear(s1, ToWorker::Probe(probe(ANN, 2)));
    t.hear(s1, ToWorker::Grant(Grant { class: class(2), ..grant(ANN, 0..2, MS * 3) }));
    t.note("They neither start nor time out, and nothing else gets their slots.");
    t.hear(s2, ToWorker::Probe(probe(BOB, 1)));
    t.wait(MS * 10);
    t.note("A junior gang's challenge does nothing. A senior one's is passed on.");
    t.hear(s2, ToWorker::Challenge { tenant: BOB.tenant, class: class(3) });
    t.hear(s2, ToWorker::Challenge { tenant: BOB.tenant, class: class(1) });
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
    t.hear(s1, ToWorker::Challenge { tenant: BOB.tenant, class: wide.clone() });
    t.hear(s1, ToWorker::Challenge { tenant: ANN.tenant, class: wide });
    t.check("capped_gang");
}
