//! When and where each attempt of a job ran, whether that comes from a file or from a keeper.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use spadger_core::{Span, excerpt};

/// The characters that are kept of a cause or a command.
const LONGEST_TEXT: usize = 200;

/// A job's attempts, in no order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AttemptLog {
    /// The attempts.
    pub attempts: Vec<Attempt>,
    /// Where they ran.
    pub workers: Names,
    /// Why they did not succeed.
    pub causes: Names,
    /// The commands of some tasks, by their numbers.
    commands: BTreeMap<u64, Box<str>>,
    /// Whether it does not say when tasks were submitted, so that they wait from the first start.
    pub lacks_waits: bool,
    /// Whether it does not say how long files took.
    pub lacks_files: bool,
}

/// One attempt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    /// Its task's number, from 1.
    pub task: u64,
    /// Its worker, if it is known to have reached one.
    pub worker: Option<u32>,
    /// `None` if it has succeeded.
    pub cause: Option<u32>,
    /// Whether its task started over after it.
    pub is_repeated: bool,
    /// When it started to run, since 1970.
    pub started: Span,
    /// How long it waited, since its task was submitted or its last attempt had ended.
    pub waited: Span,
    /// How long its files then took to reach it.
    pub files_in: Span,
    /// How long it ran.
    pub ran: Span,
    /// How long its results took to send.
    pub files_out: Span,
}

/// Texts that many attempts share, each with a number.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Names {
    texts: Vec<String>,
    #[serde(skip)]
    numbers: BTreeMap<String, u32>,
}

impl AttemptLog {
    /// Adds a task's attempts, the oldest first, and works out their waits.
    pub fn add_task(&mut self, submitted: Span, attempts: impl IntoIterator<Item = Attempt>) {
        let mut ready = submitted;
        for attempt in attempts {
            self.attempts.push(Attempt { waited: attempt.placed() - ready, ..attempt });
            ready = attempt.ended();
        }
    }

    /// Adds the attempts of another log.
    pub fn append(&mut self, other: &Self) {
        let [workers, causes] =
            [(&mut self.workers, &other.workers), (&mut self.causes, &other.causes)]
                .map(|(own, its)| Vec::from_iter(its.texts.iter().map(|text| own.number(text))));
        self.attempts.extend(other.attempts.iter().map(|attempt| Attempt {
            worker: attempt.worker.and_then(|it| workers.get(it as usize).copied()),
            cause: attempt.cause.and_then(|it| causes.get(it as usize).copied()),
            ..*attempt
        }));
    }

    /// Notes a task's command, or its start if it is long.
    pub fn set_command(&mut self, task: u64, command: &[u8]) {
        self.commands.insert(task, excerpt(&String::from_utf8_lossy(command), LONGEST_TEXT).into());
    }

    /// A task's command, if that has been noted.
    pub fn command(&self, task: u64) -> Option<&str> {
        self.commands.get(&task).map(|command| &**command)
    }
}

impl Attempt {
    /// When its worker began to get its files.
    pub fn placed(&self) -> Span {
        self.started - self.files_in
    }

    /// How long its files took, both ways.
    pub fn files(&self) -> Span {
        self.files_in + self.files_out
    }

    /// How long it took at its worker.
    pub fn took(&self) -> Span {
        self.ran + self.files()
    }

    /// When its results had been sent.
    pub fn ended(&self) -> Span {
        self.started + self.ran + self.files_out
    }
}

impl Names {
    /// The number of `text`, which is added if it is new.
    pub fn number(&mut self, text: &str) -> u32 {
        if let Some(&number) = self.numbers.get(text) {
            return number;
        }
        let text = excerpt(text, LONGEST_TEXT);
        *self.numbers.entry(text).or_insert_with_key(|text| {
            self.texts.push(text.clone());
            self.texts.len() as u32 - 1
        })
    }

    /// The text that has this number.
    pub fn text(&self, number: u32) -> &str {
        &self.texts[number as usize]
    }

    /// How many there are. Their numbers are those below this.
    pub fn count(&self) -> usize {
        self.texts.len()
    }
}
