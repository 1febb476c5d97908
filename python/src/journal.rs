//! A copy of a batch's results so far, in a file that outlasts the process if that is killed.
//!
//! It has the batch's token, the number and the length of its results, and then those.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{Ordering, fence};

use memmap2::MmapMut;
use pyo3::prelude::*;

const BYTES: usize = 1 << 20;
/// The length of the token, and of the two numbers together.
const WORD: usize = 8;
const HEAD: usize = 2 * WORD;

pub(crate) struct Journal(MmapMut);

impl Journal {
    #[allow(unsafe_code, reason = "a write to a file costs ten times what a quick item does")]
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        let mut file = File::options().read(true).write(true).create_new(true).open(path)?;
        // With a hole instead, a full disk would crash the process.
        file.write_all(&vec![0; BYTES])?;
        // SAFETY: The file is this process's own. Another touches it only once this has been killed.
        unsafe { MmapMut::map_mut(&file) }.map(Self)
    }

    pub(crate) fn begin(&mut self, token: [u8; WORD]) {
        self.set_word(WORD, [0; WORD]);
        self.set_word(0, token);
    }

    /// Adds the last of `count` results, which starts at `start`. It is false if there is no room.
    #[inline]
    pub(crate) fn add(&mut self, count: u32, results: &[u8], start: usize) -> bool {
        let Some(room) = self.0.get_mut(HEAD + start..HEAD + results.len()) else { return false };
        room.copy_from_slice(&results[start..]);
        self.set_word(WORD, (u64::from(count) << 32 | results.len() as u64).to_le_bytes());
        true
    }

    /// Writes it after all that has been written so far.
    #[inline]
    fn set_word(&mut self, start: usize, word: [u8; WORD]) {
        fence(Ordering::Release);
        self.0[start..start + WORD].copy_from_slice(&word);
    }
}

/// If the journal at `path` is of the batch with this token, empties it and gives its results.
#[pyfunction]
pub(crate) fn take_journal(path: PathBuf, token: [u8; WORD]) -> PyResult<Option<(u32, Vec<u8>)>> {
    let journal = fs::read(&path)?;
    let Some((numbers, results)) = journal.strip_prefix(&token).and_then(<[u8]>::split_first_chunk)
    else {
        return Ok(None);
    };
    let numbers = u64::from_le_bytes(*numbers);
    fs::write(path, [])?;
    Ok(results.get(..numbers as u32 as usize).map(|it| ((numbers >> 32) as u32, it.into())))
}
