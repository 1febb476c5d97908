//! A study of architectures: what decisions cost, and the models' settings.

use spadger_core::Span;
use spadger_report::RunSettings;
use spadger_sim::{Commit, Decision, Fit, Model, Study, Tuning};

use crate::case::Case;
use crate::error::{ExperimentError, Result};
use crate::{DecisionCosts, Experiment};

/// What decisions cost beside a model, unless the flags say.
const USUAL: Decision = Decision { per_job: Span::micros(100), per_task: Span::micros(10) };
const FITS: [(&str, Fit); 2] = [("best", Fit::Best), ("worst", Fit::Worst)];
const COMMITS: [(&str, Commit); 3] = [
    ("incremental", Commit::Incremental),
    ("all-or-nothing", Commit::AllOrNothing),
    ("queue", Commit::Queue),
];

/// What the user has said of a study. The rest has defaults.
#[derive(Clone, Copy, Debug)]
pub struct StudyOptions {
    /// For streams that do not say.
    pub decision: DecisionCosts,
    /// Monolithic: whether tasks are packed or spread.
    pub fit: Option<Fit>,
    /// Offers: how long a framework may keep an offer.
    pub offer_timeout: Option<Span>,
    /// Requests: the period of each worker's heartbeat.
    pub heartbeat: Option<Span>,
    /// Shared state: how old a scheduler's copy may be.
    pub staleness: Option<Span>,
    /// Shared state: how conflicts are dealt with.
    pub commit: Option<Commit>,
    /// Hybrid: the mean task length from which a job is long.
    pub long_job: Option<Span>,
    /// Hybrid: the share of the workers that is kept for short jobs.
    pub short_partition: Option<f64>,
    /// Flow: what a round takes, for each worker and each waiting task.
    pub solver_time: Option<Span>,
}

impl StudyOptions {
    /// The fit with this name.
    pub fn parse_fit(text: &str) -> Result<Fit, String> {
        choose(&FITS, text)
    }

    /// The way to commit with this name.
    pub fn parse_commit(text: &str) -> Result<Commit, String> {
        choose(&COMMITS, text)
    }

    /// Refuses a setting that no run would read.
    pub(crate) fn check(&self, experiment: &Experiment, clients: Option<u32>) -> Result<()> {
        let settings = [
            ("fit", self.fit.is_some(), Model::Monolithic),
            ("offer-timeout", self.offer_timeout.is_some(), Model::Offers),
            ("heartbeat", self.heartbeat.is_some(), Model::Requests),
            ("staleness", self.staleness.is_some(), Model::SharedState),
            ("commit", self.commit.is_some(), Model::SharedState),
            ("long-job", self.long_job.is_some(), Model::Hybrid),
            ("short-partition", self.short_partition.is_some(), Model::Hybrid),
            ("solver-time", self.solver_time.is_some(), Model::Flow),
        ];
        for (flag, is_given, model) in settings {
            if is_given && experiment.cases.iter().all(|case| case.policy.model() != Some(model)) {
                let model = model.name();
                return Err(ExperimentError::usage(format!(
                    "--{flag} is a setting of --policy {model}"
                )));
            }
        }
        let cases = || experiment.cases.iter();
        let is_divided = clients.is_some_and(|it| it > 1) || cases().any(|case| case.cells > 1);
        if is_divided && cases().any(|case| case.policy.model().is_some()) {
            return Err(ExperimentError::usage(
                "the models of other schedulers have one cell and one client: leave out --cells and --clients",
            ));
        }
        match (self.usual(experiment), experiment.chaos()) {
            (Some(_), Some(_)) => Err(ExperimentError::usage(
                "--chaos works neither with the models of other schedulers nor with decision costs",
            )),
            _ => Ok(()),
        }
    }

    /// What a decision costs for a stream that does not say, unless the runs are no study.
    fn usual(&self, experiment: &Experiment) -> Option<Decision> {
        let has_model = experiment.cases.iter().any(|case| case.policy.model().is_some());
        let default = if has_model { USUAL } else { Decision::default() };
        let has_costs = self.decision.is_given()
            || experiment.streams.iter().any(|spec| spec.decision.is_given());
        (has_model || has_costs).then(|| self.decision.or(default))
    }

    fn tuning(&self) -> Tuning {
        let default = Tuning::default();
        Tuning {
            fit: self.fit.unwrap_or(default.fit),
            offer_timeout: self.offer_timeout.unwrap_or(default.offer_timeout),
            heartbeat: self.heartbeat.unwrap_or(default.heartbeat),
            staleness: self.staleness.unwrap_or(default.staleness),
            commit: self.commit.unwrap_or(default.commit),
            long_job: self.long_job.unwrap_or(default.long_job),
            short_partition: self.short_partition.unwrap_or(default.short_partition),
            solver_time: self.solver_time.unwrap_or(default.solver_time),
        }
    }

    /// The study that a run is part of, if any, and the settings that it adds to the report.
    pub(crate) fn of(&self, experiment: &Experiment, case: Case) -> Option<(Study, RunSettings)> {
        let usual = self.usual(experiment)?;
        let tuning = self.tuning();
        let model = case.policy.model();
        let decisions = experiment.streams.iter().map(|spec| spec.decision.or(usual)).collect();
        let secs = |span: Span| Some(span.as_secs_f64());
        let mut settings = RunSettings {
            decision_per_job_secs: secs(usual.per_job),
            decision_per_task_secs: secs(usual.per_task),
            ..RunSettings::default()
        };
        match model {
            Some(Model::Monolithic) => settings.fit = name(&FITS, &tuning.fit),
            Some(Model::Offers) => settings.offer_timeout_secs = secs(tuning.offer_timeout),
            Some(Model::Requests) => settings.heartbeat_secs = secs(tuning.heartbeat),
            Some(Model::SharedState) => {
                settings.staleness_secs = secs(tuning.staleness);
                settings.commit = name(&COMMITS, &tuning.commit);
            }
            Some(Model::Hybrid) => {
                settings.long_job_secs = secs(tuning.long_job);
                settings.short_partition = Some(tuning.short_partition);
            }
            Some(Model::Flow) => settings.solver_time_secs = secs(tuning.solver_time),
            None => {}
        }
        Some((Study { model, tuning, decisions }, settings))
    }
}

fn choose<T: Copy>(choices: &[(&str, T)], text: &str) -> Result<T, String> {
    let names = || choices.iter().map(|&(name, _)| name).collect::<Vec<_>>().join(", ");
    let chosen = choices.iter().find(|(name, _)| *name == text);
    chosen.map(|&(_, value)| value).ok_or_else(|| format!("choose from {}", names()))
}

fn name<T: PartialEq>(choices: &[(&str, T)], value: &T) -> Option<String> {
    choices.iter().find(|(_, known)| known == value).map(|&(name, _)| name.into())
}
