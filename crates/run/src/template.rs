//! The user's command line, and the command that it makes of each item.

use crate::Item;
use crate::pattern::Hole;
use crate::shell::{Context, Line, Part, is_own_word, quote};

/// A command line with replacement strings. An empty one takes each item as a command line itself.
#[derive(Debug)]
pub struct Template(Line);

/// How to start one command.
#[derive(Debug, PartialEq, Eq)]
pub enum Launch {
    /// A program and its arguments.
    Direct(Vec<Vec<u8>>),
    /// A script for the shell.
    Shell(Vec<u8>),
}

impl Template {
    /// Reads `words`, which are joined into one line for the shell unless they are `literal`.
    ///
    /// Items have `sources` values. `is_function` knows the functions that the shell inherits.
    pub fn new(
        words: &[&[u8]],
        literal: bool,
        sources: usize,
        is_function: impl Fn(&[u8]) -> bool,
    ) -> Result<Self, String> {
        let word = |word: &&[u8]| if literal { quote(word) } else { word.to_vec() };
        let mut text = words.iter().map(word).collect::<Vec<_>>().join(&b' ');
        if text.is_empty() {
            return Ok(Self(Line::default()));
        }
        let mut line = Line::scan(&text, sources)?;
        if !line.parts.iter().any(|part| matches!(part, Part::Hole(..))) {
            text.extend(b" {}");
            line = Line::scan(&text, sources)?;
        }
        line.words.take_if(|words| match words.first().and_then(|word| word.first()) {
            Some(Part::Text(first)) => is_own_word(first) || is_function(first),
            _ => false,
        });
        Ok(Self(line))
    }

    /// The item's command as people would type it, for logs and `--dry-run`.
    pub fn display(&self, item: &Item) -> Vec<u8> {
        self.render(item, |value, context| context.literal(value))
    }

    /// How to start the item's command.
    ///
    /// A script gets its values in variables. The shell never reads those as code, even where it
    /// disagrees with this crate about what is quoted.
    pub fn launch(&self, item: &Item) -> Launch {
        if let Some(words) = &self.0.words {
            return Launch::Direct(words.iter().flat_map(|word| arguments(word, item)).collect());
        }
        let (mut script, mut count) = (Vec::new(), 0);
        let body = self.render(item, |value, context| {
            count += 1;
            let variable = format!("spadger_{count}");
            script.extend([variable.as_bytes(), b"=", &quote(value), b"; "].concat());
            if !context.admits(value) {
                let cause = r#"printf "spadger: '%s' is not a number, and stands in arithmetic\n""#;
                script.extend(format!("{cause} \"${variable}\" >&2; exit 2; ").bytes());
            }
            context.reference(&variable).into()
        });
        script.extend(body);
        Launch::Shell(script)
    }

    fn render(&self, item: &Item, mut fill: impl FnMut(&[u8], Context) -> Vec<u8>) -> Vec<u8> {
        if self.0.parts.is_empty() {
            return Hole::ALL.values(item).join(&b' ');
        }
        let mut text = Vec::new();
        for part in &self.0.parts {
            match part {
                Part::Text(more) => text.extend(more),
                Part::Hole(hole, context) => {
                    let filled: Vec<_> =
                        hole.values(item).iter().map(|value| fill(value, *context)).collect();
                    text.extend(filled.join(&b' '));
                }
            }
        }
        text
    }
}

/// A word is one argument, except that an unquoted `{}` parts the values of several sources.
fn arguments(word: &[Part], item: &Item) -> Vec<Vec<u8>> {
    let (mut done, mut last) = (Vec::new(), Vec::new());
    for part in word {
        match part {
            Part::Text(text) => last.extend(text),
            Part::Hole(hole, context) => {
                for (index, value) in hole.values(item).iter().enumerate() {
                    match (index, context) {
                        (0, _) => {}
                        (_, Context::Bare) => done.push(std::mem::take(&mut last)),
                        _ => last.push(b' '),
                    }
                    last.extend(value.iter());
                }
            }
        }
    }
    done.push(last);
    done
}
