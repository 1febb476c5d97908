//! The files that go with tasks, and those that come back.
//!
//! A path names a file both here and in the task's scratch folder. As in GNU parallel and rsync, a
//! `/./` in it marks where the second name starts. That name is relative, and has no `..`.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use spadger_library::Outcome;
use spadger_library::internal::{Access, Attached, Returned};
use spadger_runtime::files::{self, relative_path};

use crate::template::Hole;
use crate::{FileSettings, Item, Pattern, Settings, Syntax};

/// What each task sends and returns.
pub(crate) struct Transfers {
    sent: Vec<Pattern>,
    returned: Vec<Pattern>,
}

/// Where a file is here, and what it is called in a scratch folder.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct FilePaths {
    path: PathBuf,
    name: PathBuf,
}

/// Reads the files that all tasks share.
pub(crate) fn base_files(paths: &[OsString]) -> Result<Attached, String> {
    let places = paths.iter().map(|path| FilePaths::new(path.as_bytes()).map(FilePaths::into_pair));
    let read = |places| Attached::files(places, Access::Shared);
    places.collect::<Result<_, _>>().and_then(read).map_err(|cause| format!("--basefile {cause}"))
}

/// What to suggest for a task that did not find a file which its command names, and which is here.
pub(crate) fn missing_base_file(settings: &Settings, failure: &Outcome) -> Option<String> {
    /// The most of a task's standard error that is searched.
    const SEARCHED: u64 = 4096;
    if !settings.remote && !settings.uses_scratch_folders() {
        return None;
    }
    let line = match &settings.handler {
        Some(handler) => handler.command.as_ref()?.0.as_bytes().to_vec(),
        None => settings.command.join(&b' '),
    };
    let mut said = failure.error().unwrap_or_default().as_bytes().to_vec();
    failure.stderr().reader().take(SEARCHED).read_to_end(&mut said).ok()?;
    let said = String::from_utf8_lossy(&said);
    let complaints =
        said.lines().filter(|line| line.contains("No such file") || line.contains("not found"));

    let is_sent = |name: &Path| {
        let mut sent =
            settings.files.base.iter().filter_map(|base| FilePaths::new(base.as_bytes()).ok());
        sent.any(|base| name.starts_with(base.name))
    };
    let word = line
        .split(u8::is_ascii_whitespace)
        .filter_map(|word| str::from_utf8(word).ok())
        .find(|word| {
            complaints.clone().any(|line| line.contains(word))
                && relative_path(word.as_bytes())
                    .is_some_and(|name| name.is_file() && !is_sent(&name))
        })?;
    Some(format!("{word} is here, but not where its tasks run: send it with --basefile {word}"))
}

impl Transfers {
    pub(crate) fn new(settings: &FileSettings, syntax: &Syntax) -> Result<Self, String> {
        let read = |flag: &str, texts: &[OsString]| -> Result<Vec<_>, String> {
            let each = |text: &OsString| {
                let pattern = Pattern::new(text.as_bytes(), syntax)?;
                // A path without replacement strings can be checked now. The others are checked for each task.
                if pattern.is_fixed() {
                    FilePaths::new(text.as_bytes()).map_err(|cause| format!("{flag} {cause}"))?;
                }
                Ok(pattern)
            };
            texts.iter().map(each).collect()
        };
        let mut sent = read("--transferfile", &settings.sent)?;
        sent.extend(settings.sends_values.then(Pattern::values));
        Ok(Self { sent, returned: read("--return", &settings.returned)? })
    }

    /// Whether each task has files of its own to send.
    pub(crate) fn sends_any(&self) -> bool {
        !self.sent.is_empty()
    }

    pub(crate) fn returns_any(&self) -> bool {
        !self.returned.is_empty()
    }

    pub(crate) fn holes(&self) -> impl Iterator<Item = Hole> {
        self.sent.iter().chain(&self.returned).flat_map(Pattern::holes)
    }

    /// Reads the files that an item's task is sent.
    pub(crate) fn inputs(&self, item: &Item) -> Result<Attached, String> {
        let read = |places: Vec<FilePaths>| {
            Attached::files(places.into_iter().map(FilePaths::into_pair).collect(), Access::Private)
        };
        places(&self.sent, item).and_then(read).map_err(|cause| format!("cannot send {cause}"))
    }

