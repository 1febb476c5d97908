//! The metrics of each kind of node. Their names are a promise: only add to them.

use std::collections::BTreeMap;

use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};
use spadger_exec::Live;
use spadger_keeper::Desk;
use spadger_link::Node;
use spadger_machine::Machine;
use spadger_scheduler::Scheduler;
use spadger_wire::{TenantEntry, Waits};
use spadger_worker::Worker;

/// A machine that has metrics.
pub(in crate::cli) trait Metered: Machine + Sized + 'static {
    /// Its metrics, and why it is not ready for work, if it is not.
    fn read(node: &mut Node<Self>) -> (Vec<MetricFamily>, Result<(), &'static str>);
}

impl Metered for Desk {
    fn read(node: &mut Node<Self>) -> (Vec<MetricFamily>, Result<(), &'static str>) {
        let (schedulers, usage) = (node.schedulers().len(), node.machine().usage);
        let mut all = Families::new("keeper");
        all.gauge("schedulers", "Connected schedulers.", [(vec![], schedulers as f64)]);
        all.gauge("stored_jobs", "Jobs that nobody has forgotten.", [(vec![], usage.jobs as f64)]);
        all.gauge("stored_tasks", "Their tasks.", [(vec![], usage.tasks as f64)]);
        all.gauge(
            "stored_bytes",
            "Their input, files and results.",
            [(vec![], usage.bytes as f64)],
        );
        (all.families, if schedulers > 0 { Ok(()) } else { Err("it has no scheduler") })
    }
}

impl Metered for Scheduler {
    fn read(node: &mut Node<Self>) -> (Vec<MetricFamily>, Result<(), &'static str>) {
        let (now, mut all) = (node.machine().reading(), Families::new("scheduler"));
        all.gauge("draining", "Whether it takes no new work.", [(vec![], now.draining.into())]);
        all.gauge("workers", "Connected workers.", [(vec![], now.workers as f64)]);
        all.gauge("slots", "Slots of the connected workers.", [(vec![], now.slots as f64)]);
        all.gauge("clients", "Connected clients that submit.", [(vec![], now.clients as f64)]);
        all.gauge(
            "waiting_tasks",
            "Tasks that are not yet bound to a worker.",
            [(vec![], now.waiting as f64)],
        );
        all.histogram(
            "wait_seconds",
            "How long tasks waited here to be bound to a worker.",
            &now.waits,
        );
        all.counter(
            "messages_total",
            "Messages to and from workers.",
            [(vec![], now.traffic.messages as f64)],
        );
        all.counter(
            "packets_total",
            "Datagrams to and from anyone.",
            [(vec![], now.traffic.packets as f64)],
        );

        let mut sick = BTreeMap::<_, f64>::new();
        for (worker, cause) in &now.sick {
            *sick.entry((worker, cause)).or_default() += 1.0;
        }
        all.gauge(
            "shunning_clients",
            "Clients that have stopped using a worker, because it fails what others complete.",
            sick.into_iter().map(|((worker, cause), clients)| {
                (vec![("worker", &**worker), ("cause", &**cause)], clients)
            }),
        );

        let each = |of: fn(&TenantEntry) -> f64| {
            now.tenants.iter().map(move |tenant| (vec![("tenant", &*tenant.name)], of(tenant)))
        };
        all.counter(
            "submitted_tasks_total",
            "Attempts that clients submitted.",
            each(|tenant| tenant.submitted as f64),
        );
        all.gauge(
            "outstanding_tasks",
            "Attempts that wait or run.",
            each(|tenant| tenant.outstanding as f64),
        );
        all.counter(
            "slot_seconds_total",
            "Slot time of the attempts that ended.",
            each(|tenant| tenant.ended.slot_seconds),
        );
        let ended = now.tenants.iter().flat_map(|tenant| {
            tenant.ended.by_name().map(|(status, tasks)| {
                (vec![("tenant", &*tenant.name), ("status", status)], tasks as f64)
            })
        });
        all.counter("tasks_total", "Attempts that ended.", ended);
        (all.families, if now.draining { Err("draining") } else { Ok(()) })
    }
}

