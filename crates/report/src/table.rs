//! Columns of text.

use std::fmt;

/// Rows of cells, each column as wide as its widest.
#[derive(Debug)]
pub struct Table {
    pub(crate) rows: Vec<Vec<String>>,
    pub(crate) text_columns: usize,
}

impl Table {
    /// A table whose first `text_columns` columns align left, and the rest right.
    pub fn new(text_columns: usize) -> Self {
        Self { rows: Vec::new(), text_columns }
    }

    /// Adds a row. Control characters become spaces, so that no name can drive the terminal.
    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.rows.push(
            cells.into_iter().map(|cell| cell.as_ref().replace(char::is_control, " ")).collect(),
        );
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns = self.rows.iter().map(Vec::len).max().unwrap_or(0);
        let width = |column| {
            self.rows
                .iter()
                .filter_map(|row| row.get(column))
                .map(|cell: &String| cell.chars().count())
                .max()
        };
        let widths: Vec<_> = (0..columns).filter_map(width).collect();
        for row in &self.rows {
            let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
                if column < self.text_columns {
                    format!("{cell:<width$}")
                } else {
                    format!("{cell:>width$}")
                }
            });
            writeln!(f, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }
}
