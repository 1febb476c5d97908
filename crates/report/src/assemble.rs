//! Making the record of a run from its raw results.

use std::sync::Arc;

use spadger_core::Span;
use spadger_loadgen::{Ideal, Interval, Tally, Victim};
use spadger_wire::Profile;

use crate::latency::{EncodedHistogram, Micros};
use crate::raw_results::{RawResults, per_second};
use crate::record::{Cohort, Moment, RecordedFault, Tasks, WorkerUse};
use crate::sizes::SizeBand;
use crate::{Observations, Record, RunSettings, StreamResults, limit, verdict};

/// Workers whose use a report lists.
const WORKERS_LISTED: usize = 101;

impl Record {
    /// Puts a run's record together from its streams, and replays their jobs on the ideal scheduler.
    pub fn new(settings: RunSettings, parts: Vec<StreamResults>, seen: &Observations) -> Self {
        let replayed: Vec<_> = parts.iter().map(|part| (&part.plan, &part.measurement)).collect();
        let ideals = Ideal::replay(&replayed, settings.total_slots);
        let streams: Vec<_> = parts
            .into_iter()
            .zip(ideals)
            .map(|(part, ideal)| RawResults::new(part, ideal, seen))
            .collect();
        let whole = streams.iter().cloned().reduce(RawResults::merge).expect("a run has a stream");
        let whole = RawResults { settings, ..whole };
        let mut run = whole.to_run_record();
        // A gang's outcome names only one of its workers, so their use is not known.
        if streams.iter().any(|it| it.settings.gang.or(it.settings.nodes).is_some()) {
            run.worker_use = None;
        }
        if run.settings.scenario.is_none() {
            return run;
        }

        run.streams = streams.iter().map(RawResults::to_record).collect();
        let interruption = verdict::interruption(&whole);
        run.problems = Vec::from_iter(interruption.clone());
        for stream in &mut run.streams {
            stream.slot_share = Some(stream.slot_utilization / run.slot_utilization)
                .filter(|share| share.is_finite());
            let name = stream.settings.stream.as_deref().unwrap_or_default();
            let own =
                stream.problems.iter().filter(|&problem| Some(problem) != interruption.as_ref());
            run.problems.extend(own.map(|problem| format!("{name}: {problem}")));
        }
        let judged = run.streams.iter().filter(|stream| !stream.settings.best_effort);
        run.rate_held = judged.filter_map(|stream| stream.rate_held).min();
        // Streams need not overlap, so the sum of their loads says nothing.
        run.limited_by = limit::of(&whole, run.rate_held).map(|limit| limit.name().into());
        Self { valid: run.problems.is_empty(), ..run }
    }
}

