//! The search for the highest rate that meets an objective.

use serde::{Deserialize, Serialize};

use crate::figures::{micros, rate};
use crate::{Run, Table};

/// The search ends once the highest rate that passed is this close to the lowest that failed.
const PRECISION: f64 = 1.03;
/// While no rate has passed, each step divides it by this, so many times.
const BACK_OFF: f64 = 4.0;
const MOST_BACK_OFFS: usize = 5;

/// A bisection. It takes it that whatever passes at one rate also would at a lower one.
#[derive(Debug)]
pub struct Search {
    /// The lowest rate that failed, or that the fleet cannot reach.
    ceiling: f64,
    /// The run at the highest rate that passed or, until one has, the latest.
    best: Option<Run>,
    capacity: Capacity,
}

/// What a search found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Capacity {
    pub(crate) tasks_per_sec: Option<f64>,
    pub(crate) steps: Vec<Step>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Step {
    pub(crate) offered_tasks_per_sec: f64,
    pub(crate) tasks_per_sec: f64,
    pub(crate) met: bool,
    pub(crate) summary: String,
    pub(crate) p50_us: Option<f64>,
    pub(crate) p99_us: Option<f64>,
}

impl Search {
    /// A search below `ceiling` tasks a second.
    pub fn new(ceiling: f64) -> Self {
        Self { ceiling, best: None, capacity: Capacity::default() }
    }

    /// The rate to try next, unless the search is over.
    pub fn next_rate(&self) -> Option<f64> {
        let rate = match (self.capacity.tasks_per_sec, self.capacity.steps.len()) {
            (Some(passed), _) if self.ceiling > passed * PRECISION => {
                (passed * self.ceiling).sqrt()
            }
            (None, 0) => self.ceiling / 2.0,
            (None, ..=MOST_BACK_OFFS) => self.ceiling / BACK_OFF,
            _ => return None,
        };
        // Three figures are what people would type.
        let unit = 10f64.powf(rate.log10().floor() - 2.0);
        Some((rate / unit).round() * unit)
    }

    /// Takes the judged run at `offered`, and returns a line that describes it.
    pub fn record(&mut self, offered: f64, run: Run) -> String {
        let (met, summary) =
            run.slo.as_ref().map_or((false, String::new()), |slo| (slo.met, slo.summary.clone()));
        let line = format!(
            "{} tasks/s {}: {summary}",
            rate(offered),
            if met { "passes" } else { "fails" }
        );
        let (tasks_per_sec, p50_us, p99_us) =
            (run.tasks_per_sec, run.job_response_us.p50, run.job_response_us.p99);
        self.capacity.steps.push(Step {
            offered_tasks_per_sec: offered,
            tasks_per_sec,
            met,
            summary,
            p50_us,
            p99_us,
        });
        if met {
            self.capacity.tasks_per_sec = Some(offered);
        } else {
            self.ceiling = offered;
        }
        if met || self.capacity.tasks_per_sec.is_none() {
            self.best = Some(run);
        }
        line
    }

    /// The run at the highest rate that passed, or else the last, with all the steps.
    pub fn finish(self) -> Option<Run> {
        Some(Run { capacity: Some(self.capacity), ..self.best? })
    }
}

impl Capacity {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::objective::Judgement;

    fn search(limit: f64) -> Capacity {
        let mut search = Search::new(1e6);
        while let Some(rate) = search.next_rate() {
            let slo =
                Judgement { objective: String::new(), met: rate <= limit, summary: String::new() };
            search.record(rate, Run { slo: Some(slo), ..Run::default() });
        }
        search.finish().unwrap().capacity.unwrap()
    }

    #[test]
    fn a_search_ends_just_below_the_limit_in_a_few_steps() {
        for limit in [500.0, 12_345.0, 499_999.0, 500_000.0, 970_000.0, 1e6] {
            let Capacity { tasks_per_sec: Some(found), steps } = search(limit) else {
                panic!("{limit}")
            };
            assert!(
                found <= limit && found * PRECISION >= limit && steps.len() <= 12,
                "{limit}: {found}"
            );
        }
        assert_eq!((search(1.0).tasks_per_sec, search(1.0).steps.len()), (None, 6));
    }
}
