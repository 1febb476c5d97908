//! The fleet's cells, schedulers and workers.

use std::collections::BTreeMap;

use maud::{Markup, html};
use spadger_core::{count, counted};
use spadger_report::figures::rate;
use spadger_report::{Table, sentence};

use super::{View, bar, empty, paged};
use crate::cli::survey::{Survey, SurveyedWorker, show_resources};
use crate::cli::web::address::Visit;
use crate::cli::web::fleet::Seen;

/// The most workers that have a tile, and that have a sentence. Those that need attention come first.
const MOST_TILES: usize = 2000;
const MOST_WARNINGS: usize = 10;

/// How a worker is doing, the worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Health {
    Shunned,
    Ailing,
    Idle,
    Busy,
}

impl Health {
    const ALL: [(Self, &str); 4] = [
        (Self::Busy, "busy"),
        (Self::Idle, "idle"),
        (Self::Ailing, "slow, troubled or draining"),
        (Self::Shunned, "shunned"),
    ];

    fn of(worker: &SurveyedWorker, seen: &Seen) -> Self {
        if worker.shunning_clients > 0 {
            Self::Shunned
        } else if worker.slow_for_clients > 0 || worker.trouble.is_some() || worker.draining {
            Self::Ailing
        } else if worker.running == 0 && seen.rates.of_worker(worker.node) == 0.0 {
            Self::Idle
        } else {
            Self::Busy
        }
    }

    fn style(self) -> &'static str {
        match self {
            Self::Shunned => "bad",
            Self::Ailing => "warning",
            Self::Idle => "quiet",
            Self::Busy => "",
        }
    }
}

pub(in crate::cli::web) fn workers(seen: &Seen, visit: &Visit<'_>) -> View {
    let survey = &seen.survey;
    let words = |worker: &SurveyedWorker| {
        let idle = if Health::of(worker, seen) == Health::Idle { "idle" } else { "" };
        [
            worker.title(),
            idle.into(),
            worker.cell.clone(),
            worker.runs(),
            show_resources([worker]),
            worker.show_labels(),
        ]
        .join("\n")
    };
    let (shown, controls) = paged(in_order(seen).into_iter(), words, visit);
    let running_column = 2 + usize::from(survey.has_cells());
    let table = survey.worker_table(shown, Some(&seen.rates), |table, worker| {
        let health = Health::of(worker, seen);
        let condition = worker.condition().or((health == Health::Idle).then(|| "idle".into()));
        table.adorn(0, |_| html! {
            (worker.name) @if let Some(condition) = condition { " " span class={ "tag " (health.style()) } { (condition) } }
        });
        table.adorn(running_column, |text| html! { (text) " " (bar(&[in_use(worker)])) });
    });
    let warnings =
        in_order(seen).into_iter().filter_map(SurveyedWorker::warning).take(MOST_WARNINGS);
    let content = html! {
        h1 { (headline(survey)) }
        div { @for warning in warnings { p { (sentence(&warning)) } } }
        section { @if survey.has_cells() { h2 { "Cells" } (cells(seen).html()) } }
        section { h2 { "Schedulers" } (survey.scheduler_table().html()) }
        section {
            h2 { "Workers" }
            @if survey.workers.is_empty() { (no_workers()) } @else { (controls) (table.html()) }
        }
    };
    View::new("workers", content)
}

/// Such as `2 schedulers and 8 workers`.
pub(super) fn headline(survey: &Survey) -> String {
    let schedulers = counted(survey.schedulers.len() as u64, "scheduler");
    format!("{schedulers} and {}", counted(survey.workers.len() as u64, "worker"))
}

/// A small square for each worker, which is filled as far as its slots are in use.
pub(super) fn tiles(seen: &Seen, visit: &Visit<'_>) -> Markup {
    if seen.survey.workers.is_empty() {
        return no_workers();
    }
    let workers =
        Vec::from_iter(in_order(seen).into_iter().map(|worker| (worker, Health::of(worker, seen))));
    html! {
        // A keyboard has the list of workers, and need not pass every tile.
        div.tiles aria-hidden="true" {
            @for (worker, health) in workers.iter().take(MOST_TILES) {
                a class={ "tile " (health.style()) } tabindex="-1"
                    href=(visit.search("/workers", &worker.name))
                    style=(format!("--use: {:.0}%", 100.0 * in_use(worker)))
                    title={ (worker.title()) ": " (worker.running) " of " (counted(worker.slots.into(), "slot")) } {}
            }
        }
        ul.legend {
            @for (health, name) in Health::ALL {
                @let so = workers.iter().filter(|(_, its)| *its == health).count() as u64;
                @if so > 0 { li { i class={ "tile " (health.style()) } {} (count(so)) " " (name) } }
            }
        }
    }
}

fn no_workers() -> Markup {
    empty(html! { "There are no workers. " code { "spadger worker" } " starts one." })
}

/// Those that need attention, and then the rest by name. Idleness comes and goes, so it moves none.
fn in_order(seen: &Seen) -> Vec<&SurveyedWorker> {
    let mut workers: Vec<_> = seen.survey.workers.iter().collect();
    workers.sort_by_cached_key(|worker| Health::of(worker, seen).min(Health::Idle));
    workers
}

fn in_use(worker: &SurveyedWorker) -> f64 {
    f64::from(worker.running) / f64::from(worker.slots)
}

fn cells(Seen { survey, rates, .. }: &Seen) -> Table {
    let mut cells = BTreeMap::<_, (u64, Vec<_>)>::new();
    for scheduler in &survey.schedulers {
        cells.entry((scheduler.cell.len(), &scheduler.cell)).or_default().0 += 1;
    }
    for worker in &survey.workers {
        cells.entry((worker.cell.len(), &worker.cell)).or_default().1.push(worker);
    }
    let mut table = Table::new(1).ending_in_text();
    table.row(["cell", "schedulers", "workers", "slots", "running", "tasks/s", "resources"]);
    for ((_, name), (schedulers, workers)) in cells {
        let sum = |of: fn(&SurveyedWorker) -> u32| {
            workers.iter().map(|it| u64::from(of(it))).sum::<u64>()
        };
        let (slots, running) = (sum(|worker| worker.slots), sum(|worker| worker.running));
        let ended = workers.iter().fold(0.0, |sum, worker| sum + rates.of_worker(worker.node));
        let counts = [schedulers, workers.len() as u64, slots, running].map(count);
        table.row(
            [name.clone()].into_iter().chain(counts).chain([rate(ended), show_resources(workers)]),
        );
        table.adorn(4, |text| html! { (text) " " (bar(&[running as f64 / slots as f64])) });
    }
    table
}
