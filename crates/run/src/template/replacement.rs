//! Replacement strings, such as `{}`, `{2/.}` and `{sample}`: how they are spelled, and their values.

use super::misnamed::Misnamed;
use crate::Item;

/// The replacement strings that the user has respelled. The default is GNU parallel's spelling.
#[derive(Clone, Debug, Default)]
pub struct Spellings {
    /// In place of `{}`.
    pub whole: Option<Vec<u8>>,
    /// In place of `{.}`.
    pub stem: Option<Vec<u8>>,
    /// In place of `{/}`.
    pub base: Option<Vec<u8>>,
    /// In place of `{//}`.
    pub folder: Option<Vec<u8>>,
    /// In place of `{/.}`.
    pub base_stem: Option<Vec<u8>>,
    /// In place of `{#}`.
    pub number: Option<Vec<u8>>,
    /// In place of `{%}`.
    pub slot: Option<Vec<u8>>,
}

/// The replacement strings of one run.
#[derive(Clone, Debug)]
pub struct Syntax {
    /// Those without a position or a name, the longest first.
    spelled: Vec<(Vec<u8>, Hole)>,
    /// The names of the values, by position, if the input has a header.
    names: Vec<Vec<u8>>,
    /// The most values that an item can have, if that is known.
    max_values: Option<usize>,
    has_unnamed_columns: bool,
}

/// One replacement string.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hole {
    /// `{#}`
    Number,
    /// `{%}`
    Slot,
    /// `{}` and its like, which stand for every value.
    Each(ValueForm),
    /// `{2}` and its like. Positions count from 1, or from -1 at the end.
    At(isize, ValueForm),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ValueForm {
    Whole,
    Stem,
    Base,
    Folder,
    BaseStem,
}

/// What some text starts with.
pub(crate) enum FoundHole {
    /// A replacement string, and its length.
    Hole(Hole, usize),
    /// The form of one, which stands for nothing.
    Misnamed(Misnamed),
    Text,
}

/// How each form ends, after its position or name.
const ENDINGS: [(&[u8], ValueForm); 5] = [
    (b"}", ValueForm::Whole),
    (b".}", ValueForm::Stem),
    (b"/}", ValueForm::Base),
    (b"//}", ValueForm::Folder),
    (b"/.}", ValueForm::BaseStem),
];

impl Syntax {
    /// For items that have up to `max_values` values, of which the first have these `names`.
    pub fn new(spellings: &Spellings, names: Vec<Vec<u8>>, max_values: Option<usize>) -> Self {
        let all = [
            (&spellings.whole, "{}", Hole::Each(ValueForm::Whole)),
            (&spellings.stem, "{.}", Hole::Each(ValueForm::Stem)),
            (&spellings.base, "{/}", Hole::Each(ValueForm::Base)),
            (&spellings.folder, "{//}", Hole::Each(ValueForm::Folder)),
            (&spellings.base_stem, "{/.}", Hole::Each(ValueForm::BaseStem)),
            (&spellings.number, "{#}", Hole::Number),
            (&spellings.slot, "{%}", Hole::Slot),
        ];
        let mut spelled = Vec::from(
            all.map(|(own, usual, hole)| (own.clone().unwrap_or_else(|| usual.into()), hole)),
        );
        spelled.sort_by_key(|(text, _)| std::cmp::Reverse(text.len()));
        Self { spelled, names, max_values, has_unnamed_columns: false }
    }

    /// Says whether the input is a table without a header, in which case `{name}` is a mistake too.
    pub(crate) fn with_unnamed_columns(self, has_unnamed_columns: bool) -> Self {
        Self { has_unnamed_columns, ..self }
    }

    /// How `{}` is spelled.
    pub(crate) fn whole(&self) -> &[u8] {
        let whole = self.spelled.iter().find(|(_, hole)| *hole == Hole::ALL);
        &whole.expect("every form has a spelling").0
    }

