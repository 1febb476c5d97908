//! Who is wired to whom, in a fleet that has no link layers.

use spadger_core::Time;
use spadger_machine::Peer;

/// Each node's links, by its own numbers for them. No number is used twice.
#[derive(Debug)]
pub(crate) struct Links(Vec<Vec<Link>>);

/// One end of a link.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Link {
    /// The node at the far end, and its number for the link.
    pub(crate) node: u32,
    pub(crate) its_peer: Peer,
    /// When the last message from this end arrives, which the next may not pass.
    pub(crate) last_arrival: Time,
    pub(crate) is_open: bool,
}

impl Links {
    pub(crate) fn new(nodes: usize) -> Self {
        Self(vec![Vec::new(); nodes])
    }

    /// Wires two nodes together, and returns each one's number for the link.
    pub(crate) fn open(&mut self, nodes: [u32; 2]) -> [Peer; 2] {
        let peers = nodes.map(|node| Peer(self.0[node as usize].len() as u32));
        for (near, far) in [(0, 1), (1, 0)] {
            let link = Link {
                node: nodes[far],
                its_peer: peers[far],
                last_arrival: Time::ZERO,
                is_open: true,
            };
            self.0[nodes[near] as usize].push(link);
        }
        peers
    }

    #[inline]
    pub(crate) fn get(&mut self, node: u32, peer: Peer) -> &mut Link {
        &mut self.0[node as usize][peer.0 as usize]
    }

    /// A node's open links, each with the node at the far end.
    pub(crate) fn of(&self, node: u32) -> impl Iterator<Item = (Peer, u32)> {
        let links = (0..).map(Peer).zip(&self.0[node as usize]);
        links.filter(|(_, link)| link.is_open).map(|(peer, link)| (peer, link.node))
    }
}
