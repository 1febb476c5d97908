//! Scenario files: groups of workers, and streams of jobs that share them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::{Deserialize, Deserializer, de};
use spadger_core::{Span, TenantId};
use spadger_loadgen::{Shape, Stream, WorkerPlan};
use spadger_wire::{CellName, Gang, Needs, Priority, Profile, Quota, Tenant, limits};
use toml::{Spanned, Value};

use crate::case::{Case, LoadDemand};
use crate::stream::{DEFAULT_RETRIES, StreamSpec};
use crate::{DecisionCosts, values};

const MAX_BYTES: u64 = 1 << 20;
const MAX_STREAMS: usize = 256;

/// A file, checked. What it leaves out comes from the flags.
#[derive(Debug, Default)]
pub(crate) struct Scenario {
    pub(crate) cells: Option<u32>,
    pub(crate) schedulers: Option<u32>,
    pub(crate) warmup: Option<Span>,
    pub(crate) duration: Option<Span>,
    pub(crate) groups: Vec<Group>,
    pub(crate) streams: Vec<StreamSpec>,
}

/// Workers that are alike. Each is named after the group, with a number.
#[derive(Debug)]
pub(crate) struct Group {
    pub(crate) count: u32,
    /// The number of its cell, from 1, unless its workers are dealt out.
    cell: Option<u32>,
    profile: Profile,
    speed: f64,
}

/// A value as the flag of the same name would take it. It may be written with quotes or without.
#[derive(Clone, Debug)]
struct FlagValue(String);

