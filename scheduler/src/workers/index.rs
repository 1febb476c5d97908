//! Which workers meet which needs, so that sampling them costs nothing for the rest of the fleet.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use spadger_machine::Peer;
use spadger_wire::{Label, Needs, Profile, Runner};

/// Members of all groups together that are remembered. Past this, groups are worked out again.
const MAX_MEMBERS: usize = 1 << 20;
/// What a group counts as beyond its members and its needs, since a client may think of ever new needs.
const GROUP_OVERHEAD: usize = 256;

/// It is filled as classes ask, and then kept up to date as workers come and go.
#[derive(Debug, Default)]
pub(crate) struct WorkerIndex {
    by_feature: Option<BTreeMap<Feature, BTreeSet<Peer>>>,
    groups: BTreeMap<Arc<Needs>, Vec<Peer>>,
    members: usize,
}

/// One thing that a task can need.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Feature {
    Runner(Runner),
    Label(Label),
}

impl WorkerIndex {
    /// Those of `workers` that suit `needs`, in no order.
    pub(crate) fn get<'a>(
        &mut self,
        needs: &Arc<Needs>,
        workers: &[Peer],
        profile: impl Fn(Peer) -> &'a Profile,
    ) -> &mut Vec<Peer> {
        if !self.groups.contains_key(needs) {
            if self.by_feature.is_none() {
                self.by_feature = Some(BTreeMap::new());
                for &peer in workers {
                    self.add(peer, profile(peer));
                }
            }
            let mut group = self.shortlist(needs);
            group.retain(|&peer| profile(peer).suits(needs));
            let size = group.len() + GROUP_OVERHEAD + needs.bytes() / size_of::<Peer>();
            if self.members + size > MAX_MEMBERS {
                self.groups.clear();
                self.members = 0;
            }
            self.members += size;
            self.groups.insert(Arc::clone(needs), group);
        }
        self.groups.get_mut(needs).expect("it was just added")
    }

    pub(crate) fn add(&mut self, peer: Peer, profile: &Profile) {
        let Some(by_feature) = &mut self.by_feature else { return };
        for feature in features(profile) {
            by_feature.entry(feature).or_default().insert(peer);
        }
        for (_, group) in self.groups.iter_mut().filter(|(needs, _)| profile.suits(needs)) {
            group.push(peer);
            self.members += 1;
        }
    }

    pub(crate) fn remove(&mut self, peer: Peer, profile: &Profile) {
        let Some(by_feature) = &mut self.by_feature else { return };
        for feature in features(profile) {
            let Some(workers) = by_feature.get_mut(&feature) else { continue };
            workers.remove(&peer);
            if workers.is_empty() {
                by_feature.remove(&feature);
            }
        }
        for (_, group) in self.groups.iter_mut().filter(|(needs, _)| profile.suits(needs)) {
            group.retain(|&member| member != peer);
            self.members -= 1;
        }
    }

    /// Checks each group against all of `workers`.
    pub(crate) fn check_invariants<'a>(
        &self,
        workers: &[Peer],
        profile: impl Fn(Peer) -> &'a Profile,
    ) {
        for (needs, group) in &self.groups {
            let suitable = workers.iter().filter(|&&peer| profile(peer).suits(needs));
            assert_eq!(suitable.clone().count(), group.len());
            assert!(suitable.into_iter().all(|peer| group.contains(peer)));
        }
    }

    /// The workers that are preferred, or else those that meet the rarest need.
    fn shortlist(&self, needs: &Needs) -> Vec<Peer> {
        static NOBODY: BTreeSet<Peer> = BTreeSet::new();
        let having = |feature| {
            self.by_feature.as_ref().and_then(|index| index.get(&feature)).unwrap_or(&NOBODY)
        };
        if needs.preferred.is_empty() {
            let labels = needs.labels.iter().cloned().map(Feature::Label);
            let features = labels.chain([Feature::Runner(needs.runner.clone())]);
            let rarest = features.map(having).min_by_key(|workers| workers.len());
            return rarest.into_iter().flatten().copied().collect();
        }
        let preferred = needs.preferred.iter().cloned().map(Feature::Label).flat_map(having);
        Vec::from_iter(preferred.copied().collect::<BTreeSet<_>>())
    }
}

fn features(profile: &Profile) -> impl Iterator<Item = Feature> {
    let handlers = profile.handlers.iter().cloned().map(Runner::Handler);
    let processes =
        [Runner::Command, Runner::BroughtHandler].into_iter().filter(|_| profile.commands);
    let runners = handlers.chain(processes).chain([Runner::Synthetic]);
    let labels = profile.all_labels().map(|(key, value)| (key.into(), value.into()));
    runners.map(Feature::Runner).chain(labels.map(Feature::Label))
}
