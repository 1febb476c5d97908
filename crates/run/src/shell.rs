//! As much of the shell's syntax as it takes to put a value into a command line safely.

use crate::pattern::Hole;

/// Words that a shell does not look for on the `PATH`: bash's keywords and builtins.
const OWN_WORDS: &str = "! . : [ [[ alias bg bind break builtin caller case cd command compgen complete \
    compopt continue coproc declare dirs disown do done echo elif else enable esac eval exec exit export \
    false fc fg fi for function getopts hash help history if in jobs kill let local logout mapfile popd \
    printf pushd pwd read readarray readonly return select set shift shopt source suspend test then time \
    times trap true type typeset ulimit umask unalias unset until wait while";

/// What encloses a place in a command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Context {
    Bare,
    Backticks,
    Single,
    Double,
    /// `$'...'`
    Escaping,
    /// `$((...))` or `((...))`, or parentheses inside those.
    Arithmetic,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Text(Vec<u8>),
    Hole(Hole, Context),
}

/// A command line, cut at its replacement strings.
#[derive(Debug, Default)]
pub(crate) struct Line {
    pub(crate) parts: Vec<Part>,
    /// Its words without their quotes, if there is nothing else in it for a shell to do.
    pub(crate) words: Option<Vec<Vec<Part>>>,
}

impl Line {
    pub(crate) fn scan(mut text: &[u8], sources: usize) -> Result<Self, String> {
        use Context::*;
        let mut line = Self { parts: Vec::new(), words: Some(vec![Vec::new()]) };
        let (mut open, mut here_document, mut in_here_document) = (Vec::new(), false, false);
        let (mut at_word_start, mut in_comment) = (true, false);
        while let Some(&byte) = text.first() {
            let context = open.last().copied().unwrap_or(Bare);
            // In quotes, the likes of `a{3}` are more likely meant for a regular expression.
            if let Some((hole, length)) = Hole::at(text)?
                && (hole.within(sources).is_ok() || matches!(context, Bare | Backticks))
            {
                if in_here_document {
                    return Err("a replacement string cannot follow a here-document: set a variable before it".into());
                }
                let part = Part::Hole(hole.within(sources)?, context);
                line.word().into_iter().for_each(|word| word.push(part.clone()));
                line.parts.push(part);
                (text, at_word_start) = (&text[length..], false);
                continue;
            }

            let (mut length, depth) = (1, open.len());
            in_comment = byte != b'\n' && (in_comment || (at_word_start && byte == b'#'));
            match (context, text) {
                _ if in_comment => {}
                (Single | Escaping, [b'\'', ..])
                | (Double, [b'"', ..])
                | (Backticks, [b'`', ..]) => _ = open.pop(),
                (Single, _) => {}
                (_, [b'\\', _, ..]) => length = 2,
                (Escaping, _) => {}
                (_, [b'$', b'{', ..]) => length = 2,
                (_, [b'$', b'(', b'(', ..]) => (length, _) = (3, open.extend([Arithmetic; 2])),
                (_, [b'$', b'(', ..]) => (length, _) = (2, open.push(Bare)),
                (_, [b'`', ..]) => open.push(Backticks),
                (Double, _) => {}
                (Bare, [b'(', b'(', ..]) if text.windows(2).any(|pair| pair == b"))") => {
                    (length, _) = (2, open.extend([Arithmetic; 2]))
                }
                (Bare | Arithmetic, [b'(', ..]) => open.push(context),
                (Bare | Arithmetic, [b')', ..]) => _ = open.pop(),
                (Arithmetic, _) => {}
                (_, [b'$', b'\'', ..]) => (length, _) = (2, open.push(Escaping)),
                (_, [b'\'', ..]) => open.push(Single),
                (_, [b'"', ..]) => open.push(Double),
                (_, [b'<', b'<', b'<', ..]) => length = 3,
                (_, [b'<', b'<', ..]) => here_document = true,
                (_, [b'\n', ..]) => in_here_document = here_document,
                _ => {}
            }
            match (context, byte) {
                (Bare | Single | Double, b'\'' | b'"') if open.len() != depth => {
                    line.extend_word(b"")
                }
                (Bare, b' ' | b'\t') => {
                    line.words.iter_mut().for_each(|words| words.push(Vec::new()))
                }
                (Bare, _) if b"|&;<>()$`\\*?[]{}#~!\n".contains(&byte) => line.words = None,
                (Double, b'$' | b'`' | b'\\') => line.words = None,
                _ => line.extend_word(&[byte]),
            }
            at_word_start = context == Bare && b" \t\n;&|(".contains(&byte);
            extend(&mut line.parts, &text[..length]);
            text = &text[length..];
        }
        line.words.take_if(|_| !open.is_empty());
        line.words.iter_mut().for_each(|words| words.retain(|word| !word.is_empty()));
        Ok(line)
    }

