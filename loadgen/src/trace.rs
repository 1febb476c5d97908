//! Recorded workloads: `.tr`, `.swf`, tables such as CSV, and `run`'s results, plain or gzipped.
//!
//! Each format's reader passes its rows to a `Draft`, which groups them into jobs.

mod calendar;
mod columns;
mod draft;
mod fixed_width;
mod header;
mod layout;
mod lines;
mod number;
mod reading;
mod refusal;
mod results;
mod sacct;
mod spaced;
mod splitter;
mod table;
mod tool;

use std::io::{Cursor, Read};

use spadger_core::Span;

pub use self::columns::NamedColumns;
use self::draft::TraceDraft;
use self::lines::{TraceLines, TraceText, unreadable};
pub use self::reading::TraceReading;

/// Bytes in one line.
pub const MAX_LINE: usize = 32 << 20;

/// Jobs in order of arrival, the first at zero.
#[derive(Debug, PartialEq, Eq)]
pub struct Trace {
    jobs: Vec<TraceJob>,
    tasks: usize,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct TraceJob {
    arrival: Span,
    lengths: Vec<Span>,
}

/// How a trace is laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TraceFormat {
    /// A job a line: arrival, task count, mean length, then each length.
    Tr,
    /// The Standard Workload Format.
    Swf,
    /// Rows that say what their fields are: under a header, or as the JSON of `spadger run`.
    Table,
}

/// What the user says about a trace.
#[derive(Clone, Debug)]
pub struct TraceOptions {
    /// What its times are divided by.
    pub speed: f64,
    /// Which columns to read. If it names none, the header decides.
    pub columns: NamedColumns,
    /// Whether a row that cannot be right is skipped, instead of refusing the file.
    pub skip_bad_rows: bool,
}

impl Default for TraceOptions {
    fn default() -> Self {
        Self { speed: 1.0, columns: NamedColumns::default(), skip_bad_rows: false }
    }
}

/// Why a trace is refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{cause}", line.map_or(String::new(), |line| format!("line {line}: ")))]
pub struct TraceError {
    /// Where, counting from 1, unless the fault is in the file as a whole.
    pub line: Option<u64>,
    /// What is wrong.
    pub cause: String,
}

impl TraceError {
    fn of_file(cause: impl ToString) -> Self {
        Self { line: None, cause: cause.to_string() }
    }
}

impl TraceFormat {
    /// The format that a file's name implies. Any other name is taken for a table.
    pub fn of(name: &str) -> Self {
        match name.to_lowercase().trim_end_matches(".gz").trim_end_matches(".txt").rsplit_once('.')
        {
            Some((_, "tr")) => Self::Tr,
            Some((_, "swf")) => Self::Swf,
            _ => Self::Table,
        }
    }
}

impl Trace {
    /// Reads a whole trace, and says how it did.
    pub fn read(
        input: impl Read,
        format: TraceFormat,
        options: &TraceOptions,
    ) -> Result<(Self, TraceReading), TraceError> {
        let (mut text, mut start) =
            (TraceText::new(input).map_err(TraceError::of_file)?, Vec::new());
        (text.by_ref().take(results::TELLING_BYTES).read_to_end(&mut start))
            .map_err(|error| TraceError::of_file(unreadable(error)))?;
        let is_results = format == TraceFormat::Table && results::begin_with(&start);
        if !options.columns.is_empty() && (is_results || format != TraceFormat::Table) {
            return Err(TraceError::of_file(
                "--columns is for tables such as CSV, and not for .tr, .swf or JSON",
            ));
        }

        let (text, mut draft) = (Cursor::new(start).chain(text), TraceDraft::new(options));
        if is_results {
            results::read(text, &mut draft)?;
            return draft.finish("the results of `spadger run --json`".into());
        }
        let mut lines = TraceLines::new(text);
        let form = match format {
            TraceFormat::Tr => {
                spaced::read(&mut lines, &mut draft, spaced::tr_job).map(|()| "a .tr trace".into())
            }
            TraceFormat::Swf => spaced::read(&mut lines, &mut draft, spaced::swf_job)
                .map(|()| "the Standard Workload Format".into()),
            TraceFormat::Table => table::read(&mut lines, &mut draft, &options.columns),
        };
        draft.finish(form.map_err(|cause| TraceError { line: lines.number(), cause })?)
    }

    /// How many jobs it has.
    pub fn jobs(&self) -> usize {
        self.jobs.len()
    }

    /// How many tasks it has.
    pub fn tasks(&self) -> usize {
        self.tasks
    }

    /// When the last job arrives.
    pub fn last_arrival(&self) -> Span {
        self.jobs.last().map_or(Span::ZERO, |job| job.arrival)
    }

    pub(crate) fn arrival(&self, job: usize) -> Option<Span> {
        self.jobs.get(job).map(|job| job.arrival)
    }

    pub(crate) fn lengths(&self, job: usize) -> &[Span] {
        &self.jobs[job].lengths
    }
}
