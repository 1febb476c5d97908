//! Finding the fields of a row of `sacct`, which quotes nothing.
//!
//! A job's name or command line may hold bars and newlines. The other columns have known shapes, so
//! each column of free text takes as few pieces as lets the columns after it fit. A row that has too
//! few pieces goes on in the next line.
//!
//! For example, under `JobID|JobName|Submit|SubmitLine`, the row `7|a|b|2025-03-01T08:00:00|x|y` has
//! the name `a|b`, because `b` is no date. That leaves `x|y` for the command line.

use super::fixed_width::Widths;
use super::header::{TraceHeader, key};
use super::lines::TraceLines;
use super::number::is_digits;

/// Lines that one row may be spread over.
const MAX_LINES: usize = 1000;

/// What a column holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ColumnShape {
    Id,
    Moment,
    Elapsed,
    Count,
    State,
    /// What follows the last bar of `sacct -p`.
    Empty,
    /// Anything without a bar or a newline.
    Word,
    FreeText,
}

/// Reads the rows under one header.
pub(super) struct SacctRows {
    shapes: Vec<ColumnShape>,
    /// Unless bars part the fields.
    widths: Option<Widths>,
}

/// What a line turns out to be.
pub(super) enum SacctLine {
    Row(Vec<String>),
    /// More of the free text that ended the row before.
    RestOfText,
    /// It does not have the shapes of a row.
    Other(String),
}

impl ColumnShape {
    fn of(title: &str) -> Self {
        match &*key(title) {
            "jobid" | "jobidraw" => Self::Id,
            "submit" | "eligible" | "start" | "end" => Self::Moment,
            "elapsed" | "elapsedraw" => Self::Elapsed,
            "ncpus" | "alloccpus" | "reqcpus" | "nnodes" | "allocnodes" => Self::Count,
            "state" => Self::State,
            "" => Self::Empty,
            "jobname" | "submitline" | "workdir" | "constraints" | "comment" | "admincomment"
            | "systemcomment" | "extra" | "stdin" | "stdout" | "stderr" => Self::FreeText,
            _ => Self::Word,
        }
    }

    fn fits(self, field: &str) -> bool {
        let field = field.trim();
        let starts_with_digit = field.starts_with(|c: char| c.is_ascii_digit());
        match self {
            Self::Id => starts_with_digit && !field.contains([' ', '/', ':']),
            // `SLURM_TIME_FORMAT` may have given it any form.
            Self::Moment => {
                matches!(&*field.to_lowercase(), "unknown" | "none" | "")
                    || is_digits(field)
                    || (starts_with_digit && field.contains([':', '-', '/']))
            }
            Self::Elapsed => starts_with_digit || field == "INVALID",
            Self::Count => is_digits(field.trim_end_matches('K')),
            Self::State => field.starts_with(|c: char| c.is_ascii_uppercase()),
            Self::Empty => field.is_empty(),
            Self::Word | Self::FreeText => true,
        }
    }
}

impl SacctRows {
    /// `None` if no column holds free text, so that each line is plainly a row.
    pub(super) fn new(header: &TraceHeader, widths: Option<Widths>) -> Option<Self> {
        let shapes: Vec<_> = header.titles.iter().map(|title| ColumnShape::of(title)).collect();
        shapes.contains(&ColumnShape::FreeText).then_some(Self { shapes, widths })
    }

    /// Reads the row that begins with `line`, and takes from `lines` any more that it is spread over.
    pub(super) fn read(
        &self,
        line: String,
        lines: &mut TraceLines<'_>,
    ) -> Result<SacctLine, String> {
        if let Some(fields) = self.fields(&line) {
            return Ok(SacctLine::Row(fields));
        }
        let pieces = self.pieces(&line);
        // A spreadsheet may have put quotes around the fields.
        if self.widths.is_none() && line.starts_with('"') && pieces.len() >= self.shapes.len() {
            return Ok(SacctLine::Other(line));
        }
        let leading =
            self.shapes.iter().take_while(|&&shape| shape != ColumnShape::FreeText).count();
        let begins_row = pieces.len() > leading && fit(&self.shapes[..leading], &pieces);
        if begins_row && let Some(fields) = self.join(line.clone(), lines)? {
            return Ok(SacctLine::Row(fields));
        }
        // A damaged row still has its id, or all of its fields, and must not pass for text.
        let has_id = self.shapes[0] == ColumnShape::Id
            && pieces.len() > 1
            && fit(&self.shapes[..1], &pieces);
        let is_full = self.shapes[0] != ColumnShape::Id && pieces.len() >= self.shapes.len();
        let last = self.shapes.iter().rfind(|&&shape| shape != ColumnShape::Empty);
        let is_text = last == Some(&ColumnShape::FreeText) && !has_id && !is_full;
        Ok(if is_text { SacctLine::RestOfText } else { SacctLine::Other(line) })
    }

    /// Adds lines to `text` until it is a row. If it never is, they are left to be read.
    fn join(
        &self,
        mut text: String,
        lines: &mut TraceLines<'_>,
    ) -> Result<Option<Vec<String>>, String> {
        let mut further = Vec::new();
        while further.len() < MAX_LINES
            && text.len() <= super::MAX_LINE
            && let Some(more) = lines.next()?
        {
            let is_next_row = self.fields(&more).is_some();
            text.extend([" ", &more]);
            let may_end_row = self.widths.is_some() || more.contains('|');
            further.push((lines.number().unwrap_or_default(), more));
            if is_next_row {
                break;
            }
            if may_end_row && let Some(fields) = self.fields(&text) {
                return Ok(Some(fields));
            }
        }
        lines.put_back(further);
        Ok(None)
    }

    fn pieces(&self, text: &str) -> Vec<String> {
        match &self.widths {
            Some(widths) => widths.split(text),
            None => text.split('|').map(|piece| piece.trim().into()).collect(),
        }
    }

    /// The fields of `text`, if it is one whole row.
    fn fields(&self, text: &str) -> Option<Vec<String>> {
        let mut pieces = self.pieces(text);
        if self.widths.is_some() {
            // An editor may have trimmed the blank columns at the end.
            pieces.resize(self.shapes.len(), String::new());
        }
        let mut runs = self.shapes.split(|&shape| shape == ColumnShape::FreeText).peekable();
        let leading = runs.next().filter(|leading| fit(leading, &pieces))?;
        let (fields, mut rest) = pieces.split_at(leading.len());
        let mut fields = fields.to_vec();
        while let Some(run) = runs.next() {
            let most = rest.len().checked_sub(run.len())?;
            let least = if runs.peek().is_none() { most.max(1) } else { 1 };
            let taken = (least..=most).find(|&taken| fit(run, &rest[taken..]))?;
            fields.push(rest[..taken].join("|"));
            fields.extend_from_slice(&rest[taken..taken + run.len()]);
            rest = &rest[taken + run.len()..];
        }
        Some(fields)
    }
}

/// Whether `pieces` start with one of each of these shapes.
fn fit(shapes: &[ColumnShape], pieces: &[String]) -> bool {
    pieces.len() >= shapes.len()
        && shapes.iter().zip(pieces).all(|(shape, piece)| shape.fits(piece))
}
