//! Files that results go to. They are checked before any work starts, and left alone until it ends.

use std::fs::{self, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};

use super::failure::{Failure, Fallible};

/// Checks that each of `outputs` can be written, and is neither another nor one of `inputs`.
pub(super) fn check<'a>(
    outputs: impl Iterator<Item = &'a PathBuf>,
    inputs: impl Iterator<Item = &'a PathBuf>,
) -> Fallible<()> {
    let mut taken: Vec<_> = inputs.filter_map(|path| path.canonicalize().ok()).collect();
    for path in outputs {
        let refuse = |cause: &dyn std::fmt::Display| {
            Failure::usage(format!("cannot write {}: {cause}", path.display()))
        };
        match if is_dash(path) { Ok(path.clone()) } else { probe(path) }
            .map_err(|cause| refuse(&cause))?
        {
            same if taken.contains(&same) => return Err(refuse(&"the command names it twice")),
            new => taken.push(new),
        }
    }
    Ok(())
}

/// Writes each text to its file, and prints the one for `-`, or else `shown`.
///
/// One that fails does not cost the others.
pub(super) fn deliver(
    outputs: &[(&PathBuf, String)],
    shown: impl FnOnce() -> String,
) -> Fallible<()> {
    let mut result = Ok(());
    for (path, text) in outputs.iter().filter(|(path, _)| !is_dash(path)) {
        if let Err(cause) = fs::write(path, text) {
            result = Err(Failure::other(format!("cannot write {}: {cause}", path.display())));
        }
    }
    match outputs.iter().find(|(path, _)| is_dash(path)) {
        Some((_, text)) => super::print(text)?,
        None => super::print(&shown())?,
    }
    result
}

pub(super) fn is_dash(path: &Path) -> bool {
    path == Path::new("-")
}

/// Shows that `path` can be written, without changing it, and returns its canonical form.
fn probe(path: &Path) -> io::Result<PathBuf> {
    match fs::metadata(path) {
        // Opening a pipe would wait for its reader, and closing it would end its input.
        Ok(special) if !special.is_file() && !special.is_dir() => Ok(path.into()),
        Ok(_) => OpenOptions::new().append(true).open(path).and_then(|_| path.canonicalize()),
        Err(_) => {
            let created = OpenOptions::new()
                .append(true)
                .create(true)
                .open(path)
                .and_then(|_| path.canonicalize())?;
            fs::remove_file(&created).map(|()| created)
        }
    }
}