type Field = Option<Spanned<FlagValue>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FileFields {
    cells: Field,
    schedulers: Field,
    warmup: Field,
    duration: Field,
    #[serde(default)]
    workers: Vec<Spanned<GroupFields>>,
    #[serde(default)]
    stream: Vec<Spanned<StreamFields>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GroupFields {
    name: Field,
    count: Spanned<FlagValue>,
    cell: Field,
    slots: Spanned<FlagValue>,
    speed: Field,
    #[serde(default)]
    labels: BTreeMap<String, Spanned<FlagValue>>,
    #[serde(default)]
    resource: Vec<Spanned<FlagValue>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct StreamFields {
    name: Field,
    tenant: Field,
    weight: Field,
    max_slots: Field,
    max_resource: Vec<Spanned<FlagValue>>,
    priority: Field,
    preemptible: bool,
    best_effort: bool,
    rate: Field,
    load: Field,
    in_flight: Field,
    arrivals: Field,
    start: Field,
    stop: Field,
    task: Field,
    tasks_per_job: Field,
    same_duration: bool,
    payload: Field,
    retries: Field,
    timeout: Field,
    slots_per_task: Field,
    gang: Field,
    nodes: Field,
    mem_used: Field,
    need: Vec<Spanned<FlagValue>>,
    require: Vec<Spanned<FlagValue>>,
    exclude: Vec<Spanned<FlagValue>>,
    prefer: Vec<Spanned<FlagValue>>,
    prefer_random: Field,
    prefer_wait: Field,
    decision_per_job: Field,
    decision_per_task: Field,
}

/// Where in the file something is wrong, and what.
struct Mistake {
    /// In bytes from the start.
    at: usize,
    cause: String,
}

impl Mistake {
    fn at<T>(place: &Spanned<T>, cause: String) -> Self {
        Self { at: place.span().start, cause }
    }
}

impl Scenario {
    pub(crate) fn read(path: &Path) -> Result<Self, String> {
        let mut text = String::new();
        let read = |file| {
            DecodeReaderBytesBuilder::new()
                .strip_bom(true)
                .build(file)
                .take(MAX_BYTES + 1)
                .read_to_string(&mut text)
        };
        match File::open(path).and_then(read) {
            Err(cause) => return Err(format!("{}: {cause}", path.display())),
            Ok(bytes) if bytes as u64 > MAX_BYTES => {
                return Err(format!("{}: it is over the limit of 1 MiB", path.display()));
            }
            Ok(_) => {}
        }
        let top = toml::from_str(&text).map_err(|error| Mistake {
            at: error.span().map_or(0, |span| span.start),
            cause: error.message().into(),
        });
        top.and_then(Self::check).map_err(|Mistake { at, cause }| {
            let line = 1 + text.bytes().take(at).filter(|&byte| byte == b'\n').count();
            format!("{}, line {line}: {cause}", path.display())
        })
    }

    fn check(top: FileFields) -> Result<Self, Mistake> {
        let mut scenario = Self {
            cells: parse(&top.cells, values::count::<{ limits::CELLS }>)?,
            schedulers: parse(&top.schedulers, values::count::<{ limits::FLEET_SCHEDULERS }>)?,
            warmup: parse(&top.warmup, str::parse)?,
            duration: parse(&top.duration, values::positive_span)?,
            ..Self::default()
        };
        for fields in &top.workers {
            scenario.groups.push(group(fields)?);
            if scenario.workers() > limits::FLEET_WORKERS as u32 {
                return Err(Mistake::at(
                    fields,
                    format!("a fleet has at most {} workers", limits::FLEET_WORKERS),
                ));
            }
        }
        for fields in &top.stream {
            let spec = stream(fields, &scenario.streams)?;
            scenario.streams.push(spec);
        }
        match top.stream.get(MAX_STREAMS) {
            Some(extra) => {
                Err(Mistake::at(extra, format!("a scenario has at most {MAX_STREAMS} streams")))
            }
            None if top.stream.is_empty() => {
                Err(Mistake { at: 0, cause: "a scenario needs at least one [[stream]]".into() })
            }
            None => Ok(scenario),
        }
    }

    pub(crate) fn workers(&self) -> u32 {
        self.groups.iter().map(|group| group.count).sum()
    }

    /// Checks that a run has the cells that its groups name, and that none has too many workers.
    pub(crate) fn check_cells(&self, case: Case) -> Result<(), String> {
        let mut sizes = BTreeMap::<_, u64>::new();
        for Group { cell, count, .. } in &self.groups {
            *sizes.entry(*cell).or_default() +=
                u64::from(*count) * u64::from(case.workers) / u64::from(self.workers());
        }
        for (cell, workers) in sizes {
            let shared_by = if cell.is_some() { 1 } else { self.open_cells(case.cells).len() };
            if let Some(number) = cell.filter(|&number| number > case.cells) {
                return Err(format!(
                    "the scenario has workers in cell {number}, so it needs --cells {number} or more"
                ));
            } else if workers > (shared_by * limits::WORKERS) as u64 {
                return Err(format!("a cell has at most {} workers", limits::WORKERS));
            }
        }
        Ok(())
    }

    /// The cells that workers are dealt out to: those that no group names, or else all.
    pub(crate) fn open_cells(&self, cells: u32) -> Vec<CellName> {
        let is_open = |&number: &u32| self.groups.iter().all(|group| group.cell != Some(number));
        let has_open = (1..=cells).any(|number| is_open(&number));
        let open = (1..=cells).filter(|number| is_open(number) || !has_open);
        open.map(|number| CellName::dealt(number as usize - 1, cells as usize)).collect()
    }

    /// Its workers, with each group scaled to the run's total.
    pub(crate) fn plans(&self, Case { workers: total, cells, .. }: Case) -> Vec<WorkerPlan> {
        let mut plans = Vec::new();
        let mut listed = 0;
        let mut numbers = BTreeMap::<_, u32>::new();
        for Group { count, cell, profile, speed } in &self.groups {
            let cell = cell.map(|number| CellName::dealt(number as usize - 1, cells as usize));
            listed += u64::from(*count);
            while (plans.len() as u64) < listed * u64::from(total) / u64::from(self.workers()) {
                let number =
                    *numbers.entry(&profile.name).and_modify(|number| *number += 1).or_insert(1);
                let profile = Profile {
                    name: format!("{}-{number}", profile.name),
                    cell: cell.clone(),
                    ..profile.clone()
                }
                .into();
                plans.push(WorkerPlan { profile, speed: *speed });
            }
        }
        plans
    }
}

fn group(spanned: &Spanned<GroupFields>) -> Result<Group, Mistake> {
    let fields = spanned.get_ref();
    let label = |(key, value): (&String, _)| {
        parse_value(value, |value| match values::label(&format!("{key}={value}")) {
            Ok(_) if key.contains([',', '=']) || value.contains(',') => {
                Err("a label has no comma, and its key no `=`".into())
            }
            label => label,
        })
    };
    let profile = Profile {
        labels: fields.labels.iter().map(label).collect::<Result<_, _>>()?,
        resources: parse_all(&fields.resource, str::parse)?,
        ..Profile::plain(
            parse(&fields.name, values::name)?.unwrap_or("worker".into()),
            parse_value(&fields.slots, values::slots)?,
        )
    };
    let longest =
        Profile { name: format!("{}-{}", profile.name, limits::FLEET_WORKERS), ..profile.clone() };
    longest.check().map_err(|cause| Mistake::at(spanned, cause))?;
    let count = parse_value(&fields.count, values::count::<{ limits::FLEET_WORKERS }>)?;
    let speed = parse(&fields.speed, values::speed)?;
    let cell = parse(&fields.cell, values::count::<{ limits::CELLS }>)?;
    Ok(Group { count, cell, profile, speed: speed.unwrap_or(1.0) })
}

fn stream(spanned: &Spanned<StreamFields>, earlier: &[StreamSpec]) -> Result<StreamSpec, Mistake> {
    let fields = spanned.get_ref();
    let index = earlier.len() as u32;
    let refuse = |cause: String| Mistake::at(spanned, cause);
    let demands = [
        parse(&fields.rate, values::rate)?.map(LoadDemand::Rate),
        parse(&fields.load, values::load)?.map(LoadDemand::Load),
        parse(&fields.in_flight, values::count::<1_000_000_000>)?.map(LoadDemand::InFlight),
    ];
    let [demand] = demands.into_iter().flatten().collect::<Vec<_>>()[..] else {
        return Err(refuse("a stream has exactly one of rate, load and in_flight".into()));
    };
    let start = parse(&fields.start, str::parse)?.unwrap_or(Span::ZERO);
    let after_start = |text: &str| {
        Some(text.parse()?)
            .filter(|&stop| stop > start)
            .ok_or("it must be after `start`".to_owned())
    };
    let open_loop = |text: &str| {
        if fields.in_flight.is_some() { Err("a closed loop has no arrivals") } else { text.parse() }
    };
    let unique = |text: &str| match values::name(text)? {
        name if earlier.iter().any(|spec| spec.name.as_ref() == Some(&name)) => {
            Err("another stream has this name".to_owned())
        }
        name => Ok(name),
    };
    let members = values::count::<{ limits::GANG }>;
    let gang = match (parse(&fields.gang, members)?, parse(&fields.nodes, members)?) {
        (Some(_), Some(_)) => {
            return Err(refuse("a stream has at most one of gang and nodes".into()));
        }
        (gang, nodes) => gang.or(nodes).map(|size| Gang::new(size, nodes.is_some())),
    };
    let percent = |text: &str| {
        let percent = text.strip_suffix('%').and_then(|digits| digits.parse::<u8>().ok());
        percent.filter(|&it| it <= 100).ok_or("it must be a whole percentage, such as 50%")
    };
    let spec = StreamSpec {
        name: Some(parse(&fields.name, unique)?.unwrap_or(format!("stream-{}", index + 1))),
        stream: Stream {
            index,
            tenant: tenant(spanned, earlier)?,
            active: start..parse(&fields.stop, after_start)?.unwrap_or(Span::FOREVER),
        },
        best_effort: fields.best_effort,
        demand: Some(demand),
        arrivals: parse(&fields.arrivals, open_loop)?.unwrap_or_default(),
        trace: None,
        shape: Shape {
            width: parse(&fields.tasks_per_job, str::parse)?.unwrap_or_default(),
            task: parse(&fields.task, str::parse)?.unwrap_or_default(),
            same_duration: fields.same_duration,
            payload: parse(&fields.payload, values::payload)?.unwrap_or(0),
            unused_memory: 100 - parse(&fields.mem_used, percent)?.unwrap_or(100),
            prefer_random: None,
        },
        retries: parse(&fields.retries, |text| {
            text.parse().map_err(|_| "it must be from 0 to 255")
        })?
        .unwrap_or(DEFAULT_RETRIES),
        timeout: parse(&fields.timeout, values::positive_span)?,
        priority: parse(&fields.priority, values::priority)?.unwrap_or(0),
        preemptible: fields.preemptible,
        needs: Needs {
            labels: parse_all(&fields.require, values::label)?,
            excluded: parse_all(&fields.exclude, values::label)?,
            slots: parse(&fields.slots_per_task, values::slots)?.unwrap_or(1),
            resources: parse_all(&fields.need, str::parse)?,
            preferred: parse_all(&fields.prefer, values::label)?,
            prefer_wait: parse(&fields.prefer_wait, str::parse)?.unwrap_or(Needs::PREFER_WAIT),
            gang,
            ..Needs::default()
        },
        prefer_random: parse(&fields.prefer_random, values::count::<{ limits::LABELS }>)?,
        decision: DecisionCosts {
            per_job: parse(&fields.decision_per_job, str::parse)?,
            per_task: parse(&fields.decision_per_task, str::parse)?,
        },
    };
    spec.check(demand, |key| format!("`{key}`")).map_err(refuse)?;
    Ok(spec)
}

/// A tenant's first stream gives its weight and its quota.
fn tenant(spanned: &Spanned<StreamFields>, earlier: &[StreamSpec]) -> Result<Tenant, Mistake> {
    let fields = spanned.get_ref();
    let name = parse(&fields.tenant, |name| Tenant::check_name(name).map(|()| name.into()))?;
    let known = earlier
        .iter()
        .map(|spec| &spec.stream.tenant)
        .find(|tenant| Some(&tenant.name) == name.as_ref());
    let weight = parse(&fields.weight, |text| {
        match (values::count::<{ Tenant::MAX_WEIGHT as usize }>(text)?, known) {
            _ if name.is_none() => {
                Err("a weight belongs to a tenant: give `tenant` too".to_owned())
            }
            (weight, Some(known)) if weight != known.weight => {
                Err(format!("an earlier stream gives this tenant the weight {}", known.weight))
            }
            (weight, _) => Ok(weight),
        }
    })?;
    let slots = parse(&fields.max_slots, values::count::<{ Quota::MOST_SLOTS }>)?;
    let quota =
        Quota::new(slots, &parse_all(&fields.max_resource, str::parse)?).and_then(|quota| {
            match (quota.map(Arc::new), known) {
                (Some(_), _) if name.is_none() => {
                    Err("a quota belongs to a tenant: give `tenant` too".into())
                }
                (Some(quota), Some(known)) if known.quota.as_ref() != Some(&quota) => {
                    Err("an earlier stream gives this tenant another quota, or none".into())
                }
                (quota, _) => Ok(quota),
            }
        });
    let quota = quota.map_err(|cause| Mistake::at(spanned, cause))?;
    let id = TenantId(earlier.len() as u64 + 1);
    let new = name.map(|name| Tenant {
        key: None,
        id,
        name,
        weight: weight.unwrap_or(1),
        max_priority: Priority::MAX,
        quota,
    });
    Ok(known.cloned().or(new).unwrap_or_else(Tenant::fleet))
}

fn parse_value<T, E: Display>(
    text: &Spanned<FlagValue>,
    parser: impl Fn(&str) -> Result<T, E>,
) -> Result<T, Mistake> {
    let FlagValue(value) = text.get_ref();
    parser(value).map_err(|cause| Mistake::at(text, format!("invalid value `{value}`: {cause}")))
}

fn parse_all<T, E: Display>(
    texts: &[Spanned<FlagValue>],
    parser: impl Fn(&str) -> Result<T, E>,
) -> Result<Vec<T>, Mistake> {
    texts.iter().map(|text| parse_value(text, &parser)).collect()
}

fn parse<T, E: Display>(
    field: &Field,
    parser: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>, Mistake> {
    field.as_ref().map(|text| parse_value(text, parser)).transpose()
}

impl<'de> Deserialize<'de> for FlagValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(match Value::deserialize(deserializer)? {
            Value::String(text) => text,
            Value::Integer(number) => number.to_string(),
            Value::Float(number) => number.to_string(),
            Value::Boolean(flag) => flag.to_string(),
            other => {
                return Err(de::Error::custom(format!(
                    "expected text or a number, and found {}",
                    other.type_str()
                )));
            }
        }))
    }
}
