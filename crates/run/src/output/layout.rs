//! How tasks' output is labelled and where it is saved, as far as that depends on each item.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use spadger_os::overwrite::FileKind;

use super::folders::{Folders, Naming};
use super::table::{self, ResultsFormat};
use crate::template::Hole;
use crate::{Columns, InputMode, Item, Pattern, Settings, Syntax, Tag, Template};

pub(crate) struct OutputLayout {
    tag: Option<Pattern>,
    pub(crate) folders: Option<Folders>,
    /// The file for a table of results, which is `-` for standard output.
    pub(super) table: Option<(PathBuf, ResultsFormat)>,
    /// Those of the input's columns.
    pub(super) names: Vec<Vec<u8>>,
}

impl OutputLayout {
    pub(crate) fn new(
        settings: &Settings,
        syntax: &Syntax,
        names: Vec<Vec<u8>>,
        template: &Template,
    ) -> Result<Self, String> {
        let tag = match &settings.output.tag {
            None => None,
            Some(Tag::Values) => Some(Pattern::values()),
            Some(Tag::Text(text)) => Some(Pattern::new(text, syntax)?),
        };
        let mut layout = Self { tag, folders: None, table: None, names };
        let Some(results) = &settings.output.results else { return Ok(layout) };
        let pattern = Pattern::new(results.as_bytes(), syntax)?;
        let is_number_in_command = template.holes().any(|hole| hole == Hole::Number);
        let folders =
            |naming| Some(Folders { naming, flag: results.clone(), is_number_in_command });
        match ResultsFormat::of(results.as_bytes()) {
            _ if !pattern.is_fixed() => layout.folders = folders(Naming::Named(pattern)),
            Some((format, b"-")) => layout.table = Some(("-".into(), format)),
            Some((format, _)) => layout.table = Some((results.into(), format)),
            None => layout.folders = folders(tree(results, settings, &layout.names)?),
        }
        Ok(layout)
    }

    /// What each line of an item's output starts with.
    pub(crate) fn tag(&self, item: &Item) -> Vec<u8> {
        self.tag.as_ref().map_or_else(Vec::new, |tag| [&tag.fill(item)[..], b"\t"].concat())
    }

    /// The file for a table of results, and its kind.
    pub(crate) fn table_file(&self) -> Option<(&Path, FileKind)> {
        self.table.as_ref().map(|(path, _)| (path.as_path(), table::KIND))
    }

    pub(crate) fn holes(&self) -> impl Iterator<Item = Hole> {
        self.tag.iter().flat_map(Pattern::holes).chain(self.folders.iter().flat_map(Folders::holes))
    }
}

fn tree(root: &OsStr, settings: &Settings, names: &[Vec<u8>]) -> Result<Naming, String> {
    let row_width = match &settings.input {
        InputMode::Values(values) => match &values.batch {
            None => None,
            Some(batch) if batch.max_rows.is_none() => {
                return Err("a command has too many values here to name a folder by them: \
                            give --results DIR/{#}/"
                    .into());
            }
            Some(_) if !names.is_empty() => Some(names.len()),
            Some(_) => matches!(values.columns, Columns::One).then_some(settings.sources.len()),
        },
        InputMode::Failures => {
            return Err("the job log has no values to name a folder by: give --resume-failed and \
                        the input, or --results DIR/{#}/"
                .into());
        }
        InputMode::Blocks(_) | InputMode::Parts(_) => None,
    };
    Ok(Naming::Tree { root: root.into(), names: names.to_vec(), row_width })
}