    fn word(&mut self) -> Option<&mut Vec<Part>> {
        self.words.as_mut()?.last_mut()
    }

    fn extend_word(&mut self, text: &[u8]) {
        self.word().into_iter().for_each(|word| extend(word, text));
    }
}

fn extend(parts: &mut Vec<Part>, more: &[u8]) {
    match parts.last_mut() {
        Some(Part::Text(text)) => text.extend(more),
        _ => parts.push(Part::Text(more.to_vec())),
    }
}

/// Whether a command's first word means something to the shell itself.
pub(crate) fn is_own_word(word: &[u8]) -> bool {
    word.contains(&b'=') || OWN_WORDS.split_whitespace().any(|own| own.as_bytes() == word)
}

impl Context {
    /// `value` as people would write it here.
    pub(crate) fn literal(self, value: &[u8]) -> Vec<u8> {
        let escape =
            |byte: &u8| b"\"$`\\".contains(byte).then_some(b'\\').into_iter().chain([*byte]);
        match self {
            Self::Bare | Self::Backticks | Self::Arithmetic => quote(value),
            Self::Single => {
                value.split(|&byte| byte == b'\'').collect::<Vec<_>>().join(&br#"'"'"'"#[..])
            }
            Self::Double => value.iter().flat_map(escape).collect(),
            Self::Escaping => [b"'", &quote(value)[..], b"$'"].concat(),
        }
    }

    /// Whether the shell takes `value` as data here. Bash evaluates the likes of `a[$(date)]` in a sum.
    pub(crate) fn admits(self, value: &[u8]) -> bool {
        let is_sum = |byte: &u8| byte.is_ascii_digit() || b" \t+-*/%()".contains(byte);
        let is_hex = |digits: &[u8]| digits.iter().all(u8::is_ascii_hexdigit);
        self != Self::Arithmetic
            || value.iter().all(is_sum)
            || value.strip_prefix(b"0x").is_some_and(is_hex)
    }

    /// What stands here for the whole of a variable's value.
    pub(crate) fn reference(self, variable: &str) -> String {
        match self {
            Self::Bare | Self::Backticks => format!("\"${{{variable}}}\""),
            Self::Double | Self::Arithmetic => format!("${{{variable}}}"),
            Self::Single => format!("'\"${{{variable}}}\"'"),
            Self::Escaping => format!("'\"${{{variable}}}\"$'"),
        }
    }
}

/// `value` as one word. The spelling is GNU parallel's, so that either can resume the other's log.
pub fn quote(value: &[u8]) -> Vec<u8> {
    if value.is_empty() {
        return b"''".to_vec();
    } else if value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.+/".contains(byte)) {
        return value.to_vec();
    }
    let quoted = [b"'", &Context::Single.literal(value)[..], b"'"].concat();
    let trimmed = quoted.strip_prefix(b"''").unwrap_or(&quoted);
    trimmed.strip_suffix(b"''").unwrap_or(trimmed).to_vec()
}
