//! Which task each saved result is of, and whether it failed, where its path does not show that.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;

use serde::{Deserialize, Serialize};
use spadger_wire::Digest;

use super::{Folders, Naming, Paths};
use crate::Item;
use crate::notes::Notes;
use crate::template::Hole;

pub(crate) struct Manifest(Notes<Saved>);

/// One task's results.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Saved {
    pub(super) task: u64,
    /// A hash of its values or its block.
    pub(super) input: u64,
    /// A hash of where they are.
    pub(super) place: u64,
    pub(super) failed: bool,
}

impl Manifest {
    /// Results with different paths may share a folder, and each has a manifest of its own.
    pub(crate) fn of(folders: &Folders) -> Self {
        let root = folders.root();
        let below_root = match folders.naming {
            Naming::Tree { .. } => &[],
            Naming::Named(_) => &folders.flag.as_bytes()[root.as_os_str().len()..],
        };
        Self(Notes::at(root.join(format!(".{:08x}.notes", Digest::short([below_root]) as u32))))
    }

    /// What was last saved in each place.
    pub(super) fn read(&self) -> Result<HashMap<u64, Saved>, String> {
        Ok(self.0.read()?.into_iter().map(|saved| (saved.place, saved)).collect())
    }

    pub(super) fn add(
        &mut self,
        folders: &Folders,
        item: &Item,
        failed: bool,
    ) -> Result<(), String> {
        if !failed && folders.shows_input(item) && !self.0.exist() {
            return Ok(());
        }
        let (input, place) = (folders.input_hash(item), folders.place_hash(&folders.paths(item)));
        self.0.add(&Saved { task: item.number, input, place, failed })
    }
}

impl Folders {
    pub(super) fn input_hash(&self, item: &Item) -> u64 {
        let number = if self.is_number_in_command { item.number } else { 0 };
        let figures = [number, item.block_hash.unwrap_or(0)].map(u64::to_le_bytes);
        Digest::short(item.values.iter().map(Vec::as_slice).chain([figures.as_flattened()]))
    }

    /// It stays the same if the folder of all the results is moved.
    pub(super) fn place_hash(&self, paths: &Paths) -> u64 {
        let below_root = paths.seq.strip_prefix(self.root()).unwrap_or(&paths.seq);
        Digest::short([below_root.as_os_str().as_bytes()])
    }

    /// Whether the path of an item's results has all of its input, and not its number.
    fn shows_input(&self, item: &Item) -> bool {
        let is_tree = matches!(self.naming, Naming::Tree { .. });
        !item.values.is_empty()
            && (is_tree || self.holes().any(|hole| hole == Hole::ALL))
            && self.holes().all(|hole| hole != Hole::Number)
    }
}
