//! The fleet's schedulers and workers, put together for `status`, `top` and the dashboard.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use spadger_client::Sighting;
use spadger_core::{NodeId, Span, counted, printable};
use spadger_report::figures::elapsed;
use spadger_wire::{Amount, CellName, Profile, Resource, Supply, WorkerEntry};

use super::missing::Missing;
use super::observer::Observation;

#[derive(Debug, Serialize)]
pub(super) struct Survey {
    pub(super) schema: u32,
    pub(super) schedulers: Vec<SurveyedScheduler>,
    pub(super) workers: Vec<SurveyedWorker>,
    pub(super) unreachable: Vec<Missing>,
}

#[derive(Debug, Serialize)]
pub(super) struct SurveyedScheduler {
    pub(super) address: String,
    pub(super) id: String,
    pub(super) cell: String,
    pub(super) workers: usize,
    pub(super) clients: u32,
    pub(super) waiting: u64,
    pub(super) round_trip_us: f64,
    pub(super) draining: bool,
}

#[derive(Debug, Serialize)]
pub(super) struct SurveyedWorker {
    pub(super) name: String,
    pub(super) id: String,
    #[serde(skip)]
    pub(super) node: NodeId,
    /// Its home. It serves another cell while that has no scheduler.
    pub(super) cell: String,
    /// Whether it takes tasks from every scheduler of a cell.
    #[serde(skip)]
    pub(super) is_ready: bool,
    pub(super) slots: u32,
    pub(super) running: u32,
    pub(super) queued: u32,
    pub(super) labels: BTreeMap<String, String>,
    pub(super) resources: BTreeMap<String, ResourceUse>,
    pub(super) commands: bool,
    pub(super) handlers: Vec<String>,
    pub(super) schedulers: usize,
    pub(super) round_trip_us: f64,
    pub(super) draining: bool,
    pub(super) time_left_secs: Option<f64>,
    /// The jobs that have stopped using it.
    pub(super) shunning_clients: u32,
    /// Those that have found it slow.
    pub(super) slow_for_clients: u32,
    pub(super) trouble: Option<String>,
    pub(super) trouble_age_secs: Option<f64>,
}

#[derive(Debug, Default, Serialize)]
pub(super) struct ResourceUse {
    pub(super) total: f64,
    pub(super) used: f64,
    pub(super) devices: Option<Vec<String>>,
}

impl Survey {
    pub(super) fn new(view: &Observation) -> Self {
        let mut survey = Self {
            schema: 1,
            schedulers: Vec::new(),
            workers: Vec::new(),
            unreachable: view.missing.clone(),
        };
        let mut schedulers_in = BTreeMap::<&CellName, usize>::new();
        let mut served = BTreeMap::<(NodeId, &CellName), usize>::new();
        for (Sighting { id, cell, round_trip, leaving, .. }, census) in view.censuses() {
            *schedulers_in.entry(cell).or_default() += 1;
            for worker in census.workers.iter().filter(|worker| !worker.leaving) {
                *served.entry((worker.id, cell)).or_default() += 1;
            }
            survey.schedulers.push(SurveyedScheduler {
                address: view.address_of(*id),
                id: id.to_string(),
                cell: cell.to_string(),
                workers: census.workers.len(),
                clients: census.clients,
                waiting: census.waiting,
                round_trip_us: micros(*round_trip),
                draining: *leaving,
            });
        }
        served.retain(|(_, cell), schedulers| *schedulers == schedulers_in[cell]);
        let ready: BTreeSet<_> = served.into_keys().map(|(worker, _)| worker).collect();
        for (id, entries) in view.workers() {
            survey.add_worker(&entries, ready.contains(&id));
        }
        // A worker that was restarted under its old name is not missing.
        let is_back = |name: &str| survey.workers.iter().any(|worker| worker.name == name);
        survey.unreachable.retain(|missing| missing.role != "worker" || !is_back(&missing.name));
        survey.schedulers.sort_by(|a, b| {
            (a.cell.len(), &a.cell, &a.address).cmp(&(b.cell.len(), &b.cell, &b.address))
        });
        survey.workers.sort_by(|a, b| (a.name.len(), &a.name).cmp(&(b.name.len(), &b.name)));
        survey
    }

    /// Whether any node names a cell.
    pub(super) fn has_cells(&self) -> bool {
        let homes = self.workers.iter().map(|worker| &worker.cell);
        let default = CellName::default();
        homes.chain(self.schedulers.iter().map(|it| &it.cell)).any(|cell| cell != default.as_str())
    }

