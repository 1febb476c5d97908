//! The settings that tell a report's runs apart.

use spadger_core::Span;

use crate::Record;
use crate::figures::{exact_percent, exact_rate};

/// A setting that takes a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ListSetting {
    Policy,
    Order,
    Cells,
    Schedulers,
    Workers,
    Slots,
    RoundTrip,
    Width,
    Task,
    Probes,
    InFlight,
    Load,
    Rate,
}

impl ListSetting {
    /// In the order of their columns. The demands come last.
    const ALL: [Self; 13] = [
        Self::Policy,
        Self::Order,
        Self::Cells,
        Self::Schedulers,
        Self::Workers,
        Self::Slots,
        Self::RoundTrip,
        Self::Width,
        Self::Task,
        Self::Probes,
        Self::InFlight,
        Self::Load,
        Self::Rate,
    ];

    fn title(self) -> &'static str {
        match self {
            Self::Policy => "policy",
            Self::Order => "order",
            Self::Cells => "cells",
            Self::Schedulers => "schedulers",
            Self::Workers => "workers",
            Self::Slots => "slots",
            Self::RoundTrip => "rtt",
            Self::Width => "tasks/job",
            Self::Task => "task",
            Self::Probes => "probes",
            Self::InFlight => "in flight",
            Self::Load => "load",
            Self::Rate => "rate",
        }
    }

    fn value(self, run: &Record) -> Option<String> {
        let settings = &run.settings;
        match self {
            Self::Policy => Some(settings.policy.clone()),
            Self::Order => settings.order.clone(),
            Self::Cells => Some(settings.cells.unwrap_or(1).to_string()),
            Self::Schedulers => Some(settings.schedulers.to_string()),
            Self::Workers => Some(settings.workers.to_string()),
            Self::Slots => settings.slots.map(|slots| slots.to_string()),
            Self::RoundTrip => {
                settings.rtt_secs.map(|rtt| Span((rtt * 1e9).round() as u64).to_string())
            }
            Self::Width => settings.tasks_per_job.clone(),
            Self::Task => settings.task.clone(),
            Self::Probes => Some(settings.probe_ratio.to_string()),
            Self::InFlight => settings.in_flight.map(|tasks| tasks.to_string()),
            Self::Load => settings.load.map(exact_percent),
            // The rate that a search ends at is a result.
            Self::Rate => settings.rate.filter(|_| run.capacity.is_none()).map(exact_rate),
        }
    }

    /// Such as `workers 8`. A policy or a task needs no title.
    fn phrase(self, run: &Record) -> Option<String> {
        let value = self.value(run)?;
        match self {
            Self::Policy | Self::Task => Some(value),
            _ => Some(format!("{} {value}", self.title())),
        }
    }
}

/// What tells some runs apart.
pub(crate) struct Labels {
    /// The policy, and each setting that differs.
    shown: Vec<ListSetting>,
    pub(crate) repeated: bool,
}

impl Labels {
    pub(crate) fn new<'a>(runs: impl IntoIterator<Item = &'a Record>) -> Self {
        let runs: Vec<_> = runs.into_iter().collect();
        let is_shown = |&label: &ListSetting| {
            let mut values: Vec<_> = runs.iter().map(|run| label.value(run)).collect();
            // Only one policy has an order, which the policy's own column tells.
            values.retain(|value| value.is_some() || label != ListSetting::Order);
            label == ListSetting::Policy || values.windows(2).any(|pair| pair[0] != pair[1])
        };
        Self {
            shown: ListSetting::ALL.into_iter().filter(is_shown).collect(),
            repeated: runs.windows(2).any(|pair| pair[0].seed != pair[1].seed),
        }
    }

    pub(crate) fn shows(&self, label: ListSetting) -> bool {
        self.shown.contains(&label)
    }

    pub(crate) fn titles(&self) -> impl ExactSizeIterator<Item = &'static str> {
        self.shown.iter().map(|label| label.title())
    }

    pub(crate) fn cells(&self, run: &Record) -> Vec<String> {
        self.shown.iter().map(|label| label.value(run).unwrap_or_default()).collect()
    }

    /// Such as `sparrow, load 80%, seed 2`.
    pub(crate) fn of(&self, run: &Record) -> String {
        let settings = self.without(&[], run);
        if self.repeated { format!("{settings}, seed {}", run.seed) } else { settings }
    }

    /// The same without the seed, and without the settings that are `left_out`.
    pub(crate) fn without(&self, left_out: &[ListSetting], run: &Record) -> String {
        let kept = self.shown.iter().filter(|label| !left_out.contains(label));
        kept.filter_map(|label| label.phrase(run)).collect::<Vec<_>>().join(", ")
    }

    /// The same without the policy and the seed.
    pub(crate) fn of_setting(&self, run: &Record) -> String {
        self.without(&[ListSetting::Policy, ListSetting::Order], run)
    }

    /// The same without an open loop's demand and the seed, which is one line of a sweep of load.
    pub(crate) fn of_line(&self, run: &Record) -> String {
        self.without(&[ListSetting::Load, ListSetting::Rate], run)
    }
}
