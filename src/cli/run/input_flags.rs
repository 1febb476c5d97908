//! The flags that say where the input comes from, and how it is cut into tasks.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use spadger_run::{
    BatchSettings, BlockHeader, BlockSettings, BlockSize, Columns, InputMode, Trim, ValueOrigin,
    ValueSettings, ValueSource,
};

use super::parsers::{self, RawText};
use crate::cli::failure::{Failure, Fallible};

/// The flags that apply only to values, and not to blocks.
const ONLY_FOR_VALUES: [&str; 14] = [
    "null",
    "delimiter",
    "end",
    "eof",
    "no_run_if_empty",
    "link",
    "shuf",
    "colsep",
    "csv",
    "trim",
    "fill_words",
    "fill",
    "xargs",
    "max_chars",
];

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("blocks").args(["pipe", "pipepart"]).conflicts_with_all(ONLY_FOR_VALUES))]
pub(super) struct InputArgs {
    /// Read values from this file, or `-`. Several sources give every combination
    #[arg(short, long, alias = "argfile", value_name = "FILE", help_heading = "Input")]
    arg_file: Vec<PathBuf>,
    /// Values end in NUL, not in a newline
    #[arg(short = '0', long, overrides_with = "delimiter", help_heading = "Input")]
    null: bool,
    /// Values end in this, such as `,` or `\t`
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true, value_parser = parsers::delimiter(), help_heading = "Input")]
    delimiter: Option<RawText>,
    /// Leave out blank values
    #[arg(short = 'r', long, alias = "norunifempty", help_heading = "Input")]
    no_run_if_empty: bool,
    /// End each source at this value
    #[arg(
        short = 'E',
        value_name = "VALUE",
        allow_hyphen_values = true,
        overrides_with = "eof",
        help_heading = "Input"
    )]
    end: Option<OsString>,
    /// An older spelling of -E
    #[arg(short, long, value_name = "VALUE", num_args = 0..=1, hide_short_help = true, help_heading = "Input")]
    eof: Option<OsString>,
    /// Take one value from each source at a time. Shorter sources start over
    #[arg(long, alias = "xapply", help_heading = "Input")]
    link: bool,
    /// Run in a random order
    #[arg(long, help_heading = "Input")]
    shuf: bool,
    /// Use this word in place of :::
    #[arg(
        long,
        alias = "argsep",
        value_name = "WORD",
        allow_hyphen_values = true,
        hide_short_help = true,
        help_heading = "Input"
    )]
    arg_sep: Option<OsString>,
    /// Use this word in place of ::::
    #[arg(
        long,
        alias = "argfilesep",
        value_name = "WORD",
        allow_hyphen_values = true,
        hide_short_help = true,
        help_heading = "Input"
    )]
    arg_file_sep: Option<OsString>,

    /// Cut each line into {1}, {2}... where this regular expression matches
    #[arg(
        short = 'C',
        long,
        alias = "col-sep",
        value_name = "REGEX",
        allow_hyphen_values = true,
        help_heading = "Tables"
    )]
    colsep: Option<String>,
    /// Read CSV, whose fields may be quoted. --colsep gives another character than the comma
    #[arg(long, conflicts_with_all = ["null", "delimiter"], help_heading = "Tables")]
    csv: bool,
    /// With `:`, the first line names the columns, as in {sample}. With --pipe, every block starts
    /// with it, or with N lines, or with what a regular expression matches
    #[arg(long, value_name = "HEADER", help_heading = "Tables")]
    header: Option<String>,
    /// Remove white space from each value: n, l, r or lr [default: lr with --colsep, or else n]
    #[arg(long, value_name = "SIDES", value_parser = parsers::trim, help_heading = "Tables")]
    trim: Option<Trim>,

    /// Give a command up to N values. With --pipe, N records
    #[arg(short = 'n', long, alias = "maxargs", value_name = "N", value_parser = parsers::count,
        conflicts_with = "max_replace_args", help_heading = "Several values at once")]
    max_args: Option<usize>,
    /// Likewise, and repeat a word that has {} for each value
    #[arg(short = 'N', long, alias = "maxreplaceargs", value_name = "N", value_parser = parsers::count, help_heading = "Several values at once")]
    max_replace_args: Option<usize>,
    /// As -N, but a line that ends in a blank goes on in the next. With --pipe, a record has N lines
    #[arg(short = 'L', value_name = "N", value_parser = parsers::count, overrides_with = "max_lines", help_heading = "Several values at once")]
    lines: Option<usize>,
    /// An older spelling of -L
    #[arg(short = 'l', long, alias = "maxlines", value_name = "N", num_args = 0..=1, default_missing_value = "1",
        value_parser = parsers::count, hide_short_help = true, help_heading = "Several values at once")]
    max_lines: Option<usize>,
    /// Give a command as many values as fit, and share the last ones between the slots
    #[arg(short = 'm', help_heading = "Several values at once")]
    fill: bool,
    /// Likewise, and repeat a word that has {} for each value
    #[arg(short = 'X', conflicts_with = "fill", help_heading = "Several values at once")]
    fill_words: bool,
    /// Give a command as many values as fit
    #[arg(long, help_heading = "Several values at once")]
    xargs: bool,
    /// Keep a command line shorter than this [default: 128K, or less if the system needs]
    #[arg(short = 's', long, alias = "maxchars", value_name = "SIZE", value_parser = parsers::count, help_heading = "Several values at once")]
    max_chars: Option<usize>,

    /// Cut standard input into blocks, and give each to a command as its standard input
    #[arg(long, alias = "spreadstdin", help_heading = "Blocks")]
    pipe: bool,
    /// Likewise for the file of -a, of which each command reads its own part
    #[arg(long, alias = "pipe-part", conflicts_with_all = ["max_args", "max_replace_args", "lines", "max_lines"], help_heading = "Blocks")]
    pipepart: bool,
    /// The size of a block, such as 10M. With --pipepart, -N is N blocks for each slot [default: 1M,
    /// or -10 with --pipepart]
    #[arg(long, aliases = ["block-size", "blocksize"], value_name = "SIZE", allow_hyphen_values = true,
        value_parser = parsers::block_size, requires = "blocks", help_heading = "Blocks")]
    block: Option<BlockSize>,
    /// What a record starts with. For FASTA, give --recstart '>' --recend '\n'
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = parsers::escaped(), requires = "blocks", help_heading = "Blocks")]
    recstart: Option<RawText>,
    /// What a record ends with [default: a newline, unless there is --recstart]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = parsers::escaped(), requires = "blocks", help_heading = "Blocks")]
    recend: Option<RawText>,
}

