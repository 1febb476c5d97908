//! Tasks that need resources: passing, gathering, dominant shares and preemption.

use std::ops::Range;

use spadger_wire::{AttemptTerms, Need, Needs, PlacementTerms, Runner};

use super::*;

/// A worker with `slots` slots and `resources`, and its scheduler `s1`.
fn worker_with(slots: u32, resources: &[&str]) -> (Transcript, Peer) {
    let resources = resources.iter().map(|text| text.parse().unwrap()).collect();
    let worker = Worker::new(WorkerConfig::new(slots), Timed::default(), seeded(1, 0));
    let mut t = Transcript::new(worker.with_resources(resources));
    let s1 = t.connect("s1", Role::scheduler("s1".into()));
    t.skip_to_here();
    (t, s1)
}

fn class(need: &str) -> Class {
    let resources: Vec<Need> = vec![need.parse().unwrap()];
    Class {
        placement: PlacementTerms {
            needs: Needs { resources, ..Needs::default() }.shared(),
            ..PlacementTerms::default()
        },
        ..Class::default()
    }
}

fn probe_for(class: &Class, pool: u64, of: Attachment, count: u32) -> ToWorker {
    let plain = probe(of, count);
    let claim = Claim { priority: class.placement.priority, ..plain.claim };
    needing(class, Probe { pool: PoolId(pool), claim, ..plain }, ProbeKind::Reserve)
}

fn needing(class: &Class, probe: Probe, kind: ProbeKind) -> ToWorker {
    ToWorker::Probe(Probe { needs: class.resources().to_vec(), kind, ..probe })
}

fn grant_of(class: &Class, of: Attachment, indices: Range<u32>, length: Span) -> ToWorker {
    ToWorker::Grant(Grant { class: class.clone(), ..grant(of, indices, length) })
}

#[test]
fn tasks_that_need_no_gpu_pass_those_that_wait_for_one() {
    let (mut t, s1) = worker_with(3, &["gpus=[0]"]);
    let gpu = class("gpus=1");
    t.note("It asks for only as many as it has GPUs for.");
    t.hear(s1, probe_for(&gpu, 1, ANN, 3));
    t.hear(s1, grant_of(&gpu, ANN, 0..1, MS));
    t.hear(s1, ToWorker::Gauge { query: 0 });
    t.hear(s1, ToWorker::Probe(probe(ANN, 2)));
    t.hear(s1, ToWorker::Grant(grant(ANN, 1..3, MS * 5)));
    t.note("A knock finds no GPU free, and leaves nothing behind.");
    t.hear(s1, needing(&gpu, probe(BOB, 1), ProbeKind::Knock));
    t.wait(MS);
    t.check("passing");
}

#[test]
fn a_large_task_is_backfilled_past_only_so_often_and_then_gathers_its_memory() {
    let (mut t, s1) = worker_with(4, &["mem=4GB"]);
    let (small, large) = (class("mem=1GB"), class("mem=4GB"));
    t.hear(s1, probe_for(&small, 1, ANN, 1));
    t.hear(s1, grant_of(&small, ANN, 0..1, MS * 2));
    t.hear(s1, probe_for(&large, 3, ANN, 1));
    t.wait(MS);
    t.note("One task runs, so two may pass. The third would fit too, and waits.");
    t.hear(s1, probe_for(&small, 1, ANN, 3));
    t.hear(s1, grant_of(&small, ANN, 1..3, Span::ZERO));
    t.wait(MS);
    t.hear(s1, grant_of(&large, ANN, 3..4, MS));
    t.wait(MS);
    t.check("gathering");
}

#[test]
fn tenants_are_served_by_their_dominant_shares() {
    let (mut t, s1) = worker_with(9, &["mem=18GB"]);
    let mut wide = class("mem=1GB");
    wide.placement.needs = Needs { slots: 3, ..(*wide.placement.needs.unwrap()).clone() }.shared();
    let bobs = probe(BOB, 9);
    let bobs = Probe { claim: Claim { slots: 3, ..bobs.claim }, ..bobs };
    t.note("Ann gets three tasks and Bob two, so each has two thirds of something.");
    t.together(|t| {
        t.hear(s1, probe_for(&class("mem=4GB"), 10, ANN, 9));
        t.hear(s1, needing(&wide, bobs, ProbeKind::Reserve));
    });
    t.check("dominant_shares");
}

