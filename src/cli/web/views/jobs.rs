//! The list of jobs, both running and stored.

use maud::{Markup, html};
use spadger_core::count;

use super::{View, bar, empty, paged};
use crate::cli::jobs::{self, ListedJob};
use crate::cli::web::address::Visit;
use crate::cli::web::fleet::WatchedFleet;

pub(in crate::cli::web) async fn jobs(fleet: &WatchedFleet, visit: &Visit<'_>) -> View {
    let (mut all, missing) = fleet.list(true).await;
    all.reverse();
    all.sort_by_key(ListedJob::has_ended);
    let under_way = all.partition_point(|job| !job.has_ended());
    let words = |job: &ListedJob| {
        [&job.id, &job.name, job.state, &job.tenant, &job.user, &job.host].join("\n")
    };
    let (shown, controls) = paged(all.iter(), words, visit);
    let content = html! {
        h1 { "Jobs" }
        @if all.is_empty() {
            (empty(html! {
                "There are no jobs. One from " code { "spadger run" } " shows here while it runs, and one from "
                code { "spadger submit" } " until it is forgotten."
            }))
        } @else {
            p.dim { (count(under_way as u64)) " under way, and " (count((all.len() - under_way) as u64)) " ended." }
            (controls)
            (table(shown, visit))
        }
    };
    View { missing, ..View::new("jobs", content) }
}

/// The terminal's table, with links and progress.
pub(super) fn table<'a>(
    jobs: impl IntoIterator<Item = &'a ListedJob>,
    visit: &Visit<'_>,
) -> Markup {
    let table = jobs::table(jobs, true, |table, job| {
        table.adorn(0, |id| html! { a href=(visit.link_to_job(&job.id)) { (id) } });
        table.adorn(2, |_| html! { (state(job)) " " (progress(job)) });
        table.adorn(ListedJob::TITLES.len(), |why| html! { (why) (after(job, visit)) });
    });
    table.html()
}

pub(super) fn state(job: &ListedJob) -> Markup {
    html! { @if job.state == "failed" { span.tag.bad { (job.state) } } @else { (job.state) } }
}

/// Only a stored job's size is known before its end.
pub(super) fn progress(job: &ListedJob) -> Markup {
    let share = |tasks: Option<u64>, all: u32| tasks.unwrap_or(0) as f64 / f64::from(all);
    html! { @if let Some(stored) = &job.stored { (bar(&[job.succeeded, job.failed].map(|it| share(it, stored.tasks)))) } }
}

/// The jobs that it comes after.
pub(super) fn after(job: &ListedJob, visit: &Visit<'_>) -> Markup {
    html! {
        @if let Some(stored) = job.stored.as_ref().filter(|stored| !stored.after.is_empty()) {
            div { "after" @for id in &stored.after { " " a href=(visit.link_to_job(id)) { (id) } } }
        }
    }
}
