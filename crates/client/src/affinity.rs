//! Affinity: which of a cell's schedulers a client sends its tasks to.
//!
//! Each scheduler in use divides every worker's tasks further, so packets get emptier and idle slots
//! are offered to a scheduler that has nothing for them. So all clients *favour* the same few
//! schedulers, which are those with the lowest ids, and add more only while those are busy.
//!
//! For example, of five schedulers the first two are favoured. When both say that they are busy, so
//! are the other three. Once one of the two is calm again, only the first three are.

use std::cmp::Reverse;

use spadger_machine::{Peer, PeerMap};

use crate::route::Route;

/// Decides which of a cell's `peers` are favoured: at `least` so many, if they are usable. It
/// returns the first of them.
pub(crate) fn favour(routes: &mut PeerMap<Route>, peers: &[Peer], least: usize) -> Option<Peer> {
    let mut usable: Vec<_> =
        peers.iter().map(|&peer| &routes[peer]).filter(|route| route.is_usable()).collect();
    usable.sort_by_key(|route| (Reverse(route.heard()), route.scheduler));
    let busy = usable.iter().filter(|route| route.is_busy).count();
    // Growing by half reaches any number in a few steps.
    let wanted = least + busy + busy / 2;
    // A worker that the first cannot reach would otherwise stand idle.
    let is_favoured =
        |&(place, route): &(usize, &&Route)| place < wanted || !usable[0].reaches_all_of(route);
    let favoured: Vec<_> =
        usable.iter().enumerate().filter(is_favoured).map(|(_, route)| route.peer).collect();
    peers.iter().for_each(|&peer| routes[peer].is_favoured = false);
    favoured.iter().for_each(|&peer| routes[peer].is_favoured = true);
    favoured.first().copied()
}