#[test]
fn a_higher_priority_preempts_the_task_that_has_the_device() {
    let (mut t, s1) = worker_with(4, &["gpus=[0]"]);
    let spare = Class {
        attempt: AttemptTerms { preemptible: true, ..AttemptTerms::default() },
        ..Class::default()
    };
    let low = Class {
        attempt: AttemptTerms { preemptible: true, ..class("gpus=1").attempt },
        ..class("gpus=1")
    };
    let high = Class {
        placement: PlacementTerms { priority: 1, ..class("gpus=1").placement },
        ..class("gpus=1")
    };
    t.hear(s1, probe_for(&low, 1, ANN, 1));
    t.hear(s1, grant_of(&low, ANN, 0..1, MS * 100));
    t.hear(s1, probe_for(&spare, 3, ANN, 1));
    t.hear(s1, grant_of(&spare, ANN, 1..2, MS * 100));
    t.hear(s1, probe_for(&high, 5, BOB, 1));
    t.hear(s1, grant_of(&high, BOB, 0..1, MS));
    t.wait(MS);
    t.note("More than the worker has is its scheduler's fault.");
    t.hear(s1, probe_for(&class("gpus=2"), 7, BOB, 1));
    t.check("preempting_for_a_device");
}

#[test]
fn a_standby_gathers_nothing_and_is_asked_for_once_it_fits() {
    let (mut t, s1) = worker_with(3, &["mem=4B"]);
    let (small, large) = (class("mem=2B"), class("mem=4B"));
    t.hear(s1, grant_of(&small, ANN, 0..1, MS * 2));
    t.hear(s1, needing(&large, probe(BOB, 1), ProbeKind::Standby));
    t.note("A reservation would have kept the free half for the large task.");
    t.hear(s1, probe_for(&small, 1, ANN, 1));
    t.hear(s1, grant_of(&small, ANN, 1..2, MS * 3));
    t.wait(MS * 3);
    t.check("standby");
}

/// Commands that ask for no resource.
fn commands() -> Class {
    let needs = Needs { runner: Runner::Command, ..Needs::default() }.shared();
    Class { placement: PlacementTerms { needs, ..PlacementTerms::default() }, ..Class::default() }
}

#[test]
fn a_gpu_is_given_out_only_once_the_commands_that_see_it_have_ended() {
    let (mut t, s1) = worker_with(4, &["gpus=[0]"]);
    let gpu = class("gpus=1");
    t.note("Nobody wants the GPU, so the first command borrows it.");
    t.hear(s1, probe_for(&commands(), 1, ANN, 1));
    t.hear(s1, grant_of(&commands(), ANN, 0..1, MS * 2));
    t.hear(s1, probe_for(&gpu, 5, BOB, 1));
    t.note("The second starts without it, so Bob waits for the first alone.");
    t.hear(s1, probe_for(&commands(), 1, ANN, 1));
    t.hear(s1, grant_of(&commands(), ANN, 1..2, MS * 100));
    t.wait(MS * 2);
    t.hear(s1, grant_of(&gpu, BOB, 0..1, MS));
    t.wait(MS);
    t.check("borrowed_gpus");
}

#[test]
fn a_higher_priority_preempts_the_commands_that_borrow_the_gpus() {
    let (mut t, s1) = worker_with(4, &["gpus=[0]"]);
    let low =
        Class { attempt: AttemptTerms { preemptible: true, ..commands().attempt }, ..commands() };
    let high = Class {
        placement: PlacementTerms { priority: 1, ..class("gpus=1").placement },
        ..class("gpus=1")
    };
    t.hear(s1, probe_for(&low, 1, ANN, 2));
    t.hear(s1, grant_of(&low, ANN, 0..2, MS * 100));
    t.hear(s1, probe_for(&high, 5, BOB, 1));
    t.hear(s1, grant_of(&high, BOB, 0..1, MS));
    t.wait(MS);
    t.check("preempting_for_borrowed_gpus");
}

#[test]
fn a_preemptible_task_borrows_unused_memory_and_gives_it_back() {
    let (mut t, s1) = worker_with(4, &["mem=10GB"]);
    let using = |percent: u8, class: &Class, of, index, length| {
        let mut grant = Grant { class: class.clone(), ..grant(of, [index], length) };
        grant.tasks[0].payload = vec![100 - percent].into();
        ToWorker::Grant(grant)
    };
    let (ordinary, mut preemptible) = (class("mem=5GB"), class("mem=4GB"));
    preemptible.attempt.preemptible = true;
    t.hear(s1, probe_for(&ordinary, 1, ANN, 2));
    t.hear(s1, using(40, &ordinary, ANN, 0, MS * 1200));
    t.hear(s1, using(40, &ordinary, ANN, 1, MS * 3000));
    t.note("All the memory is spoken for. Once those two have had time to grow, 5 GB can be lent.");
    t.hear(
        s1,
        needing(&preemptible, Probe { may_borrow: true, ..probe(BOB, 1) }, ProbeKind::Reserve),
    );
    t.wait(MS * 600);
    t.hear(s1, using(100, &preemptible, BOB, 0, MS * 3000));
    t.wait(MS * 600);
    t.note("An ordinary task never waits for a borrower. This one uses all that it asks for.");
    t.hear(s1, probe_for(&ordinary, 1, ANN, 1));
    t.hear(s1, using(100, &ordinary, ANN, 2, MS * 3000));
    t.wait(MS * 50);
    t.check("overcommit");
}
