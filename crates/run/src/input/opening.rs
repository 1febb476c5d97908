//! Opening the input, in two steps: the command is read only once the columns' names are known,
//! and rows are put into batches only once the command is.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::batch::{BatchLimits, Batches};
use super::combine::Combined;
use super::{ItemStream, ReadProgress, Rows, blocks, parts};
use crate::task_builder::TaskBuilder;
use crate::template::SizeMeter;
use crate::{Columns, InputMode, Item, Settings, ValueSettings, ValueSource};

pub(crate) struct Opening {
    pub(crate) shape: InputShape,
    pub(crate) progress: ReadProgress,
    content: InputContent,
}

/// What replacement strings need to know of the input. Stored jobs have it, with its fields in this order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct InputShape {
    /// Those of the values, if the sources have headers.
    pub(crate) names: Vec<Vec<u8>>,
    /// The most values that an item can have, if that is known.
    pub(crate) max_values: Option<usize>,
    /// Whether the input is a table without a header.
    pub(crate) has_unnamed_columns: bool,
}

enum InputContent {
    Rows(Rows),
    Items(ItemStream),
}

impl Opening {
    /// Opens the sources, for a fleet that runs `width` tasks at once.
    pub(crate) fn new(settings: &Settings, width: u64) -> Result<Self, String> {
        let sources = &settings.sources;
        let (items, progress): (ItemStream, _) = match &settings.input {
            InputMode::Values(values) => {
                hint_at_terminal(sources, "values from the terminal, one a line; Ctrl-D ends them");
                let Combined { names, rows, progress } = Combined::open(sources, values)?;
                let max_values = max_values(sources, values, &names);
                let has_unnamed_columns = !values.header && !matches!(values.columns, Columns::One);
                let content = InputContent::Rows(rows);
                let shape = InputShape { names, max_values, has_unnamed_columns };
                return Ok(Self { shape, progress, content });
            }
            InputMode::Blocks(blocks) => {
                hint_at_terminal(sources, "the input from the terminal; Ctrl-D ends it");
                blocks::open(sources, blocks, settings.remote)?
            }
            InputMode::Parts(blocks) => {
                (parts::open(sources, blocks, width, settings.remote)?, ReadProgress::default())
            }
            InputMode::Failures => (Box::new(std::iter::empty()), ReadProgress::default()),
        };
        Ok(Self {
            shape: InputShape {
                names: Vec::new(),
                max_values: Some(0),
                has_unnamed_columns: false,
            },
            progress,
            content: InputContent::Items(items),
        })
    }

    pub(crate) fn into_items(
        self,
        settings: &Settings,
        builder: &TaskBuilder,
        width: u64,
    ) -> ItemStream {
        let rows = match self.content {
            InputContent::Items(items) => return items,
            InputContent::Rows(rows) => rows,
        };
        let InputMode::Values(ValueSettings { batch: Some(batch), .. }) = &settings.input else {
            return Box::new(rows.zip(1..).map(|(row, number)| Ok(Item::new(number, row?))));
        };
        let meter = SizeMeter::new(Arc::clone(builder.template()));
        let limits = BatchLimits {
            max_rows: batch.max_rows.unwrap_or(usize::MAX),
            max_chars: batch.max_chars,
            system_bytes: meter.system_limit(settings.remote, builder.variable_bytes()),
            spread: if batch.spreads { width as usize } else { 1 },
        };
        Box::new(Batches::new(rows, meter, limits))
    }
}

fn max_values(
    sources: &[ValueSource],
    settings: &ValueSettings,
    names: &[Vec<u8>],
) -> Option<usize> {
    let rows = settings.batch.as_ref().map_or(Some(1), |batch| batch.max_rows)?;
    let columns = match settings.columns {
        Columns::One => sources.len(),
        _ if names.is_empty() => return None,
        _ => names.len(),
    };
    Some(rows.saturating_mul(columns))
}

/// Says what the run is waiting for, if the user is to type it.
fn hint_at_terminal(sources: &[ValueSource], what: &str) {
    let reads_stdin = sources.iter().any(|source| source.path() == Some(Path::new("/dev/stdin")));
    if reads_stdin && io::stdin().is_terminal() {
        let _ = writeln!(io::stderr(), "spadger: reading {what}");
    }
}
