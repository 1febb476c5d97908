//! Columns of text.

use std::fmt;

use spadger_core::printable;
use unicode_width::UnicodeWidthStr;

/// Rows of cells, each column as wide as its widest is on a terminal.
#[derive(Debug)]
pub struct Table {
    pub(crate) rows: Vec<Vec<String>>,
    pub(crate) text_columns: usize,
    ends_in_text: bool,
}

impl Table {
    /// A table whose first `text_columns` columns align left, and the rest right.
    pub fn new(text_columns: usize) -> Self {
        Self { rows: Vec::new(), text_columns, ends_in_text: false }
    }

    /// The same table, whose last column aligns left too.
    #[must_use]
    pub fn ending_in_text(self) -> Self {
        Self { ends_in_text: true, ..self }
    }

    /// Adds a row. Control characters become spaces, so that no name can drive the terminal.
    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.rows.push(cells.into_iter().map(|cell| printable(cell.as_ref())).collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut widths = vec![0; self.rows.iter().map(Vec::len).max().unwrap_or(0)];
        for row in &self.rows {
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = cell.width().max(*width);
            }
        }
        for row in &self.rows {
            let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, width))| {
                let padding = " ".repeat(width - cell.width());
                let is_text =
                    column < self.text_columns || (self.ends_in_text && column + 1 == widths.len());
                if is_text { format!("{cell}{padding}") } else { padding + cell }
            });
            writeln!(f, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_and_combining_characters_keep_the_columns_aligned() {
        let mut table = Table::new(1);
        table.row(["東京", "1"]);
        table.row(["e\u{301}", "5 µs"]);
        assert_eq!(table.to_string(), "東京     1\ne\u{301}     5 µs\n");
    }
}
