//! A histogram, drawn in the terminal on a logarithmic scale of time.

use spadger_loadgen::Latencies;

use crate::Table;
use crate::figures::{significant, time};

const MAX_ROWS: usize = 16;
const BAR_WIDTH: usize = 44;
/// Ways to divide a decade, the finest first, in tenths.
const STEPS: [&[u64]; 4] =
    [&[10, 12, 15, 20, 25, 30, 40, 50, 60, 80], &[10, 15, 20, 30, 50, 70], &[10, 20, 50], &[10]];

/// A row for each band: its upper edge, a bar, its share, and the share up to it.
pub(crate) fn draw(latencies: &Latencies) -> Table {
    let bands =
        STEPS.iter().map(|steps| bands(latencies, steps)).find(|bands| bands.len() <= MAX_ROWS);
    let bands = bands.unwrap_or_else(|| self::bands(latencies, &[10]));
    let (tallest, total) =
        (bands.iter().map(|&(_, jobs)| jobs).max().unwrap_or(1), latencies.len() as f64);

    let mut table = Table::new(0);
    table.row(["up to", &format!("{:BAR_WIDTH$}", "job response"), "share", "so far"]);
    let mut so_far = 0;
    for (edge, jobs) in bands {
        so_far += jobs;
        let share = significant(100.0 * jobs as f64 / total);
        let running = (1e5 * so_far as f64 / total).floor() / 1e3;
        table.row([
            time(edge as f64),
            bar(jobs as f64 / tallest as f64),
            format!("{share}%"),
            format!("{running:.3}%"),
        ]);
    }
    table
}

/// The bands from the first sample's to the last's, each as its upper edge and its count.
fn bands(latencies: &Latencies, steps: &[u64]) -> Vec<(u64, u64)> {
    let decades = (1..=18).map(|power| 10u64.pow(power));
    let mut edges =
        decades.flat_map(|decade| steps.iter().map(move |step| decade / 10 * step)).peekable();
    let mut bands = Vec::new();
    for sample in latencies.iter_recorded() {
        let value = latencies.lowest_equivalent(sample.value_iterated_to());
        if bands.is_empty() {
            while edges.next_if(|&edge| edge < value).is_some() {}
        }
        while bands.last().is_none_or(|&(edge, _)| edge < value) {
            bands.push((edges.next().unwrap_or(u64::MAX), 0));
        }
        if let Some((_, jobs)) = bands.last_mut() {
            *jobs += sample.count_at_value();
        }
    }
    bands
}

/// A bar of this share of the full width. Any share above zero gets a sliver, so that the tail shows.
pub(crate) fn bar(share: f64) -> String {
    const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (share * (8 * BAR_WIDTH) as f64).ceil() as usize;
    format!("{:BAR_WIDTH$}", "█".repeat(eighths / 8) + EIGHTHS[eighths % 8])
}
