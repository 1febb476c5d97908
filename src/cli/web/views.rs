//! The dashboard's views, and the frame and the parts that they share.

mod job;
mod jobs;
mod overview;
mod task;
mod tenants;
mod workers;

use maud::{Markup, PreEscaped, html};
use spadger_core::count;
use spadger_report::figures::elapsed;
use spadger_report::html::page;
use spadger_report::sentence;

pub(super) use self::job::job;
pub(super) use self::jobs::jobs;
pub(super) use self::overview::overview;
pub(super) use self::task::task;
pub(super) use self::tenants::tenants;
pub(super) use self::workers::workers;
use super::address::Visit;
use super::fleet::Seen;
use crate::cli::failure::Failure;
use crate::cli::missing::Missing;

const TABS: [(&str, &str); 4] =
    [("/", "Overview"), ("/workers", "Workers"), ("/tenants", "Tenants"), ("/jobs", "Jobs")];
/// The rows of a list that are shown at once.
const PAGE_ROWS: usize = 100;
/// The most nodes that are named as missing.
const MOST_MISSING: usize = 5;

#[derive(Clone)]
pub(super) struct View {
    title: String,
    content: Markup,
    /// Any keepers that have not answered for it.
    missing: Vec<Missing>,
}

impl View {
    fn new(title: impl Into<String>, content: Markup) -> Self {
        Self { title: title.into(), content, missing: Vec::new() }
    }

    pub(super) fn of_failure(title: &str, failure: Failure) -> Self {
        Self::new(
            title,
            html! { h1 { (title) } (empty(html! { (sentence(&failure.into_cause())) })) },
        )
    }

    pub(super) fn page(&self, seen: &Seen, visit: &Visit<'_>) -> String {
        let head = html! {
            style { (PreEscaped(include_str!("dashboard.css"))) }
            script type="module" src=(visit.link("/live.js")) {}
        };
        // Without a census, any other view would say that the fleet has nothing.
        let is_known = !seen.is_lost() || visit.path == "/";
        let tab = TABS.iter().rfind(|(path, _)| visit.path.starts_with(path));
        let body = html! {
            nav.site {
                b { "Spadger" }
                @for this @ (path, name) in &TABS {
                    a href=(visit.link(path)) aria-current=[(tab == Some(this)).then_some("page")] { (name) }
                }
                button #pause type="button" aria-pressed="false" hidden { "Pause" }
            }
            div #offline.alert role="alert" {}
            main { div.alert role="alert" { (self.troubles(seen)) } div { @if is_known { (self.content) } } }
        };
        page(&self.title, head, body)
    }

    fn troubles(&self, seen: &Seen) -> Markup {
        let missing: Vec<_> = seen.survey.unreachable.iter().chain(&self.missing).collect();
        html! {
            @if seen.is_lost() {
                p { b {
                    @match seen.answered_at {
                        Some(then) => { "The fleet has been lost for " (elapsed((seen.second - then) as f64)) "." }
                        None => "The fleet has not answered yet.",
                    }
                } " This page goes on when it is back." }
            }
            @for missing in missing.iter().take(MOST_MISSING) { p { (sentence(&missing.to_string())) } }
            @if missing.len() > MOST_MISSING { p { "In all, " (count(missing.len() as u64)) " nodes do not answer." } }
        }
    }
}

/// What stands in place of a list or a plot that has nothing yet.
fn empty(advice: Markup) -> Markup {
    html! { p.empty { (advice) } }
}

/// A bar with a share that is filled, and perhaps a further one that is bad.
fn bar(shares: &[f64]) -> Markup {
    let width = |share: f64| {
        format!("width: {:.1}%", if share > 0.0 { 100.0 * share.min(1.0) } else { 0.0 })
    };
    html! { span.bar aria-hidden="true" { @for &share in shares { i style=(width(share)) {} } } }
}

/// The rows that the visit asks for, and the controls for searching and paging. `words` gives a row's text.
fn paged<'a, T>(
    rows: impl Iterator<Item = &'a T>,
    words: impl Fn(&T) -> String,
    visit: &Visit<'_>,
) -> (Vec<&'a T>, Markup) {
    let wanted = visit.text("q").unwrap_or_default();
    let folded = wanted.to_lowercase();
    let rows: Vec<_> = rows
        .filter(|row| wanted.is_empty() || words(row).to_lowercase().contains(&folded))
        .collect();
    let pages = rows.len().div_ceil(PAGE_ROWS).max(1);
    let page = visit.number("page").unwrap_or(1).clamp(1, pages);
    let shown = (page - 1) * PAGE_ROWS..(page * PAGE_ROWS).min(rows.len());
    let link = |page: usize| visit.with(&[("q", wanted), ("page", &page.to_string())]);
    let search = html! { label { "Find " input type="search" name="q" value=(wanted); } };
    let controls = html! {
        div.controls {
            (visit.form(visit.path, search))
            @if rows.is_empty() { span { "Nothing matches." } }
            @if pages > 1 { span { (shown.start + 1) " to " (shown.end) " of " (count(rows.len() as u64)) } }
            @if page > 1 { a href=(link(page - 1)) { "Previous" } }
            @if page < pages { a href=(link(page + 1)) { "Next" } }
        }
    };
    (rows[shown].into(), controls)
}
