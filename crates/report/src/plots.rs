//! Which charts some runs make. Times are in nanoseconds.

mod over_time;

use spadger_loadgen::Latencies;

use self::over_time::{Placing, latency_over_time, over_time, shares};
use crate::chart::{Axis, Chart, ChartMark, MOST_LINES, MarkShape, Pen, Point};
use crate::collection::CollectedRecord;
use crate::efficiency::{HALF, LengthSweep};
use crate::figures::{percent, rate, time};
use crate::latency::Micros;
use crate::record::TaskTime;
use crate::sizes::SizeBand;
use crate::statistics::median;
use crate::{Collection, Record};

/// Points on a curve of percentiles, and bands in a histogram.
const STEPS: u32 = 160;
const BANDS: u32 = 48;
/// Percentiles start near p20, since the few fastest jobs would stretch the other axis.
const FEWEST_NINES: f64 = 0.1;
const RESPONSE: &str = "job response";
const REPEATS: &str = "Each dot is a run, or the median of its repeats.";

/// A chart, with its heading and a line on how to read it.
pub(crate) struct Plot {
    pub(crate) id: &'static str,
    pub(crate) title: &'static str,
    pub(crate) caption: &'static str,
    pub(crate) chart: Chart,
}

/// A record and its label.
pub(crate) type Curve<'a> = (&'a str, &'a Record);

/// What gets a line: a lone scenario's streams, or as many runs as can be told apart.
///
/// Of a sweep with too many, that is the run of each line that has its highest load.
pub(crate) fn curves(collection: &Collection) -> Vec<Curve<'_>> {
    let entries = &collection.entries;
    let mut curves: Vec<_> = match &entries[..] {
        [only] if only.record.streams.len() > 1 => only
            .record
            .streams
            .iter()
            .map(|stream| (stream.settings.stream.as_deref().unwrap_or_default(), stream))
            .collect(),
        _ => {
            let is_highest = |index: usize| {
                let mut line = entries
                    .iter()
                    .enumerate()
                    .filter(|(_, other)| other.line == entries[index].line);
                line.all(|(at, other)| (demand(other), at) <= (demand(&entries[index]), index))
            };
            let kept = entries.iter().enumerate().filter(|&(index, _)| {
                entries.len() <= MOST_LINES / 2 || !is_sweep(collection) || is_highest(index)
            });
            kept.take(MOST_LINES).map(|(_, entry)| (entry.label.as_str(), &entry.record)).collect()
        }
    };
    curves.truncate(MOST_LINES);
    curves
}

