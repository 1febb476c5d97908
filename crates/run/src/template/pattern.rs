//! Text with replacement strings that no shell reads: a folder, a tag or a label.

use super::replacement::{FoundHole, Hole, Syntax};
use crate::Item;

/// Text in which replacement strings stand for their values, with no quoting.
#[derive(Clone, Debug)]
pub struct Pattern(Vec<PatternPiece>);

#[derive(Clone, Debug)]
enum PatternPiece {
    Byte(u8),
    Hole(Hole),
}

impl Pattern {
    /// Reads `text`.
    pub fn new(mut text: &[u8], syntax: &Syntax) -> Result<Self, String> {
        let mut pieces = Vec::new();
        while let Some(&byte) = text.first() {
            let (piece, length) = match syntax.find(text)? {
                FoundHole::Hole(hole, length) => (PatternPiece::Hole(hole), length),
                FoundHole::Misnamed(misnamed) => return Err(misnamed.message),
                FoundHole::Text => (PatternPiece::Byte(byte), 1),
            };
            pieces.push(piece);
            text = &text[length..];
        }
        Ok(Self(pieces))
    }

    /// `text` itself, whatever braces it has.
    pub(crate) fn fixed(text: &[u8]) -> Self {
        Self(text.iter().copied().map(PatternPiece::Byte).collect())
    }

    /// `{}`, however that is spelled.
    pub(crate) fn values() -> Self {
        Self(vec![PatternPiece::Hole(Hole::ALL)])
    }

    /// Whether it comes out the same for every item.
    pub(crate) fn is_fixed(&self) -> bool {
        self.fixed_len() == self.0.len()
    }

    /// How many bytes come before its first replacement string.
    pub(crate) fn fixed_len(&self) -> usize {
        self.0.iter().take_while(|piece| matches!(piece, PatternPiece::Byte(_))).count()
    }

    pub(crate) fn holes(&self) -> impl Iterator<Item = Hole> {
        self.0.iter().filter_map(|piece| match piece {
            PatternPiece::Byte(_) => None,
            PatternPiece::Hole(hole) => Some(*hole),
        })
    }

    /// The text for one item.
    pub fn fill(&self, item: &Item) -> Vec<u8> {
        self.fill_with(item, &item.values)
    }

    /// The text for each of an item's values, or the one text if it has nothing like `{}`.
    pub(crate) fn fill_each(&self, item: &Item) -> Vec<Vec<u8>> {
        if !self.holes().any(|hole| matches!(hole, Hole::Each(_))) {
            return vec![self.fill(item)];
        }
        item.values.chunks(1).map(|value| self.fill_with(item, value)).collect()
    }

    fn fill_with(&self, item: &Item, values: &[Vec<u8>]) -> Vec<u8> {
        let mut text = Vec::new();
        for piece in &self.0 {
            match piece {
                PatternPiece::Byte(byte) => text.push(*byte),
                PatternPiece::Hole(hole) => hole.each_value(item, values, |index, value| {
                    if index > 0 {
                        text.push(b' ');
                    }
                    text.extend_from_slice(value);
                }),
            }
        }
        text
    }
}
