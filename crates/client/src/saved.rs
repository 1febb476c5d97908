//! A client's outstanding work, in the form that a keeper stores.
//!
//! It has no payloads or terms, which the source has by their tags. A keeper's store holds these
//! types, so a change to them takes a new version of that.

use serde::{Deserialize, Serialize};
use spadger_core::{Attachment, NodeId, Span, TaskId};
use spadger_wire::CellName;

use crate::gangs::{Roll, is_member};

/// All that a later life of a client needs, to take over this one's tasks and run none twice.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedClient {
    /// The attachments that workers may have anything of.
    pub attachments: Vec<SavedAttachment>,
    /// Tasks that have had an attempt, and wait for their next. Their ids mean nothing.
    pub returned: Vec<TaskRun>,
    /// The gangs that have members among those tasks.
    #[serde(default)]
    pub musters: Vec<SavedMuster>,
}

/// An attempt at a gang.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedMuster {
    /// Its members' tags have this.
    pub number: u64,
    /// The gang's own tag.
    pub tag: u64,
    /// How far the gang has got.
    pub state: SavedState,
    /// And its members.
    pub roll: Roll,
}

/// An attachment, and its tasks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedAttachment {
    /// Which it is.
    pub attachment: Attachment,
    /// That of its latest adoption.
    pub epoch: u32,
    /// Its roster, by the workers' homes. There is at least one home.
    pub workers: Vec<(CellName, Vec<NodeId>)>,
    /// How long those workers keep its tasks for a client that is away.
    pub kept_for: Span,
    /// Those that have no outcome yet.
    pub tasks: Vec<TaskRun>,
}

/// Tasks whose ids and tags count up together, and that are alike in all else.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskRun {
    /// The first one's id.
    pub id: TaskId,
    /// The first one's tag.
    pub tag: u64,
    /// How many there are.
    pub count: u32,
    /// How far each has got.
    pub state: SavedState,
}

/// How far a task has got.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedState {
    /// Attempts spent before this one.
    pub retries: u8,
    /// Whether an earlier attempt may have run.
    pub was_tried: bool,
    /// Whether it is being cancelled.
    pub is_cancelled: bool,
    /// Whether a scheduler may have granted this attempt.
    pub may_start: bool,
    /// Whether a worker has said that this attempt has started.
    pub has_started: bool,
}

impl SavedClient {
    /// How many tasks it has.
    pub fn task_count(&self) -> u64 {
        self.runs().map(|run| u64::from(run.count)).sum()
    }

    /// The tags by which its source knows its tasks.
    pub fn tags(&self) -> impl Iterator<Item = u64> {
        let tags = self.runs().flat_map(|run| run.tasks()).map(|(_, tag)| tag);
        tags.filter(|&tag| !is_member(tag)).chain(self.musters.iter().map(|muster| muster.tag))
    }

    fn runs(&self) -> impl Iterator<Item = &TaskRun> {
        self.attachments.iter().flat_map(|it| &it.tasks).chain(&self.returned)
    }
}

impl TaskRun {
    /// Adds a task to the last of `runs` if it follows on from that, or else as a new one.
    pub(crate) fn add(runs: &mut Vec<Self>, id: TaskId, tag: u64, state: SavedState) {
        match runs.last_mut() {
            Some(last) if last.task(last.count) == (id, tag) && last.state == state => {
                last.count += 1;
            }
            _ => runs.push(Self { id, tag, count: 1, state }),
        }
    }

    /// Each task's id and tag.
    pub(crate) fn tasks(self) -> impl Iterator<Item = (TaskId, u64)> {
        (0..self.count).map(move |place| self.task(place))
    }

    fn task(self, place: u32) -> (TaskId, u64) {
        (TaskId { index: self.id.index + place, ..self.id }, self.tag + u64::from(place))
    }
}
