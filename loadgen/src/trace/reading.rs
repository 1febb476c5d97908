//! The account of how a trace was read, for the user to check.

use std::collections::BTreeMap;

use super::TraceError;

pub(super) const STARTS_AS_ARRIVALS: &str =
    "with no times of submission, jobs arrive when they started";
pub(super) const ARRIVALS_AS_STARTS: &str =
    "with no times of starting, tasks run from their arrival to their end, which includes any wait";

/// How a trace was read.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct TraceReading {
    /// What the file was taken for, and then whatever was skipped or assumed.
    pub notes: Vec<String>,
    /// What may have been misread.
    pub warnings: Vec<String>,
    /// Rows that became no task.
    pub skipped_rows: u64,
}

/// Why a row becomes no task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Skip {
    Step,
    Part,
    NeverRan,
    NotEnded,
    Cached,
    Unknown,
    RestOfCommand,
    Bad,
}

impl Skip {
    fn describe(self, rows: u64) -> String {
        let (one, several) = match self {
            Self::Step => ("job step", "job steps"),
            Self::Part => ("part of a job listed elsewhere", "parts of jobs listed elsewhere"),
            Self::NeverRan => ("job that never ran", "jobs that never ran"),
            Self::NotEnded => ("job that had not ended", "jobs that had not ended"),
            Self::Cached => ("cached task", "cached tasks"),
            Self::Unknown => ("job of unknown time or size", "jobs of unknown time or size"),
            Self::RestOfCommand => ("further line of a command", "further lines of commands"),
            Self::Bad => ("bad row", "bad rows"),
        };
        format!("{rows} {}", if rows == 1 { one } else { several })
    }
}

/// The rows that were skipped, by reason.
#[derive(Debug, Default)]
pub(super) struct Skipped {
    rows: BTreeMap<Skip, u64>,
    first_bad: Option<TraceError>,
}

impl Skipped {
    pub(super) fn add(&mut self, reason: Skip) {
        *self.rows.entry(reason).or_default() += 1;
    }

    pub(super) fn add_bad(&mut self, fault: TraceError) {
        self.add(Skip::Bad);
        self.first_bad.get_or_insert(fault);
    }

    pub(super) fn total(&self) -> u64 {
        self.rows.values().sum()
    }

    /// Such as `skipped 2 job steps, 1 job that never ran`.
    pub(super) fn describe(&self) -> Option<String> {
        let counts: Vec<_> = self.rows.iter().map(|(why, &rows)| why.describe(rows)).collect();
        let example =
            self.first_bad.as_ref().map_or(String::new(), |fault| format!(" (first, {fault})"));
        (!counts.is_empty()).then(|| format!("skipped {}{example}", counts.join(", ")))
    }
}
