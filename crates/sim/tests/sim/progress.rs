//! The checkers of progress: that no task waits beside a worker with room, and that the oldest goes
//! first when it is asked to. Like those of [delivery](crate::audit), they look inside no machine.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use spadger_core::{Span, Time};
use spadger_wire::{Amount, Class, Need, Profile};

use crate::audit::{Audit, Record};

/// How often the fleet is looked at.
pub(crate) const LOOK_EVERY: Span = Span::millis(250);
/// The promised second, and the time to greet a worker over the slowest network.
const LONGEST_WAIT: Span = Span::millis(1250);
/// A task that has data starts only once that has come, which takes several more round trips.
const LONGEST_LOAD: Span = Span::millis(500);
/// Tasks that are sent or started within this time of each other may go in either order.
const SAME_TIME: Span = Span::millis(400);

/// Since when each task has waited beside each worker that has room for it.
#[derive(Default)]
pub(crate) struct IdleRoom(BTreeMap<(usize, u32), Time>);

impl IdleRoom {
    /// `workers` are those that take tasks now, by host.
    pub(crate) fn look(&mut self, now: Time, audit: &mut Audit, workers: &[(u32, Arc<Profile>)]) {
        let before = std::mem::take(&mut self.0);
        let is_waiting = |task: &&Record| task.outcome.is_none() && task.running_on.is_none();
        for &(host, ref profile) in workers {
            let running = audit.tasks.iter().filter(|task| task.running_on == Some(host));
            let room = Room { profile, running: running.map(|task| &task.terms.class).collect() };
            let too_large: Vec<_> = (audit.tasks.iter().filter(is_waiting))
                .map(|task| &task.terms.class)
                .filter(|class| room.could_run(class) && !room.fits(class))
                .collect();
            for (tag, task) in audit.tasks.iter().enumerate().filter(|(_, task)| is_waiting(task)) {
                let class = &task.terms.class;
                let is_gathered = too_large.iter().any(|large| competes(large, class));
                if room.could_run(class) && room.fits(class) && !is_gathered {
                    let since = before.get(&(tag, host)).copied().unwrap_or(now);
                    // It may have been full between two looks.
                    let filled_at = audit.filled_at.get(&host).copied().unwrap_or(Time::ZERO);
                    self.0.insert((tag, host), since.max(filled_at));
                }
            }
        }
        let is_late = |&(&(tag, _), &since): &(&(usize, u32), &Time)| {
            let has_data = audit.tasks[tag].terms.class.data.is_some();
            now - since > LONGEST_WAIT + if has_data { LONGEST_LOAD } else { Span::ZERO }
        };
        if let Some(((tag, host), since)) = self.0.iter().find(is_late) {
            let task = &audit.tasks[*tag];
            let finding = format!(
                "task {tag} has waited since {since:?} beside room on host {host}: {task:?}"
            );
            audit.findings.push(finding);
            self.0.clear();
        }
    }
}

/// What a worker has left.
struct Room<'a> {
    profile: &'a Profile,
    running: Vec<&'a Class>,
}

impl Room<'_> {
    fn could_run(&self, class: &Class) -> bool {
        class.placement.needs.as_ref().is_none_or(|needs| self.profile.meets(needs))
    }

    /// It is false where that depends on how fractions of devices were packed.
    fn fits(&self, class: &Class) -> bool {
        let has = |need: &Need| {
            let unit = if need.name == "gpus" { Amount::ONE.0 } else { 1 };
            let all = self.running.iter().flat_map(|other| other.resources()).chain([need]);
            let same = all.filter(|other| other.name == need.name);
            let taken: u64 = same.map(|other| other.amount.0.next_multiple_of(unit)).sum();
            taken <= self.profile.total_of(&need.name).0
        };
        let slots: u32 = self.running.iter().map(|other| other.slots()).sum();
        slots + class.slots() <= self.profile.slots && class.resources().iter().all(has)
    }
}

/// Whether room that is gathered for a task of the class `large` may hold up one of `other`.
fn competes(large: &Class, other: &Class) -> bool {
    let is_shared = |need: &Need| other.resources().iter().any(|its| its.name == need.name);
    large.slots() > 1 || large.resources().iter().any(is_shared)
}

/// Checks that no task started while an older one waited, unless that one's client was away.
///
/// All must have the same settings, and one scheduler. `pauses` has each client's times away.
pub(crate) fn check_oldest_first(
    audit: &Audit,
    pauses: &[(u32, Range<Time>)],
) -> Result<(), String> {
    let times = |(tag, task): (usize, &Record)| Some((tag, task.sent?, task.starts.first()?.0));
    let started: Vec<_> = audit.tasks.iter().enumerate().filter_map(times).collect();
    for &(older, older_sent, older_start) in &started {
        let was_away = |at: Time| {
            let mut own = pauses.iter().filter(|(host, _)| *host == audit.tasks[older].client);
            own.any(|(_, away)| away.start <= at + SAME_TIME && at <= away.end + LONGEST_WAIT)
        };
        let passed = |&&(_, sent, start): &&(usize, Time, Time)| {
            older_sent + SAME_TIME < sent && start + SAME_TIME < older_start && !was_away(start)
        };
        if let Some((younger, _, at)) = started.iter().find(passed) {
            return Err(format!(
                "task {younger} started at {at:?}, before the older task {older} at {older_start:?}"
            ));
        }
    }
    Ok(())
}
