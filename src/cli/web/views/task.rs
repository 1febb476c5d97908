//! One task of a stored job: its command, its attempts and its output.

use maud::{Markup, html};
use spadger_core::{Span, counted};
use spadger_keeper::calls::{Content, Cursor, Excerpt};
use spadger_keeper::{Ending, EndingStatus, Part};
use spadger_report::Table;
use spadger_report::figures::span;

use super::{View, empty};
use crate::cli::failure::{Failure, Fallible};
use crate::cli::stored::results::{commands, read_task};
use crate::cli::stored::{Found, Keepers};
use crate::cli::web::address::Visit;
use crate::cli::web::fleet::WatchedFleet;
use crate::cli::web::stored::promptly;

/// The bytes that are shown of each end of a long output.
const END_BYTES: usize = 64 << 10;

#[derive(Default)]
struct ReadTask {
    command: Option<Vec<u8>>,
    ending: Option<Ending>,
    streams: [Stream; 2],
}

/// The start and the end of what a task has printed on one stream.
#[derive(Default)]
struct Stream {
    start: Vec<u8>,
    is_cut: bool,
    end: Vec<u8>,
}

pub(in crate::cli::web) async fn task(
    fleet: &WatchedFleet,
    id: &str,
    visit: &Visit<'_>,
) -> Fallible<View> {
    let found = fleet.find_stored(id).await?;
    let (id, tasks) = (found.job.id.to_string(), found.job.tasks);
    let number = visit.number::<u32>("number").filter(|number| (1..=tasks).contains(number));
    let number = number.ok_or_else(|| {
        Failure::usage(format!(
            "job {id} has {}, and none has that number",
            counted(tasks.into(), "task")
        ))
    })?;
    let task =
        promptly(async { read(fleet.stored.lock().await.keepers()?, &found, number - 1).await })
            .await?;

    let link = |number: u32| visit.link_to_task(&id, number.into());
    let content = html! {
        h1 { "Task " (number) " of " a href=(visit.link_to_job(&id)) { (found.job.name) } }
        div.controls {
            (chooser(&id, tasks, visit))
            @if number > 1 { a href=(link(number - 1)) { "Previous" } }
            @if number < tasks { a href=(link(number + 1)) { "Next" } }
        }
        div { @if let Some(command) = &task.command { pre { (String::from_utf8_lossy(command)) } } }
        div {
            @match &task.ending {
                Some(ending) => (attempts(ending).html()),
                None if task.command.is_some() => p.dim { "It is running." },
                None => (empty(html! { "It has neither ended nor printed anything." })),
            }
        }
        @for (title, stream) in ["Standard output", "Standard error"].into_iter().zip(&task.streams) {
            @if !stream.start.is_empty() || stream.is_cut {
                h2 { (title) }
                // A page drops a newline that comes first.
                pre tabindex="0" { "\n" (String::from_utf8_lossy(&stream.start)) }
                @if stream.is_cut { p.dim { "Some is left out here. " code { "spadger output " (id) " --task " (number) } " prints it all." } }
                @if !stream.end.is_empty() { pre tabindex="0" { "\n" (String::from_utf8_lossy(&stream.end)) } }
            }
        }
        @if task.ending.is_some() && task.streams.iter().all(|stream| stream.start.is_empty() && !stream.is_cut) {
            p.dim { "It printed nothing." }
        }
    };
    Ok(View::new(format!("task {number} of {}", found.job.name), content))
}

/// A form that leads to any of a job's so many `tasks`.
pub(super) fn chooser(job: &str, tasks: u32, visit: &Visit<'_>) -> Markup {
    let fields = html! {
        label { "Task " input type="number" name="number" min="1" max=(tasks) placeholder={ "1 to " (tasks) } required; }
        " " button { "Show" }
    };
    visit.form(&format!("/jobs/{job}/task"), fields)
}

/// Reads one answer's worth from the start of a task's output and, if it has ended, another at its end.
async fn read(keepers: &mut Keepers, found: &Found, task: u32) -> Fallible<ReadTask> {
    let start = Cursor { task, ..Cursor::default() };
    let (excerpts, mut next) = read_task(keepers, found, start, Content::Printed).await?;
    let command = commands(keepers, found, &excerpts).await?.pop().map(|(_, command)| command);
    let mut read = ReadTask { command, ..ReadTask::default() };
    read.add(excerpts);
    if let Some(cursor) = &mut next {
        let (ending, _) = read_task(keepers, found, start, Content::Ending).await?;
        let Some(Excerpt::Ended(Ending { parts, .. })) = ending.last() else {
            read.streams.iter_mut().for_each(Stream::cut);
            return Ok(read);
        };
        if cursor.part + 2 < *parts {
            read.streams.iter_mut().for_each(Stream::cut);
            cursor.part = parts - 2;
        }
    }
    while let Some(from) = next {
        let (excerpts, cursor) = read_task(keepers, found, from, Content::Printed).await?;
        read.add(excerpts);
        next = cursor;
    }
    Ok(read)
}

impl ReadTask {
    fn add(&mut self, excerpts: Vec<Excerpt>) {
        for excerpt in excerpts {
            match excerpt {
                Excerpt::Part(part) => self.add_part(&part),
                Excerpt::Restarted => self.streams = Default::default(),
                Excerpt::Ended(ending) => {
                    self.add_part(&ending.last);
                    self.ending = Some(ending);
                }
                Excerpt::Task { .. } | Excerpt::Unfinished => {}
            }
        }
    }

    fn add_part(&mut self, Part { stdout, stderr, .. }: &Part) {
        self.streams[0].add(stdout);
        self.streams[1].add(stderr);
    }
}

impl Stream {
    fn add(&mut self, bytes: &[u8]) {
        if self.is_cut {
            self.end.extend(bytes);
        } else {
            self.start.extend(bytes);
        }
        if self.start.len() > 2 * END_BYTES {
            (self.end, self.is_cut) = (self.start.split_off(END_BYTES), true);
        }
        self.end.drain(..self.end.len().saturating_sub(END_BYTES));
    }

    /// Notes that what comes next may not follow on.
    fn cut(&mut self) {
        self.is_cut = true;
        self.end.clear();
    }
}

fn attempts(ending: &Ending) -> Table {
    let files = ending.usage.map_or(Span::ZERO, |usage| usage.files_in + usage.files_out);
    let mut table = Table::new(2).ending_in_text();
    table.row(["attempt", "worker", "ran", "files", "how it ended"]);
    let earlier =
        ending.earlier.iter().map(|it| (&it.worker, it.ran, Span::ZERO, it.cause.clone()));
    let last = (&ending.worker, ending.ran, files, ending.describe().into_owned());
    for (number, (worker, ran, files, cause)) in (1u32..).zip(earlier.chain([last])) {
        let files = if files > Span::ZERO { span(files) } else { "-".into() };
        table.row([
            number.to_string(),
            worker.clone().unwrap_or("-".into()),
            span(ran),
            files,
            cause,
        ]);
    }
    if !matches!(ending.status, EndingStatus::Succeeded | EndingStatus::Cancelled) {
        table.adorn(4, |cause| html! { span.tag.bad { "failed" } " " (cause) });
    }
    table
}
