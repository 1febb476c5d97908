//! Braces that name no column: telling a mistyped `{sample}` from the braces of awk or the shell.
//!
//! Left as text, a mistyped name would give every task the same argument, or the same file to write.
//! So whatever has the shape of a name is refused, unless it plainly belongs to another language:
//!
//! | Text | With the one column `sample` |
//! |---|---|
//! | `{Sample}`, `"{sampel}.txt"` | Refused, wherever it is: it is too like the column |
//! | `{reads}`, `"{reads}.txt"` | Refused |
//! | `awk '{print}'`, `jq '{reads}'`, `curl -w '%{time_total}'`, `${reads}` | Text |
//! | `{a,b}`, `{a..z}`, `{ true; }`, `{n++}` | Text, since none has the shape of a name |

use spadger_core::excerpt;

/// The longest name that is looked for, in bytes.
const LONGEST_NAME: usize = 200;
/// Statements of awk that look like a name, or like one with spaces.
const AWK_STATEMENTS: [&str; 10] = [
    "print", "printf", "next", "nextfile", "exit", "getline", "delete", "break", "continue",
    "return",
];
/// Programs whose arguments are in a language that has braces.
const TAKE_PROGRAMS: [&str; 13] = [
    "awk", "gawk", "mawk", "nawk", "bioawk", "sed", "jq", "yq", "mlr", "grep", "egrep", "zgrep",
    "rg",
];
/// Likewise, after an option such as `-c` or `-ne`.
const INTERPRETERS: [&str; 9] =
    ["perl", "python", "ruby", "node", "Rscript", "R", "php", "lua", "julia"];

/// Text that has the form of a replacement string, and stands for nothing.
#[derive(Debug)]
pub(crate) struct Misnamed {
    pub(crate) message: String,
    kind: Misnaming,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Misnaming {
    /// `{3}`, where there are fewer values.
    Position,
    /// It starts with a statement of awk.
    AwkStatement,
    /// It is nearly a column's name.
    Near,
    /// `{name}>file`, with which bash opens a descriptor.
    Descriptor,
    Unknown,
}

/// Where it stands in a command line.
pub(super) struct Setting<'a> {
    /// The simple command that it is in, up to its opening brace.
    pub(super) before: &'a [u8],
    pub(super) is_quoted: bool,
    /// Whether its word starts with `NAME=`.
    pub(super) is_assigned: bool,
}

impl Misnamed {
    pub(super) fn position(position: isize) -> Self {
        let message = format!(
            "{{{position}}} stands for nothing: it takes that many input sources, --colsep or -N"
        );
        Self { message, kind: Misnaming::Position }
    }

    /// Reads `inside`, which follows a brace and is none of the `columns`. Without any, the table
    /// has no header.
    pub(super) fn name(inside: &[u8], columns: &[Vec<u8>]) -> Option<Self> {
        let end = inside.iter().take(LONGEST_NAME).position(|&byte| byte == b'}')?;
        let written = String::from_utf8_lossy(&inside[..end]);
        let columns: Vec<_> = columns.iter().map(|it| String::from_utf8_lossy(it)).collect();
        let columns: Vec<&str> = columns.iter().map(|column| &**column).collect();
        let name = written.trim_end_matches(['.', '/']).trim();
        if !has_shape_of_name(name, &columns) {
            return None;
        }

        let titled = columns.iter().filter(|column| !column.is_empty());
        let nearest = titled.min_by_key(|column| distance(name, column));
        let is_near = nearest.is_some_and(|column| {
            distance(name, column) <= name.chars().count().max(column.chars().count()) / 4
        });
        let remedy = separator_remedy(name, &columns);
        let kind = if name.split([' ', '(']).next().is_some_and(|it| AWK_STATEMENTS.contains(&it)) {
            Misnaming::AwkStatement
        } else if is_near || remedy.is_some() {
            Misnaming::Near
        } else if written.starts_with(' ') {
            return None;
        } else if matches!(inside.get(end + 1), Some(b'<' | b'>')) {
            Misnaming::Descriptor
        } else {
            Misnaming::Unknown
        };

        let unknown = format!("no column is called `{}`", excerpt(name, LONGEST_NAME));
        let first_line = excerpt(&columns.join("`, `").replace('\t', r"\t"), 300);
        let has_one_title = columns.iter().filter(|column| !column.is_empty()).count() == 1;
        let message = match (nearest.map(|column| excerpt(column, LONGEST_NAME)), remedy) {
            (None, _) => format!("{unknown}: give --header :, if the first line names the columns"),
            (_, Some(remedy)) => {
                format!("{unknown}: the first line has `{first_line}`: give {remedy}")
            }
            (Some(nearest), None) if has_one_title && !is_near => format!(
                "{unknown}: the first line has only `{nearest}`. If that is a title above the \
                 header, leave it out, as with `tail -n +2`"
            ),
            (Some(nearest), None) => {
                format!(
                    "{unknown}: the nearest is `{nearest}`, and the first line has `{first_line}`"
                )
            }
        };
        Some(Self { message, kind })
    }