    pub(crate) fn find(&self, text: &[u8]) -> Result<FoundHole, String> {
        if let Some((spelled, hole)) = self.spelled.iter().find(|(own, _)| text.starts_with(own)) {
            return Ok(FoundHole::Hole(*hole, spelled.len()));
        }
        let Some(inside) = text.strip_prefix(b"{") else { return Ok(FoundHole::Text) };
        let sign = usize::from(inside.starts_with(b"-"));
        let digits = inside[sign..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        if let Some(found) = self.find_position(inside, sign + digits) {
            return Ok(found);
        }
        if inside[digits..].starts_with(b"=") && inside.windows(2).skip(1).any(|end| end == b"=}") {
            return Err("Perl expressions in {= =} are not supported: use the shell's own, as in \
                        'x={}; echo \"${x%.gz}\"'"
                .into());
        }
        self.find_name(inside)
    }

    /// `inside` follows a brace, and starts with a number of `length` bytes.
    fn find_position(&self, inside: &[u8], length: usize) -> Option<FoundHole> {
        let (number, rest) = inside.split_at(length);
        let position: isize = str::from_utf8(number).ok()?.parse().ok().filter(|&n| n != 0)?;
        // A form has positions only if its spelling has a brace to put them after.
        let (ending, form) = self.spelled.iter().find_map(|(spelled, hole)| {
            let Hole::Each(form) = hole else { return None };
            let ending = spelled.strip_prefix(b"{").filter(|ending| rest.starts_with(ending))?;
            Some((ending, *form))
        })?;
        Some(match self.max_values {
            Some(most) if position.unsigned_abs() > most => {
                FoundHole::Misnamed(Misnamed::position(position))
            }
            _ => FoundHole::Hole(Hole::At(position, form), 1 + length + ending.len()),
        })
    }

    fn find_name(&self, inside: &[u8]) -> Result<FoundHole, String> {
        if self.names.is_empty() && !self.has_unnamed_columns {
            return Ok(FoundHole::Text);
        }
        for (ending, form) in ENDINGS {
            let is_named = |name: &Vec<u8>| {
                !name.is_empty()
                    && inside.strip_prefix(&name[..]).is_some_and(|rest| rest.starts_with(ending))
            };
            let Some(index) = self.names.iter().position(is_named) else { continue };
            let name = &self.names[index];
            if self.names[index + 1..].contains(name) {
                let name = String::from_utf8_lossy(name);
                return Err(format!("two columns are called `{name}`: give one's number instead"));
            }
            let hole = Hole::At(index as isize + 1, form);
            return Ok(FoundHole::Hole(hole, 1 + name.len() + ending.len()));
        }
        Ok(Misnamed::name(inside, &self.names).map_or(FoundHole::Text, FoundHole::Misnamed))
    }
}

impl Hole {
    /// `{}`
    pub(crate) const ALL: Self = Self::Each(ValueForm::Whole);

    /// Whether it stands for any of an item's values.
    pub(crate) fn is_value(self) -> bool {
        matches!(self, Self::Each(_) | Self::At(..))
    }

    /// Calls `take` with each of its values for `item`, and that value's index. Here `{}` stands
    /// for `values`.
    pub(crate) fn each_value(
        self,
        item: &Item,
        values: &[Vec<u8>],
        mut take: impl FnMut(usize, &[u8]),
    ) {
        match self {
            Self::Number => take(0, item.number.to_string().as_bytes()),
            Self::Slot => take(0, item.slot.to_string().as_bytes()),
            Self::Each(form) => {
                for (index, value) in values.iter().enumerate() {
                    take(index, form.of(value));
                }
            }
            Self::At(position, form) => {
                let value = match position {
                    1.. => item.values.get(position.unsigned_abs() - 1),
                    _ => item.values.iter().nth_back(position.unsigned_abs() - 1),
                };
                if let Some(value) = value {
                    take(0, form.of(value));
                }
            }
        }
    }
}

impl ValueForm {
    fn of(self, path: &[u8]) -> &[u8] {
        let after_slash =
            |path: &[u8]| path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        let unslashed =
            |path: &[u8]| path.iter().rposition(|&byte| byte != b'/').map_or(0, |last| last + 1);
        match self {
            Self::Whole => path,
            Self::Base => &path[after_slash(path)..],
            Self::BaseStem => Self::Stem.of(Self::Base.of(path)),
            Self::Stem => match path.iter().rposition(|&byte| byte == b'.') {
                Some(dot) if dot >= after_slash(path) => &path[..dot],
                _ => path,
            },
            // As `dirname` has it.
            Self::Folder => match unslashed(&path[..after_slash(&path[..unslashed(path)])]) {
                0 if path.starts_with(b"/") => b"/",
                0 => b".",
                end => &path[..end],
            },
        }
    }
}
