//! The rows of a table, as tools write them and spreadsheets save them.

use std::collections::BTreeMap;

use spadger_core::Span;

use super::calendar::{self, Clock, DateOrder};
use super::columns::{ColumnRole, NamedColumns, tell_run_time};
use super::draft::{LeftOut, TraceDraft};
use super::layout::TraceLayout;
use super::lines::TraceLines;
use super::number::{self, Number, Separator, excerpt};
use super::reading::{ARRIVALS_AS_STARTS, STARTS_AS_ARRIVALS, Skip};
use super::sacct;
use super::splitter::Splitter;
use super::tool::{TitledRow, Tool};

/// Bytes of text that are held while looking ahead for a date that shows which number is the month.
const MAX_LOOKAHEAD: usize = 256 << 20;
const MOMENTS: [ColumnRole; 3] = [ColumnRole::Arrival, ColumnRole::Start, ColumnRole::End];
const MAY_COUNT_DAYS: &str = "its times were read as seconds, but could be a spreadsheet's dates, \
    which count days. If they are, give the unit as in --columns arrival=NAME:d";

struct TraceTable {
    layout: TraceLayout,
    /// What each column of moments has been counted from.
    clocks: BTreeMap<ColumnRole, Clock>,
    /// Of the durations so far, by which a spreadsheet's total is known.
    sum: Number,
    /// Whether every moment so far has no unit, and could be a spreadsheet's number for a date.
    may_count_days: bool,
}

/// Reads the whole table, and says what it was taken for.
pub(super) fn read(
    lines: &mut TraceLines<'_>,
    draft: &mut TraceDraft,
    chosen: &NamedColumns,
) -> Result<String, String> {
    let layout = TraceLayout::find(lines, chosen)?;
    // A job log has NUL for each newline in a command.
    lines.allows_nul = layout.tool == Some(Tool::JobLog);
    if layout.delimiter == b';' {
        draft.numbers.separator = Separator::Semicolons;
    }
    if !layout.columns.contains_key(&ColumnRole::Arrival) {
        draft.notes.push(STARTS_AS_ARRIVALS.into());
    } else if !tell_run_time(&layout.columns) {
        draft.notes.push(ARRIVALS_AS_STARTS.into());
    }

    let mut splitter = Splitter::new(layout.delimiter);
    let is_unquoted = layout.tool.is_some_and(|tool| tool.writes_unquoted(layout.delimiter));
    let sacct_rows = sacct::SacctRows::new(&layout.header, layout.widths.clone())
        .filter(|_| layout.tool == Some(Tool::Sacct) && (is_unquoted || layout.widths.is_some()));
    let may_count_days = (MOMENTS.iter().filter_map(|role| layout.columns.get(role)))
        .all(|column| column.unit.is_none());
    let mut table =
        TraceTable { layout, clocks: BTreeMap::new(), sum: Number::default(), may_count_days };
    let mut has_looked_ahead = false;
    while let Some(line) = lines.next()? {
        let number = lines.number();
        let line = match &sacct_rows {
            Some(rows) => rows.read(line, lines)?,
            None => sacct::SacctLine::Other(line),
        };
        let fields = match (line, &table.layout.widths) {
            (sacct::SacctLine::Row(fields), _) => Some(fields),
            (sacct::SacctLine::RestOfText, _) => {
                draft.row(number, |_| Err(Skip::RestOfCommand.into()))?;
                continue;
            }
            (sacct::SacctLine::Other(line), Some(widths)) => Some(widths.split(&line)),
            (sacct::SacctLine::Other(line), None) if is_unquoted => {
                // Quotes count only if they give the right fields, as when a spreadsheet put them there.
                let width = table.layout.header.titles.len();
                let quoted = splitter.split(&line).filter(|fields| fields.len() == width);
                Some(quoted.unwrap_or_else(|| splitter.split_unquoted(&line)))
            }
            (sacct::SacctLine::Other(line), None) => splitter.row(line, lines)?,
        };
        if let Some(fields) = &fields
            && !has_looked_ahead
            && table.moments(fields).any(DateOrder::matters_to)
        {
            has_looked_ahead = true;
            draft.date_order = table.find_date_order(fields, lines, &mut splitter)?;
            draft.notes.extend(draft.date_order.map(|order| match order {
                DateOrder::DayFirst => "its dates have the day first".into(),
                DateOrder::MonthFirst => "its dates have the month first".into(),
            }));
        }
        let added =
            draft.row(number, |draft| table.add(fields.ok_or("a quote is never closed")?, draft));
        added.inspect_err(|_| lines.blame(number))?;
    }
    draft.warnings.extend(table.may_count_days.then(|| MAY_COUNT_DAYS.into()));
    Ok(table.layout.describe())
}

