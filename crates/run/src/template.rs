//! The user's command line, and the command that it makes of each item.

mod arguments;
mod misnamed;
mod part;
mod pattern;
mod replacement;
mod scanner;
mod shell;
mod size;
mod word;

use std::slice;

use bytes::Bytes;

use self::arguments::Arguments;
use self::part::CommandPart;
pub use self::pattern::Pattern;
pub(crate) use self::replacement::Hole;
pub use self::replacement::{Spellings, Syntax};
use self::scanner::ScannedLine;
pub use self::shell::quote;
use self::shell::{Context, ShellPlace, is_own_word};
pub(crate) use self::size::{CommandSize, SizeMeter};
use crate::Item;

/// A command line with replacement strings. An empty one takes each item as a command line itself.
#[derive(Debug)]
pub struct Template {
    parts: Vec<CommandPart>,
    /// Its words without their quotes, if it is only a command's name and its arguments.
    words: Option<Vec<Vec<CommandPart>>>,
    holes: Vec<Hole>,
    style: Style,
    uses_shell: bool,
}

/// How a command's words are read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// Whether they are taken as they are, rather than joined into a line for the shell.
    pub literal: bool,
    /// Whether a word such as `out/{}.o` is written once for each value, rather than around them all.
    pub repeats_words: bool,
    /// Whether a command takes as many values as fit.
    pub fills: bool,
    /// Whether the input goes to standard input, so that `{}` is never added.
    pub piped: bool,
}

/// How to start one command.
#[derive(Debug, PartialEq, Eq)]
pub enum Launch {
    /// A program and its arguments.
    Direct(Vec<Bytes>),
    /// A script for the shell.
    Shell(Vec<u8>),
}

/// A script for the shell, as it is put together.
///
/// It gets its values in variables. The shell never reads those as code, even where it disagrees
/// with this crate about what is quoted.
#[derive(Default)]
struct ShellScript {
    assignments: Vec<u8>,
    variables: usize,
}

impl Template {
    /// Reads `words`. `is_function` knows the functions that the shell inherits.
    pub fn new(
        words: &[&[u8]],
        style: Style,
        syntax: &Syntax,
        is_function: impl Fn(&[u8]) -> bool,
    ) -> Result<Self, String> {
        let word = |word: &&[u8]| if style.literal { quote(word) } else { word.to_vec() };
        let text = words.iter().map(word).collect::<Vec<_>>().join(&b' ');
        if text.is_empty() {
            return Ok(Self::of_values());
        }
        let mut line = ScannedLine::scan(&text, syntax, style.repeats_words)?;
        if line.holes.is_empty() && !style.piped {
            line = ScannedLine::scan(
                &[&text, &b" "[..], syntax.whole()].concat(),
                syntax,
                style.repeats_words,
            )?;
        }
        let ScannedLine { parts, words, holes } = line;
        let uses_shell = match words.as_ref().and_then(|words| words.first()?.first()) {
            Some(CommandPart::Text(first)) if is_function(first) => true,
            Some(CommandPart::Text(first)) => {
                is_own_word(first)
                    && !(style.fills && words.as_deref().is_some_and(is_also_program))
            }
            Some(_) => false,
            None => true,
        };
        Ok(Self { parts, words, holes, style, uses_shell })
    }

    /// The empty one.
    pub(crate) fn of_values() -> Self {
        Self {
            parts: vec![CommandPart::Hole(Hole::ALL, ShellPlace::CODE)],
            words: None,
            holes: vec![Hole::ALL],
            style: Style::default(),
            uses_shell: true,
        }
    }

    pub(crate) fn holes(&self) -> impl Iterator<Item = Hole> {
        self.holes.iter().copied()
    }

    /// The item's command as people would type it, for logs and `--dry-run`. It does what
    /// [`Template::launch`] does.
    pub fn display(&self, item: &Item) -> Vec<u8> {
        if let Some(words) = self.words.as_ref().filter(|_| self.style.literal) {
            let quoted: Vec<_> =
                self.arguments(words, item).iter().map(|word| quote(word)).collect();
            return quoted.join(&b' ');
        }
        self.render_checked(item, |value, place, text| place.write(value, text))
    }

    /// Whether `is_logged` knows any way in which a job log may have the item's command: as it is
    /// displayed, as the first release wrote it, or as GNU parallel does.
    pub(crate) fn is_logged(&self, item: &Item, mut is_logged: impl FnMut(&[u8]) -> bool) -> bool {
        let as_released =
            |value: &[u8], place: ShellPlace, text: &mut Vec<u8>| place.context.write(value, text);
        let as_in_gnu = |value: &[u8], _: ShellPlace, text: &mut Vec<u8>| text.extend(quote(value));
        is_logged(&self.display(item))
            || is_logged(&self.render(item, as_released))
            || is_logged(&self.render(item, as_in_gnu))
    }

