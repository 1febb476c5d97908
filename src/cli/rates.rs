//! Rates and recent times, from the differences between one census and the next.

use std::collections::BTreeMap;
use std::sync::Arc;

use spadger_client::Sighting;
use spadger_core::{NodeId, Time};
use spadger_report::live::{self, Buckets};
use spadger_wire::{Census, Quota, Status, TenantEntry, Waits};

#[derive(Debug, Default)]
pub(super) struct Rates {
    schedulers: BTreeMap<NodeId, CensusSample>,
}

/// One scheduler's latest counters, and what changed up to them.
#[derive(Debug)]
struct CensusSample {
    at: Time,
    /// Whether it came with the latest update.
    is_new: bool,
    tenants: BTreeMap<String, (TenantEntry, TenantRates)>,
    /// The attempts that each worker has ended: in all, and a second.
    workers: BTreeMap<NodeId, (u64, f64)>,
    all_waits: Waits,
    waits: Buckets,
}

#[derive(Clone, Debug)]
pub(super) struct TenantRates {
    pub(super) weight: u32,
    pub(super) quota: Option<Arc<Quota>>,
    pub(super) outstanding: u64,
    pub(super) succeeded: f64,
    pub(super) unsuccessful: f64,
    /// Slot time a second, which is the mean number of slots in use.
    pub(super) slots: f64,
    pub(super) latencies: Buckets,
}

impl Rates {
    pub(super) fn update(&mut self, sightings: &[Sighting]) {
        let mut earlier = std::mem::take(&mut self.schedulers);
        for Sighting { id, census, .. } in sightings {
            let Some((at, census)) = census else { continue };
            let sample = match earlier.remove(id) {
                Some(same) if same.at == *at => CensusSample { is_new: false, ..same },
                Some(before) => CensusSample::new(*at, census, Some(&before)),
                None => CensusSample::new(*at, census, None),
            };
            self.schedulers.insert(*id, sample);
        }
    }

    /// Over all the schedulers.
    pub(super) fn tenants(&self) -> BTreeMap<&str, TenantRates> {
        let mut all = BTreeMap::<_, TenantRates>::new();
        for (name, (_, one)) in self.schedulers.values().flat_map(|sample| &sample.tenants) {
            all.entry(name.as_str()).and_modify(|sum| sum.add(one)).or_insert_with(|| one.clone());
        }
        all
    }

    /// The sum of one figure over all the tenants.
    pub(super) fn total(&self, of: fn(&TenantRates) -> f64) -> f64 {
        self.tenants().values().fold(0.0, |sum, tenant| sum + of(tenant))
    }

    /// The attempts that a worker ends in a second.
    pub(super) fn of_worker(&self, worker: NodeId) -> f64 {
        let each = self.schedulers.values().filter_map(|sample| sample.workers.get(&worker));
        each.fold(0.0, |sum, (_, rate)| sum + rate)
    }

    /// How long the latest tasks waited to be bound.
    pub(super) fn waits(&self) -> Buckets {
        live::sum(self.schedulers.values().map(|sample| &sample.waits))
    }

    /// The latencies that the latest update has brought.
    pub(super) fn new_latencies(&self) -> Buckets {
        let new = self.schedulers.values().filter(|sample| sample.is_new);
        live::sum(new.flat_map(|sample| sample.tenants.values()).map(|(_, it)| &it.latencies))
    }
}

impl CensusSample {
    /// Nothing has changed up to a scheduler's first.
    fn new(at: Time, census: &Census, before: Option<&Self>) -> Self {
        let seconds = before.map_or(1.0, |before| (at - before.at).as_secs_f64().max(1e-3));
        let nothing = TenantEntry::default();
        let tenants = census.tenants.iter().map(|now| {
            let was =
                before.map_or(now, |it| it.tenants.get(&now.name).map_or(&nothing, |(was, _)| was));
            (now.name.clone(), (now.clone(), TenantRates::between(was, now, seconds)))
        });
        let workers = census.workers.iter().map(|now| {
            let was =
                before.map_or(now.ended, |it| it.workers.get(&now.id).map_or(0, |&(was, _)| was));
            (now.id, (now.ended, now.ended.saturating_sub(was) as f64 / seconds))
        });
        Self {
            at,
            is_new: true,
            tenants: tenants.collect(),
            workers: workers.collect(),
            all_waits: census.waits.clone(),
            waits: added(before.map_or(&census.waits, |before| &before.all_waits), &census.waits),
        }
    }
}

impl TenantRates {
    fn between(was: &TenantEntry, now: &TenantEntry, seconds: f64) -> Self {
        let rate =
            |status| now.ended.of(status).saturating_sub(was.ended.of(status)) as f64 / seconds;
        Self {
            weight: now.weight,
            quota: now.quota.clone(),
            outstanding: now.outstanding,
            succeeded: rate(Status::Succeeded),
            unsuccessful: [Status::Failed, Status::TimedOut, Status::Lost].map(rate).iter().sum(),
            slots: (now.ended.slot_seconds - was.ended.slot_seconds) / seconds,
            latencies: added(&was.latencies, &now.latencies),
        }
    }

    fn add(&mut self, other: &Self) {
        self.outstanding += other.outstanding;
        self.succeeded += other.succeeded;
        self.unsuccessful += other.unsuccessful;
        self.slots += other.slots;
        self.latencies = live::sum([&self.latencies, &other.latencies].into_iter());
    }
}

fn added(was: &Waits, now: &Waits) -> Buckets {
    let (was, now) = (was.buckets(), now.buckets());
    std::array::from_fn(|bucket| now[bucket].saturating_sub(was[bucket]))
}