impl InputArgs {
    /// Parts `words` into the command's and the sources, of which there is at least one.
    pub(super) fn command_and_sources(
        &self,
        words: &[OsString],
    ) -> Fallible<(Vec<Vec<u8>>, Vec<ValueSource>)> {
        let values_marker = self.arg_sep.as_ref().map_or(&b":::"[..], |word| word.as_bytes());
        let files_marker = self.arg_file_sep.as_ref().map_or(&b"::::"[..], |word| word.as_bytes());
        let mut command = Vec::new();
        let mut sources: Vec<_> = self.arg_file.iter().map(ValueSource::file).collect();
        let mut reading = WordMode::Command;
        for word in words {
            // Whether it is this marker, and if so, whether it links.
            let links = |marker: &[u8]| match word.as_bytes().strip_prefix(marker) {
                Some(b"") => Some(false),
                Some(b"+") => Some(true),
                _ => None,
            };
            if let Some(linked) = links(values_marker) {
                reading = WordMode::Values;
                sources.push(ValueSource { origin: ValueOrigin::Values(Vec::new()), linked });
            } else if let Some(linked) = links(files_marker) {
                reading = WordMode::Files { linked };
            } else if let WordMode::Files { linked } = reading {
                sources.push(ValueSource { linked, ..ValueSource::file(word) });
            } else if let (
                WordMode::Values,
                Some(ValueSource { origin: ValueOrigin::Values(values), .. }),
            ) = (reading, sources.last_mut())
            {
                values.push(word.as_bytes().to_vec());
            } else {
                command.push(word.as_bytes().to_vec());
            }
        }
        let stdin = ValueSource::file("-");
        match sources.iter().filter(|source| source.origin == stdin.origin).count() {
            2.. => return Err(Failure::usage("standard input can be only one of the sources")),
            _ if sources.is_empty() => sources.push(stdin),
            _ => {}
        }
        Ok((command, sources))
    }

