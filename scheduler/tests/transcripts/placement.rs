//! Each mechanism of docs/scheduling.md.

use spadger_wire::{AttemptTerms, Load, Needs, PlacementTerms};

use super::*;

const MS: Span = Span::millis(1);

#[test]
fn late_binding_gives_the_tasks_to_the_workers_that_ask_first() {
    let (mut t, ann, _) = fleet::<6>();
    t.note("A job of two tasks sends four probes. No task is bound yet.");
    t.hear(ann, submit(class(Policy::Sparrow), 0..2));
    let probed = sampled(&mut t);
    t.note("The first two to ask get the tasks, and the other reservations are withdrawn.");
    t.hear(probed[2], ask_job(1));
    t.hear(probed[0], ask_job(1));
    t.note("An ask that crossed its withdrawal is refused.");
    t.hear(probed[1], ask_job(1));
    t.note("Outcomes go to the client. Once it has them, their worker is told to forget them.");
    t.hear(probed[2], done([0], MS, 0));
    t.hear(probed[0], done([1], MS, 0));
    t.hear(ann, ack(2, 6));
    t.wait(Span::secs(1));
    assert!(t.machine.is_idle());
    t.check("late_binding");
}

#[test]
fn sparrow_samples_each_job_by_itself_and_grants_them_together() {
    let (mut t, ann, [w1, _]) = fleet();
    t.note("Three jobs of one task each arrive in one message.");
    let tasks = tasks(0..3, Work::Noop);
    t.hear(
        ann,
        FromClient::Submit {
            waited: Span::ZERO,
            serial: 0,
            class: class(Policy::Sparrow),
            jobs: Vec::new(),
            tasks,
        },
    );
    t.note("The asks of one turn share an answer, and their withdrawals a message.");
    t.hear(w1, FromWorker::Asks([0, 2, 2].map(PoolId).into()));
    t.note("In time a job takes an old one's place, under another id. A late ask for the old one gets nothing.");
    t.hear(ann, submit(class(Policy::Sparrow), [3]));
    t.hear(ann, submit(class(Policy::Sparrow), [4]));
    t.hear(w1, ask_job(1));
    t.check("sparrow_in_bulk");
}

#[test]
fn the_baselines_bind_early() {
    let (mut t, ann, _) = fleet::<6>();
    t.note("random asks nobody.");
    t.hear(ann, submit(class(Policy::Random), 0..2));
    for (query, policy, indices, note) in [
        (1, Policy::PerTask, 2..3, "per-task takes the less loaded of two workers."),
        (2, Policy::Batch, 3..5, "batch takes the two least loaded of four."),
    ] {
        t.note(note);
        t.hear(ann, submit(class(policy), indices));
        for (worker, queued) in sampled(&mut t).into_iter().zip([5, 1, 7, 0]) {
            t.hear(worker, FromWorker::Load { query, load: Load { running: 2, queued } });
        }
    }
    t.check("early_binding");
}

#[test]
fn a_reservation_takes_the_oldest_task_of_its_class() {
    let (mut t, ann, _) = fleet::<8>();
    t.note("Two one-task jobs of one class share a pool.");
    t.hear(ann, submit(class(Policy::Adaptive), [0]));
    sampled(&mut t);
    t.hear(ann, submit(class(Policy::Adaptive), [1]));
    t.note("A probe that went out for the second job serves the first.");
    let second = sampled(&mut t)[0];
    t.hear(second, ask(1));
    t.check("pooled_reservations");
}

#[test]
fn an_offered_slot_is_tried_before_any_reservation_is_made() {
    let (mut t, ann, [w1, ..]) = fleet::<8>();
    t.hear(w1, FromWorker::Offer { slots: 1 });
    t.wait(Span::millis(100));
    t.note("The offer is too old to draw a grant, so the next task only knocks there.");
    t.hear(ann, submit(class(Policy::Adaptive), [0]));
    t.note("Another scheduler has taken the slot, so no ask comes. A round later, the task has its probes.");
    t.wait(Span::micros(1200));
    t.check("offers");
}

#[test]
fn a_recent_offer_draws_a_grant_without_a_probe() {
    let (mut t, ann, [w1, w2, ..]) = fleet::<8>();
    t.hear(w1, FromWorker::Offer { slots: 1 });
    t.hear(ann, submit(class(Policy::Adaptive), [0]));
    t.note("A task that may not be prefetched is bound only when a worker asks.");
    t.hear(w2, FromWorker::Offer { slots: 1 });
    t.hear(
        ann,
        submit(
            Class {
                attempt: AttemptTerms { prefetch: false, ..class(Policy::Adaptive).attempt },
                ..class(Policy::Adaptive)
            },
            [1],
        ),
    );
    t.note("Another scheduler had taken the first slot. The task comes back, and has its probes.");
    let (class, tasks) = (class(Policy::Adaptive), tasks([0], Work::Noop));
    t.hear(w1, FromWorker::HandBack { attachment: ANN, class, tasks });
    t.check("direct_grants");
}

