//! A running fleet's last hour, and its plots.

use std::collections::VecDeque;
use std::ops::Range;

use maud::{Markup, html};
use spadger_wire::Waits;

use crate::chart::{Axis, Chart, ChartMark, MarkShape, Pen, Point};
use crate::figures::{elapsed, percent, rate, span, time};
use crate::html::figure;
use crate::plots::Plot;

/// The seconds that are remembered.
pub const LONGEST_WINDOW: u64 = 3600;
/// The steps of time in a plot.
const COLUMNS: u64 = 60;
/// The latest seconds, of which the histogram is.
const RECENT: u64 = 5;
/// For each shade of the heat map: the least share of a column's tasks that it stands for, its strength and its label.
const SHADES: [(f64, u8, &str); 5] = [
    (0.3, 100, "over 30%"),
    (0.1, 72, "over 10%"),
    (0.01, 48, "over 1%"),
    (0.001, 30, "over 0.1%"),
    (0.0, 16, "fewer"),
];

/// How many tasks fell in each bucket of [`Waits`].
pub type Buckets = [u64; Waits::BOUNDS.len() + 1];

/// What a fleet did in one second.
#[derive(Clone, Debug)]
pub struct Tick {
    /// Which second, counted from any start.
    pub second: u64,
    /// Tasks a second that succeeded.
    pub succeeded: f64,
    /// Attempts a second that failed, timed out or were lost.
    pub unsuccessful: f64,
    /// Those of the successes.
    pub latencies: Buckets,
}

/// The latest ticks. A second in which the fleet did not answer has none.
#[derive(Clone, Debug, Default)]
pub struct History(VecDeque<Tick>);

/// The ticks of one step of a plot.
struct Column {
    /// Its seconds, from the present.
    seconds: Range<f64>,
    succeeded: f64,
    unsuccessful: f64,
    latencies: Buckets,
}

/// The time within which this `share` of the tasks fell, as in `≤ 1.50 ms`, or a dash if there are none.
pub fn percentile(buckets: &Buckets, share: f64) -> String {
    let (total, mut so_far) = (buckets.iter().sum::<u64>(), 0);
    let bucket = buckets.iter().position(|tasks| {
        so_far += tasks;
        so_far as f64 >= share * total as f64
    });
    match bucket.and_then(|bucket| Waits::BOUNDS.get(bucket)) {
        _ if total == 0 => "-".into(),
        Some(&bound) => format!("≤ {}", span(bound)),
        None => format!("over {}", span(Waits::BOUNDS[Waits::BOUNDS.len() - 1])),
    }
}

/// The buckets of them all.
pub fn sum<'a>(all: impl Iterator<Item = &'a Buckets>) -> Buckets {
    all.fold([0; _], |sum, one| std::array::from_fn(|bucket| sum[bucket] + one[bucket]))
}

impl History {
    /// Adds the latest tick, and forgets any that are too old.
    pub fn push(&mut self, tick: Tick) {
        while self.0.pop_front_if(|old| old.second + LONGEST_WINDOW <= tick.second).is_some() {}
        self.0.push_back(tick);
    }

    /// The latencies of the few seconds up to `now`.
    pub fn recent_latencies(&self, now: u64) -> Buckets {
        let recent = self.0.iter().rev().take_while(|tick| tick.second + RECENT > now);
        sum(recent.map(|tick| &tick.latencies))
    }

    /// The plots of a `window` of so many seconds, up to `now`. There are none if no task ended in it.
    pub fn plots(&self, now: u64, window: u64) -> Option<Markup> {
        let columns = self.columns(now, window);
        if columns.iter().all(|column| column.succeeded + column.unsuccessful == 0.0) {
            return None;
        }
        let ago = |quarter: u64| match (window * quarter / 4) as f64 {
            0.0 => (0.0, "now".into()),
            seconds => (-seconds, elapsed(seconds)),
        };
        let x = Axis::with_ticks("time ago", -(window as f64)..0.0, (0..=4).map(ago).collect());
        let y = latency_axis(&sum(columns.iter().map(|column| &column.latencies)));
        let plots = [
            throughput(&columns, x.clone()),
            heat_map(&columns, x, y.clone()),
            histogram(&self.recent_latencies(now), y),
        ];
        Some(html! { div.plots { @for plot in &plots { (figure(plot, html! {})) } } })
    }

    fn columns(&self, now: u64, window: u64) -> Vec<Column> {
        let width = window.div_ceil(COLUMNS).max(1);
        let ticks: Vec<_> = self.0.iter().filter(|tick| tick.second + window > now).collect();
        let column = |ticks: &[&Tick]| {
            let start = (ticks[0].second / width * width) as f64 - (now + 1) as f64;
            let mean =
                |of: fn(&&Tick) -> f64| ticks.iter().map(of).sum::<f64>() / ticks.len() as f64;
            Column {
                seconds: start..start + width as f64,
                succeeded: mean(|tick| tick.succeeded),
                unsuccessful: mean(|tick| tick.unsuccessful),
                latencies: sum(ticks.iter().map(|tick| &tick.latencies)),
            }
        };
        ticks.chunk_by(|a, b| a.second / width == b.second / width).map(column).collect()
    }
}

/// The nanoseconds that a bucket covers. The first and the last, which are open, are drawn one step wide.
fn edges(bucket: usize) -> Range<f64> {
    let bound = |bucket: usize| Waits::BOUNDS.get(bucket).map(|bound| bound.0 as f64);
    match (bucket.checked_sub(1).and_then(bound), bound(bucket)) {
        (Some(low), Some(high)) => low..high,
        (low, high) => {
            let edge = low.or(high).unwrap_or(1.0);
            if low.is_some() { edge..edge * 1.5 } else { edge * 0.7..edge }
        }
    }
}