    pub(super) fn input(&self) -> Fallible<InputMode> {
        Ok(if self.pipepart {
            InputMode::Parts(self.blocks()?)
        } else if self.pipe {
            InputMode::Blocks(self.blocks()?)
        } else {
            InputMode::Values(self.values()?)
        })
    }

    fn values(&self) -> Fallible<ValueSettings> {
        let header = match self.header.as_deref() {
            None => false,
            Some(":" | "1" | r".*\n") => true,
            Some(_) => {
                return Err(Failure::usage(
                    "without --pipe, a header is one line: give --header :",
                ));
            }
        };
        let columns = match &self.colsep {
            Some(separator) if self.csv => Columns::Csv(parsers::csv_delimiter(separator)?),
            None if self.csv => Columns::Csv(b','),
            Some(separator) => Columns::Separated(parsers::column_separator(separator)?),
            None if header => Columns::Separated(parsers::column_separator(r"\t")?),
            None => Columns::One,
        };
        let end = self.end.as_ref().or(self.eof.as_ref()).filter(|end| !end.is_empty());
        Ok(ValueSettings {
            delimiter: if self.null {
                Some(vec![0])
            } else {
                self.delimiter.clone().map(|text| text.0)
            },
            end: end.map(|end| end.as_bytes().to_vec()),
            allows_long: false,
            skip_blank: self.no_run_if_empty,
            continue_lines: self.lines().is_some(),
            columns,
            header,
            trim: self.trim.unwrap_or(if self.colsep.is_some() {
                Trim::Both
            } else {
                Trim::Neither
            }),
            link: self.link,
            shuffle: self.shuf,
            batch: self.batch()?,
        })
    }

    /// What `-L` says. To `-l`, 0 is 1.
    fn lines(&self) -> Option<usize> {
        self.lines.or(self.max_lines.map(|lines| lines.max(1)))
    }

    fn batch(&self) -> Fallible<Option<BatchSettings>> {
        let count = self.max_args.or(self.max_replace_args);
        if count.is_some() && self.lines().is_some() {
            return Err(Failure::usage("without --pipe, give only one of -n, -N and -L"));
        }
        let count = count.or(self.lines());
        let fills = self.fill || self.fill_words || self.xargs;
        if count.is_none() && !fills && self.max_chars.is_none() {
            return Ok(None);
        }
        Ok(Some(BatchSettings {
            max_rows: if fills { count } else { count.or(Some(1)) },
            max_chars: self.max_chars,
            repeats_words: self.fill_words
                || self.max_replace_args.is_some()
                || (self.lines().is_some() && !fills),
            spreads: self.fill || self.fill_words,
        }))
    }

    fn blocks(&self) -> Fallible<BlockSettings> {
        let records = self.max_args.or(self.max_replace_args);
        if records == Some(0) || self.lines() == Some(0) {
            return Err(Failure::usage("with --pipe, -n, -N and -L are at least 1"));
        }
        let default_end = if self.recstart.is_some() { "" } else { "\n" };
        Ok(BlockSettings {
            size: self.block,
            record_start: self.recstart.clone().map_or_else(Vec::new, |text| text.0),
            record_end: self.recend.clone().map_or_else(|| default_end.into(), |text| text.0),
            lines_per_record: self.lines().unwrap_or(1),
            records,
            header: match self.header.as_deref() {
                None => BlockHeader::Lines(0),
                Some(":") => BlockHeader::Lines(1),
                Some(text) if let Ok(lines) = text.parse() => BlockHeader::Lines(lines),
                Some(pattern) => BlockHeader::Pattern(parsers::regex("--header", pattern)?),
            },
        })
    }
}

/// What the words of the command line are, at some point in it.
#[derive(Clone, Copy)]
enum WordMode {
    Command,
    Values,
    Files { linked: bool },
}
