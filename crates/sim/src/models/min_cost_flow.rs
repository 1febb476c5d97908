//! A minimum-cost flow, by successive shortest paths.
//!
//! Each node has a *potential*, which keeps every arc's reduced cost from being negative. So Dijkstra's
//! search finds each path, and stops as soon as it reaches the sink.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Arcs and nodes are named by their numbers. Node 0 is the sink.
#[derive(Debug)]
pub(super) struct Network {
    /// Each arc is followed by its reverse, whose room is its flow.
    arcs: Vec<Arc>,
    nodes: Vec<Node>,
}

#[derive(Debug)]
struct Arc {
    to: usize,
    room: u32,
    cost: i64,
}

#[derive(Debug, Default)]
struct Node {
    out: Vec<usize>,
    potential: i64,
    /// During a search: its distance, and the arc that leads to it.
    reached: Option<(i64, usize)>,
}

impl Network {
    pub(super) const SINK: usize = 0;

    pub(super) fn new() -> Self {
        Self { arcs: Vec::new(), nodes: vec![Node::default()] }
    }

    pub(super) fn add_node(&mut self) -> usize {
        self.nodes.push(Node::default());
        self.nodes.len() - 1
    }

    /// All arcs are added before any flow is sent, and none costs less than nothing.
    pub(super) fn add_arc(&mut self, from: usize, to: usize, room: u32, cost: i64) -> usize {
        let arc = self.arcs.len();
        self.arcs.extend([Arc { to, room, cost }, Arc { to: from, room: 0, cost: -cost }]);
        self.nodes[from].out.push(arc);
        self.nodes[to].out.push(arc + 1);
        arc
    }

    pub(super) fn flow(&self, arc: usize) -> u32 {
        self.arcs[arc + 1].room
    }

    /// Sends so many `units` more to the sink, such that all the flow together costs least. They must
    /// have a way there.
    pub(super) fn send(&mut self, from: usize, mut units: u32) {
        while units > 0 {
            let path = self.cheapest_path(from);
            let sent = path.iter().map(|&arc| self.arcs[arc].room).fold(units, u32::min);
            for arc in path {
                self.arcs[arc].room -= sent;
                self.arcs[arc ^ 1].room += sent;
            }
            units -= sent;
        }
    }

    fn cheapest_path(&mut self, from: usize) -> Vec<usize> {
        let (mut queue, mut seen) = (BinaryHeap::from([Reverse((0, from))]), vec![from]);
        self.nodes[from].reached = Some((0, usize::MAX));
        let to_sink = loop {
            let Reverse((distance, node)) = queue.pop().expect("there is a way to the sink");
            if node == Self::SINK {
                break distance;
            } else if self.nodes[node].reached.is_some_and(|(least, _)| least < distance) {
                continue;
            }
            for place in 0..self.nodes[node].out.len() {
                let arc = self.nodes[node].out[place];
                let Arc { to, room, cost } = self.arcs[arc];
                let further =
                    distance + cost + self.nodes[node].potential - self.nodes[to].potential;
                let known = &mut self.nodes[to].reached;
                if room > 0 && known.is_none_or(|(least, _)| further < least) {
                    seen.extend(known.replace((further, arc)).is_none().then_some(to));
                    queue.push(Reverse((further, to)));
                }
            }
        };
        let (mut path, mut node) = (Vec::new(), Self::SINK);
        while let Some((_, arc)) = self.nodes[node].reached.filter(|_| node != from) {
            path.push(arc);
            node = self.arcs[arc ^ 1].to;
        }
        for node in seen {
            let (distance, _) = self.nodes[node].reached.take().expect("it has been reached");
            self.nodes[node].potential -= (to_sink - distance).max(0);
        }
        path
    }
}
