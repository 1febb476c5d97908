//! The roster: the list of workers that clients are told of, in versions.

use std::sync::Arc;

use spadger_core::NodeId;
use spadger_wire::{Profile, ToClient, limits};

use super::{Standing, Workers};

/// What has changed in the roster since clients were last told.
#[derive(Debug, Default)]
pub(super) struct RosterChange {
    pub(super) version: u64,
    pub(super) joined: Vec<(NodeId, Arc<Profile>)>,
    pub(super) left: Vec<NodeId>,
}

impl Workers {
    pub(crate) fn roster_version(&self) -> u64 {
        self.roster.version
    }

    /// Starts a new version of the roster if it has changed, and returns the difference.
    pub(crate) fn revise_roster(&mut self) -> Option<Vec<ToClient>> {
        let RosterChange { version, joined, left } = &mut self.roster;
        if joined.is_empty() && left.is_empty() {
            return None;
        }
        *version += 1;
        Some(roster_pages(*version, &std::mem::take(joined), std::mem::take(left)))
    }

    pub(crate) fn whole_roster(&self) -> Vec<ToClient> {
        let listed = self.all.values().filter(|worker| worker.standing != Standing::OffRoster);
        let joined: Vec<_> =
            listed.map(|worker| (worker.id, Arc::clone(&worker.profile))).collect();
        let mut messages = roster_pages(self.roster.version, &joined, Vec::new());
        let silent = self.silent.iter().map(|&peer| self.all[peer].id);
        messages.extend(silent.map(|worker| ToClient::Silent { worker, tasks: 0 }));
        messages
    }
}

/// A change to the roster. Only the last page names the version, which acknowledges them all.
fn roster_pages(
    version: u64,
    joined: &[(NodeId, Arc<Profile>)],
    mut left: Vec<NodeId>,
) -> Vec<ToClient> {
    let last = joined.len().saturating_sub(1) / limits::PAGE;
    let page = |index| ToClient::Roster {
        version: (index == last).then_some(version),
        joined: joined.chunks(limits::PAGE).nth(index).unwrap_or_default().to_vec(),
        left: std::mem::take(&mut left),
    };
    (0..=last).map(page).collect()
}
