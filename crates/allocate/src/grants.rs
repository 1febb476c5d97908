//! What a worker would have on each node: worked out from the request, and corrected by workers that join.

use std::collections::{BTreeMap, BTreeSet};

use spadger_core::Span;
use spadger_wire::resource::{GPUS, MEMORY};
use spadger_wire::{Amount, Class, Profile, Prospect, Resource, Supply, limits};

use crate::request::{Request, gpus_in, time};

/// What a worker is short of its job's time limit: the 40 s of `worker.sbatch`, and time to start.
const MARGIN: Span = Span::secs(45);

/// The columns of `sinfo` that [`Grants::estimate`] reads.
pub(crate) const NODE_FORMAT: &str = "%N|%c|%m|%G|%h|%L|%l|%f";

/// The kinds of worker that a request can get, each with the nodes that give it.
#[derive(Debug)]
pub struct Grants(Vec<(Prospect, BTreeSet<String>)>);

/// What Slurm says of its cluster.
pub struct Cluster<'a> {
    /// A line for each node of the request's partitions.
    pub nodes: &'a str,
    /// The settings of those partitions, and then of the cluster.
    pub settings: [&'a str; 2],
    /// The nodes that the request is kept to, if it is.
    pub listed: Option<&'a str>,
    /// Those that it leaves out.
    pub excluded: &'a str,
}

impl Grants {
    /// Each of these nodes gives its prospect.
    pub fn new(nodes: impl IntoIterator<Item = (String, Prospect)>) -> Self {
        let mut kinds: Vec<(Prospect, BTreeSet<String>)> = Vec::new();
        for (node, prospect) in nodes {
            match kinds.iter_mut().find(|(other, _)| *other == prospect) {
                Some((_, nodes)) => _ = nodes.insert(node),
                None => kinds.push((prospect, [node].into())),
            }
        }
        Self(kinds)
    }

    /// For workers that are like `worker`, and have its slots if it `has_own_slots`.
    pub fn estimate(
        request: &Request,
        cluster: &Cluster<'_>,
        worker: &Profile,
        has_own_slots: bool,
    ) -> Self {
        let excluded: BTreeSet<_> = cluster.excluded.lines().collect();
        let nodes = cluster.nodes.lines().filter_map(|line| {
            let columns: [&str; 8] = line.split('|').collect::<Vec<_>>().try_into().ok()?;
            let name = columns[0];
            let is_listed = cluster.listed.is_none_or(|list| list.lines().any(|it| it == name));
            let mut prospect = grant(request, cluster, columns, worker)?;
            if has_own_slots {
                prospect.profile.slots = worker.slots;
            }
            (is_listed && !excluded.contains(name)).then(|| (name.into(), prospect))
        });
        Self::new(nodes)
    }

    /// Whether no node could give anything.
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each kind of worker.
    pub(crate) fn prospects(&self) -> impl Iterator<Item = &Prospect> + Clone {
        self.0.iter().map(|(prospect, _)| prospect).take(limits::PROSPECTS)
    }

    /// The most tasks of `class` that any one worker could run at once.
    pub(crate) fn most_at_once(&self, class: &Class) -> u64 {
        self.prospects().map(|prospect| prospect.most_at_once(class)).max().unwrap_or(0)
    }

    /// Every node, and whether its worker could run tasks of any of `classes`.
    pub(crate) fn nodes_for(&self, classes: &[&Class]) -> BTreeMap<&str, bool> {
        let mut all = BTreeMap::new();
        for (prospect, nodes) in &self.0 {
            let is_able = classes.iter().any(|class| prospect.most_at_once(class) > 0);
            nodes.iter().for_each(|node| *all.entry(node.as_str()).or_default() |= is_able);
        }
        all
    }

    /// Takes a worker on `node` as the truth for all nodes that were thought to be like that one. If it is
    /// new, it shows their `lifetime` too.
    pub(crate) fn learn(&mut self, node: &str, profile: &Profile, lifetime: Option<Span>) {
        for (prospect, _) in self.0.iter_mut().filter(|(_, nodes)| nodes.contains(node)) {
            prospect.profile =
                Profile { name: String::new(), host: String::new(), ..profile.clone() };
            prospect.lifetime = prospect.lifetime.into_iter().chain(lifetime).min();
        }
    }
}

