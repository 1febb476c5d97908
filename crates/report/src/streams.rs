//! A scenario's streams in one table.

use spadger_core::count;

use crate::figures::{micros, rate, share};
use crate::{Record, Table};

type StreamColumn = (&'static str, fn(&Record) -> Option<String>);

/// Those that no stream has anything for are left out.
const COLUMNS: [StreamColumn; 11] = [
    ("tenant", |stream| {
        Some(format!("{} × {}", stream.settings.tenant.as_ref()?, stream.settings.weight?))
    }),
    ("priority", |stream| {
        stream
            .settings
            .priority
            .filter(|&priority| priority != 0)
            .map(|priority| priority.to_string())
    }),
    ("tasks/s", |stream| Some(rate(stream.tasks_per_sec))),
    ("slot time", |stream| stream.slot_share.map(share)),
    ("efficiency", |stream| stream.efficiency.map(share)),
    ("p50", |stream| Some(micros(stream.job_response_us.p50))),
    ("p99", |stream| Some(micros(stream.job_response_us.p99))),
    ("max", |stream| Some(micros(stream.job_response_us.max))),
    ("preferred", |stream| stream.preferred_share.map(share)),
    ("preempted", |stream| (stream.preemptions > 0).then(|| count(stream.preemptions))),
    ("not done", |stream| {
        Some(stream.tasks.submitted.saturating_sub(stream.tasks.succeeded))
            .filter(|&left| left > 0)
            .map(count)
    }),
];

/// A row for each stream of each run, after the run's label.
pub(crate) fn table<'a>(runs: impl IntoIterator<Item = (String, &'a Record)>) -> Table {
    let named = |(label, run): (String, &'a Record)| {
        let name = move |stream: &Record| {
            format!("{label} {}", stream.settings.stream.as_deref().unwrap_or_default())
        };
        run.streams.iter().map(move |stream| (name(stream).trim().to_owned(), stream))
    };
    let streams: Vec<_> = runs.into_iter().flat_map(named).collect();
    let columns =
        COLUMNS.iter().filter(|(_, cell)| streams.iter().any(|(_, stream)| cell(stream).is_some()));

    let mut table = Table::new(1);
    table.row(["stream"].into_iter().chain(columns.clone().map(|(title, _)| *title)));
    for (name, stream) in &streams {
        table.row(
            [name.clone()]
                .into_iter()
                .chain(columns.clone().map(|(_, cell)| cell(stream).unwrap_or("-".into()))),
        );
    }
    table
}
