//! Finding where a table begins, what parts its fields, and which columns to read.

use std::collections::BTreeMap;

use spadger_core::Span;

use super::calendar::DateOrder;
use super::columns::{
    ColumnPlace, ColumnRole, NamedColumns, are_enough, drop_needless, tell_run_time,
};
use super::draft::TraceDraft;
use super::fixed_width::Widths;
use super::header::{HeaderColumn, TraceHeader};
use super::lines::TraceLines;
use super::number::excerpt;
use super::refusal::Refusal;
use super::splitter::{DELIMITERS, Splitter};
use super::tool::Tool;

/// Lines of titles and notes that may stand above the header.
const MAX_PREAMBLE: usize = 100;
/// The columns of Spadger's own form.
const OWN: [ColumnRole; 3] = [ColumnRole::Job, ColumnRole::Arrival, ColumnRole::Duration];

pub(super) struct TraceLayout {
    pub(super) delimiter: u8,
    /// If its columns have fixed widths, and so no delimiter.
    pub(super) widths: Option<Widths>,
    /// It has no titles if the table has none.
    pub(super) header: TraceHeader,
    pub(super) tool: Option<Tool>,
    /// They tell each row's arrival and duration, and none is needless.
    pub(super) columns: BTreeMap<ColumnRole, HeaderColumn>,
}

impl TraceLayout {
    /// Reads up to the table's first row.
    pub(super) fn find(lines: &mut TraceLines<'_>, chosen: &NamedColumns) -> Result<Self, String> {
        let mut splitters = DELIMITERS.map(Splitter::new);
        let (mut refusal, mut previous) = (Refusal::default(), String::new());
        for _ in 0..MAX_PREAMBLE {
            let Some(line) = lines.next()? else { break };
            if let Some(widths) = take_ruler(lines)? {
                let header = TraceHeader::new(widths.split(&line));
                if let Some(layout) = Self::under(header, b' ', Some(widths), chosen)? {
                    return Ok(layout);
                }
            }
            for splitter in &mut splitters {
                // Spaces stand in titles and values too, so only the user's word makes them part fields.
                if splitter.delimiter == b' ' && chosen.is_empty() {
                    continue;
                }
                let Some(titles) = splitter.split(&line) else { continue };
                let header = TraceHeader::new(titles);
                if let Some(layout) = Self::under(header, splitter.delimiter, None, chosen)? {
                    return Ok(layout);
                }
            }
            if let Some(layout) = Self::beginning_at(&line, &previous, &mut splitters, chosen) {
                lines.put_back(vec![(lines.number().unwrap_or_default(), line)]);
                return Ok(layout);
            }
            refusal.see(&line);
            previous = line;
        }
        lines.blame(None);
        Err(refusal.explain(chosen))
    }

    /// The layout under `header`, if that has the chosen columns and whatever else is needed.
    fn under(
        header: TraceHeader,
        delimiter: u8,
        widths: Option<Widths>,
        chosen: &NamedColumns,
    ) -> Result<Option<Self>, String> {
        let is_own = OWN.iter().all(|&role| header.called(role).is_some());
        let tool = Tool::of(&header, delimiter == b'|' || widths.is_some()).filter(|_| !is_own);
        if !is_own && tool.is_none() && (chosen.is_empty() || chosen.need_no_header()) {
            return Ok(None);
        }

        let mut columns = BTreeMap::new();
        for (&role, choice) in &chosen.0 {
            let Some(column) = header.chosen(choice) else { return Ok(None) };
            columns.insert(role, column?);
        }
        // Choices that tell how long a task ran stand alone. Others only amend what the header says.
        if !tell_run_time(&columns) {
            if let Some(tool) = tool {
                columns = tool.columns(&header).into_iter().chain(columns).collect();
            } else {
                for role in OWN.into_iter().filter(|role| !chosen.0.contains_key(role)) {
                    columns.extend(header.called(role).transpose()?.map(|column| (role, column)));
                }
            }
        }
        drop_needless(&mut columns);
        Ok(are_enough(&columns).then_some(Self { delimiter, widths, header, tool, columns }))
    }

