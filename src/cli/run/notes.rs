//! What `run` itself says on standard error: notes, the library's warnings and the progress bar.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use spadger_report::figures::count;
use spadger_run::Tally;
use tracing::Level;

const WITH_TOTAL: &str = "{wide_bar} {human_pos}/{human_len}{msg}, {elapsed} so far, ETA {eta}";
const WITHOUT: &str = "{human_pos} done{msg}, {elapsed} so far";

#[derive(Clone)]
pub(super) struct Notes(Arc<Shared>);

struct Shared {
    bar: Option<ProgressBar>,
    drawn: AtomicBool,
    finished: AtomicBool,
}

impl Notes {
    pub(super) fn start(progress: bool) -> Self {
        let bar = (progress && io::stderr().is_terminal()).then(ProgressBar::hidden);
        let notes = Self(Arc::new(Shared { bar, drawn: false.into(), finished: false.into() }));
        let writer = notes.clone();
        let logger = tracing_subscriber::fmt()
            .with_max_level(Level::WARN)
            .with_writer(move || writer.clone());
        logger
            .without_time()
            .with_level(false)
            .with_target(false)
            .log_internal_errors(false)
            .init();
        notes
    }

    pub(super) fn say(&self, text: &str) {
        if !self.0.finished.load(Ordering::Relaxed) {
            self.make_way();
            crate::cli::note(&format!(
                "spadger: {}",
                text.replace(|c: char| c.is_control() && c != '\n', " ")
            ));
        }
    }

    pub(super) fn progress(&self, tally: Tally, total: Option<u64>) {
        let Some(bar) = &self.0.bar else { return };
        let style =
            ProgressStyle::with_template(if total.is_some() { WITH_TOTAL } else { WITHOUT });
        bar.set_style(style.expect("the templates are valid"));
        bar.update(|state| {
            state.set_len(total.unwrap_or(0).max(tally.ended));
            state.set_pos(tally.ended);
        });
        if !self.0.drawn.swap(true, Ordering::Relaxed) {
            bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        bar.set_message(if tally.failed > 0 {
            format!(", {} failed", count(tally.failed))
        } else {
            String::new()
        });
    }

    /// Takes the bar off the screen until the next [`Notes::progress`].
    #[inline]
    pub(super) fn make_way(&self) {
        if let Some(bar) =
            self.0.bar.as_ref().filter(|_| self.0.drawn.swap(false, Ordering::Relaxed))
        {
            bar.set_draw_target(ProgressDrawTarget::hidden());
            let _ = io::stderr().write_all(b"\r\x1b[2K");
        }
    }

    /// Says nothing more. Connections that close from now on are meant to.
    pub(super) fn finish(&self) {
        self.make_way();
        self.0.finished.store(true, Ordering::Relaxed);
    }
}

impl Write for Notes {
    fn write(&mut self, warning: &[u8]) -> io::Result<usize> {
        self.say(String::from_utf8_lossy(warning).trim());
        Ok(warning.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