impl Metered for Worker<Live> {
    fn read(node: &mut Node<Self>) -> (Vec<MetricFamily>, Result<(), &'static str>) {
        let (schedulers, worker, mut all) =
            (node.schedulers().len(), node.machine(), Families::new("worker"));
        let cache = worker.cache();
        let resources = || {
            worker.resources().map(|(resource, used)| {
                (vec![("resource", &*resource.name)], resource.total().as_f64(), used.as_f64())
            })
        };
        all.gauge(
            "resources",
            "What it has of each resource.",
            resources().map(|(labels, total, _)| (labels, total)),
        );
        all.gauge(
            "used_resources",
            "What its running tasks have been given of each.",
            resources().map(|(labels, _, used)| (labels, used)),
        );
        let (load, draining, slots, counts) =
            (worker.load(), worker.is_draining(), worker.slots(), worker.counts());
        all.gauge("draining", "Whether it takes no new work.", [(vec![], draining.into())]);
        all.gauge("schedulers", "Connected schedulers.", [(vec![], schedulers as f64)]);
        all.gauge("slots", "Its slots.", [(vec![], slots.into())]);
        all.gauge("used_slots", "Slots that tasks are in.", [(vec![], load.running.into())]);
        all.gauge(
            "queued_slots",
            "Slots that reservations and tasks wait for.",
            [(vec![], load.queued.into())],
        );
        all.histogram(
            "wait_seconds",
            "How long tasks waited here for a slot, once bound.",
            &counts.waits,
        );
        all.counter(
            "slot_seconds_total",
            "Slot time of the attempts that ended.",
            [(vec![], counts.ended.slot_seconds)],
        );
        let ended =
            counts.ended.by_name().map(|(status, tasks)| (vec![("status", status)], tasks as f64));
        all.counter("tasks_total", "Attempts that ran here, and ended.", ended);
        all.gauge(
            "cache_bytes",
            "Files and blobs that it has, or is fetching.",
            [(vec![], cache.used as f64)],
        );
        all.counter(
            "fetched_bytes_total",
            "Files and blobs that it has fetched.",
            [(vec![], cache.received as f64)],
        );
        let ready = match (draining, schedulers) {
            (true, _) => Err("draining"),
            (_, 0) => Err("no scheduler is connected"),
            _ => Ok(()),
        };
        (all.families, ready)
    }
}

struct Families {
    role: &'static str,
    families: Vec<MetricFamily>,
}

type MetricSample<'a> = (Vec<(&'a str, &'a str)>, f64);

impl Families {
    fn new(role: &'static str) -> Self {
        let mut all = Self { role, families: Vec::new() };
        all.gauge("info", "Always 1.", [(vec![("version", env!("CARGO_PKG_VERSION"))], 1.0)]);
        all
    }

    fn gauge<'a>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = MetricSample<'a>>,
    ) {
        let metric = |(labels, value)| {
            let (mut metric, mut gauge) = (labelled(labels), Gauge::default());
            gauge.set_value(value);
            metric.set_gauge(gauge);
            metric
        };
        self.add(name, help, MetricType::GAUGE, samples.into_iter().map(metric).collect());
    }

    fn counter<'a>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = MetricSample<'a>>,
    ) {
        let metric = |(labels, value)| {
            let (mut metric, mut counter) = (labelled(labels), Counter::default());
            counter.set_value(value);
            metric.set_counter(counter);
            metric
        };
        self.add(name, help, MetricType::COUNTER, samples.into_iter().map(metric).collect());
    }

    fn histogram(&mut self, name: &str, help: &str, waits: &Waits) {
        let (mut metric, mut histogram, mut so_far) = (Metric::default(), Histogram::default(), 0);
        let bucket = |(bound, tasks): (spadger_core::Span, u64)| {
            let mut bucket = Bucket::default();
            so_far += tasks;
            bucket.set_upper_bound(bound.as_secs_f64());
            bucket.set_cumulative_count(so_far);
            bucket
        };
        histogram.set_bucket(Waits::BOUNDS.into_iter().zip(waits.buckets()).map(bucket).collect());
        histogram.set_sample_count(waits.counts.iter().sum());
        histogram.set_sample_sum(waits.seconds);
        metric.set_histogram(histogram);
        self.add(name, help, MetricType::HISTOGRAM, vec![metric]);
    }

    fn add(&mut self, name: &str, help: &str, kind: MetricType, metrics: Vec<Metric>) {
        if !metrics.is_empty() {
            let mut family = MetricFamily::default();
            family.set_name(format!("spadger_{}_{name}", self.role));
            family.set_help(help.into());
            family.set_field_type(kind);
            family.set_metric(metrics);
            self.families.push(family);
        }
    }
}

fn labelled(labels: Vec<(&str, &str)>) -> Metric {
    let pair = |(name, value): (&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value.into());
        pair
    };
    Metric::from_label(labels.into_iter().map(pair).collect())
}
