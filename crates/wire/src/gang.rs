//! Gangs: tasks whose members start together, or not at all.
//!
//! A member is placed as any task is. Its worker then *holds* it: it has its slots, and does not start.
//! Once all are held, their client says [`Go`].

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use spadger_core::{Attachment, Span, TaskId};

use crate::bounded::at_most;
use crate::limits::{GANG, NAME};
use crate::{Class, Needs, Priority, Profile};

/// What makes a task a gang.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Gang {
    /// How many members it has.
    pub size: u32,
    /// Whether each has a worker of its own.
    pub is_spread: bool,
    /// Its client sets this.
    pub seniority: Seniority,
}

/// Of two gangs of one priority that want the same room, the lesser has it. Clocks that differ only
/// change which that is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Seniority {
    /// When it began to wait, counted from 1970 by its client's clock.
    pub born: Span,
    /// A random number, for ties.
    pub lot: u32,
}

/// A gang's claim to room that another wants too. The lesser goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Standing(Reverse<Priority>, Seniority);

/// The output of an outcome whose status is [`Held`](crate::Status::Held).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HoldNote {
    /// The member is ready to start.
    Ready {
        /// A port that is free on its host.
        port: u16,
    },
    /// Its room is wanted: by a senior gang, by a task that may not wait for it, or because its worker
    /// is leaving. Only its client can give that up, since `Go` may be on its way.
    Wanted,
    /// Answers `Go`.
    Started,
}

/// The order to start a gang's members at one worker. It may come more than once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Go {
    /// Whose they are.
    pub attachment: Attachment,
    /// Each, with its rank.
    #[serde(deserialize_with = "at_most::<GANG, _, _>")]
    pub members: Vec<(TaskId, u32)>,
    /// The host of every member, by rank.
    #[serde(deserialize_with = "at_most::<GANG, _, _>")]
    pub hosts: Vec<String>,
    /// A port that was free on the first of those.
    pub port: u16,
}

impl Gang {
    /// A gang of `size` members.
    pub fn new(size: u32, is_spread: bool) -> Self {
        Self { size, is_spread, seniority: Seniority::default() }
    }

    /// Checks it against the limits.
    pub fn check(self) -> Result<(), String> {
        match self.size as usize {
            1..=GANG => Ok(()),
            _ => Err(format!("a gang has from 1 to {GANG} members")),
        }
    }

    /// How many of its members, which have these `needs`, the `workers` could run at once. It counts
    /// no further than its size. Workers that share a name count as one, if it is spread.
    pub fn room_among<'a>(self, needs: &Needs, workers: impl Iterator<Item = &'a Profile>) -> u32 {
        let (mut room, mut names) = (0, std::collections::BTreeSet::new());
        for worker in workers.filter(|worker| worker.meets(needs)) {
            let is_spread = self.is_spread;
            room += if is_spread {
                names.insert(&worker.name).into()
            } else {
                worker.most_at_once(needs)
            };
            if room >= self.size.into() {
                return self.size;
            }
        }
        room as u32
    }

    /// Says why it could never start, where the fleet has `room` for only so many members.
    pub(crate) fn explain_lack(self, room: u32) -> String {
        let size = self.size;
        if self.is_spread {
            format!("a gang on {size} workers could never start: only {room} could run it")
        } else {
            format!("a gang of {size} could never start: the workers have room for {room} at once")
        }
    }
}

impl Class {
    /// The standing of the gang that this is the class of, if any.
    pub fn standing(&self) -> Option<Standing> {
        self.gang().map(|gang| Standing(Reverse(self.placement.priority), gang.seniority))
    }
}

impl Go {
    /// Whether it is within the limits.
    pub fn is_valid(&self) -> bool {
        self.hosts.iter().all(|host| host.len() <= NAME)
            && self.members.iter().all(|&(_, rank)| (rank as usize) < self.hosts.len())
    }
}
