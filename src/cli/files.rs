//! Files that results go to. They are checked before any work starts, and left alone until it ends.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use spadger_os::overwrite::{self, FileKind};
use spadger_report::{Report, export, hlog, page, tasks};

use super::failure::{Failure, Fallible};

pub(super) const REPORT: FileKind = FileKind { name: "a report", starts: Report::starts_json };
pub(super) const HLOG: FileKind =
    FileKind { name: "a histogram log of Spadger's", starts: hlog::starts_log };
pub(super) const PAGE: FileKind = FileKind { name: "a report's page", starts: page::starts_html };
pub(super) const PLOT: FileKind = FileKind { name: "a report's plot", starts: page::starts_svg };
pub(super) const TIMELINE: FileKind =
    FileKind { name: "a job's timeline", starts: tasks::starts_trace };
pub(super) const FIGURES: FileKind =
    FileKind { name: "a report's table of figures", starts: export::starts_csv };
pub(super) const PERCENTILES: FileKind =
    FileKind { name: "a table of percentiles", starts: export::starts_hgrm };

/// A file that a flag names.
#[derive(Clone, Copy)]
pub(super) struct Destination<'a> {
    pub(super) path: &'a Path,
    pub(super) kind: FileKind,
    /// Whether an earlier file there may be the only record of its run, and so is to be kept.
    pub(super) is_record: bool,
}

/// Checks that each of `outputs` can be written, is neither another nor one of `inputs`, and would
/// destroy no other kind of file.
pub(super) fn check<'a>(
    outputs: impl Iterator<Item = Destination<'a>> + Clone,
    inputs: impl Iterator<Item = &'a PathBuf>,
) -> Fallible<()> {
    let mut taken: Vec<_> = inputs.filter_map(|path| path.canonicalize().ok()).collect();
    for Destination { path, .. } in outputs.clone() {
        let real = if is_dash(path) { Ok(path.into()) } else { probe(path) };
        match real.map_err(|cause| Failure::usage(explain(path, cause)))? {
            same if taken.contains(&same) => {
                return Err(Failure::usage(explain(path, "the command names it twice")));
            }
            new => taken.push(new),
        }
    }
    for Destination { path, kind, .. } in outputs {
        kind.check(path).map_err(|cause| Failure::usage(explain(path, cause)))?;
    }
    Ok(())
}

/// Writes each text to its file, and prints the one for `-`, or else `shown`.
///
/// One that fails does not cost the others.
pub(super) fn deliver(
    outputs: &[(Destination<'_>, String)],
    shown: impl FnOnce() -> String,
) -> Fallible<()> {
    let mut result = Ok(());
    for (file, text) in outputs.iter().filter(|(file, _)| !is_dash(file.path)) {
        if let Err(cause) = file.write(text) {
            result = Err(Failure::other(explain(file.path, cause)));
        }
    }
    match outputs.iter().find(|(file, _)| is_dash(file.path)) {
        Some((_, text)) => super::print(text)?,
        None => super::print(&shown())?,
    }
    result
}

impl Destination<'_> {
    fn write(self, text: &str) -> io::Result<()> {
        let Self { path, kind, is_record } = self;
        if let Some(mut stream) = overwrite::own_stream(path) {
            return stream.write_all(text.as_bytes());
        }
        if path.is_file() && fs::read(path).is_ok_and(|old| old == text.as_bytes()) {
            return Ok(());
        }
        // Another kind of file may have appeared since the check. To refuse now would lose the run.
        if (is_record || kind.check(path).is_err())
            && let Some(kept) = overwrite::keep_old(path)?
        {
            super::note(&format!("the earlier {} is now {}", path.display(), kept.display()));
        }
        fs::write(path, text)
    }
}

pub(super) fn is_dash(path: &Path) -> bool {
    path == Path::new("-")
}

pub(super) fn explain(path: &Path, cause: impl std::fmt::Display) -> String {
    format!("cannot write {}: {cause}", path.display())
}

/// Shows that `path` can be written, without changing it, and returns its canonical form.
fn probe(path: &Path) -> io::Result<PathBuf> {
    match fs::metadata(path) {
        // Opening a pipe would wait for its reader, and closing it would end its input.
        Ok(special) if !special.is_file() && !special.is_dir() => Ok(path.into()),
        Ok(_) => OpenOptions::new().append(true).open(path).and_then(|_| path.canonicalize()),
        Err(_) => {
            let created = OpenOptions::new()
                .append(true)
                .create(true)
                .open(path)
                .and_then(|_| path.canonicalize())?;
            fs::remove_file(&created).map(|()| created)
        }
    }
}
