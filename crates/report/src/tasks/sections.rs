//! A report of tasks in words and tables, which the terminal and the page share.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use maud::{Markup, html};
use spadger_core::{Span, count, counted, excerpt};

use super::{Links, TaskReport, Times};
use crate::Table;
use crate::figures::{percent, significant, span, time};

/// The most rows of workers or of causes, and the most slow workers that get a sentence.
const MOST_ROWS: usize = 20;
const MOST_FINDINGS: usize = 5;
const LONGEST_COMMAND: usize = 60;

pub(super) struct Section {
    pub(super) title: &'static str,
    pub(super) findings: Vec<String>,
    pub(super) table: Table,
}

impl TaskReport {
    /// How many tasks there were, how they ended and how long they took.
    pub fn headline(&self) -> String {
        let failed = match self.failed {
            0 => "none failed".into(),
            failed => format!("{} failed", count(failed)),
        };
        let (tasks, workers) =
            (counted(self.tasks, "task"), counted(self.workers.len() as u64, "worker"));
        format!("{tasks} in {}, on {workers}: {failed}", span(self.length()))
    }

    pub(super) fn length(&self) -> Span {
        self.period.end - self.period.start
    }

    pub(super) fn sections(&self, links: Option<&Links<'_>>) -> Vec<Section> {
        let failures = (!self.failures.is_empty()).then(|| self.failures_section(links));
        let workers = (!self.workers.is_empty()).then(|| self.workers_section());
        let stragglers = (!self.stragglers.is_empty()).then(|| self.stragglers_section(links));
        [failures, Some(self.time_section()), workers, stragglers].into_iter().flatten().collect()
    }

    fn time_section(&self) -> Section {
        let parts = [
            Some(("waiting", self.waiting)),
            (!self.log.lacks_files).then_some(("moving files", self.files)),
            Some(("running", self.running)),
            (self.in_vain.seconds > 0.0).then_some(("running in vain", self.in_vain)),
        ];
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        let total = parts.iter().map(|(_, times)| times.seconds).sum::<f64>().max(1e-9);
        let mut table = Table::new(1);
        table.row(["", "share", "in all", "median", "p99", "most"]);
        for &(name, Times { seconds, median, p99, most }) in &parts {
            let sums = [name.into(), percent(seconds / total), time(seconds * 1e9)];
            table.row(sums.into_iter().chain([median, p99, most].map(span)));
        }

        let (largest, _) =
            parts.iter().max_by(|a, b| a.1.seconds.total_cmp(&b.1.seconds)).expect("it has parts");
        let at_workers = total - self.waiting.seconds;
        let at_once = significant(at_workers / self.length().as_secs_f64().max(1e-9));
        let mut findings = vec![format!(
            "The largest part of the tasks' time went in {largest}. On average, {at_once} were at workers at once."
        )];
        if self.log.lacks_waits {
            findings.push("This file has no times for submissions or for files, so waits count from the first start.".into());
        }
        Section { title: "Where the time went", findings, table }
    }

    fn workers_section(&self) -> Section {
        let name = |worker| self.log.workers.text(worker);
        let slow = || self.workers.iter().filter_map(|it| Some((it, it.slow_against?)));
        let describe = |(it, usual): (&super::WorkerTimes, Span)| {
            let (name, median) = (name(it.worker), span(it.took.median));
            format!(
                "{name} is slow: its tasks took a median of {median}, and the others' {}.",
                span(usual)
            )
        };
        let mut findings: Vec<_> = slow().take(MOST_FINDINGS).map(describe).collect();
        match slow().count() {
            0 if self.workers.len() > 1 => {
                findings.push("No worker was clearly slower than the others.".into())
            }
            slow if slow > MOST_FINDINGS => {
                findings.push(format!("In all, {} are slow.", count(slow as u64)))
            }
            _ => {}
        }

        let mut shown: Vec<_> = self.workers.iter().collect();
        if shown.len() > MOST_ROWS {
            shown.sort_by_key(|it| Reverse((it.slow_against.is_some(), it.failed, it.took.median)));
            shown.truncate(MOST_ROWS);
            findings.push(format!("These {MOST_ROWS} were the slowest, or failed the most."));
        }
        let mut table = Table::new(1);
        let columns = if self.files.seconds > 0.0 { 7 } else { 6 };
        table.row(
            &["worker", "attempts", "failed", "in all", "median", "most", "median for files"]
                [..columns],
        );
        for it in shown {
            let title = format!(
                "{}{}",
                name(it.worker),
                if it.slow_against.is_some() { " (slow)" } else { "" }
            );
            let of_successes = |time| if it.failed < it.attempts { span(time) } else { "-".into() };
            let sums = [title, count(it.attempts), count(it.failed), time(it.seconds * 1e9)];
            let times = [it.took.median, it.took.most, it.files.median].map(of_successes);
            table.row(sums.into_iter().chain(times).take(columns));
            if it.slow_against.is_some() {
                table.adorn(0, |_| html! { (name(it.worker)) " " span.tag { "slow" } });
            }
        }
        Section { title: "Workers", findings, table }
    }

    fn stragglers_section(&self, links: Option<&Links<'_>>) -> Section {
        let mut finding = format!(
            "{} took far longer than the median of {}.",
            counted(self.straggler_count as u64, "task"),
            span(self.typical)
        );
        if self.straggler_count > self.stragglers.len() {
            finding += " These took the longest.";
        }
        let mut table = Table::new(2).ending_in_text();
        table.row(["task", "worker", "started", "took", "command"]);
        for attempt in &self.stragglers {
            table.row([
                attempt.task.to_string(),
                attempt.worker.map_or("-", |worker| self.log.workers.text(worker)).into(),
                span(attempt.placed() - self.period.start),
                span(attempt.took()),
                excerpt(self.log.command(attempt.task).unwrap_or_default(), LONGEST_COMMAND),
            ]);
            table.adorn(0, |_| task_link(attempt.task, links));
        }
        Section { title: "Stragglers", findings: vec![finding], table }
    }

    fn failures_section(&self, links: Option<&Links<'_>>) -> Section {
        let mut table = Table::new(2).ending_in_text();
        table.row(["cause", "where", "tasks", "tried again", "for example"]);
        for group in self.failures.iter().take(MOST_ROWS) {
            let names: Vec<_> =
                group.workers.iter().take(3).map(|&it| self.log.workers.text(it)).collect();
            let place = match names.len() {
                0 => "-".into(),
                1 | 2 => names.join(", "),
                _ => counted(group.workers.len() as u64, "worker"),
            };
            let tasks: BTreeSet<_> = group.examples.iter().map(|&(_, task)| task).collect();
            let numbers: Vec<_> = tasks.iter().map(u64::to_string).collect();
            let cause = self.log.causes.text(group.cause).into();
            table.row([cause, place, count(group.tasks), count(group.repeated), numbers.join(" ")]);
            table.adorn(4, |_| html! { @for &task in &tasks { (task_link(task, links)) " " } });
        }
        let rarer = self.failures.len().saturating_sub(MOST_ROWS) as u64;
        let findings =
            (rarer > 0).then(|| format!("This leaves out {}.", counted(rarer, "rarer cause")));
        Section { title: "Failures", findings: findings.into_iter().collect(), table }
    }
}

fn task_link(task: u64, links: Option<&Links<'_>>) -> Markup {
    html! { @match links { Some(links) => a href=((links.task)(task)) { (task) }, None => (task) } }
}
