//! The charts whose x axis is the time of the run.

use super::{Curve, RESPONSE, line, lines, points, time_axis};
use crate::Record;
use crate::chart::{Axis, Chart, ChartMark, MarkShape, Pen};
use crate::figures::{percent, rate};
use crate::record::{Cohort, Moment, RecordedFault};

/// The whole intervals of the measured time.
fn measured(record: &Record) -> impl Iterator<Item = &Moment> {
    let end = record.measured_secs * 1.001;
    record.timeline.iter().filter(move |moment| moment.start_secs + moment.length_secs <= end)
}

fn middle(moment: &Moment) -> f64 {
    moment.start_secs + moment.length_secs / 2.0
}

/// Where a job stands on the axis of time.
#[derive(Clone, Copy)]
pub(super) enum Placing {
    Due,
    /// Logs, merges and the first release's reports do not say when jobs were due.
    Ended,
}

impl Placing {
    pub(super) fn of(curves: &[Curve<'_>]) -> Self {
        let lacks_cohorts =
            |record: &Record| record.cohorts.is_empty() && record.job_response_us.count > 0;
        if curves.iter().any(|(_, record)| lacks_cohorts(record)) { Self::Ended } else { Self::Due }
    }

    pub(super) fn caption(self) -> &'static str {
        match self {
            Self::Due => "Jobs stand at the time when they were due.",
            Self::Ended => "Jobs stand at the time when they ended, so the first are the quickest.",
        }
    }

    fn intervals(self, record: &Record) -> Vec<Cohort> {
        let ended_in =
            |&Moment { start_secs, length_secs, p50_us, p99_us, max_us, .. }: &Moment| Cohort {
                start_secs,
                length_secs,
                p50_us,
                p99_us,
                max_us,
                ..Cohort::default()
            };
        match self {
            Self::Due => record.cohorts.clone(),
            Self::Ended => measured(record).map(ended_in).collect(),
        }
    }
}

pub(super) fn latency_over_time(
    curves: &[Curve<'_>],
    faults: &[RecordedFault],
    placing: Placing,
) -> Option<Chart> {
    type Reading = fn(&Cohort) -> Option<f64>;
    let series = |record: &Record, of: Reading| {
        let point = |interval: &Cohort| {
            let end = (interval.start_secs + interval.length_secs).min(record.measured_secs);
            Some((interval.start_secs.midpoint(end), of(interval)? * 1e3))
        };
        placing.intervals(record).iter().filter_map(point).collect::<Vec<_>>()
    };
    let (marks, title) = match curves {
        [(_, record)] => {
            let figures: [(_, Reading); 3] =
                [("p50", |at| at.p50_us), ("p99", |at| at.p99_us), ("max", |at| at.max_us)];
            let each = figures
                .into_iter()
                .enumerate()
                .map(|(nth, (label, of))| (nth, label, series(record, of)));
            (
                each.filter(|(.., points)| !points.is_empty())
                    .map(|(nth, label, points)| line(label, nth, points))
                    .collect(),
                RESPONSE,
            )
        }
        _ => (lines(curves, |record| Some(series(record, |at| at.p99_us)))?, "p99 of job response"),
    };
    (!marks.is_empty()).then(|| with_faults(time_axis(&marks, title), marks, faults))
}

/// A figure for each whole interval of the measured time. One in which nothing ended has zero.
pub(super) fn over_time(
    curves: &[Curve<'_>],
    faults: &[RecordedFault],
    title: &str,
    show: fn(f64) -> String,
    of: fn(&Record, &Moment) -> f64,
) -> Option<Chart> {
    let series = |record: &Record| {
        let (mut points, mut end) = (Vec::new(), 0.0);
        for moment in measured(record) {
            if moment.start_secs - end > moment.length_secs / 2.0 {
                points.extend(
                    [end + moment.length_secs / 2.0, moment.start_secs - moment.length_secs / 2.0]
                        .map(|at| (at, 0.0)),
                );
            }
            points.push((middle(moment), of(record, moment)));
            end = moment.start_secs + moment.length_secs;
        }
        Some(points)
    };
    let marks = lines(curves, series)?;
    Some(with_faults(Axis::linear(title, points(&marks).map(|(_, y)| y), show), marks, faults))
}

pub(super) fn shares(curves: &[Curve<'_>], faults: &[RecordedFault]) -> Option<Chart> {
    let are_streams = curves.iter().all(|(_, record)| record.slot_share.is_some());
    over_time(curves, faults, "share of the slots", percent, |record, moment| {
        moment.slot_seconds / moment.length_secs / record.settings.total_slots as f64
    })
    .filter(|_| are_streams)
}

fn with_faults(y: Axis, mut marks: Vec<ChartMark>, faults: &[RecordedFault]) -> Chart {
    let seconds =
        Axis::linear("seconds since the measured time began", points(&marks).map(|(x, _)| x), rate);
    for (role, pen) in [("scheduler", Pen::Band(0)), ("worker", Pen::Band(1))] {
        let own = faults.iter().filter(|fault| fault.role == role);
        let blocks: Vec<_> =
            own.map(|fault| [(fault.killed_secs, 0.0), (fault.restarted_secs, y.end())]).collect();
        if !blocks.is_empty() {
            marks.insert(
                0,
                ChartMark {
                    label: format!("a {role} is down"),
                    pen,
                    shape: MarkShape::Blocks(blocks),
                },
            );
        }
    }
    Chart { x: seconds, y, marks }
}
