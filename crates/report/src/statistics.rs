//! Statistics over the repeats of a run.

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut sorted: Vec<_> = values.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    Some(sorted[sorted.len().checked_sub(1)? / 2].midpoint(sorted[sorted.len() / 2]))
}
