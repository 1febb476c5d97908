//! Where the files that travel with a task are, here and in its scratch folder.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use spadger_os::files::{self, relative_path};
use spadger_wire::Digest;

use crate::{Item, Pattern};

/// What `--return` names.
#[derive(Clone)]
pub(crate) struct ResultPaths(pub(crate) Vec<Pattern>);

/// Where a file is here, and what it is called in a scratch folder.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FilePaths {
    pub(crate) path: PathBuf,
    pub(crate) name: PathBuf,
}

impl ResultPaths {
    /// Where an item's results go.
    pub(crate) fn of(&self, item: &Item) -> impl Iterator<Item = PathBuf> {
        self.places(item).into_iter().flatten().map(|place| place.path)
    }

    pub(crate) fn places(&self, item: &Item) -> Result<Vec<FilePaths>, String> {
        let places = places(&self.0, item).map_err(|cause| format!("cannot return {cause}"))?;
        match places.iter().find(|place| place.name.as_os_str().is_empty()) {
            Some(_) => Err("cannot return all of its scratch folder: name what is in it".into()),
            None => Ok(places),
        }
    }
}

impl FilePaths {
    pub(crate) fn new(text: &[u8]) -> Result<Self, String> {
        let path = Path::new(OsStr::from_bytes(text));
        let start = memchr::memmem::find(text, b"/./").map_or(0, |marker| marker + 1);
        match relative_path(&text[start..]) {
            _ if text.is_empty() => Err("a file with an empty name".into()),
            Some(name) => Ok(Self { path: path.components().collect(), name }),
            None => Err(format!(
                "{}: a task has only its own folder, so give a relative path with no `..`, \
                 or mark where that starts, as in /data/./input.txt",
                path.display()
            )),
        }
    }

    pub(crate) fn into_pair(self) -> (PathBuf, PathBuf) {
        (self.path, self.name)
    }

    /// Whether this result can be the file `input`, or part of it, brought back to another place.
    pub(crate) fn is_copy_of(&self, input: &Self) -> bool {
        let moves = |outer: &Self, inner: &Self| {
            let within = inner.name.strip_prefix(&outer.name);
            within.is_ok_and(|within| path_key(&outer.path.join(within)) != path_key(&inner.path))
        };
        moves(self, input) || moves(input, self)
    }
}

/// What the patterns name for one item, each once. With several values, `{}` stands for each in turn.
pub(crate) fn places(patterns: &[Pattern], item: &Item) -> Result<Vec<FilePaths>, String> {
    let texts = patterns.iter().flat_map(|pattern| pattern.fill_each(item));
    let mut places = texts.map(|text| FilePaths::new(&text)).collect::<Result<Vec<_>, _>>()?;
    places.sort_unstable();
    places.dedup();
    Ok(places)
}

/// What stands for a file in a table of very many. It is the same for each way to spell its path.
pub(crate) fn path_key(path: &Path) -> u128 {
    let real = files::resolve(path).unwrap_or_else(|_| path.into());
    let mut digest = Digest::default();
    digest.update(real.as_os_str().as_bytes());
    u128::from_le_bytes(*digest.id().hash.first_chunk().expect("it has 32 bytes"))
}
