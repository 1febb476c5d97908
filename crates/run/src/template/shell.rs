//! Writing a value into a command line, so that the shell takes it as data wherever it stands.

/// Words that a shell does not look for on the `PATH`: bash's keywords and builtins.
const OWN_WORDS: &str = "! . : [ [[ alias bg bind break builtin caller case cd command compgen complete \
    compopt continue coproc declare dirs disown do done echo elif else enable esac eval exec exit export \
    false fc fg fi for function getopts hash help history if in jobs kill let local logout mapfile popd \
    printf pushd pwd read readarray readonly return select set shift shopt source suspend test then time \
    times trap true type typeset ulimit umask unalias unset until wait while";

/// Where a replacement string stands in a command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ShellPlace {
    pub(super) context: Context,
    pub(super) neighbours: Neighbours,
    /// Whether it is in an array's subscript, which is arithmetic unless the array is associative.
    pub(super) in_subscript: bool,
    pub(super) in_backticks: bool,
}

/// What directly encloses a place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Context {
    Bare,
    Single,
    Double,
    /// `$'...'`
    Escaping,
    /// `$((...))`, `((...))`, `$[...]`, or the offset and length of `${name:offset:length}`.
    Arithmetic,
    Comment,
    /// There is no command line: the values themselves are one.
    Code,
}

/// What the text beside a place would make of a plain value, which needs no quotes by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Neighbours {
    /// It is not known, so a script has the value in a variable.
    Unknown,
    /// What the user means: an ordinary argument, `~{}` or `{1..{}}`.
    Harmless,
    /// It would lengthen a variable's name, as in `$dir{}`.
    VariableName,
    /// A number would be taken for a descriptor, as in `{}>file`.
    Redirection,
}

impl ShellPlace {
    pub(super) const CODE: Self = Self {
        context: Context::Code,
        neighbours: Neighbours::Harmless,
        in_subscript: false,
        in_backticks: false,
    };

    /// Why the shell would not take `value` as data here. In a sum, bash runs `a[$(date)]`.
    pub(super) fn objection(self, value: &[u8]) -> Option<&'static str> {
        if self.context == Context::Arithmetic && !is_sum(value) {
            Some("is not a number, and stands in arithmetic")
        } else if self.in_subscript && value.iter().any(|byte| b"[$`".contains(byte)) {
            Some("could be run as code, and stands in a subscript")
        } else {
            None
        }
    }

    /// Whether a script may have `value` itself here, and not a variable that holds it.
    pub(super) fn takes_inline(self, value: &[u8]) -> bool {
        match self.context {
            Context::Code => true,
            _ => self.neighbours == Neighbours::Harmless && is_plain(value),
        }
    }

    /// Adds `value` as people would write it here.
    pub(super) fn write(self, value: &[u8], text: &mut Vec<u8>) {
        let start = text.len();
        let would_join = match self.neighbours {
            Neighbours::VariableName => value.first().is_some_and(|&byte| is_of_name(byte)),
            Neighbours::Redirection => value.iter().all(u8::is_ascii_digit),
            Neighbours::Unknown | Neighbours::Harmless => false,
        };
        match self.context {
            Context::Bare if would_join && is_plain(value) => {
                text.extend([b"'", value, b"'"].concat());
            }
            Context::Double if would_join => {
                text.extend(b"\"\"");
                self.context.write(value, text);
            }
            // Straight after a colon, a sign would be another operator.
            Context::Arithmetic
                if text.ends_with(b":") && !value.first().is_some_and(u8::is_ascii_digit) =>
            {
                text.extend([b" ", value].concat());
            }
            Context::Arithmetic => text.extend(value),
            Context::Comment => {
                text.extend(
                    quote(value).iter().map(|&byte| if byte == b'\n' { b' ' } else { byte }),
                );
            }
            context => context.write(value, text),
        }
        if self.in_backticks {
            let written = text.split_off(start);
            escape(&written, b"`\\", text);
        }
    }

    /// What stands here for the whole of a variable's value.
    pub(super) fn reference(self, variable: &str) -> String {
        match self.context {
            Context::Bare | Context::Comment | Context::Code => format!("\"${{{variable}}}\""),
            Context::Double | Context::Arithmetic => format!("${{{variable}}}"),
            Context::Single => format!("'\"${{{variable}}}\"'"),
            Context::Escaping => format!("'\"${{{variable}}}\"$'"),
        }
    }
}

impl Context {
    /// Adds `value`, quoted for this context alone. The first release logged values so.
    pub(super) fn write(self, value: &[u8], text: &mut Vec<u8>) {
        match self {
            Self::Code => text.extend_from_slice(value),
            Self::Bare if is_plain(value) => text.extend_from_slice(value),
            Self::Bare | Self::Arithmetic | Self::Comment => text.extend(quote(value)),
            Self::Single => {
                for &byte in value {
                    match byte {
                        b'\'' => text.extend(br#"'"'"'"#),
                        _ => text.push(byte),
                    }
                }
            }
            Self::Double => escape(value, b"\"$`\\", text),
            Self::Escaping => text.extend([b"'", &quote(value)[..], b"$'"].concat()),
        }
    }
}

/// `value` as one word. The spelling is GNU parallel's, so that either can resume the other's log.
pub fn quote(value: &[u8]) -> Vec<u8> {
    if value.is_empty() {
        return b"''".to_vec();
    } else if is_plain(value) {
        return value.to_vec();
    }
    let mut quoted = vec![b'\''];
    Context::Single.write(value, &mut quoted);
    quoted.push(b'\'');
    let trimmed = quoted.strip_prefix(b"''").unwrap_or(&quoted);
    trimmed.strip_suffix(b"''").unwrap_or(trimmed).to_vec()
}

/// Whether a command's first word means something to the shell itself.
pub(super) fn is_own_word(word: &[u8]) -> bool {
    word.contains(&b'=') || OWN_WORDS.split_whitespace().any(|own| own.as_bytes() == word)
}

/// Whether `value` is one word without any quotes.
pub(super) fn is_plain(value: &[u8]) -> bool {
    let is_plain = |byte: &u8| is_of_name(*byte) || matches!(byte, b'-' | b'.' | b'+' | b'/');
    !value.is_empty() && value.iter().all(is_plain)
}

/// Whether a variable's name may have `byte`.
pub(super) fn is_of_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// Whether `value` is made of numbers and operators, and closes only parentheses that it opens.
fn is_sum(value: &[u8]) -> bool {
    if let Some(digits) = value.strip_prefix(b"0x") {
        return digits.iter().all(u8::is_ascii_hexdigit);
    }
    let open = value.iter().try_fold(0usize, |open, byte| match byte {
        b'(' => Some(open + 1),
        b')' => open.checked_sub(1),
        b'0'..=b'9' | b' ' | b'\t' | b'+' | b'-' | b'*' | b'/' | b'%' => Some(open),
        _ => None,
    });
    open == Some(0)
}

/// Adds `value`, with a backslash before each of the `special` bytes.
fn escape(value: &[u8], special: &[u8], text: &mut Vec<u8>) {
    for byte in value {
        if special.contains(byte) {
            text.push(b'\\');
        }
        text.push(*byte);
    }
}
