//! `--results` as files for each task, laid out as GNU parallel does.
//!
//! Values are part of the paths, and yet no path leaves the folder that the user's own text names.
//! A backslash marks whatever has been changed to that end: `..` becomes `\..`.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::ended::Ended;
use crate::{Item, Pattern};
use spadger_runtime::Digest;

/// The longest name of a file, and how much of a longer one is kept beside its hash.
const MAX_NAME: usize = 255;
const KEPT_OF_NAME: usize = 200;

#[derive(Clone)]
pub(crate) enum Folders {
    /// Under `root`, a folder for each column, and in that one for its value.
    Tree {
        root: PathBuf,
        /// Those of the columns. Without any, they are numbered.
        names: Vec<Vec<u8>>,
        /// The values in one row, if that is known. An item may have several rows.
        row_width: Option<usize>,
    },
    /// A file, or a folder if it ends in a slash.
    Named(Pattern),
}

struct Paths {
    stdout: PathBuf,
    stderr: PathBuf,
    /// It has the task's number, and is written last.
    seq: PathBuf,
}

impl Folders {
    /// Whether an earlier run has saved all of this item's results.
    pub(crate) fn has(&self, item: &Item) -> bool {
        self.paths(item).seq.exists()
    }

    /// Makes the folder that all the results are in, to learn before any task runs if that fails.
    pub(super) fn prepare(&self) -> Result<(), String> {
        let root = match self {
            Self::Tree { root, .. } => root.clone(),
            Self::Named(pattern) => {
                path(split_at_root(pattern, &pattern.fill(&Item::new(1, Vec::new()))).0.to_vec())
            }
        };
        fs::create_dir_all(&root).map_err(|cause| explain(&root, cause))
    }

    /// Returns the file that has the standard output.
    pub(super) fn save(&self, ended: &Ended<'_>) -> Result<PathBuf, String> {
        let Paths { stdout, stderr, seq } = self.paths(ended.item);
        if let Some(folder) = stdout.parent() {
            fs::create_dir_all(folder).map_err(|cause| explain(folder, cause))?;
        }
        create(&stdout, |file| ended.write_stdout(file))?;
        create(&stderr, |file| io::copy(&mut ended.outcome.stderr().reader(), file).map(drop))?;
        create(&seq, |file| write!(file, "{}", ended.item.number))?;
        Ok(stdout)
    }

    fn paths(&self, item: &Item) -> Paths {
        match self {
            Self::Tree { root, .. } if item.values.is_empty() => {
                Paths::in_folder(&root.join(item.number.to_string()))
            }
            Self::Tree { root, names, row_width } => {
                let mut folder = root.clone();
                for row in item.values.chunks(row_width.unwrap_or(item.values.len())) {
                    let mut columns: Vec<_> = row.iter().enumerate().collect();
                    columns.sort_by_key(|&(index, _)| names.get(index));
                    for (index, value) in columns {
                        let number = (index + 1).to_string().into_bytes();
                        folder.push(one_name(names.get(index).unwrap_or(&number)));
                        folder.push(one_name(value));
                    }
                }
                Paths::in_folder(&folder)
            }
            Self::Named(pattern) => {
                let filled = pattern.fill(item);
                let (root, rest) = split_at_root(pattern, &filled);
                let mut names: Vec<_> = rest.split(|&byte| byte == b'/').collect();
                let last = names.pop().unwrap_or_default();
                let mut folder = path(root.to_vec());
                let folders = names.into_iter().filter(|name| !matches!(*name, b"" | b"."));
                folder.extend(folders.map(|name| path(harmless(name.to_vec(), MAX_NAME))));
                if rest.ends_with(b"/") {
                    return Paths::in_folder(&folder);
                }
                let name = harmless(last.to_vec(), MAX_NAME - ".err".len());
                let file = |ending: &[u8]| folder.join(path([&name, ending].concat()));
                Paths { stdout: file(b""), stderr: file(b".err"), seq: file(b".seq") }
            }
        }
    }
}

impl Paths {
    fn in_folder(folder: &Path) -> Self {
        Self {
            stdout: folder.join("stdout"),
            stderr: folder.join("stderr"),
            seq: folder.join("seq"),
        }
    }
}

/// What `pattern` was filled in to, as the folder that comes before any value, and the rest.
fn split_at_root<'a>(pattern: &Pattern, filled: &'a [u8]) -> (&'a [u8], &'a [u8]) {
    let slash = memchr::memrchr(b'/', &filled[..pattern.fixed_len()]);
    filled.split_at(slash.map_or(0, |slash| slash + 1))
}

/// `value` as the name of one folder. Different values get different names.
fn one_name(value: &[u8]) -> PathBuf {
    let mut name = Vec::new();
    for &byte in value {
        match byte {
            b'\\' => name.extend(br"\\"),
            b'/' => name.extend(br"\_"),
            _ => name.push(byte),
        }
    }
    path(harmless(name, MAX_NAME))
}

/// `name`, unless it would mean another folder or is longer than `max_len`.
fn harmless(name: Vec<u8>, max_len: usize) -> Vec<u8> {
    match &name[..] {
        b"" | b"." | b".." => [br"\", &name[..]].concat(),
        _ if name.len() > max_len => {
            // `--resume` looks for this name, so the hash must be the same in every build.
            let mut digest = Digest::default();
            digest.update(&name);
            let hash =
                u64::from_be_bytes(*digest.id().hash.first_chunk().expect("it has 32 bytes"));
            [&name[..KEPT_OF_NAME], format!(r"\-{hash:016x}").as_bytes()].concat()
        }
        _ => name,
    }
}

fn path(bytes: Vec<u8>) -> PathBuf {
    OsString::from_vec(bytes).into()
}

fn create(
    path: &Path,
    write: impl FnOnce(&mut io::BufWriter<File>) -> io::Result<()>,
) -> Result<(), String> {
    let written = File::create(path).and_then(|file| {
        let mut file = io::BufWriter::with_capacity(super::BUFFER_BYTES, file);
        write(&mut file)?;
        file.flush()
    });
    written.map_err(|cause| explain(path, cause))
}

fn explain(path: &Path, cause: io::Error) -> String {
    let path: String = path.to_string_lossy().chars().take(300).collect();
    format!("cannot write the results to {path}: {cause}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_is_cut_ends_in_the_start_of_its_blake3_hash() {
        // The hash is from BLAKE3's own test vectors, whose inputs count from 0 to 250 over and over.
        let name: Vec<u8> = (0..=250).cycle().take(1024).collect();
        assert!(harmless(name, MAX_NAME).ends_with(br"\-42214739f095a406"));
    }
}
