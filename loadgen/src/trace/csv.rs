//! CSV with one task a row, as spreadsheets save it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};
use spadger_protocol::Span;

use super::lines::Lines;
use super::number::{excerpt, unit};
use super::{Draft, Job, MAX_LINE};

/// Lines of titles and notes that may stand above the header.
const MAX_PREAMBLE: usize = 100;
const NO_HEADER: &str = "no header names the columns job, arrival and duration \
    (a .tr or .swf trace needs that ending in its name)";

struct Layout {
    splitter: Splitter,
    header: Vec<String>,
    job: usize,
    arrival: (usize, Span),
    duration: (usize, Span),
}

pub(super) fn read(lines: &mut Lines<'_>, draft: &mut Draft) -> Result<(), String> {
    let mut layout = find_header(lines)?;
    draft.numbers.expects_commas = layout.splitter.delimiter == b';';
    let (mut jobs, mut sum) = (BTreeMap::new(), Span::ZERO);

    while let Some(row) = layout.splitter.next_row(lines)? {
        if row.iter().all(String::is_empty) || row == layout.header {
            continue;
        }
        if row.iter().skip(layout.header.len()).any(|extra| !extra.is_empty()) {
            return Err(format!(
                "the row has {} fields, and the header {}",
                row.len(),
                layout.header.len()
            ));
        }
        let field = |column: usize| row.get(column).map_or("", String::as_str);
        if row[0].starts_with('#') && field(layout.duration.0).is_empty() {
            continue;
        }
        if field(layout.job).is_empty() {
            return Err("the job is missing".into());
        }
        let mut time =
            |(column, unit), what| draft.numbers.time(field(column), what, unit, lines.number());
        let (arrival, length) =
            (time(layout.arrival, "arrival")?, time(layout.duration, "duration")?);

        if draft.tasks > 1 && length.is_near(sum) && is_total(field(layout.job)) {
            return Err("the row adds up those above it, and is no task: delete it".into());
        }
        sum += length.value;

        let index = match jobs.entry(field(layout.job).to_owned()) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                draft.jobs.push(Job { arrival, lengths: Vec::new() });
                *new.insert(draft.jobs.len() - 1)
            }
        };
        if !draft.jobs[index].arrival.matches(arrival) {
            return Err(format!(
                "job `{}` has another arrival on an earlier line",
                excerpt(field(layout.job))
            ));
        }
        draft.make_room(draft.jobs[index].lengths.len() + 1, 1)?;
        draft.jobs[index].lengths.push(length);
    }
    Ok(())
}

fn is_total(job: &str) -> bool {
    let job = job.to_lowercase();
    job.split(|c: char| !c.is_alphabetic())
        .any(|word| matches!(word, "total" | "totals" | "subtotal" | "sum"))
}

fn find_header(lines: &mut Lines<'_>) -> Result<Layout, String> {
    let mut nearest_miss = None;
    for _ in 0..MAX_PREAMBLE {
        let Some(line) = lines.next()? else { break };
        for delimiter in *b",;\t|" {
            let mut splitter = Splitter::new(delimiter);
            let Some(header) = splitter.split(&line) else { continue };
            match ["job", "arrival", "duration"].map(|name| find_column(&header, name)) {
                [Some(job), Some(arrival), Some(duration)] => {
                    return Ok(Layout {
                        splitter,
                        job: job?.0,
                        arrival: arrival?,
                        duration: duration?,
                        header,
                    });
                }
                [None, Some(_), Some(_)] => nearest_miss = Some("job"),
                [Some(_), None, Some(_)] => nearest_miss = Some("arrival"),
                [Some(_), Some(_), None] => nearest_miss = Some("duration"),
                _ => {}
            }
        }
    }
    lines.disregard_position();
    Err(nearest_miss.map_or(NO_HEADER.into(), |name| format!("the header has no `{name}` column")))
}

/// The column called `name`, and its unit. `Job ID`, `arrival_time` and `Duration (ms)` all count.
fn find_column(header: &[String], name: &str) -> Option<Result<(usize, Span), String>> {
    let mut matches = header.iter().enumerate().filter_map(|(column, title)| {
        let title = title.to_lowercase();
        let words = title.split(|c: char| !c.is_alphanumeric());
        let mut words = words.filter(|word| !matches!(*word, "" | "id" | "time" | "task" | "in"));
        words.next().filter(|first| {
            first.strip_prefix(name).is_some_and(|rest| matches!(rest, "" | "id" | "time"))
        })?;
        match (words.next(), words.next()) {
            (None, _) => Some((column, Span::secs(1))),
            (Some(word), None) if name != "job" => Some((column, unit(word)?)),
            _ => None,
        }
    });
    let first = matches.next()?;
    Some(matches.next().map_or(Ok(first), |_| Err(format!("the header has two `{name}` columns"))))
}

/// Splits lines into trimmed fields.
struct Splitter {
    delimiter: u8,
    reader: Reader,
}

impl Splitter {
    fn new(delimiter: u8) -> Self {
        Self { delimiter, reader: ReaderBuilder::new().delimiter(delimiter).build() }
    }

    /// The next row, which a quoted line break may spread over several lines.
    fn next_row(&mut self, lines: &mut Lines<'_>) -> Result<Option<Vec<String>>, String> {
        const MAX_BREAKS: usize = 100;
        let Some(mut text) = lines.next()? else { return Ok(None) };
        let opened = lines.number().unwrap_or_default();
        for _ in 0..MAX_BREAKS {
            if let Some(row) = self.split(&text) {
                return Ok(Some(row));
            }
            match lines.next()? {
                Some(more) if text.len() + more.len() <= MAX_LINE => {
                    text = format!("{text} {more}")
                }
                _ => break,
            }
        }
        lines.disregard_position();
        Err(format!("line {opened}: a quote is never closed"))
    }

    /// The fields of `line`, unless it ends inside quotes.
    fn split(&mut self, line: &str) -> Option<Vec<String>> {
        self.reader.reset();
        let line = format!("{line}\n");
        let (mut input, mut buffer, mut fields) =
            (line.as_bytes(), vec![0; line.len()], Vec::new());
        loop {
            let (result, read, written) = self.reader.read_field(input, &mut buffer);
            let ReadFieldResult::Field { record_end } = result else { return None };
            input = &input[read..];
            // A quote that follows a space is not the parser's to remove.
            fields.push(
                String::from_utf8_lossy(&buffer[..written]).trim().trim_matches('"').to_owned(),
            );
            if record_end {
                return Some(fields);
            }
        }
    }
}
