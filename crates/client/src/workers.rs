//! The workers on any of a client's rosters.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use spadger_core::NodeId;
use spadger_wire::Profile;

/// Each worker, and how many rosters list it.
#[derive(Debug, Default)]
pub(crate) struct ListedWorkers(BTreeMap<NodeId, (Arc<Profile>, u32)>);

impl ListedWorkers {
    #[inline]
    pub(crate) fn get(&self, id: NodeId) -> Option<&Arc<Profile>> {
        self.0.get(&id).map(|(profile, _)| profile)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&NodeId, &Arc<Profile>)> {
        self.0.iter().map(|(id, (profile, _))| (id, profile))
    }

    pub(crate) fn list(&mut self, id: NodeId, profile: &Arc<Profile>) {
        self.0.entry(id).or_insert_with(|| (Arc::clone(profile), 0)).1 += 1;
    }

    pub(crate) fn unlist(&mut self, id: NodeId) {
        match self.0.entry(id) {
            Entry::Occupied(mut listed) if listed.get().1 > 1 => listed.get_mut().1 -= 1,
            Entry::Occupied(listed) => drop(listed.remove()),
            Entry::Vacant(_) => {}
        }
    }
}
