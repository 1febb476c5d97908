//! Where results go. Paths are checked before any load starts, and left alone until it ends.

use std::fs::{self, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use spadger_report::{Hardware, Report, Run, comparison, hlog, summary};

use crate::cli::failure::{Failure, Outcome};
use crate::cli::{note, print, shell_word};

#[derive(Debug)]
pub(in crate::cli) struct Outputs {
    json: Option<PathBuf>,
    hlog: Option<PathBuf>,
}

impl Outputs {
    pub(super) fn check(
        json: Option<PathBuf>,
        hlog: Option<PathBuf>,
        input: Option<&Path>,
    ) -> Outcome<Self> {
        let mut taken = Vec::from_iter(input.and_then(|path| path.canonicalize().ok()));
        for path in json.iter().chain(&hlog) {
            let resolved = if is_stdout(path) { Ok(path.clone()) } else { probe(path) };
            match resolved.map_err(|cause| {
                Failure::usage(format!("cannot write {}: {cause}", path.display()))
            })? {
                same if taken.contains(&same) => {
                    return Err(Failure::usage(format!(
                        "cannot write {}: another flag names it too",
                        path.display()
                    )));
                }
                new => taken.push(new),
            }
        }
        Ok(Self { json, hlog })
    }

    /// Prints and saves the runs of `command`. The status is 1 if any is not valid.
    pub(in crate::cli) fn deliver(
        &self,
        command: &str,
        hardware: Option<Hardware>,
        runs: Vec<Run>,
        complete: bool,
    ) -> Outcome {
        let report = Report::new(command, command_line(), hardware, runs);
        let (runs, mut json, mut log) = (&report.runs[..], Vec::new(), Vec::new());
        report.write(&mut json)?;
        hlog::write(&mut log, runs)?;
        let files = [(&self.json, json), (&self.hlog, log)];
        let files = files.iter().filter_map(|(path, bytes)| Some((path.as_ref()?, bytes)));

        // One output that fails must not cost the others.
        let mut failure = None;
        for (path, bytes) in files.clone().filter(|(path, _)| !is_stdout(path)) {
            if let Err(cause) = fs::write(path, bytes) {
                failure = Some(Failure::run(format!("cannot write {}: {cause}", path.display())));
            }
        }
        let problems: Vec<_> = runs.iter().flat_map(Run::problems).collect();
        match (files.into_iter().find(|(path, _)| is_stdout(path)), runs) {
            (Some((_, bytes)), _) => {
                print(&String::from_utf8_lossy(bytes))?;
                problems.iter().for_each(|problem| note(&format!("not valid: {problem}")));
            }
            (None, [run]) => print(&summary(run))?,
            (None, _) => print(&comparison(runs))?,
        }
        failure.map_or(Ok(ExitCode::from(u8::from(!complete || !problems.is_empty()))), Err)
    }
}

/// This command as a shell would take it, less the flags that only say where results go.
fn command_line() -> String {
    let (mut words, mut line) = (std::env::args_os().skip(1), String::from("spadger"));
    while let Some(word) = words.next() {
        match word.to_string_lossy().split('=').next() {
            Some(flag @ ("--json" | "--hlog" | "--html")) => {
                drop((word == flag).then(|| words.next()))
            }
            _ => line = format!("{line} {}", shell_word(&word.to_string_lossy())),
        }
    }
    line
}

fn is_stdout(path: &Path) -> bool {
    path == Path::new("-")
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
