//! Which workers meet which needs, so that sampling them costs nothing for the rest of the fleet.

use std::collections::BTreeMap;
use std::sync::Arc;

use spadger_protocol::{Label, Needs, Peer, Profile, Runner};

/// Members of all groups together that are remembered. Past this, groups are worked out again.
const MAX_MEMBERS: usize = 1 << 20;

/// A cache, filled as classes ask, and emptied whenever a worker comes or goes.
#[derive(Debug, Default)]
pub(crate) struct WorkerIndex {
    by_feature: Option<BTreeMap<Feature, Vec<Peer>>>,
    by_needs: BTreeMap<Arc<Needs>, Vec<Peer>>,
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
    ///
    /// Only the preferred ones are looked at, or else those that meet the rarest need.
    pub(crate) fn get<'a>(
        &mut self,
        needs: &Arc<Needs>,
        workers: &[Peer],
        profile: impl Fn(Peer) -> &'a Profile,
    ) -> &mut Vec<Peer> {
        if !self.by_needs.contains_key(needs) {
            let index = self.by_feature.get_or_insert_with(|| index(workers, &profile));
            let having = |feature| index.get(&feature).map_or(&[][..], Vec::as_slice);
            let mut group: Vec<_> = if needs.preferred.is_empty() {
                let labels = needs.labels.iter().cloned().map(Feature::Label);
                let features = labels.chain([Feature::Runner(needs.runner.clone())]);
                features
                    .map(having)
                    .min_by_key(|workers| workers.len())
                    .unwrap_or_default()
                    .to_vec()
            } else {
                needs
                    .preferred
                    .iter()
                    .cloned()
                    .map(Feature::Label)
                    .flat_map(having)
                    .copied()
                    .collect()
            };
            group.sort_unstable();
            group.dedup();
            group.retain(|&peer| profile(peer).suits(needs));

            // Even an empty group takes room, and a client may think of ever new needs.
            self.members += group.len() + 256;
            if self.members > MAX_MEMBERS {
                (self.by_needs, self.members) = (BTreeMap::new(), group.len());
            }
            self.by_needs.insert(Arc::clone(needs), group);
        }
        self.by_needs.get_mut(needs).expect("it was just added")
    }
}

fn index<'a>(
    workers: &[Peer],
    profile: impl Fn(Peer) -> &'a Profile,
) -> BTreeMap<Feature, Vec<Peer>> {
    let mut index = BTreeMap::<_, Vec<_>>::new();
    for &peer in workers {
        let profile = profile(peer);
        let runners = (profile.handlers.iter().cloned().map(Runner::Handler))
            .chain(profile.commands.then_some(Runner::Command))
            .chain([Runner::Synthetic]);
        let labels = profile.all_labels().map(|(key, value)| (key.into(), value.into()));
        for feature in runners.map(Feature::Runner).chain(labels.map(Feature::Label)) {
            let members = index.entry(feature).or_default();
            members.extend((members.last() != Some(&peer)).then_some(peer));
        }
    }
    index
}
