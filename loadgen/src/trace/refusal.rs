//! What to tell the user of a table whose columns are not known: which it has, and what to type.

use std::collections::BTreeMap;

use super::columns::{
    ColumnChoice, ColumnPlace, ColumnRole, NamedColumns, are_enough, drop_needless,
};
use super::header::{TraceHeader, key};
use super::number::excerpt;
use super::splitter::{DELIMITERS, Splitter};

/// Characters that are kept of each line.
const KEPT: usize = 16 << 10;
/// Titles that are listed.
const LISTED: usize = 60;
/// Words that suggest a column's role, the likeliest first.
const CLUES: [(ColumnRole, &[&str]); 5] = [
    (ColumnRole::Job, &["job"]),
    (ColumnRole::Arrival, &["arriv", "submi"]),
    (ColumnRole::Start, &["start"]),
    (ColumnRole::End, &["end", "finish"]),
    (ColumnRole::Duration, &["duration", "runtime", "elapsed", "length"]),
];

/// The lines among which no header was found.
#[derive(Default)]
pub(super) struct Refusal {
    lines: Vec<String>,
}

impl Refusal {
    pub(super) fn see(&mut self, line: &str) {
        self.lines.push(line.chars().take(KEPT).collect());
    }

    pub(super) fn explain(&self, chosen: &NamedColumns) -> String {
        let Some(first) = self.lines.first() else { return "it is empty".into() };
        if first.trim_start().starts_with("{\"") || matches!(first.trim(), "{" | "[") {
            return "it is JSON, and not the results of `spadger run --json`".into();
        }
        let header = TraceHeader::new(self.likeliest_header());
        let missing = chosen.0.values().find(|choice| header.chosen(choice).is_none());
        let cause = match missing {
            Some(ColumnChoice { place: ColumnPlace::Title(title), .. }) => {
                format!("it has no column `{}`", excerpt(title))
            }
            Some(ColumnChoice { place: ColumnPlace::Index(index), .. }) => {
                format!("it has no column {}", index + 1)
            }
            None if chosen.need_no_header() => "no row has times in those columns".into(),
            None if chosen.is_empty() => "its header is not one that Spadger knows".into(),
            None => {
                "--columns needs an arrival and a duration, or an end and a start or an arrival"
                    .into()
            }
        };
        format!("{cause}. Its columns are {}. {}", list(&header), advice(&header, first))
    }

    /// The first line that has several fields and as many as the next, or else the widest.
    fn likeliest_header(&self) -> Vec<String> {
        let mut splitters = DELIMITERS.map(Splitter::new);
        let (spaces, others) = splitters.split_last_mut().expect("there are delimiters");
        let mut widest = Vec::new();
        for (index, line) in self.lines.iter().enumerate() {
            let splits = others.iter_mut().filter_map(|splitter| {
                let next = self.lines.get(index + 1).and_then(|next| splitter.split(next));
                Some((splitter.split(line)?, next))
            });
            let Some((fields, next)) = splits.max_by_key(|(fields, _)| fields.len()) else {
                continue;
            };
            let filled = fields.iter().filter(|field| !field.is_empty()).count();
            if filled > 1 && next.is_some_and(|next| next.len() == fields.len()) {
                return fields;
            }
            if filled > 1 && fields.len() > widest.len() {
                widest = fields;
            }
        }
        if widest.is_empty() { spaces.split(&self.lines[0]).unwrap_or_default() } else { widest }
    }
}

/// Such as ``1 `app`, 2 `end` ``.
fn list(header: &TraceHeader) -> String {
    let numbered = (1..).zip(&header.titles).filter(|(_, title)| !title.is_empty());
    let mut titles: Vec<_> =
        numbered.map(|(number, title)| format!("{number} `{}`", excerpt(title))).collect();
    if titles.len() > LISTED {
        let rest = titles.split_off(LISTED);
        titles.push(format!("and {} more", rest.len()));
    }
    titles.join(", ")
}

fn advice(header: &TraceHeader, first_line: &str) -> String {
    let example = guess(header).unwrap_or("job=A,arrival=B,duration=C".into());
    let mut advice = format!("Say which to read, by name or number, as in --columns {example}");
    if first_line.trim_start().starts_with("JobID") {
        advice +=
            ". From Slurm, export with sacct -P -o JobID,Submit,Start,End,Elapsed,NCPUS,State";
    } else if header.titles.iter().all(|title| title.parse::<f64>().is_ok()) {
        advice += ". A .tr or .swf trace needs that ending in its name";
    }
    advice
}

/// The value of `--columns` that the titles suggest.
fn guess(header: &TraceHeader) -> Option<String> {
    let keys: Vec<_> = header.titles.iter().map(|title| key(title)).collect();
    let mut columns = BTreeMap::new();
    for (role, clues) in CLUES {
        let found = clues.iter().find_map(|clue| keys.iter().position(|key| key.starts_with(clue)));
        columns.extend(found.map(|index| (role, index)));
    }
    drop_needless(&mut columns);
    let pair = |(role, &index): (&ColumnRole, &usize)| {
        // Any other title would need quoting in a shell.
        let title = &header.titles[index];
        match title.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            true => format!("{}={title}", role.name()),
            false => format!("{}={}", role.name(), index + 1),
        }
    };
    are_enough(&columns).then(|| columns.iter().map(pair).collect::<Vec<_>>().join(","))
}