/// What the job would get on the node of these `columns`, unless it cannot run there.
fn grant(
    request: &Request,
    cluster: &Cluster<'_>,
    [_, cpus, memory, gres, sharing, usual_time, longest_time, features]: [&str; 8],
    worker: &Profile,
) -> Option<Prospect> {
    let (all_cpus, all_memory) = (cpus.parse::<u32>().ok()?, memory.parse::<u64>().ok()?);
    let is_whole = request.get("exclusive") == Some("exclusive") || sharing == "EXCLUSIVE";
    let cpus = request.cpus.filter(|_| !is_whole).unwrap_or(all_cpus);

    let (kind, asked) = request.gpus().unwrap_or_default();
    let of_kind = gpus_in(gres).filter(|(its, _)| kind.is_none() || *its == kind);
    let all_gpus: u64 = of_kind.map(|(_, count)| count).fold(0, u64::saturating_add);
    let gpus = if is_whole { all_gpus } else { asked };

    let by_units = [
        ("mem", "DefMemPerNode", 1),
        ("mem-per-gpu", "DefMemPerGPU", gpus),
        ("mem-per-cpu", "DefMemPerCPU", cpus.into()),
    ];
    let by_units = || by_units.iter().filter(|(.., units)| *units > 0);
    let given = by_units()
        .find_map(|(option, _, units)| Some(request.mebibytes(option)?.saturating_mul(*units)));
    let usual = cluster.settings.iter().find_map(|settings| {
        by_units()
            .find_map(|(_, name, units)| Some(setting(settings, name)?.saturating_mul(*units)))
    });
    // 0 stands for all of it.
    let memory = given.or(usual).filter(|&mib| mib > 0).unwrap_or(all_memory);
    let fits = cpus <= all_cpus && asked <= all_gpus && given.is_none_or(|mib| mib <= all_memory);
    if !fits || !request.get("constraint").is_none_or(|wanted| has_features(features, wanted)) {
        return None;
    }

    let mut profile = Profile { slots: cpus.min(limits::SLOTS), ..worker.clone() };
    let devices = (0..gpus).take(limits::DEVICES).map(|number| number.to_string()).collect();
    let found = [
        (MEMORY, Supply::Amount(Amount::whole(memory.saturating_mul(1 << 20)))),
        (GPUS, Supply::Devices(devices)),
    ];
    for (name, supply) in found {
        let resource = Resource { name: name.into(), supply };
        if resource.total() > Amount::ZERO && worker.resources.iter().all(|own| own.name != name) {
            profile.resources.push(resource);
        }
    }
    let limit = request.get("time").map_or_else(|| time(usual_time).or(time(longest_time)), time);
    Some(Prospect { profile, lifetime: limit.map(|limit| Span(limit.0.saturating_sub(MARGIN.0))) })
}

/// The number in `NAME=NUMBER`, which may have spaces.
fn setting(settings: &str, name: &str) -> Option<u64> {
    let value = settings.split_once(name)?.1.trim_start_matches([' ', '=']);
    value.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// Only a list of features that are all needed, or of which any will do, is understood.
fn has_features(features: &str, wanted: &str) -> bool {
    let has = |feature| features.split(',').any(|own| own == feature);
    match (wanted.contains(['&', ',']), wanted.contains('|')) {
        _ if wanted.contains(['[', '(', '*']) => true,
        (true, true) => true,
        (_, false) => wanted.split(['&', ',']).all(has),
        (false, true) => wanted.split('|').any(has),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::request::said_of;

    const NODES: &str = "a|8|16000|gpu:a100:4(S:0-1)|NO|30:00|1-00:00:00|ib,big\n\
                         b|2|4000|(null)|NO|30:00|1-00:00:00|ib\n";

    /// Each kind of worker that these options give, if Slurm says that they would get so many `cpus`.
    fn kinds(options: &[(&str, &str)], cpus: u32) -> Vec<String> {
        let request = Request::parse(&said_of(options, cpus), "own").unwrap();
        let settings = ["DefMemPerNode=UNLIMITED", "DefMemPerCPU            = 100"];
        let cluster = Cluster { nodes: NODES, settings, listed: None, excluded: "" };
        let describe = |(Prospect { profile, lifetime }, nodes): (Prospect, BTreeSet<_>)| {
            let [memory, gpus] =
                [MEMORY, GPUS].map(|name| profile.total_of(name).0 / Amount::whole(1).0);
            let minutes = lifetime.map(|left| (left + MARGIN).as_secs_f64() / 60.0);
            let nodes = String::from_iter(nodes);
            format!(
                "{nodes}: {} slots, {} MiB, {gpus} GPUs, {minutes:?}",
                profile.slots,
                memory >> 20
            )
        };
        let grants = Grants::estimate(&request, &cluster, &Profile::plain("", 1), false);
        grants.0.into_iter().map(describe).collect()
    }

    #[test]
    fn a_worker_has_what_the_options_and_the_defaults_grant() {
        assert_eq!(kinds(&[], 1), ["ab: 1 slots, 100 MiB, 0 GPUs, Some(30.0)"]);
        assert_eq!(
            kinds(&[("exclusive", "exclusive"), ("mem", "0?"), ("time", "UNLIMITED")], 2),
            ["a: 8 slots, 16000 MiB, 4 GPUs, None", "b: 2 slots, 4000 MiB, 0 GPUs, None"]
        );
        assert_eq!(
            kinds(&[("mem", "1G"), ("time", "01:30:00"), ("gres", "gres:gpu:2")], 3),
            ["a: 3 slots, 1024 MiB, 2 GPUs, Some(90.0)"]
        );
        assert_eq!(
            kinds(&[("ntasks", "2"), ("gpus-per-task", "a100:1"), ("mem-per-gpu", "300")], 2),
            ["a: 2 slots, 600 MiB, 2 GPUs, Some(30.0)"]
        );
    }

    #[test]
    fn a_node_that_cannot_take_the_job_gives_nothing() {
        assert_eq!(
            kinds(&[("constraint", "ib&big")], 1),
            ["a: 1 slots, 100 MiB, 0 GPUs, Some(30.0)"]
        );
        assert_eq!(kinds(&[("mem", "8G")], 1), ["a: 1 slots, 8192 MiB, 0 GPUs, Some(30.0)"]);
        assert_eq!(kinds(&[("gpus", "v100:1")], 1), [""; 0]);
    }
}
