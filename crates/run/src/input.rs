//! The input sources, and the items that are every combination of their values.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use crate::lines::Lines;

/// What the sources after the first may take of memory. The first is read as it is needed.
const MAX_LOADED_BYTES: usize = 256 << 20;

/// Where values come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// The command line.
    Values(Vec<Vec<u8>>),
    /// A file, or standard input for `-`.
    File(PathBuf),
}

/// One task's worth of input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    /// Its place in the input, from 1.
    pub number: u64,
    /// A value from each source.
    pub values: Vec<Vec<u8>>,
}

/// Items in order. Nothing is read after an error.
pub(crate) type Items = Box<dyn Iterator<Item = Result<Item, String>> + Send>;

type Values = Box<dyn Iterator<Item = Result<Vec<u8>, String>> + Send>;

/// The product of some sources, in which the last varies fastest.
pub(crate) struct Input {
    first: Values,
    value: Vec<u8>,
    others: Vec<Vec<Vec<u8>>>,
    /// The index into each of `others`, unless the first source is to move on.
    indices: Option<Vec<usize>>,
    count: u64,
    progress: ReadProgress,
}

/// How much of the first source has been read, where its size is known.
#[derive(Clone, Debug, Default)]
pub(crate) struct ReadProgress {
    read: Arc<AtomicU64>,
    size: Option<u64>,
}

impl Source {
    /// The file that it reads, if any.
    pub(crate) fn path(&self) -> Option<&Path> {
        let Self::File(path) = self else { return None };
        Some(if path == Path::new("-") { Path::new("/dev/stdin") } else { path })
    }
}

impl Input {
    /// Opens every source, and reads all but the first. With `null`, values end in NUL.
    pub(crate) fn open(sources: Vec<Source>, null: bool) -> Result<Self, String> {
        let mut opened = sources.into_iter().map(|source| open(source, null));
        let (first, size) = opened.next().ok_or("there is no input")??;
        let (mut others, mut bytes) = (Vec::new(), 0);
        for source in opened {
            let values = source?.0.map(|value| {
                bytes += value.as_ref().map_or(0, |value| value.len() + size_of_val(value));
                let excess = "the input sources after the first are over the limit of 256 MiB: put the largest first";
                if bytes > MAX_LOADED_BYTES { Err(excess.into()) } else { value }
            });
            others.push(values.collect::<Result<_, String>>()?);
        }
        let progress = ReadProgress { size, ..ReadProgress::default() };
        Ok(Self { first, value: Vec::new(), others, indices: None, count: 0, progress })
    }

    /// Follows how far the reading has come.
    pub(crate) fn progress(&self) -> ReadProgress {
        self.progress.clone()
    }
}

impl ReadProgress {
    /// The share of the input that has been read, roughly.
    pub(crate) fn share(&self) -> Option<f64> {
        Some((self.read.load(Ordering::Relaxed) as f64 / self.size? as f64).min(1.0))
    }
}

fn open(source: Source, null: bool) -> Result<(Values, Option<u64>), String> {
    match source {
        Source::Values(values) => {
            let size = values.iter().map(|value| value.len() as u64 + 1).sum();
            Ok((Box::new(values.into_iter().map(Ok)), Some(size)))
        }
        Source::File(path) => {
            let (name, file) = match path.to_str() {
                Some("-") => (
                    "standard input".into(),
                    io::stdin().as_fd().try_clone_to_owned().map(File::from),
                ),
                _ => (path.display().to_string(), File::open(&path)),
            };
            let opened = file.and_then(|file| Ok((file.metadata()?, file)));
            let (metadata, file) =
                opened.map_err(|cause| format!("cannot read {name}: {cause}"))?;
            Ok((
                Box::new(Lines::new(name, file, null)),
                metadata.is_file().then_some(metadata.len()),
            ))
        }
    }
}

impl Iterator for Input {
    type Item = Result<Item, String>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.others.iter().any(Vec::is_empty) {
            return None;
        }
        let mut indices = match self.indices.take() {
            Some(indices) => indices,
            None => {
                self.value = match self.first.next()? {
                    Ok(value) => value,
                    Err(cause) => return Some(Err(cause)),
                };
                self.progress.read.fetch_add(self.value.len() as u64 + 1, Ordering::Relaxed);
                vec![0; self.others.len()]
            }
        };
        let rest = self.others.iter().zip(&indices).map(|(values, &index)| values[index].clone());
        let values = [self.value.clone()].into_iter().chain(rest).collect();
        if let Some(moving) = (0..indices.len()).rfind(|&i| indices[i] + 1 < self.others[i].len()) {
            indices[moving] += 1;
            indices[moving + 1..].fill(0);
            self.indices = Some(indices);
        }
        self.count += 1;
        Some(Ok(Item { number: self.count, values }))
    }
}

impl Item {
    /// Roughly the memory that it takes.
    pub(crate) fn size(&self) -> usize {
        self.values.iter().map(|value| value.len() + 48).sum::<usize>() + 48
    }
}
