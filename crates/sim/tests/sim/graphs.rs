//! Tasks that take each other's answers, and a source's part in keeping those on workers.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use rand::RngExt;
use spadger_client::{Spec, Terms, ValueWish, stand_in_for};
use spadger_core::Rng;
use spadger_wire::{BlobKind, NamedBlob, Status, limits};

use crate::audit::{Audit, Record};
use crate::scripts::pick;

const CHUNK: u64 = limits::CHUNK as u64;

/// A task's place in a graph.
#[derive(Clone, Debug)]
pub(crate) struct Vertex {
    /// Earlier tasks: by their places in the graph, and by their tags once that is submitted.
    pub(crate) inputs: Vec<usize>,
    /// The length of its answer.
    pub(crate) len: u64,
    pub(crate) fate: Fate,
}

/// What the source does with a value, besides giving it to tasks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fate {
    Dropped,
    Fetched,
    /// It is fetched only once all the other tasks have ended, and fills its holder until then.
    FetchedLast,
}

/// What has become of a task's answer.
#[derive(Clone, Debug, Default)]
pub(crate) struct ValueRecord {
    pub(crate) is_kept: bool,
    /// The chunks of it that have come to the source.
    pub(crate) chunks: u32,
    pub(crate) is_forgotten: bool,
}

/// A source's tasks that wait for others, and the values that it holds.
#[derive(Default)]
pub(crate) struct Graphs {
    pub(crate) waiting: Vec<(Terms, Spec)>,
    /// Tasks that have been given out, and have neither ended nor been kept.
    running: BTreeSet<usize>,
    held: BTreeSet<usize>,
    asked: BTreeSet<usize>,
    pub(crate) wishes: VecDeque<(u64, ValueWish)>,
}

pub(crate) fn random_graph(rng: &mut Rng) -> Vec<Vertex> {
    let sizes = pick(rng, &[&[20][..], &[20, CHUNK / 2, CHUNK + 20], &[CHUNK + 20]]);
    let vertex = |place: usize| {
        let count = pick(rng, &[0, 1, 2, 2]).min(place);
        let inputs: BTreeSet<_> =
            (0..count).map(|_| rng.random_range(place.saturating_sub(4)..place)).collect();
        let fate = pick(rng, &[Fate::Dropped, Fate::Dropped, Fate::Fetched, Fate::FetchedLast]);
        Vertex { inputs: inputs.into_iter().collect(), len: pick(rng, sizes), fate }
    };
    (0..12).map(vertex).collect()
}

impl Record {
    pub(crate) fn inputs(&self) -> &[usize] {
        self.vertex.as_ref().map_or(&[], |vertex| &vertex.inputs)
    }

    pub(crate) fn value_len(&self) -> u64 {
        self.vertex.as_ref().unwrap().len
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.outcome.is_some_and(|(_, status, _)| status != Status::Succeeded)
    }

    /// Whether its value was freed, and its source never wanted it.
    pub(crate) fn is_dropped(&self) -> bool {
        self.value.is_forgotten && self.vertex.as_ref().is_some_and(|it| it.fate == Fate::Dropped)
    }

    fn has_ended(&self) -> bool {
        self.value.is_kept || self.outcome.is_some() || self.abandoned
    }
}

impl Graphs {
    pub(crate) fn has_ready(&self, audit: &Audit) -> bool {
        self.waiting.iter().any(|(_, spec)| is_ready(audit, spec))
    }

    /// A task whose inputs have all ended. It lists those that were kept.
    pub(crate) fn take_ready(&mut self, audit: &Audit) -> Option<(Terms, Vec<Spec>)> {
        let place = self.waiting.iter().position(|(_, spec)| is_ready(audit, spec))?;
        let (mut terms, spec) = self.waiting.remove(place);
        let inputs = audit.tasks[spec.tag as usize].inputs().iter();
        let kept = inputs.filter(|&&tag| audit.tasks[tag].value.is_kept).map(|&tag| NamedBlob {
            name: tag.to_le_bytes().to_vec().into(),
            id: stand_in_for(tag as u64, audit.tasks[tag].value_len()),
            kind: BlobKind::Bundle,
        });
        Arc::make_mut(terms.class.data.as_mut().unwrap()).blobs = kept.collect();
        self.running.insert(spec.tag as usize);
        Some((terms, vec![spec]))
    }

    /// Hears that a task has been kept, or has had its outcome.
    pub(crate) fn note_end(&mut self, audit: &Audit, tag: usize) {
        if self.running.remove(&tag) && audit.tasks[tag].value.is_kept {
            self.held.insert(tag);
        }
        let is_last = self.waiting.is_empty() && self.running.is_empty();
        let is_awaited = |tag: &usize| {
            self.waiting.iter().any(|(_, it)| audit.tasks[it.tag as usize].inputs().contains(tag))
        };
        self.held.retain(|&tag| {
            let (task, fate) = (&audit.tasks[tag], audit.tasks[tag].vertex.as_ref().unwrap().fate);
            let is_wanted = fate != Fate::Dropped && task.outcome.is_none();
            if is_wanted && (fate == Fate::Fetched || is_last) && self.asked.insert(tag) {
                self.wishes.push_back((tag as u64, ValueWish::Fetch));
            }
            let is_held = is_wanted || is_awaited(&tag);
            self.wishes.extend((!is_held).then_some((tag as u64, ValueWish::Release)));
            is_held
        });
    }
}

fn is_ready(audit: &Audit, spec: &Spec) -> bool {
    audit.tasks[spec.tag as usize].inputs().iter().all(|&input| audit.tasks[input].has_ended())
}
