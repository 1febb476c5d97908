//! Replacement strings, such as `{}` and `{2/.}`, and the text around them.

use std::borrow::Cow;

use crate::Item;

/// Text in which replacement strings stand for their values, with no quoting.
#[derive(Clone, Debug)]
pub struct Pattern(Vec<Piece>);

#[derive(Clone, Debug)]
enum Piece {
    Byte(u8),
    Hole(Hole),
}

/// One replacement string.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hole {
    /// `{#}`
    Number,
    /// Of one input source, counted from 0, or of each.
    Value(Option<usize>, Form),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Whole,
    Stem,
    Base,
    Folder,
    BaseStem,
}

impl Pattern {
    /// Reads `text`, for items that have `sources` values.
    pub fn new(mut text: &[u8], sources: usize) -> Result<Self, String> {
        let mut pieces = Vec::new();
        while let Some(&byte) = text.first() {
            let (piece, length) = match Hole::at(text)? {
                Some((hole, length)) => (Piece::Hole(hole.within(sources)?), length),
                None => (Piece::Byte(byte), 1),
            };
            pieces.push(piece);
            text = &text[length..];
        }
        Ok(Self(pieces))
    }

    /// `text` itself, whatever braces it has.
    pub fn fixed(text: &[u8]) -> Self {
        Self(text.iter().copied().map(Piece::Byte).collect())
    }

    /// Whether it comes out the same for every item.
    pub fn is_fixed(&self) -> bool {
        self.0.iter().all(|piece| matches!(piece, Piece::Byte(_)))
    }

    /// The text for one item.
    pub fn fill(&self, item: &Item) -> Vec<u8> {
        let mut text = Vec::new();
        for piece in &self.0 {
            match piece {
                Piece::Byte(byte) => text.push(*byte),
                Piece::Hole(hole) => text.extend(hole.values(item).join(&b' ')),
            }
        }
        text
    }
}

impl Hole {
    /// `{}`
    pub(crate) const ALL: Self = Self::Value(None, Form::Whole);

    /// The replacement string that `text` starts with, if any, and its length.
    pub(crate) fn at(text: &[u8]) -> Result<Option<(Self, usize)>, String> {
        let Some(inside) = text.strip_prefix(b"{") else { return Ok(None) };
        let digits = inside.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let source = str::from_utf8(&inside[..digits])
            .ok()
            .and_then(|n| n.parse::<usize>().ok()?.checked_sub(1));
        let (form, length) = match inside[digits..] {
            _ if digits > 0 && source.is_none() => return Ok(None),
            [b'#', b'}', ..] if digits == 0 => return Ok(Some((Self::Number, 3))),
            [b'}', ..] => (Form::Whole, 0),
            [b'.', b'}', ..] => (Form::Stem, 1),
            [b'/', b'}', ..] => (Form::Base, 1),
            [b'/', b'/', b'}', ..] => (Form::Folder, 2),
            [b'/', b'.', b'}', ..] => (Form::BaseStem, 2),
            [b'%', b'}', ..] => return Err("the replacement string {%} is not supported".into()),
            [b'=', ..] if inside.windows(2).skip(1).any(|pair| pair == b"=}") => {
                return Err("Perl expressions in {= =} are not supported".into());
            }
            _ => return Ok(None),
        };
        Ok(Some((Self::Value(source, form), digits + length + 2)))
    }

    pub(crate) fn within(self, sources: usize) -> Result<Self, String> {
        match self {
            Self::Value(Some(source), _) if source >= sources => Err(format!(
                "{{{0}}} stands for input source {0}, and there is no such source",
                source + 1
            )),
            _ => Ok(self),
        }
    }

    pub(crate) fn values(self, item: &Item) -> Vec<Cow<'_, [u8]>> {
        match self {
            Self::Number => vec![item.number.to_string().into_bytes().into()],
            Self::Value(Some(source), form) => vec![form.of(&item.values[source]).into()],
            Self::Value(None, form) => {
                item.values.iter().map(|value| form.of(value).into()).collect()
            }
        }
    }
}

impl Form {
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
