//! As much of the shell's syntax as it takes to tell where each replacement string stands.
//!
//! The scanner keeps a stack of what is open: quotes, substitutions and sums. In `echo "$(ls {})"`,
//! that is a double quote and then a subshell, so `{}` is bare, and is a word of the inner command.
//!
//! It does not check the syntax. Where it is wrong, a value still stays data, since a script has
//! all but the plainest values in variables.

use super::misnamed::{Misnamed, Setting};
use super::part::CommandPart;
use super::replacement::{FoundHole, Hole, Syntax};
use super::shell::{Context, Neighbours, ShellPlace, is_of_name};
use super::word::Word;

/// A command line, cut at its replacement strings.
#[derive(Debug)]
pub(super) struct ScannedLine {
    pub(super) parts: Vec<CommandPart>,
    /// Its words without their quotes, if there is nothing else in it for a shell to do.
    pub(super) words: Option<Vec<Vec<CommandPart>>>,
    pub(super) holes: Vec<Hole>,
}

/// Something that has been opened and not yet closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Open {
    /// `$(` or `(`
    Subshell,
    Backticks,
    Single,
    Double,
    /// `$'`
    Escaping,
    /// Arithmetic, until this byte.
    Sum(u8),
    /// The subscript of `${name[`, which an offset may follow.
    ParameterSubscript,
    /// Any other subscript.
    Subscript,
}

/// The commands of the whole line, or of one subshell.
#[derive(Default)]
struct CommandList {
    word: Option<Word>,
    /// Whether the command has had its name, so that further words are its arguments.
    has_name: bool,
    /// Whether those arguments may be assignments, as after `declare`.
    declares: bool,
    /// In a `case`, a `)` ends a pattern and not the subshell.
    open_cases: u32,
}

struct Scanner<'a> {
    repeats_words: bool,
    line: ScannedLine,
    rest: &'a [u8],
    /// The line from the latest operator on, which ends with `rest`.
    since_operator: &'a [u8],
    open: Vec<Open>,
    /// The line's own, and then one for each subshell that is open.
    commands: Vec<CommandList>,
    in_comment: bool,
    /// Whether the line has had `<<`, and then a newline.
    has_here_document: bool,
    in_here_document: bool,
    /// Whether anything has come in which quotes change what a plain word means.
    has_patterns: bool,
}

impl ScannedLine {
    /// With `repeats_words`, a word that has `{}` or its like is written once for each value.
    pub(super) fn scan(text: &[u8], syntax: &Syntax, repeats_words: bool) -> Result<Self, String> {
        let mut scanner = Scanner {
            repeats_words,
            line: Self { parts: Vec::new(), words: Some(vec![Vec::new()]), holes: Vec::new() },
            rest: text,
            since_operator: text,
            open: Vec::new(),
            commands: vec![CommandList::default()],
            in_comment: false,
            has_here_document: false,
            in_here_document: false,
            has_patterns: false,
        };
        while !scanner.rest.is_empty() {
            match syntax.find(scanner.rest)? {
                FoundHole::Hole(hole, length) => scanner.take_hole(hole, length)?,
                FoundHole::Misnamed(misnamed) if scanner.is_mistake(&misnamed) => {
                    return Err(misnamed.message);
                }
                FoundHole::Misnamed(_) | FoundHole::Text => scanner.take_text(),
            }
        }
        Ok(scanner.finish())
    }
}

