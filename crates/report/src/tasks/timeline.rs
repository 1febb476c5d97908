//! A job's attempts by worker and time, as part of a page. Its size has a bound, whatever the job's.

use std::ops::Range;

use maud::{Markup, html};
use spadger_core::{Span, count};
use spadger_jobs::Attempt;

use super::{Links, TaskReport, in_lanes};
use crate::figures::{elapsed, span};

/// The most attempts that are drawn one by one. More are drawn as shades.
const MOST_BARS: usize = 2000;
/// The most rows for slow workers, and for the rest. Beyond that, several workers share each.
const SLOW_ROWS: usize = 10;
const OTHER_ROWS: usize = 50;
/// The steps of time in a row.
const COLUMNS: usize = 240;
const SHADES: usize = 5;
/// The most parts of the axis, each of which leads to a closer look.
const TICKS: f64 = 6.0;

struct Row<'a> {
    label: Markup,
    workers: usize,
    attempts: Vec<&'a Attempt>,
}

/// The time that is shown, since 1970.
struct Window(Range<Span>);

pub(super) fn draw(report: &TaskReport, links: Option<&Links<'_>>) -> Markup {
    let zoomed = links.and_then(|links| links.window.clone());
    let zoomed = zoomed.map(|it| it.start..it.end.min(report.length())).filter(|it| !it.is_empty());
    let shown = zoomed.clone().unwrap_or(Span::ZERO..report.length());
    let shown = shown.start..shown.end.max(shown.start + Span::micros(1));
    let window = Window(report.period.start + shown.start..report.period.start + shown.end);
    let rows = rows(report, &window);
    let attempts: usize = rows.iter().map(|row| row.attempts.len()).sum();
    let has_bars = attempts <= MOST_BARS;
    let pictures = if has_bars {
        rows.iter().map(|row| bars(report, row, &window, links)).collect()
    } else {
        shades(&rows, &window)
    };
    html! {
        section #timeline {
            h2 { "Timeline" }
            p {
                @if has_bars { "Each bar is an attempt. " }
                @else { "The stronger the colour, the more of " (count(attempts as u64)) " attempts were running. " }
                @if let Some(links) = links {
                    "Choose a time for a closer look" @if has_bars { ", or a bar for its task" } ". "
                    @if zoomed.is_some() { a href=((links.zoom)(None)) { "Show the whole job" } }
                }
            }
            div.timeline {
                span {} (axis(&shown, links))
                @for (row, picture) in rows.iter().zip(pictures) { span { (row.label) } (picture) }
            }
            ul.legend {
                li { i.ran {} "running" }
                @if has_bars && report.files.seconds > 0.0 { li { i.files {} "moving files" } }
                li { i.repeated {} "tried again" }
                li { i.lost {} "failed" }
            }
        }
    }
}

fn rows<'a>(report: &'a TaskReport, window: &Window) -> Vec<Row<'a>> {
    let name = |worker| report.log.workers.text(worker);
    let slow = report.workers.partition_point(|it| it.slow_against.is_some());
    let (slow, others) = report.workers.split_at(slow);
    let groups = [(slow, SLOW_ROWS), (others, OTHER_ROWS)]
        .map(|(workers, rows)| workers.chunks(workers.len().div_ceil(rows).max(1)));
    let (mut rows, mut row_of) = (Vec::new(), vec![0; report.workers.len()]);
    for group in groups.into_iter().flatten() {
        group.iter().for_each(|it| row_of[it.worker as usize] = rows.len());
        let label = html! {
            @if group[0].slow_against.is_some() { span.tag { "slow" } " " }
            (name(group[0].worker))
            @if group.len() > 1 { " +" (group.len() - 1) }
        };
        rows.push(Row { label, workers: group.len(), attempts: Vec::new() });
    }
    for attempt in &report.log.attempts {
        if let Some(worker) = attempt.worker
            && attempt.ended() >= window.0.start
            && attempt.placed() <= window.0.end
        {
            rows[row_of[worker as usize]].attempts.push(attempt);
        }
    }
    rows
}

impl Window {
    /// Where a time is in a row, from 0 to [`COLUMNS`].
    fn x(&self, time: Span) -> f64 {
        let Range { start, end } = self.0;
        COLUMNS as f64 * (time.min(end) - start).0 as f64 / (end - start).0 as f64
    }
}

/// The style of an attempt's running.
fn class(attempt: &Attempt) -> &'static str {
    match attempt.cause {
        None => "ran",
        Some(_) if attempt.is_repeated => "repeated",
        Some(_) => "lost",
    }
}

fn picture(lanes: u32, content: Markup) -> Markup {
    let style = format!("height: {}px", (12 * lanes).clamp(18, 96));
    let view = format!("0 0 {COLUMNS} {lanes}");
    html! { svg viewBox=(view) preserveAspectRatio="none" style=(style) aria-hidden="true" { (content) } }
}

fn bars(report: &TaskReport, row: &Row<'_>, window: &Window, links: Option<&Links<'_>>) -> Markup {
    let laid = in_lanes(row.attempts.clone());
    let block = |class: &str, lane: u32, times: Range<Span>| {
        // Even an instant is wide enough to be seen.
        let width = (window.x(times.end) - window.x(times.start)).max(0.4);
        let x = window.x(times.start).min(COLUMNS as f64 - width);
        html! { rect class=(class) x=(format!("{x:.2}")) y=(lane) width=(format!("{width:.2}")) height="1" {} }
    };
    let bar = |lane, attempt: &Attempt| {
        let ran = attempt.started..attempt.started + attempt.ran;
        html! {
            title { (describe(report, attempt)) }
            @if attempt.files() > Span::ZERO { (block("files", lane, attempt.placed()..attempt.ended())) }
            @if ran.end >= window.0.start && ran.start <= window.0.end { (block(class(attempt), lane, ran)) }
        }
    };
    let content = html! {
        @for &(lane, attempt) in &laid {
            @match links {
                // A keyboard reaches a task by its number, and need not pass every bar.
                Some(links) => a href=((links.task)(attempt.task)) tabindex="-1" { (bar(lane, attempt)) },
                None => g { (bar(lane, attempt)) },
            }
        }
    };
    picture(laid.iter().map(|&(lane, _)| lane + 1).max().unwrap_or(1), content)
}

