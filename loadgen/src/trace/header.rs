//! A table's titles, and finding a column by its title.

use std::collections::BTreeMap;

use spadger_core::Span;

use super::columns::{ColumnChoice, ColumnPlace, ColumnRole};
use super::number::{excerpt, unit};

#[derive(Debug, Default)]
pub(super) struct TraceHeader {
    pub(super) titles: Vec<String>,
    /// The first column that has each key.
    by_key: BTreeMap<String, usize>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct HeaderColumn {
    /// From 0.
    pub(super) index: usize,
    /// What its bare numbers count, if its title or the user says.
    pub(super) unit: Option<Span>,
}

/// A title without its case and punctuation, so that `JobID` and `job_id` are the same.
pub(super) fn key(title: &str) -> String {
    title.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "")
}

impl TraceHeader {
    pub(super) fn new(titles: Vec<String>) -> Self {
        let by_key = titles.iter().enumerate().rev().map(|(index, title)| (key(title), index));
        Self { by_key: by_key.collect(), titles }
    }

    /// The column that has the earliest of `keys`.
    pub(super) fn find(&self, keys: &[&str]) -> Option<usize> {
        keys.iter().find_map(|&key| self.by_key.get(key).copied())
    }

    pub(super) fn has(&self, keys: &[&str]) -> bool {
        self.find(keys).is_some()
    }

    /// The column that the user chose. An exact title goes before one that only has the same key.
    pub(super) fn chosen(&self, choice: &ColumnChoice) -> Option<Result<HeaderColumn, String>> {
        let index = match &choice.place {
            ColumnPlace::Index(index) => Some(*index).filter(|&index| index < self.titles.len())?,
            ColumnPlace::Title(wanted) => {
                let wanted_key = key(wanted);
                let mut found = self.columns_where(|title| title == wanted);
                if found.is_empty() && !wanted_key.is_empty() {
                    found = self.columns_where(|title| key(title) == wanted_key);
                }
                if found.len() > 1 {
                    return Some(Err(format!(
                        "the header has two `{}` columns: give --columns the number of one",
                        excerpt(wanted)
                    )));
                }
                *found.first()?
            }
        };
        Some(Ok(HeaderColumn { index, unit: choice.unit.or_else(|| self.unit_of(index)) }))
    }

    fn columns_where(&self, matches: impl Fn(&str) -> bool) -> Vec<usize> {
        (0..self.titles.len()).filter(|&index| matches(&self.titles[index])).collect()
    }

    /// The unit that a column's title ends with, as `run_ms` and `Run time (ms)` do.
    pub(super) fn unit_of(&self, index: usize) -> Option<Span> {
        let words = self.titles.get(index)?.split(|c: char| !c.is_alphanumeric());
        unit(words.filter(|word| !word.is_empty()).skip(1).last()?)
    }

    /// The column that is called after `role`. `Job ID`, `arrival_time` and `Duration (ms)` all count.
    pub(super) fn called(&self, role: ColumnRole) -> Option<Result<HeaderColumn, String>> {
        let name = role.name();
        let mut matches = self.titles.iter().enumerate().filter_map(|(index, title)| {
            let title = title.to_lowercase();
            let words = title.split(|c: char| !c.is_alphanumeric());
            let mut words =
                words.filter(|word| !matches!(*word, "" | "id" | "time" | "task" | "in"));
            words.next().filter(|first| {
                first.strip_prefix(name).is_some_and(|rest| matches!(rest, "" | "id" | "time"))
            })?;
            match (words.next(), words.next()) {
                (None, _) => Some(HeaderColumn { index, unit: None }),
                (Some(word), None) if role.is_time() => {
                    Some(HeaderColumn { index, unit: Some(unit(word)?) })
                }
                _ => None,
            }
        });
        let first = matches.next()?;
        Some(match matches.next() {
            None => Ok(first),
            Some(_) => Err(format!("the header has two `{name}` columns: choose with --columns")),
        })
    }
}
