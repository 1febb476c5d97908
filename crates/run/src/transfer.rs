//! The files that go with tasks, and those that come back.
//!
//! A path names a file both here and in the task's scratch folder. As in GNU parallel and rsync, a
//! `/./` in it marks where the second name starts. That name is relative, and has no `..`.

mod draft;
mod saving;

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::Metadata;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use bytes::Bytes;
use spadger_library::{Access, Error, Files, Outcome, ReturnedFile, Returning, WorkerInfo};
use spadger_os::files::{Stamp, relative_path};

use self::saving::Saver;
use crate::earlier::EarlierTasks;
use crate::file_paths::{FilePaths, ResultPaths, path_key, places};
use crate::template::Hole;
use crate::{FileSettings, Item, Pattern, Settings, Syntax};

/// What each task sends and returns.
pub(crate) struct Transfers {
    base: Vec<FilePaths>,
    sent: Vec<Pattern>,
    returned: ResultPaths,
    /// The most that any worker keeps of clients' files.
    cache_size: u64,
    /// The base files that results could replace.
    base_stamps: Stamps,
    saver: Saver,
}

/// Files as they were when a task was made, by [`path_key`]. `None` is for one that did not exist.
pub(crate) type Stamps = HashMap<u128, Option<Stamp>>;

/// What travels with one task.
#[derive(Default)]
pub(crate) struct TaskFiles {
    pub(crate) sent: Option<Files>,
    pub(crate) returns: Vec<Bytes>,
    pub(crate) returning: Returning,
    pub(crate) stamps: Stamps,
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
        let base = settings.base.iter().map(|path| FilePaths::new(path.as_bytes()));
        let returned = ResultPaths(read("--return", &settings.returned)?);
        Ok(Self {
            base: base.collect::<Result<_, _>>().map_err(|cause| format!("--basefile {cause}"))?,
            sent,
            saver: Saver::new(EarlierTasks::new(returned.clone())),
            returned,
            cache_size: u64::MAX,
            base_stamps: Stamps::new(),
        })
    }

    pub(crate) fn earlier_tasks(&self) -> &EarlierTasks {
        &self.saver.earlier
    }

    /// Takes note of how much the fleet's workers can be sent.
    pub(crate) fn see(&mut self, workers: &[WorkerInfo]) {
        self.cache_size = workers.iter().map(WorkerInfo::cache_size).max().unwrap_or(u64::MAX);
    }

    /// Reads the files that all tasks share.
    pub(crate) fn base_files(&mut self) -> Result<Files, String> {
        let read = self.read(self.base.clone(), Access::Shared);
        let (files, stamps) = read.map_err(|cause| format!("--basefile {cause}"))?;
        self.base_stamps = stamps;
        Ok(files)
    }

    /// Whether each task has files of its own to send.
    pub(crate) fn sends_any(&self) -> bool {
        !self.sent.is_empty()
    }

    pub(crate) fn returns_any(&self) -> bool {
        !self.returned.0.is_empty()
    }

    pub(crate) fn holes(&self) -> impl Iterator<Item = Hole> {
        self.sent.iter().chain(&self.returned.0).flat_map(Pattern::holes)
    }

    /// Reads the files that an item's task is sent, and notes those that its results may replace.
    pub(crate) fn for_task(&mut self, item: &Item) -> Result<TaskFiles, String> {
        let mut task = TaskFiles::default();
        let cannot_send = |cause| format!("cannot send {cause}");
        let (results, inputs) =
            (self.returned.places(item)?, places(&self.sent, item).map_err(cannot_send)?);
        for result in &results {
            task.returns.push(Bytes::copy_from_slice(result.name.as_os_str().as_bytes()));
            task.returning.includes_unchanged |=
                self.base.iter().chain(&inputs).any(|input| result.is_copy_of(input));
            let file = result.path.metadata().ok();
            task.stamps.insert(path_key(&result.path), file.as_ref().map(Stamp::of));
            self.saver.clear_drafts_beside(&result.path);
        }
        if !results.is_empty() {
            task.returning.room = self.saver.room();
        }
        if self.sends_any() {
            let (files, stamps) = self
                .read(inputs, Access::Private)
                .map_err(|cause| cannot_send(cause.to_string()))?;
            task.sent = Some(files);
            task.stamps.extend(stamps);
        }
        Ok(task)
    }

    /// Puts what an item's task has returned in place. The `stamps` are those of its [`TaskFiles`].
    pub(crate) fn save(
        &mut self,
        item: &Item,
        returned: &[ReturnedFile],
        stamps: &Stamps,
    ) -> Result<(), String> {
        let places = self.returned.places(item)?;
        let has_changed = |key, file: &Metadata| {
            let before = self.base_stamps.get(&key).or(stamps.get(&key));
            before.is_some_and(|before| *before != Some(Stamp::of(file)))
        };
        self.saver.save(item.number, &places, returned, has_changed)
    }

    /// As [`Transfers::save`], for a task of a job that was stored at this time.
    pub(crate) fn save_stored(
        &mut self,
        item: &Item,
        returned: &[ReturnedFile],
        stored_at: SystemTime,
    ) -> Result<(), String> {
        let places = self.returned.places(item)?;
        places.iter().for_each(|place| self.saver.clear_drafts_beside(&place.path));
        let has_changed = |_, file: &Metadata| file.modified().is_ok_and(|at| at > stored_at);
        self.saver.save(item.number, &places, returned, has_changed)
    }

    fn read(&self, places: Vec<FilePaths>, access: Access) -> Result<(Files, Stamps), Error> {
        let entries = Files::list(places.into_iter().map(FilePaths::into_pair).collect())?;
        let may_return =
            entries.iter().filter(|entry| self.returns_any() && entry.metadata.is_file());
        let stamps =
            may_return.map(|entry| (path_key(&entry.path), Some(Stamp::of(&entry.metadata))));
        let stamps = stamps.collect();
        Ok((Files::read(entries, access, self.cache_size)?, stamps))
    }
}
