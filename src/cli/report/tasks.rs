//! `spadger report` of one job: where its time went.

use spadger_report::Saved;
use spadger_report::tasks::TaskReport;
use spadger_run::{Console, ProgressMode, RecordKind};

use super::{ReportArgs, name_of};
use crate::cli::failure::{Failure, Fallible, SUCCESS};
use crate::cli::files::{self, Destination};
use crate::cli::note;
use crate::cli::stored::results::note_unfinished;
use crate::cli::stored::{StoredTasks, orders};

pub(super) const ALONE: &str =
    "it has the tasks of a run, which are shown by themselves: give no other file";

pub(super) enum TaskSource<'a> {
    File(RecordKind, Saved),
    Stored(&'a str),
}

/// What may stand for a stored job: a lone word that is no file.
pub(super) fn stored_job(args: &ReportArgs) -> Option<&str> {
    let [path] = &args.files[..] else { return None };
    let is_file = files::is_dash(path) || path.symlink_metadata().is_ok();
    path.to_str().filter(|word| !is_file && !word.contains('/') && args.place.may_have_jobs())
}

pub(super) async fn show(args: &ReportArgs, source: TaskSource<'_>) -> Fallible {
    let given = name_of(&args.files[0]).into_owned();
    let refuse = |cause: &str| Failure::usage(format!("{given}: {cause}"));
    let (name, report) = match source {
        TaskSource::Stored(job) => read_stored(args, job).await?,
        TaskSource::File(kind, file) => {
            let (log, is_torn) = kind.read(file.into_reader()).map_err(|cause| refuse(&cause))?;
            if is_torn {
                note("warning: the file's last line is cut short, and has been left out");
            }
            (given.clone(), TaskReport::new(log))
        }
    };
    if args.files.len() > 1 {
        return Err(refuse(ALONE));
    }
    if let Some(flag) = flag_for_runs(args) {
        return Err(refuse(&format!(
            "{flag} is for reports and histogram logs, and not for a job's tasks"
        )));
    }
    if report.log().attempts.is_empty() {
        return Err(Failure::other(format!("{name}: no task has ended")));
    }

    let forms: [(_, _, &dyn Fn() -> String); 2] = [
        (&args.html, files::PAGE, &|| report.page(&name)),
        (&args.timeline, files::TIMELINE, &|| report.trace()),
    ];
    let forms = forms.iter().filter_map(|&(path, kind, form)| {
        Some((Destination { path: path.as_ref()?, kind, is_record: false }, form))
    });
    files::check(forms.clone().map(|(file, _)| file), args.files.iter())?;
    files::deliver(&Vec::from_iter(forms.map(|(file, form)| (file, form()))), || report.text())?;
    Ok(SUCCESS)
}

fn flag_for_runs(args: &ReportArgs) -> Option<&'static str> {
    let flags = [
        ("--merge", args.merge),
        ("--only", !args.only.is_empty()),
        ("--unit", args.unit.is_some()),
        ("--baseline", args.baseline.is_some()),
        ("--svg", args.svg.is_some()),
        ("--csv", args.csv.is_some()),
        ("--hgrm", args.hgrm.is_some()),
    ];
    flags.into_iter().find_map(|(flag, is_given)| is_given.then_some(flag))
}

async fn read_stored(args: &ReportArgs, job: &str) -> Fallible<(String, TaskReport)> {
    let found = args.place.find("report", &[job.into()]).await;
    let (mut keepers, found) = found.map_err(|failure| {
        Failure::usage(format!("{job}: there is no such file, and {}", failure.into_cause()))
    })?;
    let mut tasks = StoredTasks::new(&found[0].job);
    tasks.read(&mut keepers, &found[0], None).await?;
    keepers.close().await;
    note_unfinished(&found[0], &Console::new(ProgressMode::Never));
    Ok((format!("job {}", orders::title(&found[0].job)), tasks.report))
}