    /// The layout of a table whose columns are chosen by number, if `line` is its first row.
    ///
    /// That is so if it has a time in any of them. The line before it is the header if it is as wide.
    fn beginning_at(
        line: &str,
        previous: &str,
        splitters: &mut [Splitter],
        chosen: &NamedColumns,
    ) -> Option<Self> {
        if !chosen.need_no_header() || line.starts_with('#') {
            return None;
        }
        let mut best: Option<(usize, u8, TraceHeader)> = None;
        // A comma may be a decimal mark, so on a tie the other delimiters win.
        for splitter in splitters {
            let Some(fields) = splitter.split(line) else { continue };
            let Some(times) = count_times(&fields, chosen) else { continue };
            let is_last_resort = splitter.delimiter == b' ';
            // Spaces would find a time in many a title, so they must find all of them.
            let needed = chosen.0.keys().filter(|role| role.is_time()).count();
            let is_better = match &best {
                None if is_last_resort => times == needed,
                None => times > 0,
                Some((most, ..)) => times >= *most && !is_last_resort,
            };
            if is_better {
                let titles = splitter.split(previous).filter(|titles| titles.len() == fields.len());
                best =
                    Some((times, splitter.delimiter, TraceHeader::new(titles.unwrap_or_default())));
            }
        }

        let (_, delimiter, header) = best?;
        let mut columns = BTreeMap::new();
        for (&role, choice) in &chosen.0 {
            let ColumnPlace::Index(index) = choice.place else { return None };
            columns
                .insert(role, HeaderColumn { index, unit: choice.unit.or(header.unit_of(index)) });
        }
        drop_needless(&mut columns);
        Some(Self { delimiter, widths: None, header, tool: None, columns })
    }

    /// Such as `a table, with job=name, arrival=2, duration=run (in ms)`.
    pub(super) fn describe(&self) -> String {
        let describe = |(role, column): (&ColumnRole, &HeaderColumn)| {
            let title = self.header.titles.get(column.index).filter(|title| !title.is_empty());
            let title = title.map_or((column.index + 1).to_string(), |title| excerpt(title));
            let unit = column.unit.filter(|_| role.is_time()).map_or(String::new(), |unit| {
                format!(" (in {})", unit.to_string().trim_start_matches('1'))
            });
            format!("{}={title}{unit}", role.name())
        };
        let form = match self.tool {
            Some(tool) => tool.form(),
            None if self.header.titles.is_empty() => "a table without a header",
            None => "a table",
        };
        format!("{form}, with {}", self.columns.iter().map(describe).collect::<Vec<_>>().join(", "))
    }
}

/// Takes the next line if it is a ruler of dashes.
fn take_ruler(lines: &mut TraceLines<'_>) -> Result<Option<Widths>, String> {
    let current = lines.number();
    // The line may be a job log's first row, which the header has yet to show.
    let allowed_nul = std::mem::replace(&mut lines.allows_nul, true);
    let next = lines.next()?;
    lines.allows_nul = allowed_nul;
    let widths = next.as_deref().and_then(Widths::of_ruler);
    if let Some(next) = next.filter(|_| widths.is_none()) {
        lines.put_back(vec![(lines.number().unwrap_or_default(), next)]);
    }
    lines.blame(current);
    Ok(widths)
}

/// How many of the columns that are chosen for times have one, unless `fields` are too few.
fn count_times(fields: &[String], chosen: &NamedColumns) -> Option<usize> {
    let mut times = 0;
    for (role, choice) in &chosen.0 {
        let ColumnPlace::Index(index) = choice.place else { return None };
        // In the smallest unit, no number is too large.
        let field = fields.get(index)?;
        let is_time = TraceDraft::default().moment(field, role.name(), Span(1)).is_ok();
        times += usize::from(role.is_time() && (is_time || DateOrder::matters_to(field)));
    }
    Some(times)
}