impl TraceTable {
    fn add(&mut self, mut fields: Vec<String>, draft: &mut TraceDraft) -> Result<(), LeftOut> {
        if self.is_filler(&fields) {
            return Ok(());
        }
        self.fit_to_header(&mut fields)?;
        let row = TitledRow { header: &self.layout.header, fields: &fields };
        if let Some(reason) = self.layout.tool.and_then(|tool| tool.skip(row)) {
            return Err(reason.into());
        }
        self.layout.tool.map_or(Ok(()), |tool| tool.check(row))?;

        let id = self.field(&fields, ColumnRole::Job);
        let name = id.map(|id| self.layout.tool.map_or(id, |tool| tool.job(id)));
        if name == Some("") {
            return Err("the job is missing".into());
        }
        let mut clocks = self.clocks.clone();
        let (arrival, length) = self.times(row, draft, &mut clocks)?;
        let tasks = match self.field(&fields, ColumnRole::Tasks) {
            Some("") => return Err("the task count is missing".into()),
            Some(text) => number::count(text).filter(|&tasks| tasks > 0).ok_or_else(|| {
                format!("the task count `{}` is not a whole number from 1", excerpt(text))
            })?,
            None => 1,
        };
        let [this, sum] = [length, self.sum].map(|time| draft.numbers.likely(time).0);
        // A spreadsheet may have rounded it.
        let is_sum = draft.tasks() > 1 && this.abs_diff(sum) < sum / 1000;
        if is_sum && is_total(id.unwrap_or(&fields[0])) {
            return Err("the row adds up those above it, and is no task: delete it".into());
        }

        draft.add(name, arrival, std::iter::repeat_n(length, tasks))?;
        self.sum = self.sum.combine(length, |sum, length| sum + length);
        self.clocks = clocks;
        self.may_count_days =
            self.may_count_days && self.moments(&fields).all(calendar::could_be_day_number);
        Ok(())
    }

