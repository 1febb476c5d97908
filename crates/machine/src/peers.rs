//! A node's connections, and dense tables of them.

use std::ops::{Index, IndexMut};

/// One connection of this node. The numbers are small, and reused after the peer goes down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer(pub u32);

/// A value for some of a node's peers, in a dense array.
#[derive(Debug)]
pub struct PeerMap<T> {
    rows: Vec<Option<T>>,
    len: usize,
}

impl<T> Default for PeerMap<T> {
    fn default() -> Self {
        Self { rows: Vec::new(), len: 0 }
    }
}

impl<T> PeerMap<T> {
    /// Sets the value for `peer`.
    pub fn insert(&mut self, peer: Peer, value: T) {
        let index = peer.0 as usize;
        if index >= self.rows.len() {
            self.rows.resize_with(index + 1, || None);
        }
        self.len += usize::from(self.rows[index].replace(value).is_none());
    }

    /// Takes the value for `peer` out.
    pub fn remove(&mut self, peer: Peer) -> Option<T> {
        let value = self.rows.get_mut(peer.0 as usize)?.take()?;
        self.len -= 1;
        Some(value)
    }

    /// The value for `peer`.
    pub fn get(&self, peer: Peer) -> Option<&T> {
        self.rows.get(peer.0 as usize)?.as_ref()
    }

    /// The value for `peer`, to change.
    pub fn get_mut(&mut self, peer: Peer) -> Option<&mut T> {
        self.rows.get_mut(peer.0 as usize)?.as_mut()
    }

    /// How many peers have a value.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether no peer has a value.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Every peer and its value, in order.
    pub fn iter(&self) -> impl Iterator<Item = (Peer, &T)> {
        (0..).zip(&self.rows).filter_map(|(i, row)| Some((Peer(i), row.as_ref()?)))
    }

    /// Every peer and its value, to change.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Peer, &mut T)> {
        (0..).zip(&mut self.rows).filter_map(|(i, row)| Some((Peer(i), row.as_mut()?)))
    }

    /// Every value, in the order of the peers.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.rows.iter().flatten()
    }
}

impl<T> Index<Peer> for PeerMap<T> {
    type Output = T;

    fn index(&self, peer: Peer) -> &T {
        self.get(peer).expect("the peer is in the map")
    }
}

impl<T> IndexMut<Peer> for PeerMap<T> {
    fn index_mut(&mut self, peer: Peer) -> &mut T {
        self.get_mut(peer).expect("the peer is in the map")
    }
}
