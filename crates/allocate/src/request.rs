//! What the user's options of `sbatch` ask for, as Slurm itself has understood them.
//!
//! `sbatch --verbose --test-only` lists each option under its long name, wherever it was given, and says
//! how many CPUs the job would get.

use std::collections::BTreeMap;

use spadger_core::Span;

/// Options that would make a job something other than one worker which its allocator can find.
const REFUSED: [(&str, &str); 5] = [
    ("array", "each job is one worker, and --max-workers says how many"),
    ("clusters", "set SLURM_CLUSTERS instead, so that all of Slurm's commands use that cluster"),
    ("cluster", "set SLURM_CLUSTERS instead, so that all of Slurm's commands use that cluster"),
    ("wait", "the allocator must go on while a job runs"),
    ("wrap", "each job runs a worker"),
];

/// What `sbatch` makes of the user's options.
#[derive(Debug)]
pub struct Request {
    options: BTreeMap<String, String>,
    /// The CPUs that the job would get now.
    pub(crate) cpus: Option<u32>,
    /// The partitions that it may run in, with commas between them.
    pub(crate) partitions: Option<String>,
}

impl Request {
    /// Reads what `sbatch` has `said` of a script that asks to be called `name`.
    pub fn parse(said: &str, name: &str) -> Result<Self, String> {
        let lines = said.lines().map(|line| line.trim_start_matches("sbatch: "));
        let listed = lines.skip_while(|&line| line != "defined options");
        let listed = listed.take_while(|&line| line != "end of defined options");
        let options: BTreeMap<String, String> = listed
            .filter_map(|line| line.split_once(':'))
            .map(|(option, value)| (option.trim().into(), value.trim().into()))
            .collect();
        let word_after = |words| said.split_once(words)?.1.split_whitespace().next();
        let cpus = word_after(" using ").and_then(|cpus| cpus.parse().ok());
        let partitions =
            options.get("partition").map(String::as_str).or(word_after(" in partition "));
        let request = Self { cpus, partitions: partitions.map(Into::into), options };
        request.check(name).map(|()| request)
    }

    fn check(&self, name: &str) -> Result<(), String> {
        if let Some((option, why)) = REFUSED.iter().find(|(option, _)| self.get(option).is_some()) {
            return Err(format!("leave out sbatch's --{option}: {why}"));
        } else if self.get("nodes").is_some_and(|nodes| nodes != "1") {
            return Err("leave out sbatch's --nodes: each job is one worker, on one node".into());
        } else if !self.options.is_empty() && self.get("job-name") != Some(name) {
            return Err(
                "give sbatch only options, and no script or --job-name: the allocator's own --job-name names its jobs"
                    .into(),
            );
        }
        Ok(())
    }

    pub(crate) fn get(&self, option: &str) -> Option<&str> {
        self.options.get(option).map(String::as_str)
    }

    /// How many GPUs it asks for, and of which type if it says.
    pub(crate) fn gpus(&self) -> Option<(Option<&str>, u64)> {
        let tasks = self.get("ntasks").or(self.get("ntasks-per-node"));
        let tasks = tasks.and_then(|tasks| tasks.parse().ok()).unwrap_or(1);
        let per_task = self
            .get("gpus-per-task")
            .map(counted)
            .map(|(kind, it)| (kind, it.saturating_mul(tasks)));
        let per_job = self.get("gpus").or(self.get("gpus-per-node")).map(counted);
        per_job.or_else(|| gpus_in(self.get("gres")?).next()).or(per_task)
    }

    /// An option's amount of memory, in MiB.
    pub(crate) fn mebibytes(&self, option: &str) -> Option<u64> {
        let text = self.get(option)?;
        let (number, unit) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let shift = ["G", "T", "P"].iter().position(|&it| it == unit).map_or(0, |it| 10 * (it + 1));
        number.parse::<u64>().ok()?.checked_mul(1 << shift)
    }
}

/// The GPUs in a list such as `gpu:a100:4(S:0,1),mps:100`, by their types.
pub(crate) fn gpus_in(list: &str) -> impl Iterator<Item = (Option<&str>, u64)> {
    let resources = list.split(',').filter_map(|it| it.split('(').next());
    let resources = resources.map(|it| it.trim_start_matches("gres:").trim_start_matches("gres/"));
    resources.filter_map(|resource| match resource.strip_prefix("gpu")? {
        "" => Some((None, 1)),
        rest => rest.strip_prefix(':').map(counted),
    })
}

/// Reads `COUNT`, `TYPE` or `TYPE:COUNT`.
fn counted(text: &str) -> (Option<&str>, u64) {
    let (kind, count) = text.rsplit_once(':').unwrap_or(("", text));
    match count.parse() {
        Ok(count) => (Some(kind).filter(|kind| !matches!(*kind, "" | "gpu")), count),
        Err(_) => (Some(text), 1),
    }
}

/// Reads `[[DAYS-]HOURS:]MINUTES:SECONDS`, as Slurm prints it. Words such as `infinite` are no time.
pub(crate) fn time(text: &str) -> Option<Span> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let number = |text: &str| text.parse::<u32>().ok();
    let add = |sum: u32, part| sum.checked_mul(60)?.checked_add(number(part)?);
    let seconds = clock.split(':').try_fold(0, add)?;
    Some(Span::secs(number(days)?.checked_mul(86_400)?.checked_add(seconds)?.into()))
}

/// What `sbatch` says of these options, if the job would get so many `cpus`.
#[cfg(test)]
pub(crate) fn said_of(options: &[(&str, &str)], cpus: u32) -> String {
    let all = [("job-name", "own")].iter().chain(options);
    let lines: String = all.map(|(name, value)| format!("sbatch: {name:20}: {value}\n")).collect();
    format!(
        "sbatch: defined options\n{lines}sbatch: end of defined options\n\
         sbatch: Job 3 to start at 2027-01-02T16:25:53 using {cpus} processors on nodes n2 in partition all\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_would_not_be_one_worker_is_refused() {
        let refusal = |option| Request::parse(&said_of(&[option], 1), "own").unwrap_err();
        assert!(refusal(("nodes", "2")).contains("--nodes"));
        assert!(refusal(("array", "1-3")).contains("--array"));
        assert!(refusal(("job-name", "other")).contains("--job-name"));
    }

    #[test]
    fn times_and_gpus_are_read_as_slurm_prints_them() {
        let times = ["30:00", "01:30:00", "1-02:00:00", "UNLIMITED", "n/a"].map(time);
        assert_eq!(
            times,
            [Some(1800), Some(5400), Some(93_600), None, None].map(|it| it.map(Span::secs))
        );
        let gpus: Vec<_> =
            gpus_in("gres:gpu:2,gpu:a100:4(S:0,1),gpu_mem:8,mps:100,gpu:v100,gpu").collect();
        assert_eq!(gpus, [(None, 2), (Some("a100"), 4), (Some("v100"), 1), (None, 1)]);
    }
}
