//! The flags that say what becomes of the tasks' output, and how progress is shown.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use spadger_run::{Grouping, OutputSettings, ProgressMode, Tag};

use super::parsers::{self, RawText};
use crate::cli::failure::{Failure, Fallible};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Output")]
pub(super) struct OutputArgs {
    /// Print outputs in the order of the input
    #[arg(short, long, alias = "keeporder")]
    keep_order: bool,
    /// Undo an earlier -k
    #[arg(long, aliases = ["nokeeporder", "nok", "no-k"], overrides_with = "keep_order", hide_short_help = true)]
    no_keep_order: bool,
    /// Print each line as soon as it is whole, and not only once its task has ended
    #[arg(long, aliases = ["lb", "line-buffered", "linebuffer", "linebuffered"], overrides_with = "ungroup")]
    line_buffer: bool,
    /// Print output as it comes, even if lines then mix
    #[arg(short, long)]
    ungroup: bool,
    /// Print each task's output once it has ended, which is the default
    #[arg(long, overrides_with_all = ["line_buffer", "ungroup"], hide_short_help = true)]
    group: bool,
    /// Put the task's values and a tab before each line
    #[arg(long)]
    tag: bool,
    /// Put this and a tab before each line. It may have replacement strings
    #[arg(long, alias = "tag-string", value_name = "TEXT", allow_hyphen_values = true, value_parser = parsers::escaped())]
    tagstring: Option<RawText>,
    /// Show each command on standard error as it starts
    #[arg(short = 't', long)]
    verbose: bool,
    /// Print each command before its output
    #[arg(short = 'v')]
    print_commands: bool,
    /// Undo an earlier -v
    #[arg(long, overrides_with = "print_commands", hide_short_help = true)]
    silent: bool,
    /// Save outputs instead of printing them: in a folder, in files such as out/{/.}.txt, or in one
    /// .csv, .tsv or .json file
    #[arg(long, aliases = ["result", "res"], value_name = "PATH", allow_hyphen_values = true)]
    results: Option<OsString>,
    /// Save each standard output in a temporary file, and print its name
    #[arg(long, aliases = ["output-as-files", "outputasfiles"])]
    files: bool,
    /// Keep temporary files here [default: $TMPDIR]
    #[arg(long, alias = "tempdir", value_name = "DIR")]
    pub(super) tmpdir: Option<PathBuf>,
    /// Write a line of JSON for each task. `-` prints those instead of the outputs
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Show progress also where standard error is not a terminal
    #[arg(long, visible_aliases = ["bar", "eta"], overrides_with = "no_progress")]
    progress: bool,
    /// Show no progress bar on a terminal
    #[arg(long)]
    no_progress: bool,
}

impl OutputArgs {
    pub(super) fn settings(&self) -> Fallible<OutputSettings> {
        let grouping = match (self.line_buffer, self.ungroup) {
            (true, _) => Grouping::Lines,
            (_, true) => Grouping::Bytes,
            _ => Grouping::Whole,
        };
        let tag = match &self.tagstring {
            Some(RawText(text)) => Some(Tag::Text(text.clone())),
            None => self.tag.then_some(Tag::Values),
        };
        if grouping == Grouping::Bytes && tag.is_some() {
            return Err(Failure::usage("-u knows no lines to tag: give --line-buffer"));
        }
        let prints = grouping != Grouping::Whole
            || self.tagstring.is_some()
            || self.print_commands
            || self.files;
        if prints && self.json.as_deref() == Some(Path::new("-")) {
            return Err(Failure::usage(
                "--json - prints nothing else: give --json FILE with --line-buffer, -u, --tagstring, -v or --files",
            ));
        }
        if self.results.as_ref().is_some_and(|path| path.is_empty()) {
            return Err(Failure::usage("--results needs a path"));
        }
        Ok(OutputSettings {
            grouping,
            keep_order: self.keep_order,
            tag,
            announces_commands: self.verbose,
            prints_commands: self.print_commands,
            results: self.results.clone(),
            files: self.files,
            json: self.json.clone(),
        })
    }

    pub(super) fn progress(&self) -> ProgressMode {
        ProgressMode::of_flags(self.progress, self.no_progress)
    }
}
