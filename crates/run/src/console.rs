//! What `run` itself says on standard error: notes, the library's warnings and its progress.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressDrawTarget, ProgressStyle};
use spadger_core::{count, printable};
use spadger_os::overwrite;

use crate::EndedTally;

/// How often progress is written, where it is not a bar and has changed.
const LINE_EVERY: Duration = Duration::from_secs(1);
/// How long no task may end, before it is worth asking why.
const STALLED_AFTER: Duration = Duration::from_secs(1);

/// When progress is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProgressMode {
    /// Not at all.
    Never,
    /// As a bar, if standard error is a terminal.
    OnTerminal,
    /// Likewise, and otherwise as lines. The last state stays on the screen.
    Always,
}

/// Standard error, shared by notes and progress. What is written to it becomes a note.
#[derive(Clone)]
pub struct Console(Arc<ConsoleShared>);

struct ConsoleShared {
    progress: ProgressMode,
    bar: Option<ProgressBar>,
    began: Instant,
    drawn: AtomicBool,
    finished: AtomicBool,
    state: Mutex<ConsoleState>,
}

struct ConsoleState {
    ended: u64,
    last_ended_at: Instant,
    waiting_for: Option<String>,
    /// When the last line of progress was written, and what it said but for the times.
    last_line: Option<(Instant, String)>,
}

impl ProgressMode {
    /// What `--progress` and `--no-progress` ask for.
    pub fn of_flags(progress: bool, no_progress: bool) -> Self {
        match (progress, no_progress) {
            (true, _) => Self::Always,
            (_, true) => Self::Never,
            _ => Self::OnTerminal,
        }
    }
}

impl Console {
    /// A console that shows `progress`.
    pub fn new(progress: ProgressMode) -> Self {
        let has_bar = progress != ProgressMode::Never && io::stderr().is_terminal();
        let began = Instant::now();
        let state =
            ConsoleState { ended: 0, last_ended_at: began, waiting_for: None, last_line: None };
        Self(Arc::new(ConsoleShared {
            progress,
            bar: has_bar.then(ProgressBar::hidden),
            began,
            drawn: false.into(),
            finished: false.into(),
            state: Mutex::new(state),
        }))
    }

    /// Whether anyone sees the progress.
    pub fn shows_progress(&self) -> bool {
        self.0.bar.is_some() || self.0.progress == ProgressMode::Always
    }

    /// Whether no task has ended for a while.
    pub fn is_stalled(&self) -> bool {
        self.state().last_ended_at.elapsed() >= STALLED_AFTER
    }

    /// Has the progress say why tasks wait, until one ends.
    pub fn set_waiting_for(&self, reason: Option<String>) {
        self.state().waiting_for = reason.as_deref().map(printable);
    }

    fn state(&self) -> MutexGuard<'_, ConsoleState> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Writes a note on standard error.
    pub fn say(&self, text: &str) {
        self.write_line(format!("spadger: {}", without_controls(text)).as_bytes());
    }

    /// Shows a command exactly, unless a terminal would take some of its bytes for orders.
    pub(crate) fn show_command(&self, command: &[u8]) {
        if io::stderr().is_terminal() {
            self.write_line(without_controls(&String::from_utf8_lossy(command)).as_bytes());
        } else {
            self.write_line(command);
        }
    }

    fn write_line(&self, line: &[u8]) {
        if self.0.finished.load(Ordering::Relaxed) {
            return;
        }
        self.hide_progress();
        // There is nowhere to report a failure to.
        let _ = io::stderr().write_all(&[line, b"\n"].concat());
    }

    /// Shows how far the tasks have got, of so many in all.
    pub fn progress(&self, tally: EndedTally, total: Option<u64>) {
        if !self.shows_progress() {
            return;
        }
        let mut state = self.state();
        if std::mem::replace(&mut state.ended, tally.ended) != tally.ended {
            state.last_ended_at = Instant::now();
            state.waiting_for = None;
        }
        let total = total.map(|total| total.max(tally.ended));
        let counts = counts(tally, total, state.waiting_for.as_deref());
        if let Some(bar) = &self.0.bar {
            // A reason takes the bar's place, and is cut at the edge of the terminal.
            let template = match total {
                _ if state.waiting_for.is_some() => "{wide_msg} {elapsed} so far",
                None => "{msg}, {elapsed} so far",
                Some(_) if tally.ended == 0 => "{wide_bar} {msg}, {elapsed} so far",
                Some(_) => "{wide_bar} {msg}, {elapsed} so far, ETA {eta}",
            };
            drop(state);
            return self.draw(bar, template, tally.ended, total, counts);
        }
        let is_due = |(at, last): &(Instant, String)| at.elapsed() >= LINE_EVERY && *last != counts;
        if state.last_line.as_ref().is_none_or(is_due) {
            state.last_line = Some((Instant::now(), counts.clone()));
            drop(state);
            let elapsed = self.0.began.elapsed();
            let eta = match total {
                Some(total) if tally.ended > 0 => {
                    let left = (total - tally.ended) as f64 / tally.ended as f64;
                    let eta = Duration::try_from_secs_f64(elapsed.as_secs_f64() * left);
                    eta.map_or(String::new(), |eta| format!(", ETA {:#}", HumanDuration(eta)))
                }
                _ => String::new(),
            };
            self.say(&format!("{counts}, {:#} so far{eta}", HumanDuration(elapsed)));
        }
    }

    fn draw(
        &self,
        bar: &ProgressBar,
        template: &str,
        ended: u64,
        total: Option<u64>,
        counts: String,
    ) {
        bar.set_style(ProgressStyle::with_template(template).expect("the templates are valid"));
        bar.update(|state| {
            state.set_len(total.unwrap_or(ended));
            state.set_pos(ended);
        });
        if !self.0.drawn.swap(true, Ordering::Relaxed) {
            bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        bar.set_message(counts);
    }

    /// Leaves the last state on the screen, if progress was asked for.
    pub fn end_progress(&self, tally: EndedTally, total: Option<u64>) {
        if self.0.progress == ProgressMode::Always {
            let elapsed = HumanDuration(self.0.began.elapsed());
            self.say(&format!("{} in {elapsed:#}", counts(tally, total, None)));
        }
    }

    /// Takes the bar off the screen until the next [`Console::progress`].
    #[inline]
    pub fn hide_progress(&self) {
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

    /// Moves an earlier run's record from `path` to another name, says so, and returns that name.
    pub(crate) fn keep_old(&self, path: &Path) -> Result<Option<PathBuf>, String> {
        let kept = overwrite::keep_old(path)
            .map_err(|cause| format!("cannot keep the earlier {}: {cause}", path.display()))?;
        if let Some(kept) = &kept {
            self.say(&format!("the earlier {} is now {}", path.display(), kept.display()));
        }
        Ok(kept)
    }
}

fn without_controls(text: &str) -> String {
    text.split('\n').map(printable).collect::<Vec<_>>().join("\n")
}

/// Such as `3/8 done (37%), 1 failed`.
fn counts(tally: EndedTally, total: Option<u64>, waiting_for: Option<&str>) -> String {
    let ended = count(tally.ended);
    let mut text = match total {
        Some(total @ 1..) => {
            format!("{ended}/{} done ({}%)", count(total), 100 * tally.ended / total)
        }
        _ => format!("{ended} done"),
    };
    if tally.failed > 0 {
        text += &format!(", {} failed", count(tally.failed));
    }
    if let Some(reason) = waiting_for {
        text += &format!(", {reason}");
    }
    text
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
