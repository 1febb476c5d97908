//! Columns of text, for a terminal or a page.

use std::collections::BTreeMap;
use std::fmt;

use maud::{Markup, html};
use spadger_core::printable;
use unicode_width::UnicodeWidthStr;

/// So that tables fit a laptop's window, one with more columns has smaller type, and a longer cell wraps.
const MOST_COLUMNS: usize = 13;
const LONGEST_CELL: usize = 20;

/// Rows of cells, each column as wide as its widest is on a terminal.
#[derive(Debug)]
pub struct Table {
    pub(crate) rows: Vec<Vec<String>>,
    pub(crate) text_columns: usize,
    ends_in_text: bool,
    /// What a page shows in place of some cells, by their rows and columns.
    markups: BTreeMap<(usize, usize), Markup>,
}

impl Table {
    /// A table whose first `text_columns` columns align left, and the rest right.
    pub fn new(text_columns: usize) -> Self {
        Self { rows: Vec::new(), text_columns, ends_in_text: false, markups: BTreeMap::new() }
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

    /// Gives a page something more to show for a cell of the last row, which `markup` makes from its text.
    pub fn adorn(&mut self, column: usize, markup: impl FnOnce(&str) -> Markup) {
        let row = self.rows.len() - 1;
        self.markups.insert((row, column), markup(&self.rows[row][column]));
    }

    /// Whether it has nothing but its first row, which is its titles.
    pub fn is_empty(&self) -> bool {
        self.rows.len() <= 1
    }

    /// It as part of a page. Its first row is its titles.
    pub fn html(&self) -> Markup {
        let Some(titles) = self.rows.first() else { return html! {} };
        let is_text = |column| self.is_text(column, titles.len());
        html! {
            div.scroll { table.wide[titles.len() > MOST_COLUMNS] {
                tr { @for (column, title) in titles.iter().enumerate() { th.text[is_text(column)] { (title) } } }
                @for (row, cells) in self.rows.iter().enumerate().skip(1) {
                    tr { @for (column, cell) in cells.iter().enumerate() {
                        td.text[is_text(column)].long[cell.len() > LONGEST_CELL] {
                            @match self.markups.get(&(row, column)) { Some(markup) => (markup), None => (cell) }
                        }
                    } }
                }
            } }
        }
    }

    fn is_text(&self, column: usize, columns: usize) -> bool {
        column < self.text_columns || (self.ends_in_text && column + 1 == columns)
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
                if self.is_text(column, widths.len()) {
                    format!("{cell}{padding}")
                } else {
                    padding + cell
                }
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
