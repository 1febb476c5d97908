//! `--results` as files for each task, laid out as GNU parallel does.
//!
//! Values are part of the paths, and yet no path leaves the folder that the user's own text names.
//! A backslash marks whatever has been changed to that end: `..` becomes `\..`.

mod manifest;
mod planning;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use spadger_library::Status;
use spadger_wire::Digest;

pub(super) use self::manifest::Manifest;
use crate::ended::Ended;
use crate::template::Hole;
use crate::{Item, Pattern};

/// The longest name of a file, and how much of a longer one is kept beside its hash.
const MAX_NAME: usize = 255;
const KEPT_OF_NAME: usize = 200;

#[derive(Clone)]
pub(crate) struct Folders {
    pub(super) naming: Naming,
    /// What `--results` was given.
    pub(super) flag: OsString,
    /// Whether a task's number is in its command, and so is part of what it is known by.
    pub(super) is_number_in_command: bool,
}

#[derive(Clone)]
pub(super) enum Naming {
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
    /// It is made first, and is given the task's number last.
    seq: PathBuf,
    /// Whether the three have a folder to themselves.
    has_folder: bool,
}

impl Folders {
    /// Makes the folder that all the results are in, to learn before any task runs if that fails.
    pub(crate) fn prepare(&self) -> Result<(), String> {
        let root = self.root();
        fs::create_dir_all(&root).map_err(|cause| explain(&root, cause))
    }

    /// Where a run of this `command` has its [marker](crate::marker).
    pub(crate) fn marker_path(&self, command: &[Vec<u8>]) -> PathBuf {
        let words = command.iter().map(Vec::as_slice).chain([self.flag.as_bytes()]);
        self.root().join(format!(".{:08x}.running", Digest::short(words) as u32))
    }

    /// Fails if an item's results would replace a file that is no task's result.
    pub(crate) fn check_free(&self, item: &Item) -> Result<(), String> {
        let Paths { stdout, stderr, seq, has_folder } = self.paths(item);
        let is_taken = !has_folder && stdout.metadata().is_ok_and(|file| file.len() > 0);
        if is_taken && !seq.exists() && !stderr.exists() {
            return Err(format!(
                "will not replace {}: it is not a result of --results",
                stdout.display()
            ));
        }
        Ok(())
    }

    /// Returns the file that has the standard output.
    pub(super) fn save(
        &self,
        ended: &Ended<'_>,
        manifest: &mut Manifest,
    ) -> Result<PathBuf, String> {
        let paths = self.paths(ended.item);
        let Paths { stdout, stderr, seq, .. } = &paths;
        paths.make_folder()?;
        let mut number = File::create(seq).map_err(|cause| explain(seq, cause))?;
        manifest.add(self, ended.item, ended.outcome.status() != Status::Succeeded)?;
        create(stdout, |file| ended.write_stdout(file))?;
        create(stderr, |file| io::copy(&mut ended.outcome.stderr().reader(), file).map(drop))?;
        number
            .write_all(ended.item.number.to_string().as_bytes())
            .map_err(|cause| explain(seq, cause))?;
        Ok(paths.stdout)
    }

    pub(super) fn holes(&self) -> impl Iterator<Item = Hole> {
        let Naming::Named(pattern) = &self.naming else { return None.into_iter().flatten() };
        Some(pattern.holes()).into_iter().flatten()
    }

    fn root(&self) -> PathBuf {
        match &self.naming {
            Naming::Tree { root, .. } => root.clone(),
            Naming::Named(pattern) => {
                path(split_at_root(pattern, &pattern.fill(&Item::new(1, Vec::new()))).0.to_vec())
            }
        }
    }

    fn paths(&self, item: &Item) -> Paths {
        self.paths_by(item, one_name)
    }

    /// In a tree, `name_of` gives the name of a value's folder.
    fn paths_by(&self, item: &Item, name_of: fn(&[u8]) -> PathBuf) -> Paths {
        match &self.naming {
            Naming::Tree { root, .. } if item.values.is_empty() => {
                Paths::in_folder(&root.join(item.number.to_string()))
            }
            Naming::Tree { root, names, row_width } => {
                let mut folder = root.clone();
                for row in item.values.chunks(row_width.unwrap_or(item.values.len())) {
                    let mut columns: Vec<_> = row.iter().enumerate().collect();
                    columns.sort_by_key(|&(index, _)| names.get(index));
                    for (index, value) in columns {
                        let number = (index + 1).to_string().into_bytes();
                        folder.push(one_name(names.get(index).unwrap_or(&number)));
                        folder.push(name_of(value));
                    }
                }
                Paths::in_folder(&folder)
            }
            Naming::Named(pattern) => {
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
                Paths::beside(folder.join(path(name)))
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
            has_folder: true,
        }
    }

    fn beside(stdout: PathBuf) -> Self {
        let (stderr, seq) = (with_ending(&stdout, ".err"), with_ending(&stdout, ".seq"));
        Self { stdout, stderr, seq, has_folder: false }
    }

    fn all(&self) -> [&PathBuf; 3] {
        [&self.stdout, &self.stderr, &self.seq]
    }

    /// The number of the task whose results are there, once all of them are.
    fn saved_by(&self) -> Option<u64> {
        fs::read_to_string(&self.seq).ok()?.trim().parse().ok()
    }

    fn make_folder(&self) -> Result<(), String> {
        let folder = self.stdout.parent().unwrap_or(&self.stdout);
        fs::create_dir_all(folder).map_err(|cause| explain(folder, cause))
    }

    /// Moves the results to the first free name of the form `NAME.~1~`.
    fn move_aside(&self) -> Result<Self, String> {
        let named = |number: u64| match self.stdout.parent().filter(|_| self.has_folder) {
            Some(folder) => Self::in_folder(&with_ending(folder, &format!(".~{number}~"))),
            None => Self::beside(with_ending(&self.stdout, &format!(".~{number}~"))),
        };
        let is_free = |paths: &Self| !paths.all().iter().any(|path| path.exists());
        let aside = (1..).map(named).find(is_free).expect("some number is free");
        self.move_to(&aside).map(|()| aside)
    }

    fn move_to(&self, new: &Self) -> Result<(), String> {
        new.make_folder()?;
        for (old, new) in self.all().into_iter().zip(new.all()).filter(|(old, _)| old.exists()) {
            fs::rename(old, new).map_err(|cause| explain(new, cause))?;
        }
        if let Some(folder) = self.stdout.parent().filter(|_| self.has_folder) {
            // It stays if a task has put files of its own there.
            let _ = fs::remove_dir(folder);
        }
        Ok(())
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

/// As [`one_name`], but as newer releases of GNU parallel have it.
fn newer_gnu_name(value: &[u8]) -> PathBuf {
    let mut name = Vec::new();
    for &byte in value {
        match byte {
            b'+' => name.extend(b"++"),
            b'/' => name.extend(b"+z"),
            _ => name.push(byte),
        }
    }
    path(match &name[..] {
        b"" => b"+m".into(),
        b"." => b"+_".into(),
        b".." => b"+__".into(),
        _ => name,
    })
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

fn with_ending(name: &Path, ending: &str) -> PathBuf {
    path([name.as_os_str().as_bytes(), ending.as_bytes()].concat())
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
