//! The settings that tell a report's runs apart.

use crate::figures::{exact_percent, exact_rate};
use crate::{Run, Settings};

/// A setting that takes a list: its title, and its value.
type Label = (&'static str, fn(&Settings) -> Option<String>);

/// Those that differ between the runs get a column. The demands come last.
const LABELS: [Label; 6] = [
    ("policy", |settings| Some(settings.policy.clone())),
    ("schedulers", |settings| Some(settings.schedulers.to_string())),
    ("workers", |settings| Some(settings.workers.to_string())),
    ("probes", |settings| Some(settings.probe_ratio.to_string())),
    ("load", |settings| settings.load.map(exact_percent)),
    ("rate", |settings| settings.rate.map(exact_rate)),
];

/// What tells some runs apart.
pub(crate) struct Labels {
    varying: Vec<Label>,
    pub(crate) repeated: bool,
}

impl Labels {
    pub(crate) fn new(runs: &[Run]) -> Self {
        let differs = |of: &dyn Fn(&Run) -> Option<String>| {
            runs.windows(2).any(|pair| of(&pair[0]) != of(&pair[1]))
        };
        // The rate that a search ends at is a result.
        let searched = runs.iter().any(|run| run.capacity.is_some());
        let varies = |&(title, label): &Label| {
            title == "policy"
                || (differs(&|run| label(&run.settings)) && !(searched && title == "rate"))
        };
        Self {
            varying: LABELS.into_iter().filter(varies).collect(),
            repeated: differs(&|run| Some(run.seed.to_string())),
        }
    }

    pub(crate) fn titles(&self) -> impl ExactSizeIterator<Item = &'static str> {
        self.varying.iter().map(|&(title, _)| title)
    }

    pub(crate) fn cells(&self, run: &Run) -> Vec<String> {
        self.varying.iter().map(|(_, label)| label(&run.settings).unwrap_or_default()).collect()
    }

    fn words(&self, run: &Run, wanted: impl Fn(&str) -> bool) -> Vec<String> {
        let word = |&(title, label): &Label| {
            label(&run.settings)
                .map(|value| if title == "policy" { value } else { format!("{title} {value}") })
        };
        self.varying.iter().filter(|(title, _)| wanted(title)).filter_map(word).collect()
    }

    /// Such as `sparrow, load 80%, seed 2`.
    pub(crate) fn of(&self, run: &Run) -> String {
        let seed = self.repeated.then(|| format!("seed {}", run.seed));
        self.words(run, |_| true).into_iter().chain(seed).collect::<Vec<_>>().join(", ")
    }

    /// The same without the policy and the seed.
    pub(crate) fn of_setting(&self, run: &Run) -> String {
        self.words(run, |title| title != "policy").join(", ")
    }

    /// The same without the demand and the seed, which is one line of a sweep.
    pub(crate) fn of_line(&self, run: &Run) -> String {
        self.words(run, |title| !matches!(title, "load" | "rate")).join(", ")
    }
}
