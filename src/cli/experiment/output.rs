//! What becomes of an experiment's runs: the report, in each form that was asked for.

use std::path::PathBuf;

use spadger_report::{Collection, Hardware, Record, Report, hlog, page};

use crate::cli::failure::{Failure, Fallible};
use crate::cli::files::{self, Destination};
use crate::cli::{note, shell_word};

/// The files that the report goes to.
pub(in crate::cli) struct Outputs {
    pub(super) json: Option<PathBuf>,
    pub(super) hlog: Option<PathBuf>,
    pub(super) html: Option<PathBuf>,
    pub(super) expected_runs: usize,
}

impl Outputs {
    pub(super) fn files(&self) -> impl Iterator<Item = Destination<'_>> + Clone {
        self.each().into_iter().flatten()
    }

    /// The JSON, the histogram log and the page, where they are asked for.
    fn each(&self) -> [Option<Destination<'_>>; 3] {
        // `spadger report` can make the page again from the JSON.
        [
            (&self.json, files::REPORT, true),
            (&self.hlog, files::HLOG, true),
            (&self.html, files::PAGE, self.json.is_none()),
        ]
        .map(|(path, kind, is_record)| Some(Destination { path: path.as_ref()?, kind, is_record }))
    }

    /// Prints and saves the runs of `command`. The status is 1 if any is missing or did not pass.
    pub(in crate::cli) fn deliver(
        &self,
        command: &str,
        hardware: Option<Hardware>,
        runs: Vec<Record>,
    ) -> Fallible {
        if runs.is_empty() {
            return Err(Failure::other("interrupted before any load was sent"));
        }
        let passed = runs.len() == self.expected_runs && runs.iter().all(Record::passed);
        let report = Report::new(command, command_line(), hardware, runs);
        let [json, hlog, html] = self.each();
        let mut outputs = Vec::new();
        outputs.extend(json.map(|file| (file, report.json())));
        outputs.extend(hlog.map(|file| (file, hlog::text(&report.runs))));
        outputs.extend(html.map(|file| (file, page::html(&Collection::of(report.clone(), "")))));
        // The text, which would say why a run failed, is then not printed.
        if self.files().any(|file| files::is_dash(file.path)) {
            for failure in report.runs.iter().flat_map(Record::failures) {
                note(&failure);
            }
        }
        files::deliver(&outputs, || report.text())?;
        Ok(u8::from(!passed))
    }
}

/// This command as a shell would take it, less the flags that only say where results go.
fn command_line() -> String {
    const OUTPUT_FLAGS: [&str; 3] = ["--json", "--hlog", "--html"];
    let mut words = spadger_os::invocation::words()
        .iter()
        .skip(1)
        .map(|word| word.to_string_lossy().into_owned());
    let mut kept = vec![String::from("spadger")];
    while let Some(word) = words.next() {
        if OUTPUT_FLAGS.contains(&word.as_str()) {
            words.next();
        } else if !word.split_once('=').is_some_and(|(flag, _)| OUTPUT_FLAGS.contains(&flag)) {
            kept.push(shell_word(&word));
        }
    }
    kept.join(" ")
}
