//! What a task costs on a real fleet, in things that do not depend on the machine's speed.

use std::alloc::System;
use std::net::Ipv4Addr;
use std::time::Duration;

use spadger_client::{Client, Terms};
use spadger_core::Span;
use spadger_exec::WorkerSpec;
use spadger_link::Timeouts;
use spadger_loadgen::{Generator, Pacing, Plan, Shape, Shard};
use spadger_net::{Handle, Key, Listener, Network};
use spadger_nodes::Nodes;
use spadger_wire::{AttemptTerms, Class};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

async fn tasks_ended(client: &Handle<Client<Generator>>, at_least: u64) -> u64 {
    loop {
        match client.call(|node, now| node.machine().source().progress(now).ended).await.unwrap() {
            ended if ended >= at_least => return ended,
            _ => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

#[tokio::test]
async fn a_one_task_job_costs_a_small_fraction_of_an_allocation_a_message_and_a_packet() {
    let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let network = Network::new(&Key::generate().unwrap(), true).unwrap();
    let nodes =
        Nodes::new(1, network, Timeouts::DEFAULT, vec![listener.address().to_string()]).unwrap();
    let scheduler = nodes.scheduler(0, listener, None, Default::default()).await.unwrap();
    let mut workers = Vec::new();
    for _ in 0..16 {
        workers.push(nodes.worker(0, WorkerSpec::plain(String::new(), 8)).await.unwrap());
    }
    let client = nodes.client(0, "test", true, |_| Generator::default()).await.unwrap();

    let plan = Plan {
        stream: Default::default(),
        pacing: Pacing::Closed { in_flight: 32_768 },
        shape: Shape { payload: 16, ..Shape::default() },
        terms: Terms {
            class: Class {
                attempt: AttemptTerms { prefetch: true, ..AttemptTerms::default() },
                ..Class::default()
            },
            retries: 3,
            ..Terms::default()
        },
        warmup: Span::ZERO,
        duration: Span::LONGEST,
        drain: Span::ZERO,
        max_wait: None,
        seed: 1,
    };
    client
        .call(move |node, now| node.machine().source().start(&plan, Shard::WHOLE, 128, now))
        .await;

    let mut readings = Vec::new();
    for tasks in [300_000, 1_000_000] {
        let (ended, traffic) = (
            tasks_ended(&client, tasks).await,
            scheduler.call(|node, _| node.machine().traffic()).await.unwrap(),
        );
        let heap = ALLOCATOR.stats();
        readings.push([
            ended,
            (heap.allocations + heap.reallocations) as u64,
            traffic.messages,
            traffic.packets,
        ]);
    }
    let [tasks, allocations, messages, packets] =
        std::array::from_fn(|i| (readings[1][i] - readings[0][i]) as f64);
    let per_task = [allocations, messages, packets].map(|total| total / tasks);
    assert!(per_task[0] < 0.25 && per_task[1] < 0.05 && per_task[2] < 0.1, "{per_task:?}");
}
