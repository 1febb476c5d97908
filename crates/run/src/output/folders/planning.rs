//! Giving each item a place for its results before it runs, and finding those that an earlier run saved.
//!
//! No two items get one place. If places are numbered and the input has changed, saved results first
//! move to their tasks' new numbers. A result that is in the way, and whose input is gone, moves aside.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::ffi::OsStrExt;

use spadger_wire::Digest;

use super::manifest::{Manifest, Saved};
use super::{Folders, Paths, newer_gnu_name};
use crate::earlier::EarlierTasks;
use crate::input::ItemStream;
use crate::input::spool::ItemSpool;
use crate::template::Hole;
use crate::{Item, Resume, Settings};

struct Planner {
    folders: Folders,
    /// The task that has each file, by a hash of its path.
    owners: HashMap<u64, u64>,
    /// What earlier runs have saved in each place, if this one resumes them.
    saved: HashMap<u64, Saved>,
    /// Unless it does not resume, or a job log says what is done.
    resume: Option<Resume>,
    earlier: EarlierTasks,
    is_dry_run: bool,
}

impl Folders {
    /// Refuses the items that have no place of their own, and leaves out any that are done.
    pub(crate) fn plan(
        &self,
        mut items: ItemStream,
        settings: &Settings,
        earlier: &EarlierTasks,
    ) -> Result<ItemStream, String> {
        let mut planner = Planner {
            folders: self.clone(),
            owners: HashMap::new(),
            saved: HashMap::new(),
            resume: settings.resume.filter(|_| settings.joblog.is_none()),
            earlier: earlier.clone(),
            is_dry_run: settings.dry_run,
        };
        if settings.resume.is_some() {
            planner.saved = Manifest::of(self).read()?;
        }
        if !planner.saved.is_empty() && self.holes().any(|hole| hole == Hole::Number) {
            items = planner.renumber(items)?;
        }
        Ok(Box::new(
            items.filter_map(move |item| item.and_then(|item| planner.place(item)).transpose()),
        ))
    }
}

impl Planner {
    /// Gives the item back, unless it is done.
    fn place(&mut self, mut item: Item) -> Result<Option<Item>, String> {
        let paths = self.folders.paths(&item);
        if let Err(cause) = self.claim(&item, &paths).and_then(|()| self.folders.check_free(&item))
        {
            item.refusal = Some(cause.into());
            return Ok(Some(item));
        }
        let saved = self.saved.get(&self.folders.place_hash(&paths));
        if saved.is_some_and(|saved| saved.input != self.folders.input_hash(&item)) {
            if !self.is_dry_run && paths.saved_by().is_some() {
                paths.move_aside()?;
            }
            return Ok(Some(item));
        }
        let Some(resume) = self.resume else { return Ok(Some(item)) };
        // A dry run has moved nothing, and so goes by the manifest.
        let is_there = paths.saved_by().is_some()
            || (self.is_dry_run && saved.is_some_and(|it| it.task != item.number));
        match (
            is_there || self.has_newer_gnu_results(&item),
            saved.is_some_and(|it| it.failed),
            resume,
        ) {
            (false, ..) | (_, true, Resume::Succeeded) => return Ok(Some(item)),
            (_, true, Resume::Logged) => self.earlier.add_failure(),
            (_, false, _) => self.earlier.add_success(&item),
        }
        Ok(None)
    }

    fn claim(&mut self, item: &Item, paths: &Paths) -> Result<(), String> {
        let files = &paths.all()[..if paths.has_folder { 1 } else { 3 }];
        let keys = files.iter().map(|path| (path, Digest::short([path.as_os_str().as_bytes()])));
        let keys: Vec<_> = keys.collect();
        if let Some((path, task)) =
            keys.iter().find_map(|(path, key)| Some((path, self.owners.get(key)?)))
        {
            return Err(format!(
                "will not replace {}: it is the result of task {task}: give each task a name of its own",
                path.display()
            ));
        }
        self.owners.extend(keys.into_iter().map(|(_, key)| (key, item.number)));
        Ok(())
    }

    /// There, `c++` is the name for `c+`, so that must be the same task and not the value `c++`.
    fn has_newer_gnu_results(&self, item: &Item) -> bool {
        let has_plus = item.values.iter().any(|value| value.contains(&b'+'));
        let task = self.folders.paths_by(item, newer_gnu_name).saved_by();
        task.is_some_and(|task| task == item.number || !has_plus)
    }

    /// Moves saved results to the numbers that their items have now.
    fn renumber(&mut self, mut items: ItemStream) -> Result<ItemStream, String> {
        let (folders, mut strays) = (self.folders.clone(), self.saved.clone());
        let last = strays.values().map(|saved| saved.task).max().unwrap_or(0);
        let mut read = ItemSpool::new();
        for item in items.by_ref().take(last as usize) {
            let item = item?;
            if self.is_in_place(&item) {
                strays.remove(&folders.place_hash(&folders.paths(&item)));
            }
            read.push(&item)?;
        }
        let mut by_input = BTreeMap::<_, Vec<_>>::new();
        strays.into_values().for_each(|saved| by_input.entry(saved.input).or_default().push(saved));

        // All leave before any arrives, since one may take the place of another.
        let (mut read, mut all, mut moves) = (read.into_items()?, ItemSpool::new(), Vec::new());
        while let Some(item) =
            read.next().or_else(|| (!by_input.is_empty()).then(|| items.next())?)
        {
            let item = item?;
            all.push(&item)?;
            let input = folders.input_hash(&item);
            let Some(found) = by_input.get_mut(&input).filter(|_| !self.is_in_place(&item)) else {
                continue;
            };
            let as_it_was =
                |saved: Saved| (saved, folders.paths(&Item { number: saved.task, ..item.clone() }));
            let there = std::iter::from_fn(|| found.pop())
                .map(as_it_was)
                .find(|(_, old)| old.saved_by().is_some());
            if found.is_empty() {
                by_input.remove(&input);
            }
            if let Some((saved, old)) = there {
                let aside = if self.is_dry_run { old } else { old.move_aside()? };
                moves.push((item, saved, aside));
            }
        }
        let mut manifest = Manifest::of(&folders);
        for (item, saved, aside) in moves {
            let new = folders.paths(&item);
            if !self.is_dry_run {
                if new.stdout.exists() {
                    new.move_aside()?;
                }
                manifest.add(&folders, &item, saved.failed)?;
                aside.move_to(&new)?;
                std::fs::write(&new.seq, item.number.to_string())
                    .map_err(|cause| super::explain(&new.seq, cause))?;
            }
            self.saved.insert(folders.place_hash(&new), saved);
        }
        Ok(Box::new(all.into_items()?.chain(items)))
    }

    fn is_in_place(&self, item: &Item) -> bool {
        let paths = self.folders.paths(item);
        let saved = self.saved.get(&self.folders.place_hash(&paths));
        saved.is_some_and(|saved| saved.input == self.folders.input_hash(item))
            && paths.saved_by().is_some()
    }
}
