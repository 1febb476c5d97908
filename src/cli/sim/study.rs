//! The flags of a study of architectures: what decisions cost, and the models' settings.

use spadger_protocol::Span;
use spadger_report::Settings;
use spadger_sim::{Commit, Decision, Fit, Model, Study, Tuning};

use crate::cli::experiment::{Case, Experiment};
use crate::cli::failure::{Failure, Fallible};
use crate::cli::values;

/// What decisions cost beside a model, unless the flags say.
const USUAL: Decision = Decision { per_job: Span::micros(100), per_task: Span::micros(10) };
const FITS: [(&str, Fit); 2] = [("best", Fit::Best), ("worst", Fit::Worst)];
const COMMITS: [(&str, Commit); 3] = [
    ("incremental", Commit::Incremental),
    ("all-or-nothing", Commit::AllOrNothing),
    ("queue", Commit::Queue),
];

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Other architectures")]
pub(super) struct StudyArgs {
    /// What a scheduler spends on each job, under every policy [default: 100us beside a model, or 0]
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    decision_per_job: Option<Span>,
    /// And on each task [default: 10us beside a model, or 0]
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    decision_per_task: Option<Span>,
    /// monolithic: best (the default) packs tasks together, and worst spreads them
    #[arg(long, value_name = "FIT", value_parser = |text: &str| choose(&FITS, text))]
    fit: Option<Fit>,
    /// offers: how long a framework may keep an offer [default: 1s]
    #[arg(long, value_name = "T", allow_hyphen_values = true, value_parser = values::positive_span)]
    offer_timeout: Option<Span>,
    /// requests: the period of each worker's heartbeat [default: 10ms]
    #[arg(long, value_name = "T", allow_hyphen_values = true, value_parser = values::positive_span)]
    heartbeat: Option<Span>,
    /// shared-state: how old a scheduler's copy may be [default: 10ms]
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    staleness: Option<Span>,
    /// shared-state: incremental (the default), all-or-nothing, or queue at the shortest estimated wait
    #[arg(long, value_name = "HOW", value_parser = |text: &str| choose(&COMMITS, text))]
    commit: Option<Commit>,
    /// hybrid: the mean task length from which a job is long [default: 1s]
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    long_job: Option<Span>,
    /// hybrid: the share of the workers that is kept for short jobs [default: 10%]
    #[arg(long, value_name = "SHARE", allow_hyphen_values = true, value_parser = partition)]
    short_partition: Option<f64>,
}

fn choose<T: Copy>(choices: &[(&str, T)], text: &str) -> Result<T, String> {
    let names = || choices.iter().map(|&(name, _)| name).collect::<Vec<_>>().join(", ");
    let chosen = choices.iter().find(|(name, _)| *name == text);
    chosen.map(|&(_, value)| value).ok_or_else(|| format!("choose from {}", names()))
}

fn name<T: PartialEq>(choices: &[(&str, T)], value: &T) -> Option<String> {
    choices.iter().find(|(_, known)| known == value).map(|&(name, _)| name.into())
}

fn partition(text: &str) -> Result<f64, &'static str> {
    let share = if matches!(text, "0" | "0%") { Ok(0.0) } else { values::load(text) };
    share
        .ok()
        .filter(|&share| share < 1.0)
        .ok_or("a share is from 0 to below 1, such as 0.1 or 10%")
}

impl StudyArgs {
    /// Refuses a setting that no run would read.
    pub(super) fn check(&self, experiment: &Experiment) -> Fallible<()> {
        let settings = [
            ("fit", self.fit.is_some(), Model::Monolithic),
            ("offer-timeout", self.offer_timeout.is_some(), Model::Offers),
            ("heartbeat", self.heartbeat.is_some(), Model::Requests),
            ("staleness", self.staleness.is_some(), Model::SharedState),
            ("commit", self.commit.is_some(), Model::SharedState),
            ("long-job", self.long_job.is_some(), Model::Hybrid),
            ("short-partition", self.short_partition.is_some(), Model::Hybrid),
        ];
        for (flag, is_given, model) in settings {
            if is_given && experiment.cases.iter().all(|case| case.policy.model() != Some(model)) {
                let model = model.name();
                return Err(Failure::usage(format!("--{flag} is a setting of --policy {model}")));
            }
        }
        match (self.usual(experiment), experiment.chaos()) {
            (Some(_), Some(_)) => Err(Failure::usage(
                "--chaos works neither with the models of other schedulers nor with decision costs",
            )),
            _ => Ok(()),
        }
    }

    /// What a decision costs for a stream that does not say, unless the runs are no study.
    fn usual(&self, experiment: &Experiment) -> Option<Decision> {
        let has_model = experiment.cases.iter().any(|case| case.policy.model().is_some());
        let default = if has_model { USUAL } else { Decision::default() };
        let given = [self.decision_per_job, self.decision_per_task];
        let mut costs = experiment.loads.iter().flat_map(|load| load.decision).chain(given);
        (has_model || costs.any(|cost| cost.is_some())).then(|| cost(given, default))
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
        }
    }

    /// The study that a run is part of, if any, and the settings that it adds to the report.
    pub(super) fn of(&self, experiment: &Experiment, case: Case) -> Option<(Study, Settings)> {
        let (usual, tuning, model) = (self.usual(experiment)?, self.tuning(), case.policy.model());
        let decisions = experiment.loads.iter().map(|load| cost(load.decision, usual)).collect();
        let secs = |span: Span| Some(span.as_secs_f64());
        let mut settings = Settings {
            decision_per_job_secs: secs(usual.per_job),
            decision_per_task_secs: secs(usual.per_task),
            ..Settings::default()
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
            None => {}
        }
        Some((Study { model, tuning, decisions }, settings))
    }
}

fn cost([per_job, per_task]: [Option<Span>; 2], default: Decision) -> Decision {
    Decision {
        per_job: per_job.unwrap_or(default.per_job),
        per_task: per_task.unwrap_or(default.per_task),
    }
}
