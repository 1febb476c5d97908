//! What a worker's process says on its pipe, and the loop that runs a batch of a map.
//!
//! A batch is sized from the items before it, so its own may turn out to be slow. A *watcher* thread
//! then gives the rest back to the caller at once, even if the call holds the GIL.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use spadger_core::{Span, Time};
use spadger_os::{clock, system};

use crate::journal::Journal;
use crate::lock;
use crate::records::{RecordReader, RecordWriter};

/// Three times what a batch aims at.
const SLOW_AFTER: Span = Span::millis(25);
/// A batch ends once its results are this large.
const MOST_RESULT_BYTES: usize = 512 << 10;
/// The kind of note, as in `_wire.py`.
const SLOW: u8 = 3;
/// A shorter frame is copied, so that it takes one write.
const LONG_FRAME: usize = 16 << 10;

#[pyclass(frozen, module = "spadger._native")]
pub(crate) struct Answers {
    shared: Arc<SharedAnswers>,
    journal_path: PathBuf,
}

struct SharedAnswers {
    state: Mutex<AnswerState>,
    batch_has_begun: Condvar,
}

struct AnswerState {
    pipe: File,
    /// The id of the call that is running.
    call: Option<u64>,
    batch: RunningBatch,
    /// It is made, and the watcher started, for the first batch that has several items.
    journal: Option<Journal>,
}

#[derive(Default)]
struct RunningBatch {
    count: u32,
    results: Vec<u8>,
    is_journalled: bool,
    /// Until it has ended, or has been found slow.
    slow_at: Option<Time>,
    /// Once it has been found slow: the number and the length of the results that were sent then.
    sent: Option<(u32, usize)>,
}

#[pymethods]
impl Answers {
    #[new]
    fn new(pipe: PathBuf, journal_path: PathBuf) -> io::Result<Self> {
        system::keep_freed_memory();
        let pipe = File::options().write(true).open(pipe)?;
        let state = Mutex::new(AnswerState {
            pipe,
            call: None,
            batch: RunningBatch::default(),
            journal: None,
        });
        let shared = Arc::new(SharedAnswers { state, batch_has_begun: Condvar::new() });
        Ok(Self { shared, journal_path })
    }

    fn ready(&self) -> io::Result<()> {
        lock(&self.shared.state).pipe.write_all(b"ready blobs\n")
    }

    fn begin(&self, call: u64) {
        lock(&self.shared.state).call = Some(call);
    }

    /// Sends a note of the call that is running, and returns whether there is one.
    fn note(&self, py: Python<'_>, note: &[u8]) -> bool {
        py.detach(|| lock(&self.shared.state).note(note))
    }

    /// With `is_last`, it says that the process will exit next.
    fn answer(&self, py: Python<'_>, answer: &[u8], is_last: bool) -> io::Result<()> {
        py.detach(|| {
            let mut state = lock(&self.shared.state);
            if is_last {
                state.write_frame(0, "error", &[])?;
            }
            let call = state.call.take().ok_or_else(|| io::Error::other("no call has begun"))?;
            state.write_frame(call, "ok", answer)
        })
    }

    /// Calls a function for each item, and returns the number of results, their records, and the
    /// exception of the next item if that has failed. One item alone has no `token`.
    #[allow(clippy::too_many_arguments, reason = "they are what a batch is made of")]
    fn run_batch(
        &self,
        token: Option<[u8; 8]>,
        items: &[u8],
        load_function: &Bound<'_, PyAny>,
        is_copied: bool,
        is_star: bool,
        loads: &Bound<'_, PyAny>,
        dumps: &Bound<'_, PyAny>,
    ) -> io::Result<(u32, Vec<u8>, Option<PyErr>)> {
        if let Some(token) = token {
            self.watch(token)?;
        }
        let run = || {
            let (mut items, mut writer) = (RecordReader(items), RecordWriter::default());
            let mut function = load_function.call0()?;
            loop {
                let item = items.load(loads)?;
                let result = if is_star {
                    function.call1(item.cast::<PyTuple>()?)?
                } else {
                    function.call1((item,))?
                };
                writer.make(&result, dumps)?;
                if !lock(&self.shared.state).add_result(&writer, items.is_empty()) {
                    return Ok(());
                }
                function.py().check_signals()?;
                if is_copied {
                    function = load_function.call0()?;
                }
            }
        };
        let raised = run().err();
        let RunningBatch { count, mut results, sent, .. } =
            std::mem::take(&mut lock(&self.shared.state).batch);
        let (sent_count, sent_length) = sent.unwrap_or_default();
        results.drain(..sent_length);
        Ok((count - sent_count, results, raised))
    }
}

impl Answers {
    /// Has the batch that is beginning journalled and watched.
    fn watch(&self, token: [u8; 8]) -> io::Result<()> {
        let mut state = lock(&self.shared.state);
        let journal = match &mut state.journal {
            Some(journal) => journal,
            none => {
                let (journal, shared) =
                    (Journal::create(&self.journal_path)?, Arc::clone(&self.shared));
                std::thread::Builder::new().name("watcher".into()).spawn(move || shared.watch())?;
                none.insert(journal)
            }
        };
        journal.begin(token);
        state.batch.is_journalled = true;
        state.batch.slow_at = Some(clock::now() + SLOW_AFTER);
        self.shared.batch_has_begun.notify_one();
        Ok(())
    }
}

impl SharedAnswers {
    fn watch(&self) {
        let mut state = lock(&self.state);
        loop {
            let now = clock::now();
            state = match state.batch.slow_at {
                None => self.batch_has_begun.wait(state).unwrap_or_else(PoisonError::into_inner),
                Some(slow_at) if now < slow_at => {
                    drop(state);
                    std::thread::sleep(Duration::from(slow_at - now));
                    lock(&self.state)
                }
                Some(_) => {
                    state.give_back_rest();
                    state
                }
            };
        }
    }
}

impl AnswerState {
    /// Returns whether the batch is to go on to its next item.
    #[inline]
    fn add_result(&mut self, result: &RecordWriter, is_last: bool) -> bool {
        let batch = &mut self.batch;
        let start = batch.results.len();
        result.append_to(&mut batch.results);
        batch.count += 1;
        let journal = self.journal.as_mut().filter(|_| batch.is_journalled);
        let is_safe = journal.is_some_and(|it| it.add(batch.count, &batch.results, start));
        let goes_on =
            is_safe && !is_last && batch.sent.is_none() && batch.results.len() < MOST_RESULT_BYTES;
        if !goes_on {
            batch.slow_at = None;
        }
        goes_on
    }

    /// Sends the batch's results so far, and has it end with the item that it is on.
    fn give_back_rest(&mut self) {
        let batch = &mut self.batch;
        batch.slow_at = None;
        batch.sent = Some((batch.count, batch.results.len()));
        let note = [&[SLOW][..], &batch.count.to_le_bytes(), &batch.results].concat();
        self.note(&note);
    }

    fn note(&mut self, note: &[u8]) -> bool {
        // Writing fails only if the worker has given up on the call.
        self.call.is_some_and(|call| self.write_frame(call, "error", note).is_ok())
    }

    fn write_frame(&mut self, id: u64, word: &str, bytes: &[u8]) -> io::Result<()> {
        let mut frame = format!("{id} {word} {}\n", bytes.len()).into_bytes();
        if bytes.len() >= LONG_FRAME {
            self.pipe.write_all(&frame)?;
            return self.pipe.write_all(bytes);
        }
        frame.extend_from_slice(bytes);
        self.pipe.write_all(&frame)
    }
}
