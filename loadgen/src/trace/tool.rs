//! The tables that other tools write: their titles, and which of their rows are no tasks.

use std::borrow::Cow;
use std::collections::BTreeMap;

use spadger_core::Span;

use super::columns::ColumnRole;
use super::header::{HeaderColumn, TraceHeader};
use super::number::{self, is_digits};
use super::reading::Skip;

const SLURM_IDS: &[&str] = &["jobid", "jobidraw"];
const SLURM_ELAPSED: &[&str] = &["elapsedraw", "elapsed"];
const SLURM_CPUS: &[&str] = &["alloccpus", "ncpus"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tool {
    Sacct,
    Nextflow,
    Batsim,
    /// GNU parallel, or `spadger run`.
    JobLog,
}

/// A row, whose fields are found by the keys of their titles.
#[derive(Clone, Copy)]
pub(super) struct TitledRow<'a> {
    pub(super) header: &'a TraceHeader,
    pub(super) fields: &'a [String],
}

impl<'a> TitledRow<'a> {
    fn get(self, keys: &[&str]) -> Option<&'a str> {
        self.fields.get(self.header.find(keys)?).map(String::as_str)
    }

    fn is(self, keys: &[&str], values: &[&str]) -> bool {
        self.get(keys).is_some_and(|field| values.iter().any(|it| field.eq_ignore_ascii_case(it)))
    }

    /// Whether the field is `0`, `0.000`, `00:00:00` or the like.
    fn is_zero(self, keys: &[&str]) -> bool {
        self.get(keys).is_some_and(|field| {
            field.starts_with('0') && field.chars().all(|c| matches!(c, '0' | '.' | ',' | ':'))
        })
    }
}

impl Tool {
    /// The tool that writes such a header, whose titles may be parted in a way that `is_slurms`.
    pub(super) fn of(header: &TraceHeader, is_slurms: bool) -> Option<Self> {
        let has = |keys| header.has(keys);
        if has(&["starttime"]) && has(&["jobruntime"]) {
            Some(Self::JobLog)
        } else if has(&["submissiontime"]) && has(&["executiontime", "finishtime"]) {
            Some(Self::Batsim)
        } else if has(&["realtime", "nativeid"]) || (has(&["taskid", "hash"]) && has(&["submit"])) {
            Some(Self::Nextflow)
        } else if has(SLURM_IDS) && (is_slurms || has(&["submit"]) || has(SLURM_ELAPSED)) {
            Some(Self::Sacct)
        } else {
            None
        }
    }

    pub(super) fn form(self) -> &'static str {
        match self {
            Self::Sacct => "the output of Slurm's sacct",
            Self::Nextflow => "a Nextflow trace",
            Self::Batsim => "Batsim's jobs",
            Self::JobLog => "a job log of GNU parallel or `spadger run`",
        }
    }

    /// The columns of `header` that it would have us read.
    pub(super) fn columns(self, header: &TraceHeader) -> BTreeMap<ColumnRole, HeaderColumn> {
        let keys: &[(ColumnRole, &[&str])] = match self {
            Self::Sacct => &[
                (ColumnRole::Job, SLURM_IDS),
                (ColumnRole::Arrival, &["submit", "eligible"]),
                (ColumnRole::Start, &["start"]),
                (ColumnRole::End, &["end"]),
                (ColumnRole::Duration, SLURM_ELAPSED),
                (ColumnRole::Tasks, SLURM_CPUS),
            ],
            // Its `duration` includes the wait in the queue, so that is the last resort.
            Self::Nextflow if header.has(&["start"]) && header.has(&["complete"]) => &[
                (ColumnRole::Arrival, &["submit"]),
                (ColumnRole::Start, &["start"]),
                (ColumnRole::End, &["complete"]),
                (ColumnRole::Duration, &["realtime"]),
            ],
            Self::Nextflow => &[
                (ColumnRole::Arrival, &["submit"]),
                (ColumnRole::Start, &["start"]),
                (ColumnRole::End, &["complete"]),
                (ColumnRole::Duration, &["realtime", "duration"]),
            ],
            Self::Batsim => &[
                (ColumnRole::Job, &["jobid"]),
                (ColumnRole::Arrival, &["submissiontime"]),
                (ColumnRole::Start, &["startingtime"]),
                (ColumnRole::End, &["finishtime"]),
                (ColumnRole::Duration, &["executiontime"]),
                (ColumnRole::Tasks, &["requestednumberofresources", "requestednumberofprocessors"]),
            ],
            Self::JobLog => {
                &[(ColumnRole::Start, &["starttime"]), (ColumnRole::Duration, &["jobruntime"])]
            }
        };
        let column = |keys| Some(HeaderColumn { index: header.find(keys)?, unit: None });
        keys.iter().filter_map(|&(role, keys)| Some((role, column(keys)?))).collect()
    }

    /// Whether it writes this delimiter, and then without quoting the fields that hold one.
    pub(super) fn writes_unquoted(self, delimiter: u8) -> bool {
        match self {
            Self::Sacct => delimiter == b'|',
            Self::Nextflow | Self::JobLog => delimiter == b'\t',
            Self::Batsim => false,
        }
    }

    /// The column that a row's surplus fields must have come from. `sacct` has several, and so
    /// [a reader of its own](super::sacct).
    pub(super) fn free_text(self, header: &TraceHeader) -> Option<usize> {
        header.find(&["command"]).filter(|_| self == Self::JobLog)
    }

    /// Refuses a row whose id `sacct` has cut short, since a step would then pass for a job.
    pub(super) fn check(self, row: TitledRow<'_>) -> Result<(), String> {
        match row.get(SLURM_IDS) {
            Some(id) if self == Self::Sacct && id.ends_with('+') => Err(format!(
                "sacct has cut the id `{}` short: export with -P, or with -o JobID%30",
                number::excerpt(id)
            )),
            _ => Ok(()),
        }
    }

    /// Why `row` is no task, if it is none.
    pub(super) fn skip(self, row: TitledRow<'_>) -> Option<Skip> {
        match self {
            Self::Sacct => skip_in_sacct(row),
            Self::Nextflow => skip_in_nextflow(row),
            Self::Batsim => {
                let never_ran = row.is(&["finalstate"], &["REJECTED"])
                    || row.is(&["startingtime"], &["", "-1", "-1.000000"]);
                never_ran.then_some(Skip::NeverRan)
            }
            Self::JobLog => skip_in_job_log(row),
        }
    }

    /// The job that a row with this id belongs to. Slurm's `7_1` and `7+1` are parts of job 7.
    pub(super) fn job(self, id: &str) -> &str {
        match id.split_once(['_', '+']) {
            Some((job, _)) if self == Self::Sacct && is_digits(job) => job,
            _ => id,
        }
    }

    /// What the row's bare numbers count, unless that is seconds.
    pub(super) fn unit(self, row: TitledRow<'_>) -> Option<Span> {
        /// Since 1970, this many seconds are far in the future, and milliseconds are in 1973.
        const RAW_FROM: usize = 100_000_000_000;
        if self != Self::Nextflow {
            return None;
        }
        let moment = number::count(row.get(&["submit", "start", "complete"])?)?;
        (moment >= RAW_FROM).then_some(Span::millis(1))
    }

    /// A duration in a form that leaves no doubt. To sacct, `10:00` is ten minutes.
    pub(super) fn duration(self, text: &str) -> Cow<'_, str> {
        match text.split_once(':') {
            Some((minutes, seconds))
                if self == Self::Sacct && is_digits(minutes) && is_digits(seconds) =>
            {
                format!("0:{text}").into()
            }
            _ => text.into(),
        }
    }
}