impl Scanner<'_> {
    fn context(&self) -> Context {
        if self.in_comment {
            return Context::Comment;
        }
        let quoting = self.open.iter().rev().find_map(|open| match open {
            Open::Subshell | Open::Backticks => Some(Context::Bare),
            Open::Single => Some(Context::Single),
            Open::Double => Some(Context::Double),
            Open::Escaping => Some(Context::Escaping),
            Open::Sum(_) => Some(Context::Arithmetic),
            Open::ParameterSubscript | Open::Subscript => None,
        });
        quoting.unwrap_or(Context::Bare)
    }

    /// Whether the braces that come next were meant as a replacement string.
    fn is_mistake(&self, misnamed: &Misnamed) -> bool {
        let word = self.commands.last().and_then(|commands| commands.word.as_ref());
        let setting = Setting {
            before: &self.since_operator[..self.since_operator.len() - self.rest.len()],
            is_quoted: self.context() != Context::Bare || self.in_here_document,
            is_assigned: word.is_some_and(Word::is_assignment),
        };
        !self.in_comment && !misnamed.is_meant_as_text(&setting)
    }

    fn in_subscript(&self) -> bool {
        let mut in_word = self.open.iter().rev().take_while(|open| !open.holds_commands());
        in_word.any(|open| matches!(open, Open::ParameterSubscript | Open::Subscript))
    }

    /// Whether a blank would end a word here.
    fn is_among_commands(&self) -> bool {
        self.open.last().is_none_or(|open| open.holds_commands())
    }

    fn commands(&mut self) -> &mut CommandList {
        self.commands.last_mut().expect("the line's own are never closed")
    }

    fn word(&mut self) -> &mut Word {
        let first_part = self.line.parts.len();
        self.commands().word.get_or_insert_with(|| Word::new(first_part))
    }

    fn take_hole(&mut self, hole: Hole, length: usize) -> Result<(), String> {
        if self.in_here_document {
            return Err(
                "a replacement string cannot follow a here-document: set a variable before it"
                    .into(),
            );
        }
        let place = ShellPlace {
            context: self.context(),
            neighbours: Neighbours::Unknown,
            in_subscript: self.in_subscript(),
            in_backticks: self.open.contains(&Open::Backticks),
        };
        if !self.in_comment {
            let part = self.line.parts.len();
            self.word().add_hole(part);
        }
        if let Some(word) = self.line.words.as_mut().and_then(|words| words.last_mut()) {
            word.push(CommandPart::Hole(hole, place));
        }
        self.line.parts.push(CommandPart::Hole(hole, place));
        self.line.holes.push(hole);
        self.rest = &self.rest[length..];
        Ok(())
    }

    fn take_text(&mut self) {
        let (text, byte) = (self.rest, self.rest[0]);
        let starts_comment =
            byte == b'#' && self.is_among_commands() && self.commands().word.is_none();
        self.in_comment = byte != b'\n' && (self.in_comment || starts_comment);
        let (context, depth) = (self.context(), self.open.len());

        let length = if self.in_comment {
            1
        } else if self.is_among_commands() && self.ends_word(byte) {
            self.end_word();
            // A here-document belongs to the command before it.
            if !b" \t".contains(&byte) && !self.has_here_document && !text.starts_with(b"<<") {
                self.since_operator = text;
            }
            self.take_operator()
        } else {
            self.word();
            let level = self.commands.len() - 1;
            let length = self.take_word_text(context);
            if let Some(word) = &mut self.commands[level].word {
                word.add_text(&text[..length]);
            }
            length
        };
        self.extend_direct_words(context, byte, self.open.len() != depth);
        self.line.parts.push(CommandPart::Text(text[..length].to_vec()));
        self.rest = &text[length..];
    }

    fn ends_word(&self, byte: u8) -> bool {
        b" \t\n;&|<>()".contains(&byte)
            || (byte == b'`' && self.open.last() == Some(&Open::Backticks))
    }

    /// Takes what stands between words, and returns its length.
    fn take_operator(&mut self) -> usize {
        let in_case = self.commands().open_cases > 0;
        match self.rest {
            [b' ' | b'\t' | b'>', ..] => return 1,
            [b'<', b'<', b'<', ..] => return 3,
            [b'<', rest @ ..] => {
                self.has_here_document |= rest.starts_with(b"<");
                return 1;
            }
            [b'(', b'(', ..] if self.rest.windows(2).any(|pair| pair == b"))") => {
                self.open.extend([Open::Sum(b')'); 2]);
                return 2;
            }
            [b'(', ..] => self.open_commands(Open::Subshell),
            [b')', ..] if in_case => {}
            [b')', ..] if self.open.last() == Some(&Open::Subshell) => {
                return self.close_commands();
            }
            [b'`', ..] => return self.close_commands(),
            [b'\n', ..] => self.in_here_document = self.has_here_document,
            _ => {}
        }
        let commands = self.commands();
        commands.has_name = false;
        commands.declares = false;
        1
    }

    fn open_commands(&mut self, open: Open) {
        self.open.push(open);
        self.commands.push(CommandList::default());
    }

    /// Returns the length of what closes them.
    fn close_commands(&mut self) -> usize {
        self.open.pop();
        self.commands.pop();
        1
    }

    /// Takes the next piece of a word, and returns its length.
    fn take_word_text(&mut self, context: Context) -> usize {
        use Context::{Arithmetic, Double, Escaping, Single};
        let innermost = self.open.last().copied();
        match (context, self.rest) {
            (Single | Escaping, [b'\'', ..]) => return self.close(),
            (Single, _) => {}
            (_, [b'\\', _, ..]) => return 2,
            (Escaping, _) => {}
            (_, [b'$', b'{', ..]) => return self.take_parameter(),
            (_, [b'$', b'(', b'(', ..]) => {
                self.open.extend([Open::Sum(b')'); 2]);
                return 3;
            }
            (_, [b'$', b'(', ..]) => {
                self.open_commands(Open::Subshell);
                return 2;
            }
            (_, [b'$', b'[', ..]) => {
                self.open.push(Open::Sum(b']'));
                return 2;
            }
            (_, [b'`', ..]) => self.open_commands(Open::Backticks),
            (_, [byte, ..]) if innermost == Some(Open::Sum(*byte)) => return self.close(),
            (_, [b']', rest @ ..]) if innermost == Some(Open::ParameterSubscript) => {
                self.open.pop();
                return 1 + self.open_offset(rest);
            }
            (_, [b']', ..]) if innermost == Some(Open::Subscript) => return self.close(),
            (Arithmetic, [b'(', ..]) => self.open.push(Open::Sum(b')')),
            (Arithmetic, [b'[', ..]) => self.open.push(Open::Sum(b']')),
            (Arithmetic, _) => {}
            (_, [b'[', ..]) if self.starts_subscript() => self.open.push(Open::Subscript),
            (Double, [b'"', ..]) if innermost == Some(Open::Double) => return self.close(),
            (_, [b'"', ..]) => self.open.push(Open::Double),
            (Double, _) => {}
            (_, [b'$', b'\'', ..]) => {
                self.open.push(Open::Escaping);
                return 2;
            }
            (_, [b'\'', ..]) => self.open.push(Open::Single),
            _ => {}
        }
        1
    }

    /// Returns the length of what closes it.
    fn close(&mut self) -> usize {
        self.open.pop();
        1
    }

    /// Takes `${`, and the name too if a subscript or an offset follows. Returns the length.
    fn take_parameter(&mut self) -> usize {
        self.has_patterns = true;
        let text = self.rest;
        let name_start = if matches!(text.get(2), Some(b'#' | b'!')) { 3 } else { 2 };
        let name_len = match &text[name_start..] {
            [b'@' | b'*', ..] => 1,
            name => name.iter().take_while(|&&byte| is_of_name(byte)).count(),
        };
        let name_end = name_start + name_len;
        if name_len > 0 && text[name_end..].starts_with(b"[") {
            if self.open.last() == Some(&Open::Sum(b'}')) {
                self.open.push(Open::Sum(b'}'));
                return name_end;
            }
            self.open.push(Open::ParameterSubscript);
            return name_end + 1;
        }
        if name_len > 0 && self.open_offset(&text[name_end..]) > 0 {
            return name_end + 1;
        }
        // Within an offset, its closing brace must not be taken for the offset's own.
        if self.open.last() == Some(&Open::Sum(b'}')) {
            self.open.push(Open::Sum(b'}'));
        }
        2
    }

    /// Opens an offset if `text` starts with the colon of one, and returns the length of that.
    fn open_offset(&mut self, text: &[u8]) -> usize {
        let is_offset = matches!(text, [b':', next, ..] if !b"-=?+".contains(next));
        if is_offset {
            self.open.push(Open::Sum(b'}'));
        }
        usize::from(is_offset)
    }

    /// Whether the `[` that comes next is inside a subscript, or that of `name[subscript]=value`.
    fn starts_subscript(&mut self) -> bool {
        if !self.is_among_commands() {
            return matches!(self.open.last(), Some(Open::ParameterSubscript | Open::Subscript));
        }
        let mut depth = 0;
        let end = self.rest.iter().position(|&byte| {
            depth += i32::from(byte == b'[') - i32::from(byte == b']');
            depth == 0
        });
        let is_assigned =
            end.is_some_and(|end| matches!(self.rest[end + 1..], [b'=', ..] | [b'+', b'=', ..]));
        let commands = self.commands();
        is_assigned && (!commands.has_name || commands.declares) && self.word().is_name_so_far()
    }

    fn end_word(&mut self) {
        let Some(word) = self.commands().word.take() else { return };
        self.has_patterns |= matches!(word.text(), b"[[" | b"case");
        let commands = self.commands();
        // A function's body follows its name.
        commands.has_name &= word.text() != b"{";
        let is_argument = commands.has_name;
        if !is_argument {
            commands.take_first_word(&word);
        }
        let is_ordinary = is_argument && !self.has_patterns;
        word.judge_neighbours(&mut self.line.parts, is_ordinary, self.rest.first().copied());
        if self.repeats_words && word.stands_for_each_value(&self.line.parts) {
            let parts = self.line.parts.split_off(word.first_part);
            self.line.parts.push(CommandPart::Repeated(join_text(parts)));
        }
    }

    /// Keeps [`ScannedLine::words`] up to date, after a token that began with `byte` in `context`.
    fn extend_direct_words(&mut self, context: Context, byte: u8, opened_or_closed: bool) {
        let Some(words) = &mut self.line.words else { return };
        let text = match (context, byte) {
            (Context::Bare | Context::Single | Context::Double, b'\'' | b'"')
                if opened_or_closed =>
            {
                Vec::new()
            }
            (Context::Bare, b' ' | b'\t') => return words.push(Vec::new()),
            (Context::Bare, _) if !b"|&;<>()$`\\*?[]{}#~!\n".contains(&byte) => vec![byte],
            (Context::Double, _) if !b"$`\\".contains(&byte) => vec![byte],
            (Context::Single, _) => vec![byte],
            _ => return self.line.words = None,
        };
        words.last_mut().expect("there is always a word to add to").push(CommandPart::Text(text));
    }

    fn finish(mut self) -> ScannedLine {
        let is_closed = self.open.is_empty();
        if is_closed {
            self.end_word();
        }
        let ScannedLine { parts, words, holes } = self.line;
        let words = words.filter(|_| is_closed).map(|words| {
            words.into_iter().filter(|word| !word.is_empty()).map(join_text).collect()
        });
        ScannedLine { parts: join_text(parts), words, holes }
    }
}

impl Open {
    fn holds_commands(self) -> bool {
        matches!(self, Self::Subshell | Self::Backticks)
    }
}

impl CommandList {
    /// Takes a word that stands where a command's name could.
    fn take_first_word(&mut self, word: &Word) {
        match word.text() {
            b"!" | b"{" | b"if" | b"then" | b"elif" | b"else" | b"while" | b"until" | b"do"
            | b"time" => {}
            _ if word.is_assignment() => {}
            name => {
                self.has_name = true;
                self.declares = matches!(name, b"declare" | b"local" | b"typeset");
                match name {
                    b"case" => self.open_cases += 1,
                    b"esac" => self.open_cases = self.open_cases.saturating_sub(1),
                    _ => {}
                }
            }
        }
    }
}

/// Makes one part of each run of text.
fn join_text(parts: Vec<CommandPart>) -> Vec<CommandPart> {
    let mut joined = Vec::new();
    for part in parts {
        match (joined.last_mut(), part) {
            (Some(CommandPart::Text(text)), CommandPart::Text(more)) => text.extend(more),
            (_, part) => joined.push(part),
        }
    }
    joined
}