/// Every plot that has something to show, in the page's order.
pub(crate) fn all(collection: &Collection) -> Vec<Plot> {
    let curves = curves(collection);
    let (first, lone) = (&collection.entries[0], collection.entries.len() == 1);
    // Faults come at the same times in all of one command's runs.
    let faults = if lone || collection.report().is_some() { &first.record.faults[..] } else { &[] };
    let runs = if lone { vec![(first.label.as_str(), &first.record)] } else { curves.clone() };
    let placing = Placing::of(&curves);
    let plot =
        |id, title, caption, chart: Option<Chart>| Some(Plot { id, title, caption, chart: chart? });
    [
        plot("efficiency", "Efficiency against task length", "The share of the fleet's time that went to the work that tasks asked for.", efficiency(&collection.length_sweeps())),
        plot("percentiles", "Latency by percentile", "Each step to the right is ten times rarer. Lower and flatter is better.", percentiles(&curves)),
        plot("histogram", "Histogram", "The share of the jobs in each band of response time.", histogram(&curves)),
        plot("sizes", "Latency by job size", "A job's size is the work that it asked for. Jobs below the dashed ideal gained, and those above it paid.", sizes(&runs)),
        plot("load-mean", "Mean latency against load", REPEATS, sweep(collection, "mean job response", |response| response.mean)),
        plot("load-p50", "Median latency against load", REPEATS, sweep(collection, "median job response", |response| response.p50)),
        plot("load-p99", "Tail latency against load", REPEATS, sweep(collection, "p99 of job response", |response| response.p99)),
        plot("search", "The capacity search", "The 99th percentile at each rate that was tried.", search(&curves)),
        plot("latency", "Latency over time", placing.caption(), latency_over_time(&curves, faults, placing)),
        plot("throughput", "Throughput over time", "Successes a second.", over_time(&curves, faults, "per second", rate, |_, moment| moment.tasks_per_sec)),
        plot("shares", "Slot time over time", "Each stream's share of the fleet's slots.", shares(&curves, faults)),
        plot("parts", "Where the time went", "The mean task, numbered as in the table below. The network's part is the least that any task spent in the fleet.", parts(&curves)),
        plot("workers", "How evenly workers were used", "A level line is an even spread.", evenness(&runs)),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn points(marks: &[ChartMark]) -> impl Iterator<Item = Point> + Clone {
    marks
        .iter()
        .flat_map(|mark| match &mark.shape {
            MarkShape::Line(points) | MarkShape::Dots(points) => &points[..],
            MarkShape::Blocks(blocks) => blocks.as_flattened(),
        })
        .copied()
}

fn line(label: &str, nth: usize, points: Vec<Point>) -> ChartMark {
    let shape = if points.len() == 1 { MarkShape::Dots(points) } else { MarkShape::Line(points) };
    ChartMark { label: label.into(), pen: Pen::Nth(nth), shape }
}

/// A line for each curve that `of` has points for.
fn lines(
    curves: &[Curve<'_>],
    of: impl Fn(&Record) -> Option<Vec<Point>>,
) -> Option<Vec<ChartMark>> {
    let each = curves.iter().enumerate().filter_map(|(nth, (label, record))| {
        Some(line(label, nth, of(record).filter(|points| !points.is_empty())?))
    });
    Some(each.collect::<Vec<_>>()).filter(|marks| !marks.is_empty())
}

/// A mark for each different one among the lines' ideals. Each comes with its line's label.
fn ideal_marks<'a>(ideals: impl Iterator<Item = (&'a str, Option<Vec<Point>>)>) -> Vec<ChartMark> {
    let mut distinct: Vec<(usize, &str, Vec<Point>)> = Vec::new();
    for (nth, (label, ideal)) in ideals.enumerate() {
        let is_new = |ideal: &Vec<Point>| distinct.iter().all(|(.., other)| other != ideal);
        if let Some(ideal) = ideal.filter(|ideal| !ideal.is_empty() && is_new(ideal)) {
            distinct.push((nth, label, ideal));
        }
    }
    let is_shared = distinct.len() == 1;
    let mark = |(nth, label, points)| {
        let shape = MarkShape::Line(points);
        if is_shared {
            ChartMark { label: "ideal".into(), pen: Pen::Reference(None), shape }
        } else {
            ChartMark { label: format!("ideal for {label}"), pen: Pen::Reference(Some(nth)), shape }
        }
    };
    distinct.into_iter().map(mark).collect()
}

fn time_axis(marks: &[ChartMark], title: &str) -> Axis {
    Axis::fitting(title, points(marks).map(|(_, y)| y), time)
}

/// The x axis counts nines: 1 is p90, and 2 is p99.
fn percentiles(curves: &[Curve<'_>]) -> Option<Chart> {
    let tail = |values: &Latencies| {
        let nines = (values.len() as f64).log10().max(0.5);
        let at = |step| nines * f64::from(step) / f64::from(STEPS);
        let value = |step| {
            if step == STEPS {
                values.max()
            } else {
                values.value_at_quantile(1.0 - 10f64.powf(-at(step)))
            }
        };
        let shown = (0..=STEPS).filter(|&step| at(step) >= FEWEST_NINES);
        shown.map(|step| (at(step), value(step) as f64)).collect::<Vec<_>>()
    };
    let mut marks = lines(curves, |record| record.histogram(Record::RESPONSE).map(tail))?;
    let ideal = |record: &Record| record.ideal().filter(|ideal| ideal.max() > 0).map(tail);
    marks.extend(ideal_marks(curves.iter().map(|&(label, record)| (label, ideal(record)))));

    let most = points(&marks).map(|(x, _)| x).fold(2.0, f64::max);
    let name = |nines: usize| {
        format!("p{:.*}", nines.saturating_sub(2), 100.0 - 10f64.powi(2 - nines as i32))
    };
    let ticks = (0..=most as usize)
        .step_by(if most >= 6.0 { 2 } else { 1 })
        .skip(1)
        .map(|nines| (nines as f64, name(nines)));
    let x = Axis::with_ticks(
        "percentile",
        FEWEST_NINES..most,
        [(2f64.log10(), "p50".into())].into_iter().chain(ticks).collect(),
    );
    Some(Chart { x, y: time_axis(&marks, RESPONSE), marks })
}

fn histogram(curves: &[Curve<'_>]) -> Option<Chart> {
    let ends = curves
        .iter()
        .filter_map(|(_, record)| record.histogram(Record::RESPONSE))
        .flat_map(|values| [values.min_nz().min(values.max()), values.max()]);
    let (least, most) = (ends.clone().min()?.max(1) as f64, ends.max()?.max(1) as f64);
    let x = Axis::fitting(RESPONSE, [least, most].into_iter(), time);
    let edge = |band: u32| {
        let along = f64::from(band) / f64::from(BANDS);
        if most > 10.0 * least { least * (most / least).powf(along) } else { x.end() * along }
    };
    let steps = |values: &Latencies| {
        let mut shares = [0.0; BANDS as usize];
        for sample in values.iter_recorded() {
            let band = (1..BANDS)
                .take_while(|&band| edge(band) < sample.value_iterated_to() as f64)
                .count();
            shares[band] += sample.count_at_value() as f64 / values.len() as f64;
        }
        let tops = (0..)
            .zip(shares)
            .flat_map(|(band, share)| [(edge(band), share), (edge(band + 1), share)]);
        [(edge(0), 0.0)].into_iter().chain(tops).chain([(edge(BANDS), 0.0)]).collect()
    };
    let marks = lines(curves, |record| record.histogram(Record::RESPONSE).map(steps))?;
    Some(Chart {
        y: Axis::linear("share of jobs", points(&marks).map(|(_, y)| y), fine_percent),
        x,
        marks,
    })
}

/// Each band of sizes stands at its middle on a logarithmic scale.
fn sizes(runs: &[Curve<'_>]) -> Option<Chart> {
    let means = |run: &Record, of: fn(&SizeBand) -> Option<Micros>| {
        let point = |band: &SizeBand| {
            let mean = of(band)?.mean.filter(|&mean| mean > 0.0)?;
            Some((band.to_work_secs * 1e9 / 10f64.sqrt(), mean * 1e3))
        };
        let points: Vec<_> = run.by_size.iter().filter_map(point).collect();
        (points.len() > 1).then_some(points)
    };
    let mut marks = Vec::new();
    for (nth, (label, run)) in runs.iter().enumerate() {
        let Some(dots) = means(run, |band| Some(band.job_response_us)) else { continue };
        marks.push(ChartMark {
            label: (*label).into(),
            pen: Pen::Nth(nth),
            shape: MarkShape::Dots(dots),
        });
    }
    marks
        .extend(ideal_marks(runs.iter().map(|&(label, run)| (label, means(run, SizeBand::ideal)))));
    let x = Axis::fitting("job size", points(&marks).map(|(x, _)| x), time);
    (!marks.is_empty()).then(|| Chart { x, y: time_axis(&marks, "mean job response"), marks })
}

fn fine_percent(share: f64) -> String {
    format!("{:.2}%", 100.0 * share)
}

fn efficiency(sweeps: &[LengthSweep]) -> Option<Chart> {
    let mut marks = Vec::new();
    for (nth, sweep) in sweeps.iter().take(MOST_LINES).enumerate() {
        let dots = sweep.samples.iter().map(|sample| (sample.length.0 as f64, sample.efficiency));
        marks.push(ChartMark {
            label: sweep.label.clone(),
            pen: Pen::Nth(nth),
            shape: MarkShape::Dots(dots.collect()),
        });
    }
    let lengths = points(&marks).map(|(length, _)| length);
    let shortest = lengths.clone().reduce(f64::min)?;
    let longest = lengths.clone().reduce(f64::max)?;
    let x = Axis::fitting("task length", lengths, time);
    let y = Axis::linear("efficiency", [1.0].into_iter(), percent);
    let half = MarkShape::Line(vec![(shortest, HALF), (longest, HALF)]);
    marks.push(ChartMark { label: percent(HALF), pen: Pen::Reference(None), shape: half });
    Some(Chart { x, y, marks })
}

fn demand(entry: &CollectedRecord) -> Option<f64> {
    entry
        .record
        .settings
        .load
        .or(entry.record.settings.rate)
        .filter(|_| entry.record.capacity.is_none())
}

fn is_sweep(collection: &Collection) -> bool {
    let same_unit = |pair: &[CollectedRecord]| {
        pair[0].record.settings.load.is_some() == pair[1].record.settings.load.is_some()
    };
    let entries = &collection.entries;
    entries.iter().all(|entry| demand(entry).is_some())
        && entries.windows(2).all(same_unit)
        && entries.windows(2).any(|pair| demand(&pair[0]) != demand(&pair[1]))
}

/// One `figure` of the response against an open loop's demand.
fn sweep(collection: &Collection, title: &str, figure: fn(Micros) -> Option<f64>) -> Option<Chart> {
    let entries = Some(&collection.entries).filter(|_| is_sweep(collection))?;
    // Files with one run each are the points of one line.
    let apart = collection.reports.len() == entries.len();
    let name = |entry: &CollectedRecord| {
        if apart { entry.record.policy.clone() } else { entry.line.clone() }
    };
    let mut names: Vec<String> = Vec::new();
    for name in entries.iter().map(name) {
        names.extend((!names.contains(&name) && names.len() < MOST_LINES).then_some(name));
    }
    let medians = |line: &str, of: &dyn Fn(&Record) -> Option<f64>| {
        let own = entries.iter().filter(|entry| name(entry) == line);
        let mut points: Vec<Point> =
            own.filter_map(|entry| Some((demand(entry)?, of(&entry.record)? * 1e3))).collect();
        points.sort_by(|a, b| a.partial_cmp(b).expect("figures are numbers"));
        let middle = |same: &[Point]| Some((same[0].0, median(same.iter().map(|&(_, y)| y))?));
        points.chunk_by(|a, b| a.0 == b.0).filter_map(middle).collect::<Vec<_>>()
    };
    let mark = |(nth, line): (usize, &String)| ChartMark {
        label: line.clone(),
        pen: Pen::Nth(nth),
        shape: MarkShape::Dots(medians(line, &|record| figure(record.job_response_us))),
    };
    let mut marks: Vec<_> = names.iter().enumerate().map(mark).collect();
    if points(&marks).count() <= marks.len() {
        // Each rate was chosen for other jobs, so no line has a second point.
        return None;
    }

    // Lines share an ideal unless their jobs or their slots differ.
    let of_ideal = |record: &Record| {
        figure(record.ideal_response_us)
            .filter(|&value| value > 0.0 && record.ideal_has_same_jobs())
    };
    marks.extend(ideal_marks(
        names.iter().map(|line| (line.as_str(), Some(medians(line, &of_ideal)))),
    ));
    let demands = points(&marks).map(|(x, _)| x);
    let x = if entries[0].record.settings.load.is_some() {
        Axis::linear("load", demands, percent)
    } else {
        Axis::fitting("tasks a second offered", demands, rate)
    };
    Some(Chart { x, y: time_axis(&marks, title), marks })
}

fn search(curves: &[Curve<'_>]) -> Option<Chart> {
    let steps = |record: &Record| {
        let mut points: Vec<Point> = record
            .capacity
            .as_ref()?
            .steps
            .iter()
            .filter_map(|step| Some((step.offered_tasks_per_sec, step.p99_us? * 1e3)))
            .collect();
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        Some(points)
    };
    let mut marks = lines(curves, steps)?;
    for mark in &mut marks {
        mark.shape = MarkShape::Dots(points(std::slice::from_ref(mark)).collect());
    }
    let x = Axis::fitting("tasks a second offered", points(&marks).map(|(x, _)| x), rate);
    Some(Chart { x, y: time_axis(&marks, "p99 of job response"), marks })
}

type TimePart = (&'static str, fn(&TaskTime) -> f64);

/// The parts of a task's time, in order.
pub(crate) const PARTS: [TimePart; 4] = [
    ("generator", |time| time.generator),
    ("waiting for a slot", |time| time.waiting),
    ("network", |time| time.network),
    ("running", |time| time.running),
];

fn parts(curves: &[Curve<'_>]) -> Option<Chart> {
    let times: Vec<_> = curves.iter().filter_map(|(_, record)| record.task_time_us).collect();
    let (rows, row) = (Some(times.len() as f64).filter(|&rows| rows > 0.0)?, |index: usize| {
        (times.len() - index) as f64 - 0.5
    });
    let half = (0.12 * rows).min(0.3);
    let mark = |(nth, (label, _)): (usize, &(&str, _))| {
        let block = |(index, time): (usize, &TaskTime)| {
            let [from, to] = [nth, nth + 1]
                .map(|parts| PARTS[..parts].iter().map(|(_, of)| of(time) * 1e3).sum());
            [(from, row(index) - half), (to, row(index) + half)]
        };
        ChartMark {
            label: (*label).into(),
            pen: Pen::Nth([3, 1, 4, 0][nth]),
            shape: MarkShape::Blocks(times.iter().enumerate().map(block).collect()),
        }
    };
    let marks: Vec<_> = PARTS.iter().enumerate().map(mark).collect();
    let y = Axis::with_ticks(
        "",
        0.0..rows,
        (0..times.len()).map(|index| (row(index), (index + 1).to_string())).collect(),
    );
    Some(Chart {
        x: Axis::linear("mean time of a task", points(&marks).map(|(x, _)| x), time),
        y,
        marks,
    })
}

fn evenness(runs: &[Curve<'_>]) -> Option<Chart> {
    let by_slots = runs.iter().all(|(_, record)| record.slot_utilization > 0.0);
    let spread = |record: &Record| {
        let used = record.worker_use.as_ref().filter(|used| used.tasks.len() > 1)?;
        let values = if by_slots {
            used.slot_utilization.clone()
        } else {
            used.tasks.iter().map(|&tasks| tasks as f64).collect()
        };
        Some(
            values
                .iter()
                .enumerate()
                .map(|(place, &value)| (place as f64 / (used.tasks.len() - 1) as f64, value))
                .collect(),
        )
    };
    let marks = lines(runs, spread)?;
    let (title, show): (_, fn(f64) -> String) =
        if by_slots { ("slots in use", percent) } else { ("tasks run", rate) };
    let x = Axis::linear("workers, from the least used to the most", [1.0].into_iter(), percent);
    Some(Chart { x, y: Axis::linear(title, points(&marks).map(|(_, y)| y), show), marks })
}