fn skip_in_sacct(row: TitledRow<'_>) -> Option<Skip> {
    let id = row.get(SLURM_IDS)?;
    if id.split_once('.').is_some_and(|(job, _)| is_digits(Tool::Sacct.job(job))) {
        return Some(Skip::Step);
    }
    // A state may go on, as in `CANCELLED by 1000`.
    let state = row.get(&["state"]).unwrap_or_default().to_uppercase();
    let is_in = |states: &[&str]| states.iter().any(|name| state.starts_with(name));
    // Older versions give a job that was cancelled in the queue a start, which equals its end.
    let took_no_time = row.is_zero(SLURM_ELAPSED)
        || row.get(&["start"]).is_some_and(|start| Some(start) == row.get(&["end"]));
    let never_ran = id.contains("_[")
        || is_in(&["PENDING"])
        || row.is(&["start"], &["Unknown", "None", ""])
        || row.is(&["nodelist"], &["None assigned"])
        || row.is_zero(SLURM_CPUS)
        || (took_no_time && is_in(&["CANCELLED", "DEADLINE", "BOOT_FAIL", "REVOKED"]));
    if never_ran {
        Some(Skip::NeverRan)
    } else if is_in(&["RUNNING", "SUSPENDED"]) || row.is(&["end"], &["Unknown"]) {
        Some(Skip::NotEnded)
    } else {
        None
    }
}

fn skip_in_nextflow(row: TitledRow<'_>) -> Option<Skip> {
    // A dash stands for a value that Nextflow lacks.
    let lacks = |keys| row.is(keys, &["-"]);
    if row.is(&["status"], &["CACHED"]) {
        Some(Skip::Cached)
    } else if row.is(&["status"], &["NEW", "SUBMITTED"]) || lacks(&["submit"]) || lacks(&["start"])
    {
        Some(Skip::NeverRan)
    } else if row.is(&["status"], &["RUNNING"]) {
        Some(Skip::NotEnded)
    } else if lacks(&["realtime", "complete", "duration"]) {
        Some(Skip::Unknown)
    } else {
        None
    }
}

fn skip_in_job_log(row: TitledRow<'_>) -> Option<Skip> {
    // Commands are logged with their carriage returns, and old logs have their newlines too.
    let begins_as_a_record = row.fields.len() > 1 && is_digits(&row.fields[0]);
    if !begins_as_a_record && row.fields.len() < row.header.titles.len() {
        return Some(Skip::RestOfCommand);
    }
    let was_not_run = row.is(&["exitval"], &["-1"]) && row.is_zero(&["jobruntime"]);
    (was_not_run || row.is_zero(&["starttime"])).then_some(Skip::NeverRan)
}
