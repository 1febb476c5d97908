//! The line on standard error that shows a run going by.

use std::io::{self, IsTerminal, Write};

use spadger_protocol::{Span, Time};
use spadger_runtime::clock;

const CLEAR: &str = "\r\x1b[K";

/// On a terminal it rewrites itself. In a log it adds a line now and then.
#[derive(Debug)]
pub(in crate::cli) struct ProgressLine {
    /// The terminal's width, if there is one.
    columns: Option<usize>,
    shown: Time,
}

impl ProgressLine {
    pub(in crate::cli) fn new() -> Self {
        let capable = io::stderr().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let width = rustix::termios::tcgetwinsize(io::stderr())
            .ok()
            .map(|size| size.ws_col)
            .filter(|&width| width > 0);
        Self { columns: capable.then(|| width.unwrap_or(80).into()), shown: clock::now() }
    }

    /// Leaves a line that stays.
    pub(in crate::cli) fn say(&self, text: &str) {
        crate::cli::note(&format!("{}{text}", if self.columns.is_some() { CLEAR } else { "" }));
    }

    /// Shows `text`, if it is time to.
    pub(in crate::cli) fn show(&mut self, text: impl FnOnce() -> String) {
        let now = clock::now();
        if now - self.shown < if self.columns.is_some() { Span::millis(250) } else { Span::secs(2) }
        {
            return;
        }
        self.shown = now;
        // Progress is not worth failing a run for.
        let _ = match self.columns {
            Some(columns) => write!(io::stderr(), "{CLEAR}{:.*}", columns - 1, text()),
            None => writeln!(io::stderr(), "{}", text()),
        };
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        if self.columns.is_some() {
            let _ = write!(io::stderr(), "{CLEAR}");
        }
    }
}
