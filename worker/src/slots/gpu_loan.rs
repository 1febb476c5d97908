//! Lending the worker's GPUs to tasks that do not ask for any.
//!
//! Many programs use a GPU without saying so. While no task here asks for one, such tasks *borrow*
//! all the GPUs together. A process cannot be made to stop seeing a GPU, so the GPUs count as taken
//! until the last borrower has ended. Once a task waits for a GPU or has one, new tasks see none.
//!
//! For example, A asks for nothing and borrows both GPUs. B asks for one, and waits. C asks for
//! nothing, and starts with none visible. A ends, and B starts beside C.

use std::collections::BTreeSet;

use crate::Ticket;
use crate::resources::{ResourceHolding, Resources};

#[derive(Debug, Default)]
pub(super) struct GpuLoan {
    borrowers: BTreeSet<Ticket>,
    /// All the GPUs, while there are borrowers.
    holding: Option<ResourceHolding>,
    /// Whether any task here has a GPU, or waits for one.
    are_wanted: bool,
}

impl GpuLoan {
    pub(super) fn set_wanted(&mut self, are_wanted: bool) {
        self.are_wanted = are_wanted;
    }

    /// Makes the task a borrower and returns true, unless the GPUs are wanted.
    pub(super) fn lend(&mut self, ticket: Ticket, resources: &mut Resources) -> bool {
        if !self.are_wanted {
            self.holding.get_or_insert_with(|| resources.take_all_gpus());
            self.borrowers.insert(ticket);
        }
        !self.are_wanted
    }

    /// Ends the task's part in the loan, if it has one.
    pub(super) fn give_back(&mut self, ticket: Ticket, resources: &mut Resources) {
        self.borrowers.remove(&ticket);
        if let Some(holding) = self.holding.take_if(|_| self.borrowers.is_empty()) {
            resources.free.give_back(&holding);
        }
    }

    /// Whether a task is waiting for the borrowers to end.
    #[inline]
    pub(super) fn is_recalled(&self) -> bool {
        self.are_wanted && self.holding.is_some()
    }

    #[inline]
    pub(super) fn holding(&self) -> Option<&ResourceHolding> {
        self.holding.as_ref()
    }

    pub(super) fn borrowers(&self) -> impl Iterator<Item = Ticket> {
        self.borrowers.iter().copied()
    }
}
