//! What becomes of an experiment's runs: the report, in each form that was asked for.

use std::path::PathBuf;
use std::process::ExitCode;

use spadger_report::{Collection, Hardware, Report, Run, hlog, page};

use super::Experiment;
use crate::cli::failure::Fallible;
use crate::cli::{files, note, shell_word};

impl Experiment {
    fn output_paths(&self) -> [Option<&PathBuf>; 3] {
        [&self.flags.json, &self.flags.hlog, &self.flags.html].map(Option::as_ref)
    }

    pub(super) fn check_outputs(&self) -> Fallible<()> {
        files::check(
            self.output_paths().into_iter().flatten(),
            self.flags.trace.iter().chain(&self.flags.scenario),
        )
    }

    /// Prints and saves the runs of `command`. The status is 1 if any is missing or did not pass.
    pub(in crate::cli) fn deliver(
        &self,
        command: &str,
        hardware: Option<Hardware>,
        runs: Vec<Run>,
    ) -> Fallible {
        let passed = runs.len() == self.cases.len() && runs.iter().all(Run::passed);
        let report = Report::new(command, command_line(), hardware, runs);
        let forms: [&dyn Fn() -> String; 3] =
            [&|| report.json(), &|| hlog::text(&report.runs), &|| {
                page::html(&Collection::of(report.clone(), ""))
            }];
        let outputs: Vec<_> = self
            .output_paths()
            .into_iter()
            .zip(forms)
            .filter_map(|(path, form)| Some((path?, form())))
            .collect();
        if outputs.iter().any(|(path, _)| files::is_stdout(path)) {
            report.runs.iter().flat_map(Run::failures).for_each(|failure| note(&failure));
        }
        files::deliver(&outputs, || report.text())?;
        Ok(ExitCode::from(u8::from(!passed)))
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
