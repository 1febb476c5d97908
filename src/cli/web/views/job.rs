//! One job: how far it has got, its buttons, and where its time has gone.

use std::collections::BTreeMap;
use std::ops::Range;

use maud::{Markup, html};
use spadger_core::{Span, count, counted};
use spadger_report::Table;
use spadger_report::figures::elapsed;
use spadger_report::html::key_figures;
use spadger_report::tasks::Links;

use super::{PAGE_ROWS, View, empty, jobs};
use crate::cli::failure::Fallible;
use crate::cli::jobs::ListedJob;
use crate::cli::stored::Found;
use crate::cli::web::address::Visit;
use crate::cli::web::fleet::{Seen, WatchedFleet};
use crate::cli::web::stored::{MOST_ATTEMPTS, promptly};

pub(in crate::cli::web) async fn job(
    fleet: &WatchedFleet,
    id: &str,
    visit: &Visit<'_>,
) -> Fallible<View> {
    let (job, found) = fleet.find(id).await?;
    let tasks = match &found {
        Some(found) => promptly(stored_tasks(fleet, found, visit)).await?,
        None => running_tasks(&job, &fleet.seen()),
    };
    let stopped_because = job.stored.as_ref().and_then(|stored| stored.stopped_because.as_ref());
    let name = if job.name.is_empty() { &job.id } else { &job.name };
    let content = html! {
        h1 { (name) }
        p.dim { (jobs::state(&job)) " · " (job.id) " · " (job.tenant) " · from " (job.user) " on " (job.host) }
        div.progress { (jobs::progress(&job)) }
        (figures(&job, found.as_ref()))
        div {
            @if let Some(why) = &job.waiting_for { p { b { "Why it waits: " } (why) } }
            @if let Some(why) = stopped_because { p { b { "Why it stopped: " } (why) } }
            (jobs::after(&job, visit))
        }
        (controls(&job, visit))
        div { (tasks) }
    };
    Ok(View::new(name, content))
}

fn figures(job: &ListedJob, found: Option<&Found>) -> Markup {
    let or_dash = |number: Option<u64>| number.map_or("-".into(), count);
    let of_all = found.map(|found| format!("of {}", counted(found.job.tasks.into(), "task")));
    let time = match found.and_then(|found| found.job.took) {
        Some(took) => ("took", elapsed(took.as_secs_f64()), None),
        None => ("age", elapsed(job.age_secs), None),
    };
    key_figures([
        ("succeeded", or_dash(job.succeeded), of_all),
        ("failed", or_dash(job.failed), None),
        ("running", count(job.running), None),
        ("waiting", count(job.waiting), None),
        time,
    ])
}

fn controls(job: &ListedJob, visit: &Visit<'_>) -> Markup {
    let order = |order: &str| visit.link(&format!("/jobs/{}/{order}", job.id));
    let can_retry = job.stored.is_some()
        && (job.failed > Some(0) || (job.has_ended() && job.state != "succeeded"));
    html! {
        div.controls {
            @if let Some(stored) = &job.stored { (super::task::chooser(&job.id, stored.tasks, visit)) }
            @if can_retry {
                form method="post" action=(order("retry")) { button { "Retry" } }
            }
            @if !job.has_ended() {
                form method="post" action=(order("cancel")) data-confirm={ "Cancel " (job.title()) "?" } { button { "Cancel" } }
            }
        }
    }
}

async fn stored_tasks(fleet: &WatchedFleet, found: &Found, visit: &Visit<'_>) -> Fallible<Markup> {
    let mut stored = fleet.stored.lock().await;
    let tasks = stored.tasks(found).await?;
    let attempts = tasks.report.log().attempts.len();
    if attempts == 0 {
        return Ok(empty(html! { "No task has ended yet. Each is drawn here when it does." }));
    }
    let id = found.job.id.to_string();
    let zoom = |window: Option<Range<Span>>| match window {
        Some(window) => {
            visit.with(&[("from", &window.start.0.to_string()), ("to", &window.end.0.to_string())])
                + "#timeline"
        }
        None => visit.with(&[]) + "#timeline",
    };
    let window =
        visit.number("from").zip(visit.number("to")).map(|(from, to)| Span(from)..Span(to));
    let links = Links { task: &|number| visit.link_to_task(&id, number), zoom: &zoom, window };
    Ok(html! {
        div.alert role="status" {
            @if attempts >= MOST_ATTEMPTS {
                "This shows only " (count(attempts as u64)) " attempts. " code { "spadger report " (id) } " reads them all."
            } @else if tasks.is_partial() {
                "Still reading: this shows the first " (count(attempts as u64)) " attempts."
            }
        }
        (tasks.report.html(Some(&links)))
    })
}

/// Where the tasks of a job that is not stored are now.
fn running_tasks(job: &ListedJob, seen: &Seen) -> Markup {
    let mut running = BTreeMap::<_, u64>::new();
    for occupant in seen.view.occupants().into_iter().filter(|it| it.client == Some(job.client.1)) {
        *running.entry(occupant.worker).or_default() += u64::from(occupant.occupancy.tasks);
    }
    let mut table = Table::new(1);
    table.row(["worker", "running"]);
    let workers =
        seen.survey.workers.iter().filter_map(|worker| Some((worker, *running.get(&worker.node)?)));
    workers.take(PAGE_ROWS).for_each(|(worker, tasks)| table.row([worker.title(), count(tasks)]));
    html! {
        p.dim {
            "This job is not stored, so its tasks' times and output go only to its client. For a timeline, give "
            code { "run" } " the flag " code { "--json FILE" } ", and then use " code { "spadger report FILE" } "."
        }
        @if !table.is_empty() { h2 { "Where it runs" } (table.html()) }
    }
}
