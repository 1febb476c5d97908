//! An experiment as the user meets it: a line of progress on standard error, and Ctrl-C.

use std::io::{self, IsTerminal, Write};

use spadger_core::{Span, Time};
use spadger_experiment::Monitor;
use spadger_os::clock;

use crate::cli::signals::Signals;
use crate::cli::web::Dashboard;

const CLEAR: &str = "\r\x1b[K";

/// On a terminal, the line of progress rewrites itself. In a log, a line is added now and then.
#[derive(Debug)]
pub(in crate::cli) struct Terminal {
    signals: Signals,
    /// The terminal's width, if there is one.
    columns: Option<usize>,
    shown: Time,
    dashboard: Option<Dashboard>,
}

impl Terminal {
    pub(in crate::cli) fn new() -> io::Result<Self> {
        let capable = io::stderr().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let width = rustix::termios::tcgetwinsize(io::stderr())
            .ok()
            .map(|size| size.ws_col)
            .filter(|&width| width > 0);
        let columns = capable.then(|| width.unwrap_or(80).into());
        Ok(Self { signals: Signals::catch()?, columns, shown: clock::now(), dashboard: None })
    }

    /// The same, which also shows each run's fleet on a `dashboard`, if there is one.
    pub(in crate::cli) fn with_dashboard(mut self, dashboard: Option<Dashboard>) -> Self {
        dashboard.iter().for_each(|it| self.say(&it.announcement()));
        self.dashboard = dashboard;
        self
    }
}

impl Monitor for Terminal {
    async fn interrupted(&mut self) {
        self.signals.next().await;
    }

    fn say(&self, text: &str) {
        crate::cli::note(&format!("{}{text}", if self.columns.is_some() { CLEAR } else { "" }));
    }

    fn fleet_is_ready(&mut self, schedulers: &[String]) {
        self.dashboard.iter().for_each(|it| it.watch(schedulers));
    }

    fn progress(&mut self, text: impl FnOnce() -> String) {
        let now = clock::now();
        let period = if self.columns.is_some() { Span::millis(250) } else { Span::secs(2) };
        if now - self.shown < period {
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

impl Drop for Terminal {
    fn drop(&mut self) {
        if self.columns.is_some() {
            let _ = write!(io::stderr(), "{CLEAR}");
        }
    }
}
