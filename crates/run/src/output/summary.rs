//! What is said once all tasks have ended: how many ran where they preferred, and why any failed.

use spadger_core::{count, counted, excerpt};
use spadger_library::Status;

use crate::EndedTally;
use crate::ended::Ended;

/// Different causes of failure that are listed.
const MAX_CAUSES: usize = 10;
/// Characters of a command or a cause that are quoted.
const MAX_QUOTED: usize = 200;

#[derive(Default)]
pub(crate) struct Summary {
    causes: Vec<Cause>,
    had_preference: u64,
    ran_where_preferred: u64,
}

/// One reason why tasks failed.
struct Cause {
    text: String,
    tasks: u64,
    /// The first of those tasks.
    example: String,
}

impl Summary {
    pub(crate) fn add(&mut self, ended: &Ended<'_>) {
        if let Some(there) = ended.outcome.ran_where_preferred() {
            self.had_preference += 1;
            self.ran_where_preferred += u64::from(there);
        }
        if ended.outcome.status() == Status::Succeeded {
            return;
        }
        let cause = excerpt(&ended.outcome.to_string(), MAX_QUOTED);
        // Each of these may name another label, and they are still one cause.
        let is_unplaced = ended.outcome.status() == Status::Unplaced;
        let text =
            if is_unplaced { "no worker has what it requires".into() } else { cause.clone() };
        if let Some(known) = self.causes.iter_mut().find(|known| known.text == text) {
            known.tasks += 1;
        } else if self.causes.len() < MAX_CAUSES {
            let detail = if is_unplaced {
                cause
            } else {
                excerpt(&String::from_utf8_lossy(&ended.command()), MAX_QUOTED)
            };
            let example = format!("task {}: {detail}", ended.item.number);
            self.causes.push(Cause { text, tasks: 1, example });
        }
    }

    /// How many tasks ran where they preferred, if any had a preference.
    pub(crate) fn preferences(&self) -> Option<String> {
        let there = count(self.ran_where_preferred);
        let all = counted(self.had_preference, "task");
        (self.had_preference > 0).then(|| format!("{there} of {all} ran on a preferred worker"))
    }

    /// How many tasks failed and why, if any did.
    pub(crate) fn failures(&self, tally: EndedTally) -> Option<String> {
        if tally.failed == 0 {
            return None;
        }
        let mut lines =
            vec![format!("{} of {} failed", count(tally.failed), counted(tally.ended, "task"))];
        let mut unlisted = tally.failed;
        for Cause { text, tasks, example } in &self.causes {
            let such_as = if *tasks > 1 { "such as " } else { "" };
            lines.push(format!("  {} × {text} ({such_as}{example})", count(*tasks)));
            // A stored job's tally may be older than its causes.
            unlisted = unlisted.saturating_sub(*tasks);
        }
        if unlisted > 0 {
            lines.push(format!("  {} × another cause", count(unlisted)));
        }
        Some(lines.join("\n"))
    }
}
