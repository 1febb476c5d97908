//! A client that submits nothing, and takes a census of every scheduler that it meets.

use spadger_protocol::{
    Census, FromClient, Input, Machine, NodeId, Outbox, Peer, PeerMap, Span, Time, ToClient,
    Violation, WorkerEntry, limits,
};

/// The observer's state machine.
#[derive(Debug, Default)]
pub struct Observer {
    schedulers: PeerMap<Watched>,
    wants_census: bool,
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
    /// Its latest whole census, and when that came.
    pub census: Option<(Time, Census)>,
}

#[derive(Debug)]
struct Watched {
    sighting: Sighting,
    /// The workers so far of the census that is awaited, if one is.
    pages: Option<Vec<WorkerEntry>>,
}

impl Observer {
    /// The connected schedulers.
    pub fn sightings(&self) -> impl Iterator<Item = &Sighting> {
        self.schedulers.values().map(|watched| &watched.sighting)
    }

    /// Asks for a new census of every scheduler that has answered the last.
    pub fn refresh(&mut self) {
        self.wants_census = true;
    }
}

impl Machine for Observer {
    type Incoming = ToClient;

    fn handle(
        &mut self,
        now: Time,
        input: Input<ToClient>,
        out: &mut Outbox,
    ) -> Result<(), Violation> {
        match input {
            Input::Up(peer, info) => {
                let sighting = Sighting {
                    id: info.hello.id,
                    round_trip: info.round_trip,
                    leaving: false,
                    census: None,
                };
                self.schedulers.insert(peer, Watched { sighting, pages: Some(Vec::new()) });
                out.send(peer, FromClient::TakeCensus);
            }
            Input::Down(peer) => drop(self.schedulers.remove(peer)),
            Input::RoundTrip(peer, round_trip) => {
                self.schedulers[peer].sighting.round_trip = round_trip
            }
            Input::Message(peer, ToClient::Leaving) => {
                self.schedulers[peer].sighting.leaving = true
            }
            Input::Message(peer, ToClient::Census(mut page)) => {
                let Watched { sighting, pages } = &mut self.schedulers[peer];
                let workers = pages.as_mut().filter(|workers| workers.len() <= limits::WORKERS);
                workers.ok_or(Violation::UNEXPECTED)?.append(&mut page.workers);
                if let Some(workers) = pages.take_if(|_| !page.more) {
                    sighting.census = Some((now, Census { workers, ..*page }));
                }
            }
            Input::Message(..) => return Err(Violation::UNEXPECTED),
            Input::Drain => self.draining = true,
            Input::Silent(_) | Input::Answering(_) | Input::Packets(_) | Input::Thawed => {}
        }
        Ok(())
    }

    fn advance(&mut self, _now: Time, out: &mut Outbox) {
        if std::mem::take(&mut self.wants_census) {
            for (peer, watched) in
                self.schedulers.iter_mut().filter(|(_, watched)| watched.pages.is_none())
            {
                watched.pages = Some(Vec::new());
                out.send(peer, FromClient::TakeCensus);
            }
        }
    }

    fn deadline(&self) -> Option<Time> {
        None
    }

    fn depends_on(&self, peer: Peer) -> bool {
        self.schedulers.get(peer).is_some_and(|watched| watched.pages.is_some())
    }

    fn is_drained(&self) -> bool {
        self.draining
    }

    /// It has only one table.
    fn check_invariants(&self) {}
}