impl RawResults<'_> {
    /// The figures that a stream has too.
    fn to_record(&self) -> Record {
        let Self { settings, measurement, .. } = self;
        let Tally { submitted, succeeded, failed, lost, rejected, unfinished, retries, .. } =
            measurement.tasks;
        let Tally { preemptions, misplaced, preferring, preferred, .. } = measurement.tasks;
        let response = measurement.job_response.total();
        let by_size = SizeBand::all(measurement, &response, &self.ideal);
        let histograms = [
            (Record::RESPONSE, response),
            (Record::JOB_DELAY, measurement.job_delay.clone()),
            (Record::TASK_DELAY, measurement.task_delay.clone()),
            (Record::IDEAL, self.ideal.response.clone()),
            (Record::LAG, measurement.generator_lag.clone()),
        ];
        let [job_response_us, job_delay_us, task_delay_us, ideal_response_us, generator_lag_us] =
            histograms.each_ref().map(|(_, latencies)| Micros::new(latencies));
        let problems = verdict::problems(self);
        let record = Record {
            policy: settings.policy.clone(),
            seed: settings.seed,
            valid: problems.is_empty(),
            problems,
            rate_held: verdict::holds_rate(self),
            settled: verdict::has_settled(self),
            measured_secs: measurement.window.as_secs_f64(),
            offered_tasks_per_sec: self.offered,
            tasks_per_sec: self.tasks_per_sec(),
            tasks: Tasks { submitted, succeeded, failed, lost, rejected, unfinished, retries },
            job_response_us,
            job_delay_us,
            task_delay_us,
            ideal_response_us,
            by_size,
            generator_lag_us,
            task_time_us: self.task_time(),
            efficiency: self.efficiency(),
            run_time_ratio: self.run_time_ratio(),
            slot_utilization: self.slot_utilization(),
            held_slot_share: self.held_slot_share(),
            preferred_share: (preferring > 0).then(|| preferred as f64 / preferring as f64),
            misplaced,
            preemptions,
            settings: settings.clone(),
            timeline: measurement
                .job_response
                .intervals()
                .map(|interval| self.moment(&interval))
                .collect(),
            cohorts: self.cohorts(),
            histograms: histograms
                .map(|(name, latencies)| (name.into(), EncodedHistogram(latencies)))
                .into(),
            ..Record::default()
        };
        Record { beats_ideal: record.is_better_than_ideal(), ..record }
    }

    fn to_run_record(&self) -> Record {
        let Self { settings, measurement, seen, .. } = self;
        let per_task = |total: Option<u64>| {
            (measurement.sent_in_all > 0).then_some(total? as f64 / measurement.sent_in_all as f64)
        };
        let fault = |fault: &spadger_loadgen::Fault| {
            let (role, index) = match fault.victim {
                Victim::Scheduler(index) => ("scheduler".into(), index),
                Victim::Worker(index) => ("worker".into(), index),
            };
            let [killed_secs, restarted_secs] =
                [fault.at, fault.until].map(|at| at.as_secs_f64() - settings.warmup_secs);
            RecordedFault { role, number: index + 1, killed_secs, restarted_secs }
        };
        Record {
            limited_by: limit::of(self, verdict::holds_rate(self)).map(|limit| limit.name().into()),
            started_unix_secs: seen.began.map(Span::as_secs_f64),
            peak_tasks_per_sec: seen.peak_tasks_per_sec,
            cpu_utilization: seen.cpu.and_then(|cpu| cpu.machine),
            other_cpu_utilization: seen.cpu.and_then(|cpu| cpu.others),
            busiest_loop_utilization: seen.cpu.map(|cpu| cpu.busiest_loop),
            messages_per_task: per_task(seen.messages),
            packets_per_task: per_task(seen.packets),
            failovers: Some(seen.failovers),
            waste: seen.waste,
            faults: seen.faults.iter().map(fault).collect(),
            worker_use: self.worker_use(),
            intervals: measurement.job_response.clone(),
            ..self.to_record()
        }
    }

    fn cohorts(&self) -> Vec<Cohort> {
        let cohorts = &self.measurement.cohorts;
        let length_secs = cohorts.length().as_secs_f64();
        let intervals = cohorts.responses().iter().enumerate();
        intervals
            .filter(|(_, response)| !response.is_empty())
            .map(|(index, response)| Cohort::new(index as f64 * length_secs, length_secs, response))
            .collect()
    }

    fn moment(&self, interval: &Interval) -> Moment {
        let length_secs = interval.length.as_secs_f64();
        Moment {
            tasks_per_sec: interval.work.tasks as f64 / length_secs,
            slot_seconds: (interval.work.slot_seconds * 1e6).round() / 1e6,
            ..Moment::new(interval.start.as_secs_f64(), length_secs, &interval.response)
        }
    }

    fn worker_use(&self) -> Option<WorkerUse> {
        let of = |worker: &Arc<Profile>| {
            let used = self.measurement.workers.get(&worker.name).copied().unwrap_or_default();
            Some((
                used.tasks,
                rounded(per_second(
                    used.slot_seconds / f64::from(worker.slots),
                    self.measurement.window,
                )?),
            ))
        };
        let (mut tasks, mut shares): (Vec<_>, Vec<_>) =
            self.seen.workers.iter().map(of).collect::<Option<_>>()?;
        tasks.sort_unstable();
        shares.sort_by(f64::total_cmp);
        let last = tasks.len().checked_sub(1)?;
        let steps = tasks.len().min(WORKERS_LISTED) - 1;
        let places = (0..=steps).map(|step| step * last / steps.max(1));
        let (tasks, slot_utilization) = places.map(|place| (tasks[place], shares[place])).unzip();
        Some(WorkerUse { tasks, slot_utilization })
    }
}

fn rounded(share: f64) -> f64 {
    (share * 1e4).round() / 1e4
}
