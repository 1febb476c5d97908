//! The two formats with a job a line, and spaces between fields: `.tr` and `.swf`.

use spadger_core::Span;

use super::draft::{LeftOut, TraceDraft, check_width};
use super::lines::TraceLines;
use super::number::{Separator, excerpt};
use super::reading::Skip;

const SECOND: Span = Span::secs(1);
const SWF_FIELDS: usize = 18;

/// Reads every record with `job`, which is one of the two functions below.
pub(super) fn read(
    lines: &mut TraceLines<'_>,
    draft: &mut TraceDraft,
    job: fn(&str, &mut TraceDraft) -> Result<(), LeftOut>,
) -> Result<(), String> {
    draft.numbers.separator = Separator::Spaces;
    while let Some(line) = next_record(lines, draft)? {
        draft.row(lines.number(), |draft| job(&line, draft))?;
    }
    Ok(())
}

pub(super) fn tr_job(line: &str, draft: &mut TraceDraft) -> Result<(), LeftOut> {
    let mut fields = fields(line);
    let (Some(arrival), Some(count), Some(mean)) = (fields.next(), fields.next(), fields.next())
    else {
        return Err(
            "a job needs an arrival, a task count, a mean duration, and then each duration".into(),
        );
    };
    let count = whole(count, "task count")?.try_into().ok().filter(|&count| count > 0);
    let count: usize = count.ok_or("a job needs at least one task")?;
    check_width(count)?;

    let arrival = draft.span(arrival, "arrival", SECOND)?;
    draft.span(mean, "mean duration", SECOND)?;
    let lengths = fields
        .by_ref()
        .take(count)
        .map(|text| draft.span(text, "duration", SECOND))
        .collect::<Result<Vec<_>, _>>()?;
    let listed = lengths.len() + fields.count();
    if listed != count {
        return Err(format!("the job claims {count} tasks, and lists {listed} durations").into());
    }
    draft.add(None, arrival, lengths.into_iter())
}

pub(super) fn swf_job(line: &str, draft: &mut TraceDraft) -> Result<(), LeftOut> {
    let uncommented = line.split(';').next().unwrap_or_default();
    let mut row: Vec<_> = uncommented.split_whitespace().take(SWF_FIELDS).collect();
    if row.len() == 1 {
        row = fields(line).take(SWF_FIELDS).collect();
    }
    if row.len() < SWF_FIELDS {
        return Err(format!("a job has {SWF_FIELDS} fields, and this has {}", row.len()).into());
    }
    let field = |number: usize| row[number - 1];
    let is_missing = |number| whole(field(number), "") == Ok(-1);
    let is_part = (2..=4).contains(&whole(field(11), "status")?);
    let processors = match whole(field(5), "processor count")? {
        -1 | 0 => whole(field(8), "requested processor count")?,
        allocated => allocated,
    };
    if is_part {
        return Err(Skip::Part.into());
    }
    if is_missing(2) || is_missing(4) || matches!(processors, -1 | 0) {
        return Err(Skip::Unknown.into());
    }
    let width = processors
        .try_into()
        .map_err(|_| format!("the processor count {processors} is negative"))?;
    let arrival = draft.span(field(2), "submit time", SECOND)?;
    let length = draft.span(field(4), "run time", SECOND)?;
    draft.add(None, arrival, std::iter::repeat_n(length, width))
}

/// The next line that is neither a comment nor a title above the first job.
fn next_record(lines: &mut TraceLines<'_>, draft: &TraceDraft) -> Result<Option<String>, String> {
    while let Some(line) = lines.next()? {
        let is_title = draft.is_blank() && !line.split_whitespace().skip(1).take(2).all(is_numeric);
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
