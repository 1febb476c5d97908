//! What a table's columns can mean, and the user's word on which is which: `--columns`.

use std::collections::BTreeMap;
use std::str::FromStr;

use spadger_core::Span;

use super::number::{excerpt, unit};

/// The columns that the user names, as in `job=name,arrival=2,duration=run time:ms`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NamedColumns(pub(super) BTreeMap<ColumnRole, ColumnChoice>);

/// What a column tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ColumnRole {
    Job,
    Arrival,
    Start,
    End,
    Duration,
    Tasks,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ColumnChoice {
    pub(super) place: ColumnPlace,
    /// What its bare numbers count, if the user says.
    pub(super) unit: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum ColumnPlace {
    Title(String),
    /// From 0.
    Index(usize),
}

impl ColumnRole {
    const ALL: [Self; 6] =
        [Self::Job, Self::Arrival, Self::Start, Self::End, Self::Duration, Self::Tasks];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Job => "job",
            Self::Arrival => "arrival",
            Self::Start => "start",
            Self::End => "end",
            Self::Duration => "duration",
            Self::Tasks => "tasks",
        }
    }

    pub(super) fn is_time(self) -> bool {
        !matches!(self, Self::Job | Self::Tasks)
    }
}

/// Whether columns in these roles tell both when a task arrives and how long it runs.
pub(super) fn are_enough<T>(columns: &BTreeMap<ColumnRole, T>) -> bool {
    tell_run_time(columns)
        || (columns.contains_key(&ColumnRole::Arrival) && columns.contains_key(&ColumnRole::End))
}

/// Whether they are enough without taking a task to have run from the moment that it arrived.
pub(super) fn tell_run_time<T>(columns: &BTreeMap<ColumnRole, T>) -> bool {
    let has = |role| columns.contains_key(&role);
    let has_moment = has(ColumnRole::Arrival) || has(ColumnRole::Start) || has(ColumnRole::End);
    (has(ColumnRole::Duration) && has_moment) || (has(ColumnRole::Start) && has(ColumnRole::End))
}

/// Drops a start or an end that other columns make needless.
pub(super) fn drop_needless<T>(columns: &mut BTreeMap<ColumnRole, T>) {
    if columns.contains_key(&ColumnRole::Duration) {
        if columns.contains_key(&ColumnRole::Arrival) {
            columns.remove(&ColumnRole::Start);
            columns.remove(&ColumnRole::End);
        } else if columns.contains_key(&ColumnRole::Start) {
            columns.remove(&ColumnRole::End);
        }
    }
}

impl NamedColumns {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether they can be read from a table that has no header.
    pub(super) fn need_no_header(&self) -> bool {
        are_enough(&self.0)
            && self.0.values().all(|choice| matches!(choice.place, ColumnPlace::Index(_)))
    }
}

impl FromStr for NamedColumns {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut columns = BTreeMap::new();
        for pair in text.split(',') {
            let (name, column) = pair.split_once('=').ok_or_else(|| {
                format!("`{}` is not a pair such as arrival=submit or duration=3", excerpt(pair))
            })?;
            let name = name.trim();
            let role =
                ColumnRole::ALL.into_iter().find(|role| role.name().eq_ignore_ascii_case(name));
            let role = role.ok_or_else(|| {
                let names = ColumnRole::ALL.map(ColumnRole::name).join(", ");
                format!("there is no `{}`: choose from {names}", excerpt(name))
            })?;
            if columns.insert(role, ColumnChoice::parse(column.trim(), role)?).is_some() {
                return Err(format!("`{}` is given twice", role.name()));
            }
        }
        Ok(Self(columns))
    }
}

impl ColumnChoice {
    fn parse(text: &str, role: ColumnRole) -> Result<Self, String> {
        let with_unit = text.rsplit_once(':').filter(|_| role.is_time());
        let (column, unit) = match with_unit.map(|(column, name)| (column, unit(name))) {
            Some((column, Some(unit))) => (column, Some(unit)),
            _ => (text, None),
        };
        let place = match column.parse::<usize>() {
            Ok(0) => return Err("columns are numbered from 1".into()),
            Ok(number) => ColumnPlace::Index(number - 1),
            Err(_) if column.is_empty() => {
                return Err(format!("`{}` needs a column's name or number", role.name()));
            }
            Err(_) => ColumnPlace::Title(column.into()),
        };
        Ok(Self { place, unit })
    }
}
