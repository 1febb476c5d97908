//! One word of a command line, and what its text would make of the values in it.

use super::part::CommandPart;
use super::replacement::Hole;
use super::shell::{Context, Neighbours, is_of_name, is_plain};

/// Stands for a replacement string in a word's text. No argument can have it.
const HOLE: u8 = 0;

pub(super) struct Word {
    /// The index of its first part in the line.
    pub(super) first_part: usize,
    /// As it was typed, without the commands of any substitution.
    text: Vec<u8>,
    /// The index in the line of each replacement string in `text`.
    hole_parts: Vec<usize>,
}

impl Word {
    pub(super) fn new(first_part: usize) -> Self {
        Self { first_part, text: Vec::new(), hole_parts: Vec::new() }
    }

    pub(super) fn add_text(&mut self, text: &[u8]) {
        self.text.extend(text);
    }

    pub(super) fn add_hole(&mut self, part: usize) {
        self.text.push(HOLE);
        self.hole_parts.push(part);
    }

    pub(super) fn text(&self) -> &[u8] {
        &self.text
    }

    /// Whether it has nothing yet that a variable's name could not.
    pub(super) fn is_name_so_far(&self) -> bool {
        self.text.iter().all(|&byte| is_of_name(byte))
    }

    pub(super) fn is_assignment(&self) -> bool {
        let after_name = self.text.iter().find(|&&byte| !is_of_name(byte));
        matches!(after_name, Some(b'=' | b'+' | b'[')) && self.text.contains(&b'=')
    }

    pub(super) fn stands_for_each_value(&self, line: &[CommandPart]) -> bool {
        self.hole_parts
            .iter()
            .any(|&part| matches!(line[part], CommandPart::Hole(Hole::Each(_), _)))
    }

    /// Sets the neighbours of its replacement strings. The byte `next` ends it, and `is_ordinary`
    /// says that it is an argument, which the shell takes for neither a keyword nor a pattern.
    pub(super) fn judge_neighbours(
        &self,
        line: &mut [CommandPart],
        is_ordinary: bool,
        next: Option<u8>,
    ) {
        let is_all =
            |test: fn(u8) -> bool| self.text.iter().all(|&byte| byte == HOLE || test(byte));
        let is_descriptor =
            matches!(next, Some(b'<' | b'>')) && is_all(|byte| byte.is_ascii_digit());
        let is_simple = is_ordinary && is_all(|byte| is_plain(&[byte]) || b"=,:@%".contains(&byte));

        let offsets = (0..self.text.len()).filter(|&offset| self.text[offset] == HOLE);
        for (offset, &part) in offsets.zip(&self.hole_parts) {
            let CommandPart::Hole(_, place) = &mut line[part] else { continue };
            let (before, after) = (&self.text[..offset], &self.text[offset + 1..]);
            place.neighbours = match place.context {
                Context::Bare | Context::Double if ends_in_variable(before) => {
                    Neighbours::VariableName
                }
                Context::Bare if is_descriptor => Neighbours::Redirection,
                Context::Bare
                    if is_simple || ends_in_tilde(before) || is_in_sequence(before, after) =>
                {
                    Neighbours::Harmless
                }
                _ => Neighbours::Unknown,
            };
        }
    }
}

/// As `$dir` does.
fn ends_in_variable(text: &[u8]) -> bool {
    let mut before_name = text.iter().rev().skip_while(|&&byte| is_of_name(byte));
    before_name.next() == Some(&b'$') && before_name.next() != Some(&b'\\')
}

/// As `~` and `home=~` do, where a user's name may follow.
fn ends_in_tilde(text: &[u8]) -> bool {
    text == b"~" || text.strip_suffix(b"=~").is_some_and(is_plain)
}

/// Whether what stands between `before` and `after` is inside the likes of `{1..9}`.
fn is_in_sequence(before: &[u8], after: &[u8]) -> bool {
    let is_of_sequence = |byte: &&u8| **byte == HOLE || is_plain(&[**byte]);
    let (opening, start) =
        before.split_at(before.len() - before.iter().rev().take_while(is_of_sequence).count());
    let (end, closing) = after.split_at(after.iter().take_while(is_of_sequence).count());
    let has_dots = |text: &[u8]| text.windows(2).any(|pair| pair == b"..");
    opening.ends_with(b"{")
        && !opening.ends_with(b"${")
        && closing.starts_with(b"}")
        && (has_dots(start) || has_dots(end))
}
