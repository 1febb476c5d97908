//! Response by job size, beside the ideal's: who gained from a run's order of jobs, and who paid.

use serde::{Deserialize, Serialize};
use spadger_core::count;
use spadger_loadgen::{Ideal, Latencies, Measurement};

use crate::figures::{micros, ratio};
use crate::latency::Micros;
use crate::{Record, Table};

/// Mean response counts as better than the ideal's below this multiple of it.
pub(crate) const BETTER: f64 = 0.99;
/// Jobs of one size count as having gained, or paid, by this factor or more.
const NOTABLE: f64 = 1.1;

/// The jobs that asked for at least `from_work_secs` of slot time, and for less than `to_work_secs`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SizeBand {
    pub(crate) from_work_secs: f64,
    pub(crate) to_work_secs: f64,
    pub(crate) job_response_us: Micros,
    pub(crate) ideal_response_us: Micros,
}

impl SizeBand {
    /// A band for each size of which a job succeeded. `response` is that of all the jobs.
    pub(crate) fn all(measurement: &Measurement, response: &Latencies, ideal: &Ideal) -> Vec<Self> {
        let ideals = ideal.by_size.split(&ideal.response);
        let bands = measurement.by_size.split(response).into_iter().map(|(size, response)| {
            let ideal = ideals.iter().find(|(other, _)| *other == size);
            Self {
                from_work_secs: size.work_secs().start,
                to_work_secs: size.work_secs().end,
                job_response_us: Micros::new(&response),
                ideal_response_us: ideal.map(|(_, ideal)| Micros::new(ideal)).unwrap_or_default(),
            }
        });
        bands.collect()
    }

    /// The ideal's figures, if they are of the same jobs.
    pub(crate) fn ideal(&self) -> Option<Micros> {
        Some(self.ideal_response_us).filter(|ideal| ideal.count == self.job_response_us.count)
    }

    fn mean_over_ideal(&self) -> Option<f64> {
        Some(self.job_response_us.mean? / self.ideal()?.mean.filter(|&mean| mean > 0.0)?)
    }
}

impl Record {
    /// Whether its mean response is below the ideal's, if the two can be compared.
    pub(crate) fn is_better_than_ideal(&self) -> Option<bool> {
        self.over_ideal(Latencies::mean).map(|over| over < BETTER)
    }
}

/// Such as `10 ms to 100 ms`.
fn range(from_secs: f64, to_secs: f64) -> String {
    if from_secs == 0.0 {
        format!("under {}", edge(to_secs))
    } else {
        format!("{} to {}", edge(from_secs), edge(to_secs))
    }
}

/// A power of ten seconds, as a round number.
fn edge(secs: f64) -> String {
    let (scale, unit) = match secs {
        1.0.. => (1.0, "s"),
        1e-3.. => (1e3, "ms"),
        _ => (1e6, "µs"),
    };
    format!("{} {unit}", count((secs * scale).round() as u64))
}

/// A row for each size, if the run's jobs have several.
pub(crate) fn table(run: &Record) -> Option<Table> {
    let mut table = Table::new(1);
    table.row(["job size (work)", "jobs", "mean", "p50", "p99", "max", "ideal mean", "mean/ideal"]);
    for band in &run.by_size {
        let Micros { count: jobs, mean, p50, p99, max, .. } = band.job_response_us;
        let ideal_mean = band.ideal().and_then(|ideal| ideal.mean);
        let mut cells = vec![range(band.from_work_secs, band.to_work_secs), count(jobs)];
        cells.extend([mean, p50, p99, max, ideal_mean].map(micros));
        cells.push(ratio(band.mean_over_ideal()));
        table.row(cells);
    }
    (run.by_size.len() > 1).then_some(table)
}

/// A row for each labelled run whose jobs have several sizes, and a column for each size.
pub(crate) fn comparison<'a>(
    runs: impl IntoIterator<Item = (String, &'a Record)>,
) -> Option<Table> {
    let runs: Vec<_> = runs.into_iter().filter(|(_, run)| run.by_size.len() > 1).collect();
    let mut ends: Vec<_> =
        runs.iter().flat_map(|(_, run)| &run.by_size).map(|band| band.to_work_secs).collect();
    ends.sort_by(f64::total_cmp);
    ends.dedup();

    let mut table = Table::new(1);
    let titles = ends.iter().map(|&end| format!("< {}", edge(end)));
    table.row(["mean/ideal by job size".to_owned()].into_iter().chain(titles));
    for (label, run) in &runs {
        let cells = ends.iter().map(|&end| {
            let band = run.by_size.iter().find(|band| band.to_work_secs == end);
            ratio(band.and_then(SizeBand::mean_over_ideal))
        });
        table.row([label.clone()].into_iter().chain(cells));
    }
    (!runs.is_empty()).then_some(table)
}

/// If the run beat the ideal: by how much, and which jobs gained and paid.
pub(crate) fn win(run: &Record) -> Option<String> {
    run.is_better_than_ideal().filter(|&is_better| is_better)?;
    let [ours, ideal] = [run.job_response_us.mean, run.ideal_response_us.mean].map(micros);
    let mut text = format!("mean response was {ours}, against {ideal} in one FIFO queue");
    let gained = sizes_where(run, |over_ideal| over_ideal <= NOTABLE.recip());
    let paid = sizes_where(run, |over_ideal| over_ideal >= NOTABLE);
    for (sizes, fate) in [(gained, "gained"), (paid, "paid")] {
        if run.by_size.len() > 1 && !sizes.is_empty() {
            text += &format!(". Jobs of {} {fate}", sizes.join(" and of "));
        }
    }
    Some(text)
}

/// The sizes whose mean over the ideal's passes `test`, with neighbours joined.
fn sizes_where(run: &Record, test: impl Fn(f64) -> bool) -> Vec<String> {
    let passes = |band: &SizeBand| band.mean_over_ideal().is_some_and(&test);
    let stretches = run.by_size.chunk_by(|a, b| passes(a) == passes(b));
    stretches
        .filter(|bands| passes(&bands[0]))
        .map(|bands| range(bands[0].from_work_secs, bands[bands.len() - 1].to_work_secs))
        .collect()
}
