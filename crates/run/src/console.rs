//! What `run` itself says on standard error: notes, the library's warnings and the progress bar.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use spadger_report::figures::count;

use crate::halt::Tally;

const WITH_TOTAL: &str = "{wide_bar} {human_pos}/{human_len}{msg}, {elapsed} so far, ETA {eta}";
const WITHOUT_TOTAL: &str = "{human_pos} done{msg}, {elapsed} so far";

/// Standard error, shared by notes and the progress bar. What is written to it becomes a note.
#[derive(Clone)]
pub struct Console(Arc<Shared>);

struct Shared {
    bar: Option<ProgressBar>,
    drawn: AtomicBool,
    finished: AtomicBool,
}

impl Console {
    /// With `progress`, a terminal shows a bar.
    pub fn new(progress: bool) -> Self {
        let bar = (progress && io::stderr().is_terminal()).then(ProgressBar::hidden);
        Self(Arc::new(Shared { bar, drawn: false.into(), finished: false.into() }))
    }

    pub(crate) fn say(&self, text: &str) {
        if self.0.finished.load(Ordering::Relaxed) {
            return;
        }
        self.hide_progress();
        let text = text.replace(|c: char| c.is_control() && c != '\n', " ");
        // There is nowhere to report a failure to.
        let _ = writeln!(io::stderr(), "spadger: {text}");
    }

    pub(crate) fn progress(&self, tally: Tally, total: Option<u64>) {
        let Some(bar) = &self.0.bar else { return };
        let style =
            ProgressStyle::with_template(if total.is_some() { WITH_TOTAL } else { WITHOUT_TOTAL });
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

    /// Takes the bar off the screen until the next [`Console::progress`].
    #[inline]
    pub(crate) fn hide_progress(&self) {
        if let Some(bar) = &self.0.bar
            && self.0.drawn.swap(false, Ordering::Relaxed)
        {
            bar.set_draw_target(ProgressDrawTarget::hidden());
            let _ = io::stderr().write_all(b"\r\x1b[2K");
        }
    }

    /// Says nothing more. Connections that close from now on are meant to.
    pub(crate) fn finish(&self) {
        self.hide_progress();
        self.0.finished.store(true, Ordering::Relaxed);
    }
}

impl Write for Console {
    fn write(&mut self, warning: &[u8]) -> io::Result<usize> {
        self.say(String::from_utf8_lossy(warning).trim());
        Ok(warning.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