    /// The names of what an item's task is to return.
    pub(crate) fn results(&self, item: &Item) -> Result<Vec<Bytes>, String> {
        let name = |place: FilePaths| Bytes::copy_from_slice(place.name.as_os_str().as_bytes());
        Ok(self.result_places(item)?.into_iter().map(name).collect())
    }

    /// Puts what an item's task has returned in place. Nothing appears until all of it is written,
    /// and nothing that was not asked for.
    pub(crate) fn save(&self, item: &Item, returned: &[Returned]) -> Result<(), String> {
        let places = self.result_places(item)?;
        let mut drafts = Vec::new();
        for place in &places {
            drafts.push(place.draft(returned).map_err(|cause| place.explain(&cause))?);
        }
        for (place, draft) in places.iter().zip(drafts) {
            merge(&draft.path().join(DRAFT), &place.path).map_err(|cause| place.explain(&cause))?;
        }
        Ok(())
    }

    fn result_places(&self, item: &Item) -> Result<Vec<FilePaths>, String> {
        let places =
            places(&self.returned, item).map_err(|cause| format!("cannot return {cause}"))?;
        match places.iter().find(|place| place.name.as_os_str().is_empty()) {
            Some(_) => Err("cannot return all of its scratch folder: name what is in it".into()),
            None => Ok(places),
        }
    }
}

/// What a result is called while it is being written.
const DRAFT: &str = "result";

impl FilePaths {
    fn new(text: &[u8]) -> Result<Self, String> {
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

    fn into_pair(self) -> (PathBuf, PathBuf) {
        (self.path, self.name)
    }

    /// Writes this result in a hidden folder beside where it is to go.
    fn draft(&self, returned: &[Returned]) -> io::Result<tempfile::TempDir> {
        let parent = self.path.parent().unwrap_or(Path::new(""));
        fs::create_dir_all(parent)?;
        let folder =
            tempfile::Builder::new().prefix(".spadger-").tempdir_in(Path::new(".").join(parent))?;
        let root = folder.path().join(DRAFT);
        for Returned { path, executable, content } in returned {
            let name = relative_path(path).unwrap_or_default();
            let Ok(within) = name.strip_prefix(&self.name) else { continue };
            let path: PathBuf = root.join(within).components().collect();
            match content {
                Some(content) => files::create(&path, *executable, content.reader())?,
                None => fs::create_dir_all(path)?,
            }
        }
        if !root.exists() {
            return Err(io::Error::other("its worker did not send it"));
        }
        Ok(folder)
    }

    fn explain(&self, cause: &io::Error) -> String {
        format!("cannot write {}: {cause}", self.path.display())
    }
}

/// What the patterns name for one item, each once. With several values, `{}` stands for each in turn.
fn places(patterns: &[Pattern], item: &Item) -> Result<Vec<FilePaths>, String> {
    let texts = patterns.iter().flat_map(|pattern| pattern.fill_each(item));
    let mut places = texts.map(|text| FilePaths::new(&text)).collect::<Result<Vec<_>, _>>()?;
    places.sort_unstable();
    places.dedup();
    Ok(places)
}

/// Moves `draft` to `target`. If both are folders, what is in the second and not in the first stays.
fn merge(draft: &Path, target: &Path) -> io::Result<()> {
    if !(draft.is_dir() && target.is_dir()) {
        return fs::rename(draft, target);
    }
    for entry in fs::read_dir(draft)?.collect::<io::Result<Vec<_>>>()? {
        merge(&entry.path(), &target.join(entry.file_name()))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_asked_for_is_written_whatever_a_worker_sends() {
        let home = tempfile::tempdir().unwrap();
        let place = FilePaths::new(format!("{}/./out", home.path().display()).as_bytes()).unwrap();
        let file = |path: &'static str| Returned {
            path: path.into(),
            executable: false,
            content: Some(Default::default()),
        };
        let sent = ["out/a", "other", "outer", "out/../b", "../c", "/out/d", ""].map(file);
        let draft = place.draft(&sent).unwrap();
        merge(&draft.path().join(DRAFT), &place.path).unwrap();
        drop(draft);
        let written =
            files::walk(home.path().into(), PathBuf::new()).map(|entry| entry.unwrap().name);
        assert_eq!(written.collect::<Vec<_>>(), ["", "out", "out/a"]);
    }
}
