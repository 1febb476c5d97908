//! The two formats with a job a line, and spaces between fields: `.tr` and `.swf`.

use spadger_protocol::Span;

use super::lines::Lines;
use super::number::excerpt;
use super::{Draft, Job};

const SECOND: Span = Span::secs(1);
const SWF_FIELDS: usize = 18;

pub(super) fn read_tr(lines: &mut Lines<'_>, draft: &mut Draft) -> Result<(), String> {
    while let Some(line) = next_record(lines, draft)? {
        let mut fields = fields(&line);
        let (Some(arrival), Some(count), Some(mean)) =
            (fields.next(), fields.next(), fields.next())
        else {
            return Err(
                "a job needs an arrival, a task count, a mean duration, and then each duration"
                    .into(),
            );
        };
        let count = whole(count, "task count")?.try_into().ok().filter(|&count| count > 0);
        let count: usize = count.ok_or("a job needs at least one task")?;
        draft.make_room(count, count)?;

        let mut time = |text, what| draft.numbers.time(text, what, SECOND, lines.number());
        let arrival = time(arrival, "arrival")?;
        time(mean, "mean duration")?;
        let lengths = fields
            .by_ref()
            .take(count)
            .map(|text| time(text, "duration"))
            .collect::<Result<Vec<_>, _>>()?;
        let listed = lengths.len() + fields.count();
        if listed != count {
            return Err(format!("the job claims {count} tasks, and lists {listed} durations"));
        }
        draft.jobs.push(Job { arrival, lengths });
    }
    Ok(())
}

pub(super) fn read_swf(lines: &mut Lines<'_>, draft: &mut Draft) -> Result<(), String> {
    while let Some(line) = next_record(lines, draft)? {
        let uncommented = line.split(';').next().unwrap_or_default();
        let mut row: Vec<_> = uncommented.split_whitespace().take(SWF_FIELDS).collect();
        if row.len() == 1 {
            row = fields(&line).take(SWF_FIELDS).collect();
        }
        if row.len() < SWF_FIELDS {
            return Err(format!("a job has {SWF_FIELDS} fields, and this has {}", row.len()));
        }
        let field = |number: usize| row[number - 1];
        let is_missing = |number| whole(field(number), "") == Ok(-1);
        let is_part = (2..=4).contains(&whole(field(11), "status")?);
        let processors = match whole(field(5), "processor count")? {
            -1 | 0 => whole(field(8), "requested processor count")?,
            allocated => allocated,
        };
        if is_part || is_missing(2) || is_missing(4) || matches!(processors, -1 | 0) {
            draft.skipped += 1;
            continue;
        }
        let width = processors
            .try_into()
            .map_err(|_| format!("the processor count {processors} is negative"))?;
        draft.make_room(width, width)?;
        let arrival = draft.numbers.time(field(2), "submit time", SECOND, lines.number())?;
        let length = draft.numbers.time(field(4), "run time", SECOND, lines.number())?;
        draft.jobs.push(Job { arrival, lengths: vec![length; width] });
    }
    Ok(())
}

/// The next line that is neither a comment nor a title above the first job.
fn next_record(lines: &mut Lines<'_>, draft: &mut Draft) -> Result<Option<String>, String> {
    // Commas never part these formats' fields, and nothing that writes them groups digits.
    draft.numbers.expects_commas = true;
    while let Some(line) = lines.next()? {
        let before_jobs = draft.jobs.is_empty() && draft.skipped == 0;
        let is_title = before_jobs && !line.split_whitespace().skip(1).take(2).all(is_numeric);
        let is_title = is_title && line.trim_start().starts_with(char::is_alphabetic);
        if !is_title && !line.trim_start().starts_with([';', '#']) {
            return Ok(Some(line));
        }
    }
    Ok(None)
}

fn is_numeric(text: &str) -> bool {
    text.replace(',', ".").parse::<f64>().is_ok()
}

fn fields(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c: char| c.is_whitespace() || c == ';').filter(|field| !field.is_empty())
}

fn whole(text: &str, what: &str) -> Result<i64, String> {
    let number = text.replace(',', ".").parse().ok().filter(|number: &f64| number.fract() == 0.0);
    number
        .map(|number| number as i64)
        .ok_or_else(|| format!("the {what} `{}` is not a whole number", excerpt(text)))
}