#[test]
fn an_overdue_task_is_reprobed_and_a_worker_that_takes_one_is_probed_again() {
    let (mut t, ann, [w1, ..]) = fleet::<8>();
    t.hear(ann, submit(class(Policy::Random), [9]));
    t.hear(w1, done([9], Span::millis(100), 0));
    t.take_sent();
    t.skip_to_here();
    t.note(
        "Recent tasks took 100 ms, so these two earn eight re-probes, which go out after a round.",
    );
    let (class, tasks) = (class(Policy::Adaptive), tasks(0..2, Work::Noop));
    t.hear(
        ann,
        FromClient::Submit { waited: Span::ZERO, serial: 0, class, jobs: Vec::new(), tasks },
    );
    let probed = sampled(&mut t)[0];
    t.wait(Span::millis(2));
    t.note("This worker has shown that its queue moves, so its reservation is renewed.");
    t.hear(probed, ask(1));

    t.check("reprobing");
}

#[test]
fn a_window_is_filled_unasked_until_tasks_are_handed_back() {
    let (mut t, ann, [w1]) = fleet();
    let adaptive = class(Policy::Adaptive);
    t.hear(ann, submit(adaptive.clone(), [0]));
    t.hear(w1, ask(1));
    t.note("The task was far shorter than the round trip, so the worker opens a window.");
    t.hear(w1, done([0], Span::micros(1), 4));
    t.hear(ann, submit(adaptive.clone(), 1..4));
    t.note(
        "These were longer, and two come back. The window closes, and they wait for a free slot.",
    );
    let tasks = tasks(2..4, Work::Noop);
    t.hear(w1, FromWorker::HandBack { attachment: ANN, class: adaptive, tasks });
    t.hear(w1, FromWorker::Ask { pool: PoolId(5), count: 2 });
    t.check("windows");
}

#[test]
fn a_preference_is_given_up_after_its_wait() {
    let (mut t, ann, [_, w2, _]) = fleet();
    let needs = Needs {
        preferred: vec![("name".into(), "w1".into())],
        prefer_wait: MS * 2,
        ..Needs::default()
    };
    t.note("Only the preferred worker is probed at first.");
    t.hear(
        ann,
        submit(
            Class {
                placement: PlacementTerms {
                    needs: needs.shared(),
                    ..class(Policy::Adaptive).placement
                },
                ..class(Policy::Adaptive)
            },
            [0],
        ),
    );
    t.note("It stays busy, so the task moves to the pool of all workers.");
    t.wait(MS * 2);
    t.hear(w2, FromWorker::Ask { pool: PoolId(3), count: 1 });
    t.check("preferences");
}

#[test]
fn a_task_with_needs_probes_only_workers_that_could_hold_it_and_takes_no_offer() {
    let (mut t, ann, [w1]) = fleet();
    let resources = vec!["gpus=[0,1]".parse().unwrap()];
    let gpu =
        t.connect("gpu", Role::Worker(Profile { resources, ..Profile::plain("gpu", 2) }.into()));
    t.hear(ann, ack(0, 2));
    t.skip_to_here();
    let needing = |policy, need: &str| {
        let needs = Needs { resources: vec![need.parse().unwrap()], ..Needs::default() };
        Class {
            placement: PlacementTerms { needs: needs.shared(), ..class(policy).placement },
            ..class(policy)
        }
    };
    t.hear(gpu, FromWorker::Offer { slots: 1 });
    t.hear(ann, submit(needing(Policy::Adaptive, "gpus=1"), [0]));
    t.hear(ann, submit(needing(Policy::Sparrow, "gpus=0.5"), [1]));
    t.hear(ann, submit(needing(Policy::Adaptive, "gpus=3"), [2]));
    t.note("A census has what each worker says is in use.");
    t.hear(ann, FromClient::TakeCensus);
    t.hear(gpu, FromWorker::InUse(vec![spadger_wire::Amount::ONE]));
    for worker in [w1, gpu] {
        t.hear(worker, FromWorker::Load { query: 0, load: Load::default() });
    }
    t.check("resources");
}

#[test]
fn the_probes_of_every_late_policy_say_that_their_tasks_may_borrow_memory() {
    let mut t = start();
    let profile =
        Profile { resources: vec!["mem=8GiB".parse().unwrap()], ..Profile::plain("w1", 2) };
    t.connect("w1", Role::Worker(profile.into()));
    let ann = t.connect("ann", Role::client("test"));
    t.hear(ann, FromClient::Attach(ANN));
    t.hear(ann, ack(0, 1));
    t.skip_to_here();
    for (task, policy) in [(0, Policy::Sparrow), (1, Policy::Adaptive)] {
        let mut class =
            class(policy).with_needs(|needs| needs.resources = vec!["mem=1GiB".parse().unwrap()]);
        class.attempt.preemptible = true;
        t.hear(ann, submit(class, [task]));
    }
    t.check("borrowing");
}
