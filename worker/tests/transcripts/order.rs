//! Flows that take turns, and auctions.

use std::cmp::Reverse;

use spadger_core::NodeId;
use spadger_machine::Input;
use spadger_wire::{Band, BandRank, Bid, ClientRank, Rank};

use super::*;

const SECOND: Span = Span::secs(1);

fn in_flow(flow: u16, pool: u64, count: u32) -> Probe {
    Probe { pool: PoolId(pool), flow: Flow(flow), ..probe(ANN, count) }
}

fn wide(probe: Probe) -> Probe {
    Probe { claim: Claim { slots: 2, ..probe.claim }, ..probe }
}

/// A bid for each band, which is given as the size of its jobs, its slots and its oldest job's serial.
fn bids(auction: u32, client: ClientRank, bands: &[(u32, u32, u64)]) -> ToWorker {
    let bid = |&(size, slots, serial): &(u32, u32, u64)| {
        let band = BandRank { slots, passed_over: Reverse(MS), band: Band::of_size(size), serial };
        Bid { pool: PoolId(size.into()), count: 5, rank: Rank { client, band } }
    };
    ToWorker::Bids { auction, bids: bands.iter().map(bid).collect() }
}

fn client(id: u64, slots: u32) -> ClientRank {
    ClientRank { slots, passed_over: Reverse(MS), id: NodeId(id) }
}

#[test]
fn flows_take_turns_and_each_keeps_its_order() {
    let (mut t, s1, s2) = worker(1);
    t.hear(s1, ToWorker::Grant(grant(ANN, [0], MS * 10)));
    t.note("Pools 1, 3 and 5 are one client's, and pool 7 is another's.");
    t.hear(s1, ToWorker::Probe(in_flow(0xa, 1, 2)));
    t.hear(s2, ToWorker::Probe(in_flow(0xa, 3, 1)));
    t.hear(s2, ToWorker::Probe(in_flow(0xa, 5, 1)));
    t.hear(s2, ToWorker::Probe(in_flow(0xb, 7, 1)));
    t.hear(s2, ToWorker::Withdraw { pool: PoolId(3), count: 1 });
    t.wait(MS * 10);
    for scheduler in [s1, s2, s1, s2] {
        t.hear(scheduler, ToWorker::Refuse { count: 1 });
    }
    t.check("flows");
}

#[test]
fn a_wide_reservation_keeps_its_place_among_the_flows() {
    let (mut t, s1, s2) = worker(2);
    t.hear(s1, ToWorker::Grant(grant(ANN, [0, 1], MS * 10)));
    t.note("One client's two wide reservations are not parted by another's, which came later.");
    t.hear(s1, ToWorker::Probe(wide(in_flow(0xa, 1, 1))));
    t.hear(s1, ToWorker::Probe(wide(in_flow(0xa, 3, 1))));
    t.hear(s2, ToWorker::Probe(in_flow(0xb, 5, 1)));
    t.wait(MS * 10);
    t.hear(s1, ToWorker::Refuse { count: 1 });
    t.hear(s1, ToWorker::Refuse { count: 1 });
    t.check("wide_in_order");
}

#[test]
fn a_reservation_gives_up_only_so_many_turns_to_a_wide_backlog() {
    let (mut t, s1, s2) = worker(2);
    t.hear(s1, ToWorker::Grant(grant(ANN, [0, 1], MS * 10)));
    t.hear(s1, ToWorker::Probe(wide(in_flow(0xa, 1, 1000))));
    t.hear(s2, ToWorker::Probe(in_flow(0xb, 3, 1)));
    t.wait(MS * 10);
    for _ in 0..63 {
        t.hear(s1, ToWorker::Refuse { count: 1 });
    }
    t.skip_to_here();
    t.note("s2's reservation has given up 64 turns, so it takes the next.");
    t.hear(s1, ToWorker::Refuse { count: 1 });
    t.hear(s1, ToWorker::Refuse { count: 1 });
    t.check("wide_backlog");
}

