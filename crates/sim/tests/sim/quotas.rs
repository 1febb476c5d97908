//! Quotas: their checker, and that a tenant gets nearly all of its own.

use std::collections::BTreeMap;

use rand::RngExt;
use spadger_core::{Rng, Span, TenantId};
use spadger_wire::{Amounts, Class, Quota};
use spadger_worker::Ticket;

use crate::rig::{Layout, Rig, sleeps, terms};
use crate::scripts::pick;

/// What the tasks hold that are running, on all the workers that live.
#[derive(Default)]
pub(crate) struct Holdings {
    /// Every tenant's, if it is to be checked.
    pub(crate) quota: Option<Quota>,
    running: BTreeMap<(u32, Ticket), (TenantId, Amounts)>,
}

impl Holdings {
    /// Counts a task that starts, and returns whether its tenant is still within its quota.
    pub(crate) fn add(&mut self, place: (u32, Ticket), tenant: TenantId, class: &Class) -> bool {
        let Some(quota) = self.quota.as_ref().filter(|_| !class.attempt.preemptible) else {
            return true;
        };
        let mut held = Amounts::default();
        self.running.insert(place, (tenant, Amounts::of(class, 1)));
        self.running.values().filter(|(its, _)| *its == tenant).for_each(|(_, it)| held += it);
        quota.times(&held) > 0
    }

    pub(crate) fn remove(&mut self, place: (u32, Ticket)) {
        self.running.remove(&place);
    }

    pub(crate) fn forget_host(&mut self, host: u32) {
        self.running.retain(|&(its, _), _| its != host);
    }
}

pub(crate) fn random_quota(rng: &mut Rng) -> Quota {
    let resources = ["mem=9B", "gpus=1.5"].into_iter().filter(|_| rng.random_bool(0.3));
    let resources: Vec<_> = resources.map(|text| text.parse().unwrap()).collect();
    Quota::new(Some(pick(rng, &[1, 3, 4, 9])), &resources).unwrap().unwrap()
}

/// A fleet of 40 slots, and ten clients of a tenant that is capped at 16.
fn capped_fleet(cells: u32, seed: u64) -> Rig {
    let layout = Layout {
        cells,
        schedulers: 2 * cells,
        workers: 10,
        slots: 4,
        clients: 10,
        one_key: true,
        seed,
        ..Layout::default()
    };
    let mut rig = Rig::stopped(layout);
    rig.set_quota(Quota::new(Some(16), &[]).unwrap().unwrap(), true);
    rig.hosts().for_each(|host| rig.start(host));
    rig.run_for(Span::secs(1));
    rig
}

#[test]
fn ten_clients_get_nearly_all_of_a_quota_while_any_scheduler_dies() {
    for (cells, dying) in [(1, 0), (1, 1), (2, 0), (2, 1), (2, 2), (2, 3)] {
        let mut rig = capped_fleet(cells, dying.into());
        for client in rig.clients() {
            rig.submit_from(
                client,
                terms(0),
                (0..300).flat_map(|it| sleeps(1, 80 + it % 41)).collect(),
            );
        }
        rig.run_for(Span::secs(2));
        let ended = |rig: &Rig| rig.audit().tasks.iter().filter(|it| it.outcome.is_some()).count();
        let before = ended(&rig);
        rig.run_for(Span::secs(5));
        rig.crash(dying);
        rig.run_for(Span::secs(10));
        let share = (ended(&rig) - before) as f64 * 0.1 / 15.0 / 16.0;
        assert!(share >= 0.95, "{share} with {cells} cells, without scheduler {dying}");
        rig.finish(true).unwrap();
    }
}

#[test]
fn a_dead_clients_tasks_count_until_they_end_and_preemptible_ones_never() {
    let mut rig = capped_fleet(1, 1);
    let [first, second] = [0, 1].map(|nth| rig.clients().start + nth);
    rig.submit_from(first, terms(0), sleeps(16, 20_000));
    rig.run_for(Span::secs(1));
    rig.crash(first);
    let mut preemptible = terms(0);
    preemptible.class.attempt.preemptible = true;
    let waiting = rig.submit_from(second, terms(0), sleeps(1, 1)).start;
    let beyond = rig.submit_from(second, preemptible, sleeps(20, 1));
    rig.run_for(Span::secs(18));
    assert!(rig.audit().tasks[waiting].starts.is_empty());
    assert!(rig.audit().tasks[beyond].iter().all(|task| task.outcome.is_some()));
    rig.run_for(Span::millis(1100));
    assert!(rig.audit().tasks[waiting].outcome.is_some());
}
