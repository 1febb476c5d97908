//! Rates and recent waits, from the differences between one census and the next.

use std::collections::{BTreeMap, VecDeque};

use spadger_client::Sighting;
use spadger_core::{NodeId, Span, Time};
use spadger_wire::{Census, Status, Waits};

/// Updates whose throughput is remembered: more than any terminal has columns.
const HISTORY: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Rates {
    schedulers: BTreeMap<NodeId, CensusSample>,
    /// Successes a second at each update, the latest last.
    pub(super) history: VecDeque<f64>,
}

/// One scheduler's latest census, and what changed up to it.
#[derive(Debug)]
struct CensusSample {
    at: Time,
    /// Only its counters.
    census: Census,
    tenants: BTreeMap<String, TenantRates>,
    waits: Vec<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct TenantRates {
    pub(super) weight: u32,
    pub(super) outstanding: u64,
    pub(super) succeeded: f64,
    pub(super) unsuccessful: f64,
    /// Slot time a second, which is the mean number of slots in use.
    pub(super) slots: f64,
}

impl Rates {
    pub(super) fn update(&mut self, sightings: &[Sighting]) {
        let mut earlier = std::mem::take(&mut self.schedulers);
        for Sighting { id, census, .. } in sightings {
            let Some((at, census)) = census else { continue };
            let sample = match earlier.remove(id) {
                Some(same) if same.at == *at => same,
                before => CensusSample::new(*at, census, before.as_ref()),
            };
            self.schedulers.insert(*id, sample);
        }
        self.history.push_back(self.tenants().values().map(|tenant| tenant.succeeded).sum());
        self.history.drain(..self.history.len().saturating_sub(HISTORY));
    }

    /// Over all the schedulers.
    pub(super) fn tenants(&self) -> BTreeMap<&str, TenantRates> {
        let mut all = BTreeMap::<_, TenantRates>::new();
        for (name, one) in self.schedulers.values().flat_map(|sample| &sample.tenants) {
            let sum = all.entry(name.as_str()).or_default();
            sum.weight = one.weight;
            sum.outstanding += one.outstanding;
            sum.succeeded += one.succeeded;
            sum.unsuccessful += one.unsuccessful;
            sum.slots += one.slots;
        }
        all
    }

    /// The time within which this share of the latest tasks were bound, if there were any.
    pub(super) fn wait(&self, share: f64) -> Option<Span> {
        let count = |bucket: usize| {
            self.schedulers.values().map(|sample| sample.waits[bucket]).sum::<u64>()
        };
        let total =
            Some((0..=Waits::BOUNDS.len()).map(count).sum::<u64>()).filter(|&total| total > 0)?;
        let mut so_far = 0;
        let enough = (0..).zip(Waits::BOUNDS).find(|&(bucket, _)| {
            so_far += count(bucket);
            so_far as f64 >= share * total as f64
        });
        Some(enough.map_or(Span::FOREVER, |(_, bound)| bound))
    }
}

impl CensusSample {
    fn new(at: Time, census: &Census, before: Option<&Self>) -> Self {
        let (then, earlier) =
            before.map_or((Time::ZERO, census), |before| (before.at, &before.census));
        let seconds = (at - then).as_secs_f64().max(1e-3);
        let tenants = census.tenants.iter().map(|now| {
            let was = earlier
                .tenants
                .iter()
                .find(|was| was.name == now.name)
                .map(|was| was.ended)
                .unwrap_or_default();
            let rate =
                |status| now.ended.of(status).saturating_sub(was.of(status)) as f64 / seconds;
            let rates = TenantRates {
                weight: now.weight,
                outstanding: now.outstanding,
                succeeded: rate(Status::Succeeded),
                unsuccessful: [Status::Failed, Status::TimedOut, Status::Lost]
                    .map(rate)
                    .iter()
                    .sum(),
                slots: (now.ended.slot_seconds - was.slot_seconds) / seconds,
            };
            (now.name.clone(), rates)
        });
        let waits = census
            .waits
            .buckets()
            .into_iter()
            .zip(earlier.waits.buckets())
            .map(|(now, was)| now.saturating_sub(was));
        Self {
            at,
            tenants: tenants.collect(),
            waits: waits.collect(),
            census: Census {
                tenants: census.tenants.clone(),
                waits: census.waits.clone(),
                ..Census::default()
            },
        }
    }
}
