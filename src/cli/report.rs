//! `spadger report`: saved results, shown, merged, compared or converted.

mod tasks;

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use spadger_core::Span;
use spadger_report::{Collection, Saved, compare, export, page};
use spadger_run::RecordKind;

use self::tasks::TaskSource;
use super::failure::{Failure, Fallible, SUCCESS};
use super::files::{self, Destination};
use super::stored::PlaceArgs;

#[derive(Debug, clap::Args)]
pub(super) struct ReportArgs {
    /// JSON reports, or HdrHistogram interval logs of any tool, plain or gzipped. Or one job: the --json
    /// or the --joblog of a run, or a stored job's id, its name or `last`
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Add up the files, as of generators that ran side by side
    #[arg(long)]
    merge: bool,
    /// Take only each file's runs with these numbers, from 1, or a log's lines with these tags. Its
    /// untagged lines are run 1
    #[arg(long, value_name = "RUN|TAG,..", value_delimiter = ',')]
    only: Vec<String>,
    /// What a log's values count: ns, us, ms or s [default: ns, unless they are doubles]
    #[arg(long, value_parser = unit)]
    unit: Option<Span>,

    /// Exit 1 if p50, p99 or throughput is worse than in this file
    #[arg(long, value_name = "FILE", help_heading = "Regressions")]
    baseline: Option<PathBuf>,
    /// How much worse they may be
    #[arg(long, value_name = "SHARE", default_value = "10%", requires = "baseline", allow_hyphen_values = true, value_parser = tolerance, help_heading = "Regressions")]
    tolerance: f64,

    /// Save a page of plots, which works offline. For any of these five, - prints it instead
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    html: Option<PathBuf>,
    /// Save one of the page's plots
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    svg: Option<PathBuf>,
    /// Which plot --svg saves, such as efficiency, histogram or load-p99
    #[arg(
        long,
        value_name = "NAME",
        default_value = "percentiles",
        requires = "svg",
        help_heading = "Output"
    )]
    plot: String,
    /// Save a row of figures for each run
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    csv: Option<PathBuf>,
    /// Save one histogram's percentiles in milliseconds, for HdrHistogram's plotters
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    hgrm: Option<PathBuf>,
    /// Save a job's attempts in Chrome's trace format, for Perfetto
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    timeline: Option<PathBuf>,
    #[command(flatten)]
    place: PlaceArgs,
}

type ReportForm<'a> = &'a dyn Fn(&Collection) -> Result<String, String>;

pub(super) async fn run(args: &ReportArgs) -> Fallible {
    let first = &args.files[0];
    if let Some(job) = tasks::stored_job(args) {
        return tasks::show(args, TaskSource::Stored(job)).await;
    }
    let file = open(first)?;
    match RecordKind::of(&file.start()) {
        Some(kind) => tasks::show(args, TaskSource::File(kind, file)).await,
        None => show_runs(args, file),
    }
}

/// Shows reports and histogram logs, the `first` of which is open.
fn show_runs(args: &ReportArgs, first: Saved) -> Fallible {
    if args.timeline.is_some() {
        return Err(Failure::usage(format!(
            "{} has no tasks for --timeline: give the --json or the --joblog of a run, or a stored job",
            name_of(&args.files[0])
        )));
    }
    let forms: [(_, _, ReportForm<'_>); 4] = [
        (&args.html, files::PAGE, &|all| Ok(page::html(all))),
        (&args.svg, files::PLOT, &|all| page::svg(all, &args.plot)),
        (&args.csv, files::FIGURES, &|all| Ok(export::csv(all))),
        (&args.hgrm, files::PERCENTILES, &export::hgrm),
    ];
    let forms = forms.iter().filter_map(|&(path, kind, form)| {
        Some((Destination { path: path.as_ref()?, kind, is_record: false }, form))
    });
    files::check(forms.clone().map(|(file, _)| file), args.files.iter().chain(&args.baseline))?;

    let others = args.files[1..].iter().map(|path| args.read(path, open(path)?));
    let each =
        [args.read(&args.files[0], first)].into_iter().chain(others).collect::<Fallible<_>>()?;
    let all = if args.merge {
        Collection::merge(each).map_err(Failure::usage)?
    } else {
        Collection::join(each)
    };
    let verdict = args.baseline.as_ref().map(|path| {
        compare(&all, &args.read(path, open(path)?)?, args.tolerance).map_err(Failure::usage)
    });
    let verdict = verdict.transpose()?;
    let outputs = forms.map(|(file, form)| match form(&all) {
        Ok(text) => Ok((file, text)),
        Err(cause) => Err(Failure::usage(files::explain(file.path, cause))),
    });
    files::deliver(&outputs.collect::<Fallible<Vec<_>>>()?, || {
        verdict.as_ref().map_or_else(|| all.text(), |(table, _)| table.to_string())
    })?;

    match verdict {
        Some((_, true)) => Err(Failure::other(format!(
            "a regression: worse than the baseline by more than {}%",
            (100.0 * args.tolerance) as f32
        ))),
        _ => Ok(SUCCESS),
    }
}

fn name_of(path: &Path) -> Cow<'_, str> {
    if files::is_dash(path) { "standard input".into() } else { path.to_string_lossy() }
}

fn open(path: &Path) -> Fallible<Saved> {
    let file = match files::is_dash(path) {
        true => Saved::open(io::stdin()),
        false => File::open(path).map_err(|cause| cause.to_string()).and_then(Saved::open),
    };
    file.map_err(|cause| Failure::usage(format!("{}: {cause}", name_of(path))))
}

impl ReportArgs {
    fn read(&self, path: &Path, file: Saved) -> Fallible<Collection> {
        let name = name_of(path);
        let all = match RecordKind::of(&file.start()) {
            Some(_) => Err(tasks::ALONE.into()),
            None => Collection::read(file, &name, self.unit),
        };
        let chosen =
            all.and_then(|all| if self.only.is_empty() { Ok(all) } else { all.select(&self.only) });
        chosen.map_err(|cause| Failure::usage(format!("{name}: {cause}")))
    }
}

fn unit(text: &str) -> Result<Span, &'static str> {
    format!("1{text}")
        .parse()
        .ok()
        .filter(|_| text.starts_with(char::is_alphabetic))
        .ok_or("choose from ns, us, ms and s")
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    let share = match text.strip_suffix('%') {
        Some(percent) => percent.parse().ok().map(|percent: f64| percent / 100.0),
        // A bare 10 is more likely meant as 10% than as ten times.
        None => text.parse().ok().filter(|&share| share <= 1.0),
    };
    share
        .filter(|share| share.is_finite() && *share >= 0.0)
        .ok_or("it is a share such as 10% or 0.1")
}
