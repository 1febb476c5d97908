//! Runs that are shown together: one command's, or those of any saved files.

use spadger_core::{count, printable};

use crate::figures::{rate, share, time};
use crate::labels::Labels;
use crate::latency::Figure;
use crate::{Record, Report, Table, histogram, sizes};

/// The most tags that an error lists.
const TAGS_NAMED: usize = 20;

/// Labelled runs, and the reports that they came from.
#[derive(Debug, Default)]
pub struct Collection {
    pub(crate) entries: Vec<CollectedRecord>,
    pub(crate) reports: Vec<Report>,
    /// Whether `entries` are just the runs of the one report.
    whole: bool,
}

/// One record, and where it came from.
#[derive(Clone, Debug)]
pub(crate) struct CollectedRecord {
    pub(crate) file: String,
    /// What tells it from the others of its file, if there are any.
    pub(crate) name: String,
    /// What it shares with the runs of other lines in a sweep's plot.
    pub(crate) line: String,
    pub(crate) key: MergeKey,
    /// If false, `record` is of a log or a merge, and has only a histogram and a timeline.
    pub(crate) is_run: bool,
    /// Whether its rates are of tasks, rather than of whatever a log has values for.
    pub(crate) counts_tasks: bool,
    pub(crate) record: Record,
    pub(crate) label: String,
}

/// Which entries of different files correspond. A log's untagged lines are its first run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum MergeKey {
    Run(usize),
    Tag(String),
}

impl MergeKey {
    /// As `--only` takes it.
    fn name(&self) -> String {
        match self {
            Self::Run(index) => (index + 1).to_string(),
            Self::Tag(tag) => tag.clone(),
        }
    }
}

impl Collection {
    /// The runs of a report, which came from `file` if that is not empty.
    pub fn of(report: Report, file: &str) -> Self {
        let labels = Labels::new(&report.runs);
        let entry = |(index, record): (usize, &Record)| CollectedRecord {
            file: file.into(),
            name: labels.of(record),
            line: labels.of_line(record),
            key: MergeKey::Run(index),
            is_run: true,
            counts_tasks: true,
            record: record.clone(),
            label: String::new(),
        };
        let entries = report.runs.iter().enumerate().map(entry).collect();
        Self { whole: true, ..Self::new(entries, vec![report]) }
    }

    pub(crate) fn new(mut entries: Vec<CollectedRecord>, reports: Vec<Report>) -> Self {
        let one_file = entries.windows(2).all(|pair| pair[0].file == pair[1].file);
        let one_name = entries.windows(2).all(|pair| pair[0].name == pair[1].name);
        for entry in &mut entries {
            entry.label = match (&*entry.file, &*entry.name) {
                (file, "") => file.into(),
                (_, name) if one_file && entry.is_run => name.into(),
                (file, _) if one_name => file.into(),
                (file, name) => format!("{file}: {name}"),
            };
            if !one_file {
                entry.line = format!("{}: {}", entry.file, entry.line);
            }
        }
        Self { entries, reports, whole: false }
    }

    /// Several files' runs side by side.
    pub fn join(mut files: Vec<Self>) -> Self {
        if files.len() == 1 {
            return files.remove(0);
        }
        let (entries, reports): (Vec<_>, Vec<_>) =
            files.into_iter().map(|file| (file.entries, file.reports)).unzip();
        Self::new(entries.into_iter().flatten().collect(), reports.into_iter().flatten().collect())
    }

    /// Only the runs with these numbers, from 1, and a log's lines with these tags.
    pub fn select(mut self, wanted: &[String]) -> Result<Self, String> {
        let is_there = |name: &String| self.entries.iter().any(|entry| entry.key.name() == *name);
        if let Some(missing) = wanted.iter().find(|name| !is_there(name)) {
            return Err(format!("it has no run or tag `{missing}`: it has {}", self.contents()));
        }
        self.entries.retain(|entry| wanted.contains(&entry.key.name()));
        Ok(Self::new(self.entries, self.reports))
    }

    /// What can be selected from one file, in words.
    fn contents(&self) -> String {
        let tags: Vec<_> = self
            .entries
            .iter()
            .filter(|entry| matches!(entry.key, MergeKey::Tag(_)))
            .map(|entry| entry.key.name())
            .collect();
        let mut parts = match self.entries.len() - tags.len() {
            0 => Vec::new(),
            1 => vec!["run 1".to_owned()],
            runs => vec![format!("runs 1 to {runs}")],
        };
        if tags.len() > TAGS_NAMED {
            parts.push(format!(
                "{} tags, starting with {}",
                tags.len(),
                tags[..TAGS_NAMED].join(", ")
            ));
        } else if !tags.is_empty() {
            parts.push(format!("the tags {}", tags.join(", ")));
        }
        parts.join(", and ")
    }

    /// The one report that it holds, if that is all that it holds.
    pub(crate) fn report(&self) -> Option<&Report> {
        self.reports.first().filter(|_| self.whole)
    }

    /// What the terminal shows of it.
    pub fn text(&self) -> String {
        match (self.report(), &self.entries[..]) {
            (Some(report), _) => report.text(),
            (_, [only]) if let Some(response) = only.record.histogram(Record::RESPONSE) => {
                format!("{}\n{}", self.table(), histogram::draw(response))
            }
            _ => {
                let mut text = self.table().to_string();
                text.extend(self.by_size().map(|table| format!("\n{table}")));
                for sweep in self.length_sweeps() {
                    text += &format!("\n{}\n", printable(&sweep.conclusion()));
                }
                text
            }
        }
    }

    /// Response by job size: a lone run's in full, and otherwise a row for each run.
    pub(crate) fn by_size(&self) -> Option<Table> {
        match &self.entries[..] {
            [only] => sizes::table(&only.record),
            all => sizes::comparison(all.iter().map(|entry| (entry.label.clone(), &entry.record))),
        }
    }

    pub(crate) fn table(&self) -> Table {
        let has_efficiency = self.entries.iter().any(|entry| entry.record.efficiency.is_some());
        let mut titles = ["", "count", "per second"].map(String::from).to_vec();
        if has_efficiency {
            titles.push("efficiency".into());
        }
        titles.extend(Figure::ALL.map(Figure::title));

        let mut table = Table::new(1);
        table.row(titles);
        for CollectedRecord { label, record, is_run, .. } in &self.entries {
            let label = if *is_run && !record.valid {
                format!("{label} (not valid)")
            } else {
                label.clone()
            };
            let has_rate = *is_run || record.measured_secs > 0.0;
            let per_second = if has_rate { rate(record.tasks_per_sec) } else { "-".into() };
            let mut cells = vec![label, count(record.job_response_us.count), per_second];
            if has_efficiency {
                cells.push(record.efficiency.map_or("-".into(), share));
            }
            cells.extend(Figure::ALL.map(|figure| {
                record
                    .histogram(Record::RESPONSE)
                    .map_or("-".into(), |response| time(figure.of(response)))
            }));
            table.row(cells);
        }
        table
    }
}
