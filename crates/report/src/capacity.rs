//! The record of a search for the highest rate that meets an objective.

use serde::{Deserialize, Serialize};

use crate::Table;
use crate::figures::{micros, rate};

/// What a search found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FoundCapacity {
    /// The highest rate that met the objective, if any did.
    pub tasks_per_sec: Option<f64>,
    /// In the order that they were tried.
    pub steps: Vec<SearchStep>,
}

/// One rate that was tried.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SearchStep {
    /// The rate.
    pub offered_tasks_per_sec: f64,
    /// The rate at which tasks finished.
    pub tasks_per_sec: f64,
    /// Whether the run met the objective.
    pub met: bool,
    /// The figures that the objective bounds, in words.
    pub summary: String,
    /// The median job response.
    pub p50_us: Option<f64>,
    /// Its 99th percentile.
    pub p99_us: Option<f64>,
}

impl FoundCapacity {
    pub(crate) fn verdict(&self) -> String {
        match self.tasks_per_sec {
            Some(found) => format!(
                "{} tasks/s is the highest rate found that meets the objective",
                rate(found)
            ),
            None => "no rate that was tried meets the objective".into(),
        }
    }

    pub(crate) fn table(&self) -> Table {
        let mut table = Table::new(1);
        table.row(["step", "offered", "finished", "p50", "p99", "objective"]);
        for (number, step) in (1u32..).zip(&self.steps) {
            let verdict = if step.met { "met" } else { "not met" }.into();
            table.row([
                number.to_string(),
                rate(step.offered_tasks_per_sec),
                rate(step.tasks_per_sec),
                micros(step.p50_us),
                micros(step.p99_us),
                verdict,
            ]);
        }
        table
    }
}