    /// How to start the item's command.
    pub fn launch(&self, item: &Item) -> Launch {
        match &self.words {
            Some(words) if !self.uses_shell => match self.arguments(words, item) {
                none if none.is_empty() => Launch::Shell(Vec::new()),
                // Unlike the builtin, the program would take a lone `--help` for an option.
                arguments if arguments.len() == 2 && self.style.fills && is_also_program(words) => {
                    Launch::Shell(self.display(item))
                }
                arguments => Launch::Direct(arguments),
            },
            Some(_) if self.style.literal => Launch::Shell(self.display(item)),
            _ => {
                let mut script = ShellScript::default();
                let body = self
                    .render_checked(item, |value, place, text| script.write(value, place, text));
                script.assignments.extend(body);
                Launch::Shell(script.assignments)
            }
        }
    }

    /// As [`Template::render`], but a value that the shell would evaluate gives a command that fails.
    fn render_checked(
        &self,
        item: &Item,
        mut write: impl FnMut(&[u8], ShellPlace, &mut Vec<u8>),
    ) -> Vec<u8> {
        let mut refusal = None;
        let text = self.render(item, |value, place, text| match place.objection(value) {
            None => write(value, place, text),
            Some(objection) => {
                let print = format!(r#"printf "spadger: '%s' {objection}\n" "#);
                refusal.get_or_insert([print.as_bytes(), &quote(value), b" >&2; exit 2"].concat());
            }
        });
        refusal.unwrap_or(text)
    }

    fn render(
        &self,
        item: &Item,
        mut write: impl FnMut(&[u8], ShellPlace, &mut Vec<u8>),
    ) -> Vec<u8> {
        let mut text = Vec::new();
        render(&self.parts, item, &item.values, &mut write, &mut text);
        text
    }

    fn arguments(&self, words: &[Vec<CommandPart>], item: &Item) -> Vec<Bytes> {
        let mut arguments = Arguments::default();
        for word in words {
            let is_repeated = self.style.repeats_words
                && !item.values.is_empty()
                && word.iter().any(|part| matches!(part, CommandPart::Hole(Hole::Each(_), _)));
            if is_repeated {
                for value in &item.values {
                    self.add_arguments(word, item, slice::from_ref(value), &mut arguments);
                }
            } else {
                self.add_arguments(word, item, &item.values, &mut arguments);
            }
        }
        arguments.finish()
    }

    /// A word is one argument, except that an unquoted `{}` parts its values, and is no argument
    /// at all if it has none.
    fn add_arguments(
        &self,
        word: &[CommandPart],
        item: &Item,
        values: &[Vec<u8>],
        arguments: &mut Arguments,
    ) {
        for part in word {
            match part {
                CommandPart::Text(text) => arguments.extend(text),
                CommandPart::Hole(hole, place) => hole.each_value(item, values, |index, value| {
                    if index > 0 && (place.context == Context::Bare || self.style.literal) {
                        arguments.end();
                    } else if index > 0 {
                        arguments.extend(b" ");
                    }
                    arguments.extend(value);
                }),
                CommandPart::Repeated(_) => unreachable!("only a line's parts are nested"),
            }
        }
        arguments.end();
    }
}

/// Whether a line's command is a builtin that a program of the same name can stand in for. Bash takes
/// a microsecond to read each word, so for thousands of values the program is about twice as fast.
fn is_also_program(words: &[Vec<CommandPart>]) -> bool {
    let [name, arguments @ ..] = words else { return false };
    let first_part = arguments.first().and_then(|word| word.first());
    // Their options differ, as in which escapes `echo -e` knows.
    let has_option = matches!(first_part, Some(CommandPart::Text(text)) if text.starts_with(b"-"));
    !has_option
        && matches!(&name[..], [CommandPart::Text(name)] if matches!(&name[..], b"echo" | b"true" | b"false"))
}

/// Adds `parts` to `text`, where `{}` stands for `values`, and `write` adds each value.
fn render(
    parts: &[CommandPart],
    item: &Item,
    values: &[Vec<u8>],
    write: &mut impl FnMut(&[u8], ShellPlace, &mut Vec<u8>),
    text: &mut Vec<u8>,
) {
    for part in parts {
        match part {
            CommandPart::Text(more) => text.extend_from_slice(more),
            CommandPart::Hole(hole, place) => hole.each_value(item, values, |index, value| {
                if index > 0 {
                    text.push(b' ');
                }
                write(value, *place, text);
            }),
            CommandPart::Repeated(word) if values.is_empty() => {
                render(word, item, values, write, text)
            }
            CommandPart::Repeated(word) => {
                for (index, value) in values.iter().enumerate() {
                    if index > 0 {
                        text.push(b' ');
                    }
                    render(word, item, slice::from_ref(value), write, text);
                }
            }
        }
    }
}

impl ShellScript {
    /// Adds `value` to the script's body, or a variable that holds it.
    fn write(&mut self, value: &[u8], place: ShellPlace, body: &mut Vec<u8>) {
        if place.takes_inline(value) {
            return body.extend_from_slice(value);
        }
        self.variables += 1;
        let variable = format!("spadger_{}", self.variables);
        self.assignments.extend([variable.as_bytes(), b"=", &quote(value), b"; "].concat());
        body.extend(place.reference(&variable).bytes());
    }
}