    fn moments<'a>(&self, fields: &'a [String]) -> impl Iterator<Item = &'a str> {
        MOMENTS.map(|role| self.field(fields, role)).into_iter().flatten()
    }

    /// The order of dates that this row or a later one proves. The later ones are left to be read.
    fn find_date_order(
        &self,
        fields: &[String],
        lines: &mut TraceLines<'_>,
        splitter: &mut Splitter,
    ) -> Result<Option<DateOrder>, String> {
        let shown_by = |fields: &[String]| self.moments(fields).find_map(DateOrder::shown_by);
        let (mut order, mut later, mut bytes) = (shown_by(fields), Vec::new(), 0);
        while order.is_none()
            && bytes < MAX_LOOKAHEAD
            && let Some(line) = lines.next()?
        {
            order = splitter.split(&line).and_then(|fields| shown_by(&fields));
            bytes += line.len();
            later.push((lines.number().unwrap_or_default(), line));
        }
        lines.put_back(later);
        Ok(order)
    }

    /// Whether the row is empty, a comment, or the header or its ruler again.
    fn is_filler(&self, fields: &[String]) -> bool {
        let length =
            self.field(fields, ColumnRole::Duration).or(self.field(fields, ColumnRole::End));
        let is_ruler = |field: &String| field.bytes().all(|byte| byte == b'-');
        fields.iter().all(String::is_empty)
            || (self.layout.widths.is_some() && fields.iter().all(is_ruler))
            || fields == self.layout.header.titles
            || (fields[0].starts_with('#') && length == Some(""))
    }

    /// Refuses a row with more fields than titles, unless it is clear where they came from.
    fn fit_to_header(&self, fields: &mut Vec<String>) -> Result<(), String> {
        let TraceLayout { header, tool, delimiter, .. } = &self.layout;
        let width = header.titles.len();
        if width == 0 || fields.len() <= width {
            return Ok(());
        }
        let tool = tool.filter(|tool| tool.writes_unquoted(*delimiter));
        let ends_with_delimiter = header.titles[width - 1].is_empty();
        let has_surplus = fields[width..].iter().any(|field| !field.is_empty())
            || (ends_with_delimiter && tool.is_some() && !fields[width - 1].is_empty());
        match tool.and_then(|tool| tool.free_text(header)) {
            _ if !has_surplus => Ok(()),
            Some(column) => {
                fields.drain(column..column + fields.len() - width);
                Ok(())
            }
            None => Err(format!("the row has {} fields, and the header {width}", fields.len())),
        }
    }

    /// The field in `role`, if a column has that role. A short row has empty fields.
    fn field<'a>(&self, fields: &'a [String], role: ColumnRole) -> Option<&'a str> {
        Some(fields.get(self.layout.columns.get(&role)?.index).map_or("", String::as_str))
    }

    /// The row's arrival and duration. `clocks` learns what its moments are counted from.
    fn times(
        &self,
        row: TitledRow<'_>,
        draft: &mut TraceDraft,
        clocks: &mut BTreeMap<ColumnRole, Clock>,
    ) -> Result<(Number, Number), String> {
        let TraceLayout { columns, tool, .. } = &self.layout;
        let usual_unit = tool.and_then(|tool| tool.unit(row)).unwrap_or(Span::secs(1));
        let unit = |role| columns[&role].unit.unwrap_or(usual_unit);
        let beginning =
            if tell_run_time(columns) { ColumnRole::Start } else { ColumnRole::Arrival };
        let mut moment = |role: ColumnRole| {
            let Some(text) = self.field(row.fields, role) else { return Ok(None) };
            let (moment, clock) = draft.moment(text, role.name(), unit(role))?;
            // An end shares its clock with what is subtracted from it.
            let column = if role == ColumnRole::End { beginning } else { role };
            match *clocks.entry(column).or_insert(clock) {
                usual if usual == clock => Ok(Some(moment)),
                usual => Err(format!(
                    "the {} `{}` is {}, and an earlier one {}",
                    role.name(),
                    excerpt(text),
                    clock.describe(),
                    usual.describe()
                )),
            }
        };
        let (arrival, start, end) =
            (moment(ColumnRole::Arrival)?, moment(ColumnRole::Start)?, moment(ColumnRole::End)?);

        let length =
            match (self.field(row.fields, ColumnRole::Duration), start.or(arrival).zip(end)) {
                (Some(text), _) => {
                    let text = tool.map_or(text.into(), |tool| tool.duration(text));
                    draft.span(&text, "duration", unit(ColumnRole::Duration))?
                }
                (None, Some((start, mut end))) => {
                    let [began, ended] = [start, end].map(|moment| draft.numbers.likely(moment));
                    if ended < began && clocks[&beginning] == Clock::Local {
                        end = Number::exactly(draft.zone.second_time_round(ended));
                    }
                    if draft.numbers.likely(end) < began {
                        return Err(format!("the end is before the {}", beginning.name()));
                    }
                    end.combine(start, |end, start| end - start)
                }
                (None, None) => unreachable!("a layout tells each row's duration"),
            };
        // A task may have started before the clock's zero. Moving all alike keeps them above it.
        let from_end = |end: Number| end.combine(length, |end, ran| end + Span::LONGEST - ran);
        let arrival = arrival.or(start).or(end.map(from_end));
        Ok((arrival.expect("a layout tells each row's arrival"), length))
    }
}

fn is_total(job: &str) -> bool {
    let job = job.to_lowercase();
    job.split(|c: char| !c.is_alphabetic())
        .any(|word| matches!(word, "total" | "totals" | "subtotal" | "sum"))
}
