//! Hidden files that hold what GNU parallel's formats have no place for.
//!
//! Each is a line of JSON for each note, and is only added to. It is made by its first note, so most
//! runs leave none.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::marker::PhantomData;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Debug)]
pub(crate) struct Notes<T> {
    path: PathBuf,
    file: Option<File>,
    note: PhantomData<T>,
}

/// `.NAME.ENDING`, in the folder of the file `NAME`.
pub(crate) fn hidden_beside(path: &Path, ending: &str) -> PathBuf {
    let mut name = OsString::from(".");
    name.extend([path.file_name().unwrap_or_default(), ending.as_ref()]);
    path.with_file_name(name)
}

impl<T: Serialize + DeserializeOwned> Notes<T> {
    pub(crate) fn at(path: PathBuf) -> Self {
        Self { path, file: None, note: PhantomData }
    }

    pub(crate) fn exist(&self) -> bool {
        self.file.is_some() || self.path.exists()
    }

    /// All of them, the oldest first. One that a crash has cut short is left out.
    pub(crate) fn read(&self) -> Result<Vec<T>, String> {
        let read = |file| {
            let mut notes = Vec::new();
            for line in BufReader::new(file).split(b'\n') {
                notes.extend(serde_json::from_slice(&line?).ok());
            }
            Ok(notes)
        };
        match File::open(&self.path).and_then(read) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            read => read.map_err(|cause| format!("cannot read {}: {cause}", self.path.display())),
        }
    }

    pub(crate) fn add(&mut self, note: &T) -> Result<(), String> {
        self.append(note).map_err(|cause| format!("cannot write {}: {cause}", self.path.display()))
    }

    /// Drops them all, or gives them to the file that `kept` names.
    pub(crate) fn clear(&mut self, kept: Option<PathBuf>) -> io::Result<()> {
        self.file = None;
        match kept {
            _ if !self.exist() => Ok(()),
            Some(kept) => fs::rename(&self.path, kept),
            None => fs::remove_file(&self.path),
        }
    }

    fn append(&mut self, note: &T) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(File::options().append(true).create(true).open(&self.path)?),
        };
        // The newline comes first, so that it also ends a note that was cut short.
        file.write_all(&[b"\n", &serde_json::to_vec(note)?[..]].concat())
    }
}
