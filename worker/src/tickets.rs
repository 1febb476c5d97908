//! A table of what is running, by ticket.

use std::ops::{Index, IndexMut};

use crate::Ticket;

/// It reuses the ticket that was freed last.
///
/// A slab would do the same, but keeps its free list in its entries. With thousands of slots, each
/// start would then wait for a cache miss.
#[derive(Debug)]
pub(crate) struct Tickets<T> {
    entries: Vec<Option<T>>,
    free: Vec<Ticket>,
}

impl<T> Tickets<T> {
    pub(crate) fn new() -> Self {
        Self { entries: Vec::new(), free: Vec::new() }
    }

    /// The ticket that the next insertion gets.
    #[inline]
    pub(crate) fn next(&self) -> Ticket {
        self.free.last().copied().unwrap_or(Ticket(self.entries.len()))
    }

    #[inline]
    pub(crate) fn insert(&mut self, value: T) -> Ticket {
        let ticket = self.free.pop().unwrap_or_else(|| {
            self.entries.push(None);
            Ticket(self.entries.len() - 1)
        });
        self.entries[ticket.0] = Some(value);
        ticket
    }

    #[inline]
    pub(crate) fn remove(&mut self, ticket: Ticket) -> T {
        self.free.push(ticket);
        self.entries[ticket.0].take().expect("the ticket is in use")
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Ticket, &T)> {
        let entries = self.entries.iter().enumerate();
        entries.filter_map(|(index, entry)| Some((Ticket(index), entry.as_ref()?)))
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (Ticket, &mut T)> {
        let entries = self.entries.iter_mut().enumerate();
        entries.filter_map(|(index, entry)| Some((Ticket(index), entry.as_mut()?)))
    }
}

impl<T> Index<Ticket> for Tickets<T> {
    type Output = T;

    #[inline]
    fn index(&self, ticket: Ticket) -> &T {
        self.entries[ticket.0].as_ref().expect("the ticket is in use")
    }
}

impl<T> IndexMut<Ticket> for Tickets<T> {
    #[inline]
    fn index_mut(&mut self, ticket: Ticket) -> &mut T {
        self.entries[ticket.0].as_mut().expect("the ticket is in use")
    }
}
