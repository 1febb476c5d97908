//! A worker's settings.

use spadger_core::{Span, Time};
use spadger_wire::limits;

/// A worker's settings.
#[derive(Clone, Copy, Debug)]
pub struct WorkerConfig {
    /// How many one-slot tasks run at once.
    pub slots: u32,
    /// How long tasks keep their slots once their client or their scheduler is gone.
    pub grace: Span,
    /// How long they and their outcomes are kept in all. Past the grace, other work evicts them.
    pub keep_for: Span,
    /// How long outcomes may wait to share a message, while tasks wait here.
    pub linger: Span,
    /// Whether it is its fleet's only worker. It then hands no task back, so they start in order.
    pub is_alone: bool,
    /// Whether it takes short last attempts in bulks as large as any others, though more are then lost with it.
    pub bulks_last_attempts: bool,
    /// The bytes of output kept for one attachment. Past this, its tasks keep their slots until the
    /// client catches up. More rides out a longer round trip at full speed.
    pub most_output: usize,
    /// How long it may go without a task before it drains.
    pub idle_timeout: Option<Span>,
    /// When it drains. Until then, it starts no task whose timeout would pass that.
    pub deadline: Option<Time>,
}

impl WorkerConfig {
    /// The default for [`WorkerConfig::grace`].
    pub const GRACE: Span = Span::secs(60);
    /// The default for [`WorkerConfig::keep_for`].
    pub const KEEP_FOR: Span = Span::secs(24 * 3600);
    /// The [`WorkerConfig::linger`] of a worker that shares its cores with the fleet. Reporting each
    /// outcome by itself would cost more than a short task does, and gain a few milliseconds.
    pub const LOCAL_LINGER: Span = Span::millis(10);

    /// Makes it the only worker of a fleet that is on its own host.
    pub fn set_alone(&mut self) {
        self.linger = Self::LOCAL_LINGER;
        self.is_alone = true;
    }

    /// The defaults for a worker with `slots` slots.
    pub fn new(slots: u32) -> Self {
        Self {
            slots,
            grace: Self::GRACE,
            keep_for: Self::KEEP_FOR,
            linger: Span::ZERO,
            is_alone: false,
            bulks_last_attempts: false,
            most_output: 8 * limits::URGENT_BYTES,
            idle_timeout: None,
            deadline: None,
        }
    }
}
