//! Putting returned files in place, without replacing another task's result or the user's own edit.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use spadger_library::Output;
use spadger_library::ReturnedFile;
use spadger_os::files::{self, relative_path};
use spadger_wire::Digest;

use super::draft::{self, DraftFile};
use crate::earlier::EarlierTasks;
use crate::file_paths::{FilePaths, path_key};

pub(super) struct Saver {
    pub(super) earlier: EarlierTasks,
    /// The task that returned each file, by its [`path_key`].
    owners: HashMap<u128, u64>,
    cleared: HashSet<PathBuf>,
    /// The most free space that the temporary folder has had. Other tasks' results only pass through.
    room: Option<u64>,
}

impl Saver {
    pub(super) fn new(earlier: EarlierTasks) -> Self {
        Self { earlier, owners: HashMap::new(), cleared: HashSet::new(), room: None }
    }

    /// How large one task's results can be.
    pub(super) fn room(&mut self) -> Option<u64> {
        /// What a client keeps in memory if the disk has no room.
        const IN_MEMORY: u64 = 256 << 20;
        let disk = rustix::fs::statvfs(tempfile::env::temp_dir()).ok();
        self.room = self.room.max(disk.map(|disk| disk.f_bavail * disk.f_frsize + IN_MEMORY));
        self.room
    }

    /// Removes what killed runs have left in the folder of `target`, the first time that it is named.
    pub(super) fn clear_drafts_beside(&mut self, target: &Path) {
        let folder = draft::folder_of(target);
        if !self.cleared.contains(&folder) {
            draft::remove_abandoned(&folder);
            self.cleared.insert(folder);
        }
    }

    /// Saves what `task` has returned. Nothing appears until all of it is written, and nothing that
    /// is not within its `places`. `has_changed` says if a file has since the task was made.
    pub(super) fn save(
        &mut self,
        task: u64,
        places: &[FilePaths],
        returned: &[ReturnedFile],
        has_changed: impl Fn(u128, &Metadata) -> bool,
    ) -> Result<(), String> {
        let (mut drafts, mut keys) = (Vec::new(), Vec::new());
        for place in places {
            let mut entries = Vec::new();
            for entry in returned {
                let name = relative_path(&entry.path).unwrap_or_default();
                let Ok(within) = name.strip_prefix(&place.name) else { continue };
                if let Some(content) = &entry.content {
                    let target = join(&place.path, within);
                    let key = path_key(&target);
                    self.check_replaceable(&target, key, place, content, &has_changed)?;
                    keys.push(key);
                }
                entries.push((within.to_owned(), entry));
            }
            // Nothing comes back of a file that the task has not changed.
            if !entries.is_empty() || !place.path.exists() {
                let draft = write_draft(&place.path, &entries);
                drafts.push((place, draft.map_err(|cause| explain(place, cause))?));
            }
        }
        for key in keys {
            self.owners.entry(key).or_insert(task);
        }
        for (place, draft) in drafts {
            draft.publish(&place.path).map_err(|cause| explain(place, cause))?;
        }
        Ok(())
    }

    fn check_replaceable(
        &self,
        target: &Path,
        key: u128,
        place: &FilePaths,
        content: &Output,
        has_changed: impl Fn(u128, &Metadata) -> bool,
    ) -> Result<(), String> {
        let Some(now) = target.metadata().ok().filter(|file| file.is_file()) else { return Ok(()) };
        let owner =
            self.owners.get(&key).copied().or_else(|| self.earlier.owner_of(target, &place.path));
        let objection = match owner {
            Some(task) => {
                format!("it is the result of task {task}: give each task a name of its own")
            }
            None if has_changed(key, &now) => {
                "it has been changed here since the task was sent".into()
            }
            None => return Ok(()),
        };
        if now.len() == content.len() && has_content(target, content).unwrap_or(false) {
            return Ok(());
        }
        Err(format!("will not replace {}: {objection}", target.display()))
    }
}

/// Each of the `entries` comes with its path within `target`.
fn write_draft(target: &Path, entries: &[(PathBuf, &ReturnedFile)]) -> io::Result<DraftFile> {
    if entries.is_empty() {
        return Err(io::Error::other("its worker did not send it"));
    }
    let draft = DraftFile::beside(target)?;
    for (within, ReturnedFile { executable, content, .. }) in entries {
        let path = join(&draft.path(), within);
        match content {
            Some(content) => files::create(&path, *executable, content.reader())?,
            None => fs::create_dir_all(path)?,
        }
    }
    Ok(draft)
}

/// As `Path::join`, but with no slash after `root` if `within` is empty.
fn join(root: &Path, within: &Path) -> PathBuf {
    root.components().chain(within.components()).collect()
}

fn has_content(path: &Path, content: &Output) -> io::Result<bool> {
    let (mut here, mut returned) = (Digest::default(), Digest::default());
    io::copy(&mut BufReader::with_capacity(64 << 10, File::open(path)?), &mut here)?;
    io::copy(&mut content.reader(), &mut returned)?;
    Ok(here.id() == returned.id())
}

fn explain(place: &FilePaths, cause: io::Error) -> String {
    format!("cannot write {}: {cause}", place.path.display())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::file_paths::ResultPaths;

    #[test]
    fn only_what_was_asked_for_is_written_whatever_a_worker_sends() {
        let home = tempfile::tempdir().unwrap();
        let place = FilePaths::new(format!("{}/./out", home.path().display()).as_bytes()).unwrap();
        let file = |path: &'static str| ReturnedFile {
            path: path.into(),
            executable: false,
            content: Some(Default::default()),
        };
        let sent = ["out/a", "other", "outer", "out/../b", "../c", "/out/d", ""].map(file);
        let mut saver = Saver::new(EarlierTasks::new(ResultPaths(Vec::new())));
        saver.save(1, &[place], &sent, |_, _| false).unwrap();
        let written =
            files::walk(home.path().into(), PathBuf::new()).map(|entry| entry.unwrap().name);
        assert_eq!(written.collect::<Vec<_>>(), ["", "out", "out/a"]);
    }
}
