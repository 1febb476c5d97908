//! Whether runs are worse than those of a baseline.

use crate::collection::{CollectedRecord, MergeKey};
use crate::figures::{micros, rate};
use crate::{Collection, Record, RunSettings, Table};

/// A figure's title, its value, how it is shown, and whether more of it is better.
type Check = (&'static str, fn(&Record) -> Option<f64>, fn(Option<f64>) -> String, bool);

const CHECKS: [Check; 3] = [
    ("p50", |record| record.job_response_us.p50, micros, false),
    ("p99", |record| record.job_response_us.p99, micros, false),
    ("per second", |record| Some(record.tasks_per_sec), |value| rate(value.unwrap_or(0.0)), true),
];

/// Compares each run with the baseline's at the same place, and each tag with the same tag.
///
/// It returns a table, and whether any figure is worse by more than the share `tolerance`.
pub fn compare(
    current: &Collection,
    baseline: &Collection,
    tolerance: f64,
) -> Result<(Table, bool), String> {
    let (mut table, mut regressed) = (Table::new(2), false);
    table.row(["", "", "baseline", "now", "change", ""]);
    let lacks = |entries: &[CollectedRecord], entry: &&CollectedRecord| {
        matches!(entry.key, MergeKey::Run(_)) && entries.iter().all(|other| other.key != entry.key)
    };
    if let Some(extra) = current.entries.iter().find(|entry| lacks(&baseline.entries, entry)) {
        return Err(format!("the baseline has no run to compare `{}` with", extra.label));
    } else if let Some(missing) =
        baseline.entries.iter().find(|entry| lacks(&current.entries, entry))
    {
        return Err(format!("there is no run to compare with the baseline's `{}`", missing.label));
    }
    for now in &current.entries {
        let Some(before) = baseline.entries.iter().find(|before| before.key == now.key) else {
            continue;
        };
        if now.is_run && before.is_run && now.name != before.name {
            return Err(format!(
                "the runs differ: `{}` stands where the baseline has `{}`",
                now.name, before.name
            ));
        }
        if now.counts_tasks && before.counts_tasks {
            for [name, was, is] in differences(&before.record.settings, &now.record.settings) {
                table.row([now.label.as_str(), &name, &was, &is, "", "another setting"]);
            }
        }
        // A report counts tasks, and a log counts jobs.
        for (title, value, show, more_is_better) in
            CHECKS.into_iter().filter(|check| !check.3 || now.counts_tasks == before.counts_tasks)
        {
            let (was, is) = (value(&before.record), value(&now.record));
            let change = was.zip(is).map(|(was, is)| if is == was { 0.0 } else { is / was - 1.0 });
            let worse = change.map_or(
                was.is_some(),
                |change| if more_is_better { -change } else { change } > tolerance,
            );
            let change = change.map_or("-".into(), |change| format!("{:+.1}%", 100.0 * change));
            table.row([
                now.label.as_str(),
                title,
                &show(was),
                &show(is),
                &change,
                if worse { "regression" } else { "" },
            ]);
            regressed |= worse;
        }
        if !now.record.valid && before.record.valid {
            table.row([now.label.as_str(), "valid", "yes", "no", "", "regression"]);
            regressed = true;
        }
    }
    if table.rows.len() == 1 {
        return Err("the baseline has none of these tags".into());
    }
    Ok((table, regressed))
}

/// The name and both values of each setting that differs, short of those that vary by themselves.
fn differences(before: &RunSettings, now: &RunSettings) -> Vec<[String; 3]> {
    let [before, now] = [before, now].map(|settings| {
        let mut settled = RunSettings { seed: 0, connect: None, ..settings.clone() };
        if let Some(trace) = &mut settled.trace {
            // Their wording may change from one release to the next.
            trace.notes.clear();
            trace.warnings.clear();
        }
        serde_json::to_value(settled).expect("settings always encode")
    });
    let fields = now.as_object().into_iter().flatten();
    let differing = fields.filter(|&(name, is)| before[name] != *is);
    differing.map(|(name, is)| [name.clone(), before[name].to_string(), is.to_string()]).collect()
}
