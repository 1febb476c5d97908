//! Statistics over the repeats of a run.

/// The median of values that are sorted, of which there is at least one.
pub(crate) fn median(sorted: &[f64]) -> f64 {
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}
