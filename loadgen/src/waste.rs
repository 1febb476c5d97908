//! What a way of scheduling wastes.

use serde::{Deserialize, Serialize};

/// Waste in the measured time. It is part of the JSON report. A count that does not apply is `None`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Waste {
    /// Placements that were rejected at their commit.
    pub conflicts: Option<u64>,
    /// Offers, each of one worker's free slots, that came back unused.
    pub declined_offers: Option<u64>,
    /// Offers that were taken back at their timeout.
    pub expired_offers: Option<u64>,
    /// The share of the slots' time that was idle although outstanding tasks could have filled it.
    pub idle_slot_share: f64,
    /// The share of the time for which the busiest scheduler was deciding.
    pub scheduler_utilization: f64,
}
