//! Efficiency against task length, and the shortest task that keeps a fleet half efficient.

use spadger_core::Span;
use spadger_loadgen::{Distribution, TaskKind};

use crate::figures::{percent, share, time};
use crate::labels::{Labels, ListSetting};
use crate::phrases::sentence;
use crate::statistics::median;
use crate::{Collection, Record};

/// The efficiency at which a fleet spends as long on tasks as on all else.
pub(crate) const HALF: f64 = 0.5;

/// Runs that differ only in their tasks' mean length.
pub(crate) struct LengthSweep {
    pub(crate) label: String,
    /// At least two, from the shortest.
    pub(crate) samples: Vec<LengthSample>,
}

/// The runs at one length.
pub(crate) struct LengthSample {
    pub(crate) length: Span,
    /// The median of the repeats.
    pub(crate) efficiency: f64,
    /// Whether the fleet could have done more, had it been sent more.
    had_room: bool,
}

/// A run whose tasks take time.
struct TimedRun<'a> {
    label: String,
    length: Span,
    efficiency: f64,
    run: &'a Record,
}

/// The sweeps of task length among runs, each with the name of its file if that sets it apart.
fn sweeps(runs: &[(Option<&str>, &Record)]) -> Vec<LengthSweep> {
    let timed = runs.iter().filter(|(_, run)| run.efficiency.is_some());
    let labels = Labels::new(timed.map(|&(_, run)| run));
    let mut groups: Vec<Vec<TimedRun<'_>>> = Vec::new();
    for one in runs.iter().filter_map(|&(file, run)| TimedRun::new(file, run, &labels)) {
        match groups.iter_mut().find(|group| group[0].label == one.label) {
            Some(group) => group.push(one),
            None => groups.push(vec![one]),
        }
    }
    groups.into_iter().map(LengthSweep::new).filter(|sweep| sweep.samples.len() > 1).collect()
}

/// The sweeps of task length in one report.
pub(crate) fn length_sweeps(runs: &[Record]) -> Vec<LengthSweep> {
    sweeps(&runs.iter().map(|run| (None, run)).collect::<Vec<_>>())
}

impl Collection {
    /// Each file has its own sweeps, but files with one run each are the samples of one.
    pub(crate) fn length_sweeps(&self) -> Vec<LengthSweep> {
        let by_file = self.reports.len() > 1 && self.reports.len() < self.entries.len();
        let runs =
            self.entries.iter().map(|entry| (by_file.then_some(&*entry.file), &entry.record));
        sweeps(&runs.collect::<Vec<_>>())
    }
}

impl<'a> TimedRun<'a> {
    fn new(file: Option<&str>, run: &'a Record, labels: &Labels) -> Option<Self> {
        let task: TaskKind = run.settings.task.as_ref()?.parse().ok()?;
        let settings = match run.peak_tasks_per_sec {
            // `bench` chose the rate to suit the task.
            Some(_) => labels.without(&[ListSetting::Task, ListSetting::Rate], run),
            None => labels.without(&[ListSetting::Task], run),
        };
        let file = file.map_or(String::new(), |file| format!("{file}: "));
        let label = format!("{file}{}, {settings}", family(&task)?);
        Some(Self { label, length: task.mean(), efficiency: run.efficiency?, run })
    }
}

/// What a task has in common with the same at another length, such as `sleep:exp`.
fn family(task: &TaskKind) -> Option<String> {
    let (kind, lengths) = match task {
        TaskKind::Noop => return None,
        TaskKind::Sleep(lengths) => ("sleep", lengths),
        TaskKind::Spin(lengths) => ("spin", lengths),
    };
    Some(match lengths {
        Distribution::Fixed(_) => kind.into(),
        Distribution::Exponential(_) => format!("{kind}:exp"),
        Distribution::Uniform(..) => format!("{kind}:uniform"),
        Distribution::LogNormal { sigma, .. } => format!("{kind}:lognormal (sigma {sigma})"),
        Distribution::Pareto { alpha, .. } => format!("{kind}:pareto (alpha {alpha})"),
        Distribution::Mix(_) => format!("{kind}:mix"),
    })
}

impl LengthSweep {
    fn new(mut runs: Vec<TimedRun<'_>>) -> Self {
        runs.sort_by_key(|run| run.length);
        let sample = |repeats: &[TimedRun<'_>]| LengthSample {
            length: repeats[0].length,
            efficiency: median(repeats.iter().map(|one| one.efficiency)).expect("there is a run"),
            had_room: repeats
                .iter()
                .all(|one| one.run.limited_by.is_none() && one.run.capacity.is_none()),
        };
        let samples = runs.chunk_by(|a, b| a.length == b.length).map(sample).collect();
        Self { label: runs[0].label.clone(), samples }
    }

    /// The shortest task that keeps half, and how the next shorter did.
    pub(crate) fn conclusion(&self) -> String {
        let half = percent(HALF);
        let too_short = self.samples.iter().take_while(|sample| sample.efficiency < HALF).count();
        let (short, long) = self.samples.split_at(too_short);
        let finding = match long.first() {
            Some(kept) => {
                format!("the shortest task that keeps {half} efficiency is {}", kept.describe())
            }
            None => format!("no task that was tried keeps {half} efficiency"),
        };
        let next = match short.last() {
            None => "No shorter one was tried".into(),
            Some(lost) if lost.had_room => format!(
                "Only the offered load held back {}, so use --in-flight to find the limit",
                lost.describe()
            ),
            Some(lost) if long.is_empty() => format!("The longest is {}", lost.describe()),
            Some(lost) => format!("The next shorter is {}", lost.describe()),
        };
        sentence(&format!("for {}, {finding}. {next}", self.label))
    }
}

impl LengthSample {
    fn describe(&self) -> String {
        format!("{} ({})", time(self.length.0 as f64), share(self.efficiency))
    }
}