/// Whole decades, so that the axis seldom changes.
fn latency_axis(buckets: &Buckets) -> Axis {
    let first = buckets.iter().position(|&tasks| tasks > 0).unwrap_or(0);
    let last = buckets.iter().rposition(|&tasks| tasks > 0).unwrap_or(0);
    let least = (edges(first).start * 1.01).log10().floor() as i32;
    let most = ((edges(last).end * 0.99).log10().ceil() as i32).max(least + 2);
    let ticks = (least..=most).map(|power| 10f64.powi(power)).collect();
    Axis::logarithmic("latency", 10f64.powi(least)..10f64.powi(most), ticks, time)
}

fn throughput(columns: &[Column], x: Axis) -> Plot {
    let line = |label: &str, nth, of: fn(&Column) -> f64| {
        let point =
            |column: &Column| (column.seconds.start.midpoint(column.seconds.end), of(column));
        let shape = MarkShape::Line(columns.iter().map(point).collect());
        ChartMark { label: label.into(), pen: Pen::Nth(nth), shape }
    };
    let mut marks = vec![line("succeeded", 0, |column| column.succeeded)];
    if columns.iter().any(|column| column.unsuccessful > 0.0) {
        marks.push(line("failed", 1, |column| column.unsuccessful));
    }
    let rates = columns.iter().map(|column| column.succeeded.max(column.unsuccessful));
    let y = Axis::linear("tasks a second", rates, rate);
    let caption = "The tasks that have ended, over all the schedulers.";
    Plot { id: "throughput", title: "Throughput", caption, chart: Chart { x, y, marks } }
}

fn heat_map(columns: &[Column], x: Axis, y: Axis) -> Plot {
    let mut blocks: [Vec<[Point; 2]>; SHADES.len()] = Default::default();
    let totals: Vec<u64> = columns.iter().map(|column| column.latencies.iter().sum()).collect();
    for bucket in 0..=Waits::BOUNDS.len() {
        let Range { start: low, end: high } = edges(bucket);
        for (Column { seconds, latencies, .. }, &total) in columns.iter().zip(&totals) {
            let share = latencies[bucket] as f64 / total as f64;
            let Some(shade) = SHADES.iter().position(|&(least, ..)| share > least) else {
                continue;
            };
            match blocks[shade].last_mut() {
                Some([_, corner]) if *corner == (seconds.start, high) => corner.0 = seconds.end,
                _ => blocks[shade].push([(seconds.start, low), (seconds.end, high)]),
            }
        }
    }
    let mark = |((_, strength, label), blocks): ((_, _, &str), _)| ChartMark {
        label: label.into(),
        pen: Pen::Heat(strength),
        shape: MarkShape::Blocks(blocks),
    };
    let marks = SHADES.into_iter().zip(blocks).map(mark).collect();
    let caption = "The share of each moment's tasks that took so long.";
    Plot { id: "heat", title: "Latency over time", caption, chart: Chart { x, y, marks } }
}

fn histogram(buckets: &Buckets, x: Axis) -> Plot {
    let total = buckets.iter().sum::<u64>() as f64;
    let filled = buckets.iter().enumerate().filter(|&(_, &tasks)| tasks > 0);
    let block = |(bucket, &tasks): (_, &u64)| {
        [(edges(bucket).start, 0.0), (edges(bucket).end, tasks as f64 / total)]
    };
    let blocks: Vec<_> = filled.map(block).collect();
    let y = Axis::linear("share of tasks", blocks.iter().map(|[_, top]| top.1), percent);
    let label = if blocks.is_empty() { "no task has just ended" } else { "the last five seconds" };
    let mark =
        ChartMark { label: label.into(), pen: Pen::Nth(0), shape: MarkShape::Blocks(blocks) };
    let caption = "From reaching a scheduler to ending there.";
    Plot {
        id: "histogram",
        title: "Latency now",
        caption,
        chart: Chart { x, y, marks: vec![mark] },
    }
}

#[cfg(test)]
mod tests {
    use spadger_core::Span;

    use super::*;

    fn tick(second: u64, latencies: &[(Span, u64)]) -> Tick {
        let mut waits = Waits::default();
        latencies.iter().for_each(|&(latency, tasks)| waits.record(latency, tasks));
        Tick { second, succeeded: 1.0, unsuccessful: 0.0, latencies: waits.buckets() }
    }

    #[test]
    fn percentiles_are_the_bounds_of_their_buckets() {
        let spread = [(Span::micros(90), 98), (Span::millis(4), 1), (Span::secs(500), 1)];
        let shown = [0.5, 0.99, 0.999].map(|share| percentile(&tick(0, &spread).latencies, share));
        assert_eq!(shown, ["≤ 100 µs", "≤ 5.00 ms", "over 100 s"]);
        assert_eq!(percentile(&[0; _], 0.5), "-");
    }

    #[test]
    fn a_history_keeps_an_hour_and_its_plots_do_not_grow() {
        let mut history = History::default();
        for second in 0..2 * LONGEST_WINDOW {
            history.push(tick(second, &[(Span::micros(10 << (second % 20)), 1)]));
        }
        let now = 2 * LONGEST_WINDOW - 1;
        assert_eq!(history.0.len() as u64, LONGEST_WINDOW);
        assert_eq!(history.columns(now, LONGEST_WINDOW).len() as u64, COLUMNS);
        assert_eq!(history.recent_latencies(now).iter().sum::<u64>(), RECENT);
        assert!(history.plots(now, 60).is_some());
        assert!(history.plots(now + 60, 60).is_none());
    }
}
