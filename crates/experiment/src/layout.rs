//! How many cells, schedulers and workers a fleet has, and whether they go together.

use spadger_core::{count, counted};
use spadger_wire::limits;

/// The size of a fleet that is started or simulated here. The nodes are totals, which are dealt out
/// to the cells in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FleetSize {
    /// How many cells.
    pub cells: u32,
    /// How many schedulers.
    pub schedulers: u32,
    /// How many workers.
    pub workers: u32,
}

impl FleetSize {
    /// How many schedulers so many `cells` get unless the user says: two each, or the `usual` if that is more.
    pub fn default_schedulers(cells: u32, usual: u32) -> u32 {
        if cells == 1 { usual } else { usual.max(2 * cells) }
    }

    /// Checks that each cell has a scheduler, and is within the limits.
    pub fn check(self) -> Result<(), String> {
        let Self { cells, schedulers, workers } = self;
        if schedulers < cells {
            let schedulers = counted(schedulers.into(), "scheduler");
            return Err(format!(
                "each of {cells} cells needs a scheduler, and there are only {schedulers}"
            ));
        }
        for (nodes, most, noun) in
            [(schedulers, limits::SCHEDULERS, "scheduler"), (workers, limits::WORKERS, "worker")]
        {
            let needed = (nodes as usize).div_ceil(most) as u64;
            if needed > cells.into() {
                return Err(format!(
                    "a cell has at most {}, so {} need --cells {needed} or more",
                    counted(most as u64, noun),
                    count(nodes.into())
                ));
            }
        }
        Ok(())
    }

    /// The connections between schedulers and workers.
    pub(crate) fn links(self) -> u64 {
        u64::from(self.schedulers.div_ceil(self.cells)) * u64::from(self.workers)
    }
}