    /// Adds one worker, from what each of its schedulers says of it.
    fn add_worker(&mut self, entries: &[&WorkerEntry], is_ready: bool) {
        let schedulers = entries.len();
        let round_trips = entries.iter().fold(Span::ZERO, |sum, entry| sum + entry.round_trip);
        let round_trip_us = micros(round_trips / schedulers as u64);
        let WorkerEntry {
            id, profile, load, in_use, leaving: draining, time_left, trouble, ..
        } = entries[0].clone();
        let Profile { name, cell, slots, labels, commands, handlers, resources, .. } =
            (*profile).clone();
        let Some(load) = load else {
            let cause = "it does not answer its schedulers".into();
            return self.unreachable.push(Missing { role: "worker", name, cause });
        };
        let (id, labels, running, queued) =
            (id.to_string(), labels.into_iter().collect(), load.running, load.queued);
        let in_use = in_use.into_iter().chain(std::iter::repeat(Amount::ZERO));
        let resources = resources.into_iter().zip(in_use).map(ResourceUse::new).collect();
        self.workers.push(SurveyedWorker {
            name,
            id,
            node: entries[0].id,
            cell: cell.unwrap_or_default().to_string(),
            is_ready,
            slots,
            running,
            queued,
            labels,
            resources,
            commands,
            handlers,
            schedulers,
            round_trip_us,
            draining,
            time_left_secs: time_left.map(Span::as_secs_f64),
            shunning_clients: entries.iter().map(|entry| entry.shunned_by).max().unwrap_or(0),
            slow_for_clients: entries.iter().map(|entry| entry.slow_for).max().unwrap_or(0),
            trouble_age_secs: trouble.as_ref().map(|trouble| trouble.ago.as_secs_f64()),
            trouble: trouble.map(|trouble| trouble.cause),
        });
    }
}

impl SurveyedWorker {
    /// Whether it is leaving, shunned or slow, in a word or two.
    pub(super) fn condition(&self) -> Option<String> {
        match self.time_left_secs {
            _ if self.draining => Some("draining".into()),
            _ if self.shunning_clients > 0 => Some("shunned".into()),
            _ if self.slow_for_clients > 0 => Some("slow".into()),
            left => Some(format!("{} left", elapsed(left?))),
        }
    }

    /// Its name and its condition.
    pub(super) fn title(&self) -> String {
        self.condition().map_or(self.name.clone(), |it| format!("{} ({it})", self.name))
    }

    /// What it runs, beside synthetic tasks.
    pub(super) fn runs(&self) -> String {
        let handlers = self.handlers.iter().map(String::as_str);
        Vec::from_iter(self.commands.then_some("commands").into_iter().chain(handlers)).join(",")
    }

    pub(super) fn show_labels(&self) -> String {
        Vec::from_iter(self.labels.iter().map(|(key, value)| format!("{key}={value}"))).join(",")
    }

    /// A line that says what is wrong with it, or lately was.
    pub(super) fn warning(&self) -> Option<String> {
        let state = match (self.shunning_clients, self.trouble_age_secs) {
            (0, ago) => format!("had trouble {} ago", elapsed(ago?)),
            (jobs, _) => format!("is shunned by {}", counted(jobs.into(), "job")),
        };
        let cause = self.trouble.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default();
        Some(printable(&format!("worker {} {state}{cause}", self.name)))
    }
}

impl ResourceUse {
    fn new((resource, used): (Resource, Amount)) -> (String, Self) {
        let total = resource.total().as_f64();
        let devices = match resource.supply {
            Supply::Amount(_) => None,
            Supply::Devices(devices) => Some(devices),
        };
        (resource.name, Self { total, used: used.as_f64(), devices })
    }
}

/// Each resource of `workers` together, as in `gpus 1/2, mem 4GiB/64GiB`.
pub(super) fn show_resources<'a>(workers: impl IntoIterator<Item = &'a SurveyedWorker>) -> String {
    let mut sums = BTreeMap::<&str, ResourceUse>::new();
    for (name, one) in workers.into_iter().flat_map(|worker| &worker.resources) {
        let sum = sums.entry(name).or_default();
        sum.used += one.used;
        sum.total += one.total;
    }
    let show = |(name, sum): (&str, ResourceUse)| {
        let [used, total] = [sum.used, sum.total].map(|amount| Amount::of(amount).show(name));
        format!("{name} {used}/{total}")
    };
    sums.into_iter().map(show).collect::<Vec<_>>().join(", ")
}

fn micros(span: Span) -> f64 {
    span.0 as f64 / 1e3
}