fn describe(report: &TaskReport, attempt: &Attempt) -> String {
    let log = &report.log;
    let worker = attempt.worker.map_or("", |worker| log.workers.text(worker));
    let (waited, ran) = (span(attempt.waited), span(attempt.ran));
    let mut text = format!("task {} on {worker}: waited {waited}, ran {ran}", attempt.task);
    let cause = attempt.cause.map(|cause| log.causes.text(cause));
    text.extend(cause.into_iter().chain(log.command(attempt.task)).flat_map(|line| ["\n", line]));
    text
}

/// Each row as a strip, whose shades are of one scale, with a mark wherever an attempt has failed.
fn shades(rows: &[Row<'_>], window: &Window) -> Vec<Markup> {
    let loads: Vec<_> = rows.iter().map(|row| load(row, window)).collect();
    let most = loads.iter().flatten().fold(1e-9, |most, &load| load.max(most));
    let strip = |(row, load): (&Row<'_>, &Vec<f64>)| {
        let shade_of = |column: usize| (SHADES as f64 * load[column] / most - 1e-6).ceil() as usize;
        let mut marks = [("repeated", [false; COLUMNS]), ("lost", [false; COLUMNS])];
        for attempt in row.attempts.iter().filter(|attempt| attempt.cause.is_some()) {
            let column = (window.x(attempt.ended()) as usize).min(COLUMNS - 1);
            marks[usize::from(!attempt.is_repeated)].1[column] = true;
        }
        let content = html! {
            @for shade in 1..=SHADES {
                path.ran opacity=(shade as f64 / SHADES as f64) d=(outline(|column| shade_of(column) == shade)) {}
            }
            @for (class, columns) in marks { path class=(class) d=(outline(|column| columns[column])) {} }
        };
        picture(1, content)
    };
    rows.iter().zip(&loads).map(strip).collect()
}

/// The mean number of attempts at each of a row's workers, in each column.
fn load(row: &Row<'_>, window: &Window) -> Vec<f64> {
    let mut changes = vec![0.0; COLUMNS + 2];
    for attempt in &row.attempts {
        for (time, change) in [(attempt.placed(), 1.0), (attempt.ended(), -1.0)] {
            let x = window.x(time);
            changes[x as usize] += change * (1.0 - x.fract());
            changes[x as usize + 1] += change * x.fract();
        }
    }
    let add = |sum: &mut f64, change: &f64| {
        *sum += change;
        Some(*sum / row.workers as f64)
    };
    changes[..COLUMNS].iter().scan(0.0, add).collect()
}

/// The path that covers the columns which are `filled`.
fn outline(filled: impl Fn(usize) -> bool) -> String {
    let columns: Vec<_> = (0..COLUMNS).filter(|&column| filled(column)).collect();
    let runs = columns.chunk_by(|a, b| a + 1 == *b);
    runs.map(|run| format!("M{} 0h{1}v1h-{1}z", run[0], run.len())).collect()
}

/// Round parts of the `shown` time, which counts from the job's start.
fn axis(shown: &Range<Span>, links: Option<&Links<'_>>) -> Markup {
    let length = (shown.end - shown.start).0;
    let step = round_step(length as f64 / TICKS);
    let label = |tick: u64| match step.ilog10() {
        _ if step >= Span::secs(15).0 => elapsed(tick as f64 / 1e9),
        power if shown.end < Span::secs(1) => {
            format!("{:.*} ms", 6usize.saturating_sub(power as usize), tick as f64 / 1e6)
        }
        power => format!("{:.*} s", 9usize.saturating_sub(power as usize), tick as f64 / 1e9),
    };
    html! {
        div.axis {
            @for tick in (shown.start.0 / step * step..shown.end.0).step_by(step as usize) {
                @let part = Span(tick).max(shown.start)..(Span(tick) + Span(step)).min(shown.end);
                @let share = (part.end - part.start).0 as f64 / length as f64;
                @let text = if tick < shown.start.0 || share < 0.5 / TICKS { "\u{a0}".into() } else { label(tick) };
                @let style = format!("width: {:.3}%", 100.0 * share);
                @match links {
                    Some(links) => a style=(style) href=((links.zoom)(Some(part))) aria-label={ "Zoom in from " (label(tick)) } { (text) },
                    None => span style=(style) { (text) },
                }
            }
        }
    }
}

/// The least round number of nanoseconds that is at least `nanos`.
fn round_step(nanos: f64) -> u64 {
    let decimal =
        |powers: Range<u32>| powers.flat_map(|power| [1, 2, 5].map(|step| step * 10u64.pow(power)));
    let of_a_clock = [10, 15, 30, 60, 120, 300, 600, 1800].map(|secs| Span::secs(secs).0);
    let hours = decimal(0..6).map(|hours| Span::secs(3600 * hours).0);
    let mut steps = decimal(3..10).chain(of_a_clock).chain(hours);
    steps.find(|&step| step as f64 >= nanos).unwrap_or(u64::MAX)
}
