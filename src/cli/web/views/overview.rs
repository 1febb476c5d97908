//! The fleet at a glance: its throughput and latency, its workers, and its jobs that are under way.

use std::cmp::Reverse;

use maud::{Markup, html};
use spadger_core::{count, counted};
use spadger_report::figures::{percent, rate};
use spadger_report::html::key_figures;
use spadger_report::live::{LONGEST_WINDOW, percentile};

use super::{View, empty, jobs, workers};
use crate::cli::survey::show_resources;
use crate::cli::web::address::Visit;
use crate::cli::web::fleet::{Seen, WatchedFleet};

/// The seconds that the plots may cover.
const WINDOWS: [(u64, &str); 3] = [(60, "minute"), (600, "ten minutes"), (LONGEST_WINDOW, "hour")];
const MOST_JOBS: usize = 8;

pub(in crate::cli::web) async fn overview(fleet: &WatchedFleet, visit: &Visit<'_>) -> View {
    let (mut under_way, missing) = fleet.list(false).await;
    under_way.sort_by_key(|job| Reverse(job.running));
    let seen = &*fleet.seen();
    let asked = WINDOWS.into_iter().find(|&(seconds, _)| visit.number("window") == Some(seconds));
    let (window, period) = asked.unwrap_or(WINDOWS[0]);
    let content = html! {
        div { @if !seen.is_lost() { h1 { (workers::headline(&seen.survey)) } (figures(seen)) } }
        div.controls {
            span { "The last" }
            @for (seconds, name) in WINDOWS {
                a href=(visit.with(&[("window", &seconds.to_string())])) aria-current=[(seconds == window).then_some("true")] { (name) }
            }
        }
        div {
            @match seen.history.plots(seen.second, window) {
                Some(plots) => (plots),
                None => (empty(html! { "No task has ended in the last " (period) ". Throughput and latency are drawn here when one does." })),
            }
        }
        section hidden[seen.is_lost()] {
            h2 { "Workers" }
            p.dim { (show_resources(&seen.survey.workers)) }
            (workers::tiles(seen, visit))
        }
        section hidden[seen.is_lost()] {
            h2 { "Jobs under way" }
            @if under_way.is_empty() { p.dim { "There are none." } }
            @else { (jobs::table(under_way.iter().take(MOST_JOBS), visit)) }
            @if under_way.len() > MOST_JOBS { a href=(visit.link("/jobs")) { "See all " (count(under_way.len() as u64)) } }
        }
    };
    View { missing, ..View::new("overview", content) }
}

fn figures(Seen { survey, rates, history, second, .. }: &Seen) -> Markup {
    let running: u64 = survey.workers.iter().map(|worker| u64::from(worker.running)).sum();
    let slots: u64 = survey.workers.iter().map(|worker| u64::from(worker.slots)).sum();
    let waiting = survey.schedulers.iter().map(|scheduler| scheduler.waiting).sum();
    let failed = rates.total(|tenant| tenant.unsuccessful);
    let latencies = history.recent_latencies(*second);
    let latency = |title, share| (title, percentile(&latencies, share), None);
    key_figures([
        (
            "tasks a second",
            rate(rates.total(|tenant| tenant.succeeded)),
            (failed > 0.0).then(|| format!("and {} failed", rate(failed))),
        ),
        latency("p50", 0.5),
        latency("p99", 0.99),
        latency("p99.9", 0.999),
        (
            "slots in use",
            percent(running as f64 / slots.max(1) as f64),
            Some(format!("{} of {}", count(running), counted(slots, "slot"))),
        ),
        ("waiting", count(waiting), Some("at the schedulers".into())),
    ])
}