#[test]
fn a_slot_that_reservations_have_waited_for_goes_to_the_best_bid_if_tasks_are_long() {
    let (mut t, s1, s2) = worker(1);
    t.hear(s1, ToWorker::Grant(grant(ANN, [0], SECOND)));
    t.hear(s1, ToWorker::Probe(in_flow(0xa, 100, 2)));
    t.note("Only s1 has reservations here, but s2 has a band of that client's with fewer slots in all.");
    t.wait(SECOND);
    t.hear(s1, bids(1, client(1, 2), &[(100, 2, 1)]));
    t.hear(s2, bids(1, client(1, 5), &[(100, 2, 2), (3, 3, 9)]));
    t.hear(s2, ToWorker::Grant(grant(ANN, [1], SECOND)));
    t.note("Within a band, the job that was submitted first wins.");
    t.wait(SECOND);
    t.hear(s1, bids(2, client(1, 2), &[(100, 2, 3)]));
    t.hear(s2, bids(2, client(1, 9), &[(100, 9, 2)]));
    t.hear(s2, ToWorker::Grant(grant(ANN, [2], SECOND)));
    t.note("Between two clients, the one with fewer slots wins, whatever the bands.");
    t.wait(SECOND);
    t.hear(s1, bids(3, client(1, 2), &[(100, 2, 3)]));
    t.hear(s2, bids(3, client(2, 9), &[(3, 0, 1)]));
    t.hear(s1, ToWorker::Grant(grant(ANN, [3], SECOND)));
    t.note("If nobody bids, the oldest reservation has its turn.");
    t.wait(SECOND);
    t.hear(s1, bids(4, client(1, 0), &[]));
    t.hear(s2, bids(4, client(1, 0), &[]));
    t.check("auction");
}

#[test]
fn reservations_that_have_waited_elsewhere_go_ahead_of_newer_ones() {
    let (mut t, s1, s2) = worker(1);
    t.hear(s1, ToWorker::Grant(grant(ANN, [0], MS * 10)));
    t.hear(s1, ToWorker::Probe(in_flow(0, 1, 1)));
    t.wait(MS);
    t.hear(s2, ToWorker::Probe(Probe { waited: MS * 2, ..in_flow(0, 3, 1) }));
    t.wait(MS * 9);
    t.check("old_reservations");
}

#[test]
fn an_auction_does_not_wait_long_for_a_scheduler() {
    let (mut t, s1, s2) = worker(1);
    t.hear(s1, ToWorker::Grant(grant(ANN, [0], SECOND)));
    t.hear(s1, ToWorker::Probe(in_flow(0xa, 1, 3)));
    t.wait(SECOND);
    t.hear(s1, bids(1, client(1, 2), &[(1, 2, 1)]));
    t.wait(MS * 24);
    t.hear(s1, ToWorker::Grant(grant(ANN, [1], SECOND)));
    t.note("s2 is left out until it has answered. Its bid is then too old to count.");
    t.wait(SECOND);
    t.hear(s2, bids(1, client(1, 2), &[(3, 2, 1)]));
    t.hear(s1, bids(2, client(1, 2), &[(1, 2, 1)]));
    t.hear(s1, ToWorker::Grant(grant(ANN, [2], SECOND)));
    t.note("Nor does the bid of a scheduler that is gone.");
    t.wait(SECOND);
    t.hear(s1, bids(3, client(1, 2), &[(1, 2, 1)]));
    t.happen(Input::Down(s1));
    t.check("late_bids");
}

#[test]
fn short_tasks_are_not_worth_an_auction() {
    let (mut t, s1, _) = worker(1);
    t.hear(s1, ToWorker::Grant(grant(ANN, [0], MS * 50)));
    t.hear(s1, ToWorker::Probe(in_flow(0xa, 1, 1)));
    t.wait(MS * 50);
    t.check("no_auction");
}

#[test]
fn unranked_reservations_get_their_turn_between_auctions() {
    let (mut t, s1, s2) = worker(1);
    t.hear(s1, ToWorker::Grant(grant(ANN, [0], SECOND)));
    t.hear(s1, ToWorker::Probe(in_flow(0xa, 1, 1)));
    t.hear(s1, ToWorker::Probe(in_flow(0, 2, 1)));
    t.hear(s1, ToWorker::Probe(in_flow(0xb, 3, 1)));
    t.wait(SECOND);
    t.hear(s1, bids(1, client(1, 2), &[(1, 2, 1)]));
    t.hear(s2, bids(1, client(1, 0), &[]));
    t.hear(s1, ToWorker::Grant(grant(ANN, [1], SECOND)));
    t.note("Pool 2 cannot bid, so it is asked without an auction.");
    t.wait(SECOND);
    t.check("unranked_turn");
}