    /// Whether it is meant for the shell, or for a program that the command starts.
    pub(super) fn is_meant_as_text(&self, setting: &Setting<'_>) -> bool {
        let Setting { before, is_quoted, is_assigned } = *setting;
        let is_in_program = || !is_assigned && takes_program(before);
        match (self.kind, before.last()) {
            (Misnaming::Descriptor, None | Some(b' ')) => true,
            _ if !is_quoted => false,
            (Misnaming::AwkStatement, _) | (_, Some(b'$' | b'\\')) => true,
            (Misnaming::Near, _) => false,
            // After anything else, it may count repeats in a regular expression.
            (Misnaming::Position, Some(b'"' | b'\'' | b'/' | b'_')) => is_in_program(),
            (Misnaming::Position, _) => true,
            // As in curl's `%{url}`, git's `@{push}` and `^{tree}`, and Go's `{{end}}`.
            (_, Some(b'%' | b'@' | b'^' | b'{')) => true,
            _ => follows_macro(before) || is_in_program(),
        }
    }
}

/// Whether a column could be called `name`: it has only the punctuation that is usual in a header,
/// or that these `columns` have.
fn has_shape_of_name(name: &str, columns: &[&str]) -> bool {
    let is_allowed = |c: char| {
        c.is_alphanumeric()
            || !c.is_ascii()
            || " _-.()".contains(c)
            || (!"{$,;\"'".contains(c) && columns.iter().any(|column| column.contains(c)))
    };
    name.chars().all(is_allowed)
        && name.chars().any(char::is_alphabetic)
        && !name.starts_with(['.', '-', '('])
        && !name.contains("..")
        && !name.contains("--")
}

/// The edits that turn one name into the other, leaving out case, spaces and punctuation.
fn distance(name: &str, column: &str) -> usize {
    let letters = |text: &str| -> String {
        let letters = text.chars().filter(|c| c.is_alphanumeric()).take(LONGEST_NAME);
        letters.flat_map(char::to_lowercase).collect()
    };
    strsim::osa_distance(&letters(name), &letters(column))
}

/// The flags to give, if `name` is in the header but that was cut in the wrong places.
fn separator_remedy(name: &str, columns: &[&str]) -> Option<&'static str> {
    let remedies = [
        (',', "--csv"),
        (';', "--colsep ';'"),
        ('\t', r"--colsep '\t'"),
        ('|', r"--colsep '\|'"),
        ('"', "--csv, and --colsep unless it is a comma"),
    ];
    remedies.into_iter().find_map(|(separator, remedy)| {
        let uncut = columns.iter().filter(|column| column.contains(separator));
        let mut pieces = uncut.flat_map(|column| column.split(separator));
        pieces.any(|piece| piece.trim() == name).then_some(remedy)
    })
}

/// Whether what follows this start of a command is code for awk, Python or their like.
fn takes_program(command: &[u8]) -> bool {
    let command = String::from_utf8_lossy(command);
    let words = command.split(|c: char| c.is_whitespace() || "'\"/(".contains(c));
    let mut has_interpreter = false;
    for word in words {
        let is_code_option =
            word.starts_with('-') && word.len() <= 5 && word.ends_with(['c', 'e', 'E', 'r']);
        if TAKE_PROGRAMS.contains(&word) || (has_interpreter && is_code_option) {
            return true;
        }
        // An option after the script's name is the script's own.
        let unversioned = word.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        has_interpreter = INTERPRETERS.contains(&unversioned)
            || (has_interpreter && (word.is_empty() || word.starts_with('-')));
    }
    false
}

/// As in `\textbf{name}` and `\p{Alpha}`. After `\t` and `\n`, a name is more likely a column.
fn follows_macro(before: &[u8]) -> bool {
    let letters = before.iter().rev().take_while(|byte| byte.is_ascii_alphabetic()).count();
    let (start, name) = before.split_at(before.len() - letters);
    start.ends_with(b"\\") && !matches!(name, b"t" | b"n")
}
