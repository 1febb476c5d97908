//! Making one sequence of rows from several sources: linked, in every combination, or shuffled.

use spadger_core::printable;

use super::table::InputTable;
use super::{ReadProgress, Rows, ValueRow};
use crate::item::row_size;
use crate::{ValueSettings, ValueSource};

/// What rows may take of memory where they are all needed at once.
const MAX_LOADED_BYTES: usize = 256 << 20;

/// The rows of all the sources together.
pub(super) struct Combined {
    /// The names of their values, if the sources have headers.
    pub(super) names: Vec<Vec<u8>>,
    pub(super) rows: Rows,
    pub(super) progress: ReadProgress,
}

impl Combined {
    /// Opens every source. The first, and those linked to it, are read as they are needed, and the
    /// others now.
    pub(super) fn open(sources: &[ValueSource], settings: &ValueSettings) -> Result<Self, String> {
        let mut names = Vec::new();
        let mut progress = None;
        let mut groups: Vec<Rows> = Vec::new();
        for (index, source) in sources.iter().enumerate() {
            let table = InputTable::open(&source.origin, settings)?;
            progress.get_or_insert(table.progress.clone());
            names.extend(table.header.iter().flatten().cloned());
            let is_last = index + 1 == sources.len();
            let rows = within_header(table, !is_last);
            match groups.pop_if(|_| source.linked && !settings.link) {
                Some(before) => groups.push(zip(before, rows)),
                None => groups.push(rows),
            }
        }

        let mut groups = groups.into_iter();
        let mut rows = groups.next().ok_or("there is no input")?;
        let mut loaded_bytes = 0;
        let excess = "the input sources after the first are over the limit of 256 MiB: put the largest first";
        let others: Vec<_> =
            groups.map(|rows| load(rows, &mut loaded_bytes, excess)).collect::<Result<_, _>>()?;
        if others.iter().any(Vec::is_empty) {
            rows = Box::new(std::iter::empty());
        } else if !others.is_empty() && settings.link {
            rows = Box::new(Wrapped { first: rows, first_rows: Vec::new(), others, index: 0 });
        } else if !others.is_empty() {
            rows = Box::new(Product { first: rows, row: Vec::new(), others, indices: None });
        }

        if settings.shuffle {
            let excess = "the input is over the limit of 256 MiB for --shuf: pipe it through shuf";
            let mut all = load(rows, &mut 0, excess)?;
            fastrand::shuffle(&mut all);
            rows = Box::new(all.into_iter().map(Ok));
            progress = None;
        }
        Ok(Self { names, rows, progress: progress.unwrap_or_default() })
    }
}

/// A separator inside a value would put the later ones under the wrong names. So would a short row,
/// if `pads` says that other sources follow.
fn within_header(InputTable { name, header, rows, .. }: InputTable, pads: bool) -> Rows {
    let Some(width) = header.as_ref().map(Vec::len) else { return rows };
    Box::new(rows.zip(1u64..).map(move |(row, number)| {
        let mut row = row?;
        if row.iter().skip(width).any(|value| !value.is_empty()) {
            return Err(too_wide(&name, number, &row, width));
        }
        if pads {
            row.resize(width, Vec::new());
        }
        Ok(row)
    }))
}

fn too_wide(name: &str, number: u64, row: &ValueRow, width: usize) -> String {
    let name = printable(name);
    format!(
        "{name}: row {number} has {} columns, and the header {width}: name every column, or give --csv and quote the value",
        row.len()
    )
}

/// A row of each, until the shorter ends.
fn zip(first: Rows, second: Rows) -> Rows {
    Box::new(first.zip(second).map(|(first, second)| Ok([first?, second?].concat())))
}

fn load(rows: Rows, loaded_bytes: &mut usize, excess: &str) -> Result<Vec<ValueRow>, String> {
    let mut loaded = Vec::new();
    for row in rows {
        let row = row?;
        *loaded_bytes += row_size(&row);
        if *loaded_bytes > MAX_LOADED_BYTES {
            return Err(excess.into());
        }
        loaded.push(row);
    }
    Ok(loaded)
}

/// Every combination, in which the last source varies fastest.
struct Product {
    first: Rows,
    row: ValueRow,
    others: Vec<Vec<ValueRow>>,
    /// The index into each of `others`, unless the first source is to move on.
    indices: Option<Vec<usize>>,
}

impl Iterator for Product {
    type Item = Result<ValueRow, String>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut indices = match self.indices.take() {
            Some(indices) => indices,
            None => {
                self.row = match self.first.next()? {
                    Ok(row) => row,
                    Err(cause) => return Some(Err(cause)),
                };
                vec![0; self.others.len()]
            }
        };
        let rest = self.others.iter().zip(&indices).flat_map(|(rows, &index)| &rows[index]);
        let row = self.row.iter().chain(rest).cloned().collect();
        if let Some(moving) = (0..indices.len()).rfind(|&i| indices[i] + 1 < self.others[i].len()) {
            indices[moving] += 1;
            indices[moving + 1..].fill(0);
            self.indices = Some(indices);
        }
        Some(Ok(row))
    }
}

/// A row of each source until the longest ends. The others start over as often as that takes.
struct Wrapped {
    first: Rows,
    /// Those that may be needed again.
    first_rows: Vec<ValueRow>,
    others: Vec<Vec<ValueRow>>,
    index: usize,
}

impl Iterator for Wrapped {
    type Item = Result<ValueRow, String>;

    fn next(&mut self) -> Option<Self::Item> {
        let is_another_longer = self.others.iter().any(|rows| self.index < rows.len());
        let mut row = match self.first.next() {
            Some(Err(cause)) => return Some(Err(cause)),
            Some(Ok(row)) => {
                if is_another_longer {
                    self.first_rows.push(row.clone());
                }
                row
            }
            None if !is_another_longer || self.first_rows.is_empty() => return None,
            None => self.first_rows[self.index % self.first_rows.len()].clone(),
        };
        row.extend(
            self.others.iter().flat_map(|rows| rows[self.index % rows.len()].iter().cloned()),
        );
        self.index += 1;
        Some(Ok(row))
    }
}
