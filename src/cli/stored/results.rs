//! `spadger output` and `spadger fetch`: what a stored job's tasks have printed and returned.

use std::ops::Range;

use spadger_core::{count, counted};
use spadger_keeper::calls::{Content, Cursor, Excerpt, Reading, Reply, Request, State};
use spadger_run::{Console, ProgressMode, Replay, Showing};

use super::keepers::unexpected;
use super::submit::parse_stored;
use super::{Found, Keepers, PlaceArgs};
use crate::cli::failure::{Failure, Fallible, SUCCESS};

#[derive(Debug, clap::Args)]
pub(in crate::cli) struct OutputArgs {
    /// The job: an id, a name or `last`
    #[arg(value_name = "ID")]
    job: String,
    /// Only the task of this number, counting from 1
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    task: Option<u32>,
    /// Only the tasks that have failed
    #[arg(long)]
    failed: bool,
    /// Go on printing as the tasks do, until they have all ended
    #[arg(short, long)]
    follow: bool,
    /// Print a line of JSON for each task that has ended, as `run --json -` does
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    place: PlaceArgs,
}

#[derive(Debug, clap::Args)]
pub(in crate::cli) struct FetchArgs {
    /// The job: an id, a name or `last`
    #[arg(value_name = "ID")]
    job: String,
    #[command(flatten)]
    place: PlaceArgs,
}

/// Which of a job's tasks to read.
pub(super) struct Selection {
    pub(super) tasks: Range<u32>,
    pub(super) only_failed: bool,
    pub(super) follows: bool,
}

impl Selection {
    pub(super) const ALL: Self = Self { tasks: 0..u32::MAX, only_failed: false, follows: false };
}

pub(in crate::cli) async fn output(args: OutputArgs) -> Fallible {
    let (mut keepers, jobs) = args.place.find("output", &[args.job]).await?;
    let job = &jobs[0].job;
    if let Some(task) = args.task.filter(|&task| task > job.tasks) {
        let tasks = counted(job.tasks.into(), "task");
        return Err(Failure::usage(format!("job {} has {tasks}, and so no task {task}", job.id)));
    }
    let tasks = args.task.map_or(Selection::ALL.tasks, |task| task - 1..task);
    let selection = Selection { tasks, only_failed: args.failed, follows: args.follow };
    let showing = if args.json { Showing::Json } else { Showing::Output };
    let console = Console::new(ProgressMode::Never);
    let (_, status) = replay(&mut keepers, &jobs[0], selection, showing, &console).await?;
    if !args.follow && status.is_none() {
        note_unfinished(&jobs[0], &console);
    }
    keepers.close().await;
    Ok(status.unwrap_or(SUCCESS))
}

pub(in crate::cli) async fn fetch(args: FetchArgs) -> Fallible {
    let (mut keepers, jobs) = args.place.find("fetch", &[args.job]).await?;
    let job = &jobs[0].job;
    if job.tenant.id != keepers.tenant.id {
        return Err(Failure::usage(format!(
            "job {} is {}'s, who has chosen where its files go: fetch it with that tenant's key",
            job.id, job.tenant.name
        )));
    }
    let console = Console::new(ProgressMode::Never);
    let (files, status) =
        replay(&mut keepers, &jobs[0], Selection::ALL, Showing::Files, &console).await?;
    keepers.close().await;
    let lack = match (files.unsaved(), job.tasks - job.succeeded) {
        (0, 0) => return Ok(status.unwrap_or(SUCCESS)),
        (0, tasks) => format!("{} did not succeed, or not yet", counted(tasks.into(), "task")),
        (tasks, _) => format!("the files of {} were not saved", counted(tasks, "task")),
    };
    Err(Failure::other(format!("the results of job {} are incomplete: {lack}", job.id)))
}

/// Reads a job's results and shows them. It also returns an exit status, if their reader has gone.
pub(super) async fn replay(
    keepers: &mut Keepers,
    found: &Found,
    Selection { tasks, only_failed, follows }: Selection,
    showing: Showing,
    console: &Console,
) -> Fallible<(Replay, Option<u8>)> {
    let mut replay = open_replay(keepers, found, showing, console).await?;
    let Found { keeper, job } = found;
    let mut next = Some(Cursor { task: tasks.start, ..Cursor::default() });
    while let Some(from) = next {
        let (until, content) = (tasks.end, showing.content());
        let request =
            Request::Read(Reading { job: job.id, from, until, only_failed, content, follows });
        let reply = match follows {
            true => keepers.call_patiently(keeper, &request).await?,
            false => keepers.call(keeper, &request).await?,
        };
        let Reply::Results(excerpts, cursor) = reply else { return Err(unexpected()) };
        if let Some(status) = replay.show(excerpts).map_err(Failure::other)? {
            return Ok((replay, Some(status)));
        }
        next = cursor;
    }
    Ok((replay, None))
}

async fn open_replay(
    keepers: &mut Keepers,
    Found { keeper, job }: &Found,
    showing: Showing,
    console: &Console,
) -> Fallible<Replay> {
    let Reply::Presentation(presentation) = keepers.call(keeper, &Request::Present(job.id)).await?
    else {
        return Err(unexpected());
    };
    let submitted_at = std::time::UNIX_EPOCH + job.submitted_at;
    Replay::open(&presentation, submitted_at, parse_stored, showing, console.clone())
        .map_err(Failure::other)
}

/// Reads some of one task's results, from this place on.
pub(in crate::cli) async fn read_task(
    keepers: &mut Keepers,
    Found { keeper, job }: &Found,
    from: Cursor,
    content: Content,
) -> Fallible<(Vec<Excerpt>, Option<Cursor>)> {
    let reading = Reading {
        job: job.id,
        from,
        until: from.task + 1,
        only_failed: false,
        content,
        follows: false,
    };
    match keepers.call(keeper, &Request::Read(reading)).await? {
        Reply::Results(excerpts, next) => Ok((excerpts, next)),
        _ => Err(unexpected()),
    }
}

/// The commands of the tasks that these excerpts begin, each with its task's number from 1.
pub(in crate::cli) async fn commands(
    keepers: &mut Keepers,
    found: &Found,
    excerpts: &[Excerpt],
) -> Fallible<Vec<(u64, Vec<u8>)>> {
    let replay =
        open_replay(keepers, found, Showing::Failures, &Console::new(ProgressMode::Never)).await?;
    let command = |excerpt: &Excerpt| match excerpt {
        Excerpt::Task { task, item } => Some((u64::from(*task) + 1, replay.command(*task, item))),
        _ => None,
    };
    Ok(excerpts.iter().filter_map(command).collect())
}

/// Says so if there is, or would have been, more to come.
pub(in crate::cli) fn note_unfinished(Found { job, .. }: &Found, console: &Console) {
    let ended = job.succeeded + job.failed;
    let progress =
        format!("{} of its {} had ended", count(ended.into()), counted(job.tasks.into(), "task"));
    match &job.stopped_because {
        Some(cause) if ended < job.tasks => {
            console.say(&format!("job {} has stopped: {cause}; {progress}", job.id));
        }
        _ if job.state == State::Unfinished => {
            console.say(&format!("job {} is not over: {progress}", job.id));
        }
        _ => {}
    }
}
