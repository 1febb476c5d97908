//! A client that submits nothing, and takes a census of every scheduler that it meets.

use spadger_protocol::{
    Census, Input, Machine, Message, NodeId, Outbox, Peer, PeerMap, Span, Time, Violation, limits,
};

/// The observer's state machine.
#[derive(Debug, Default)]
pub struct Observer {
    sightings: PeerMap<Sighting>,
    draining: bool,
}

/// What one scheduler has said.
#[derive(Clone, Debug)]
pub struct Sighting {
    /// The scheduler.
    pub id: NodeId,
    /// The round trip to it.
    pub round_trip: Span,
    /// Whether it is draining.
    pub leaving: bool,
    /// Its census, which is whole once `more` is false.
    pub census: Census,
}

impl Observer {
    /// The connected schedulers.
    pub fn sightings(&self) -> impl Iterator<Item = &Sighting> {
        self.sightings.values()
    }
}

impl Machine for Observer {
    fn handle(&mut self, _now: Time, input: Input, out: &mut Outbox) -> Result<(), Violation> {
        match input {
            Input::Up(peer, info) => {
                let census = Census { more: true, ..Census::default() };
                let (id, round_trip) = (info.hello.id, info.round_trip);
                self.sightings.insert(peer, Sighting { id, round_trip, leaving: false, census });
                out.send(peer, Message::TakeCensus);
            }
            Input::Down(peer) => drop(self.sightings.remove(peer)),
            Input::RoundTrip(peer, round_trip) => self.sightings[peer].round_trip = round_trip,
            Input::Message(peer, Message::Leaving) => self.sightings[peer].leaving = true,
            Input::Message(peer, Message::Census(mut page)) => {
                let census = &mut self.sightings[peer].census;
                if census.workers.len() > limits::WORKERS {
                    return Err(Violation("a census of too many workers"));
                }
                census.workers.append(&mut page.workers);
                *census = Census { workers: std::mem::take(&mut census.workers), ..*page };
            }
            Input::Message(..) => return Err(Violation::UNEXPECTED),
            Input::Drain => self.draining = true,
            Input::Packets(_) | Input::Thawed => {}
        }
        Ok(())
    }

    fn advance(&mut self, _now: Time, _out: &mut Outbox) {}

    fn deadline(&self) -> Option<Time> {
        None
    }

    fn depends_on(&self, peer: Peer) -> bool {
        self.sightings.get(peer).is_some_and(|sighting| sighting.census.more)
    }

    fn is_drained(&self) -> bool {
        self.draining
    }
}
