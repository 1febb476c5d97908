//! A client that submits nothing. It takes a census of every scheduler of every cell, and passes an
//! operator's orders on to them.

use spadger_core::{NodeId, Span, Time};
use spadger_machine::{Input, Machine, Outbox, Peer, PeerMap, Violation};
use spadger_wire::{CellName, Census, FromClient, Listing, ToClient, limits};

/// The most occupants in one scheduler's census: one for each task that a fleet could be running.
const MOST_OCCUPANTS: usize = limits::OUTSTANDING;

/// The observer's state machine.
#[derive(Debug, Default)]
pub struct Observer {
    listing: Option<Listing>,
    schedulers: PeerMap<Watched>,
    orders: Vec<FromClient>,
    wants_census: bool,
    draining: bool,
}

/// What one scheduler has said.
#[derive(Clone, Debug)]
pub struct Sighting {
    /// The scheduler.
    pub id: NodeId,
    /// Its cell.
    pub cell: CellName,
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
    /// The pages so far of the census that is awaited, if one is.
    pages: Option<Census>,
}

impl Observer {
    /// An observer whose censuses list these clients, if any.
    pub fn new(listing: Option<Listing>) -> Self {
        Self { listing, ..Self::default() }
    }

    /// The connected schedulers.
    pub fn sightings(&self) -> impl Iterator<Item = &Sighting> {
        self.schedulers.values().map(|watched| &watched.sighting)
    }

    /// Asks for a new census of every scheduler that has answered the last.
    pub fn refresh(&mut self) {
        self.wants_census = true;
    }

    /// Sends an order to every scheduler. The census that follows shows its effect.
    pub fn order(&mut self, order: FromClient) {
        self.orders.push(order);
        self.refresh();
    }

    /// Whether every connected scheduler has answered all that it was asked.
    pub fn is_answered(&self) -> bool {
        !self.wants_census && self.schedulers.values().all(|watched| watched.pages.is_none())
    }
}

impl Watched {
    fn ask(&mut self, peer: Peer, listing: Option<Listing>, out: &mut Outbox) {
        self.pages = Some(Census::default());

        out.send(peer, listing.map_or(FromClient::TakeCensus, FromClient::ListClients));
    }

    fn add_page(&mut self, now: Time, mut page: Census) -> Result<(), Violation> {
        let has_room = |pages: &&mut Census| {
            pages.workers.len() <= limits::WORKERS
                && pages.listed.len() <= limits::CLIENTS
                && pages.occupants.len() <= MOST_OCCUPANTS
        };
        let pages = self.pages.as_mut().filter(has_room).ok_or(Violation::UNEXPECTED)?;
        pages.workers.append(&mut page.workers);
        pages.listed.append(&mut page.listed);
        pages.occupants.append(&mut page.occupants);
        if let Some(Census { workers, listed, occupants, .. }) = self.pages.take_if(|_| !page.more)
        {
            self.sighting.census = Some((now, Census { workers, listed, occupants, ..page }));
        }
        Ok(())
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
                    cell: info.hello.role.cell().ok_or(Violation::UNEXPECTED)?.clone(),
                    round_trip: info.round_trip,
                    leaving: false,

                    census: None,
                };
                let mut watched = Watched { sighting, pages: None };
                watched.ask(peer, self.listing, out);
                self.schedulers.insert(peer, watched);
            }
            Input::Down(peer) => drop(self.schedulers.remove(peer)),
            Input::RoundTrip(peer, round_trip) => {
                self.schedulers[peer].sighting.round_trip = round_trip
            }
            Input::Message(peer, ToClient::Leaving) => {
                self.schedulers[peer].sighting.leaving = true
            }
            Input::Message(peer, ToClient::Census(page)) => {
                self.schedulers[peer].add_page(now, *page)?
            }
            // The scheduler hangs up next, and gives the same reason.
            Input::Message(_, ToClient::Dismissed(_)) => {}
            Input::Message(..) => return Err(Violation::UNEXPECTED),
            Input::Cells(cells) => {
                out.use_cells(cells.iter().map(|cell| cell.name.clone()).collect())
            }
            // It is of a cell that the directory has yet to list, or no longer does.
            Input::Spare(..) => {}
            Input::Drain => self.draining = true,
            Input::Silent(_)
            | Input::Answering(_)
            | Input::Key(..)
            | Input::Packets(_)
            | Input::Utilization(_)
            | Input::Ring(_)
            | Input::Thawed => {}
        }
        Ok(())
    }

    fn advance(&mut self, _now: Time, out: &mut Outbox) {
        for order in self.orders.drain(..) {
            for (peer, _) in self.schedulers.iter() {
                out.send(peer, order.clone());
            }
        }
        if std::mem::take(&mut self.wants_census) {
            for (peer, watched) in self.schedulers.iter_mut().filter(|(_, it)| it.pages.is_none()) {
                watched.ask(peer, self.listing, out);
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

    /// It keeps no two tables that could disagree.
    fn check_invariants(&self) {}
}
